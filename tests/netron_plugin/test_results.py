"""What `--diff` and `--report` send to the page."""

import json

import numpy as np
import pytest
from models import ROOT, model_of, saved, small_cnn
from onnx import helper, numpy_helper
from surgery import parse
from typer.testing import CliRunner

import pzkm
from pzkm._cli.app import app
from pzkm._core.summary import quantize_summary
from pzkm.netron_plugin import assets
from pzkm.netron_plugin.export import build_site
from pzkm.netron_plugin.results.sources import results_json
from pzkm.netron_plugin.server import create_app

PROFILE = {
    "macs": 30,
    "seconds": 0.5,
    "nodes": [
        {"name": "conv1", "type": "Conv", "macs": 10, "seconds": 0.4},
        {"name": "conv2", "type": "Conv", "macs": 20, "seconds": 0.1},
        {"name": "relu1", "type": "Relu", "macs": 0, "seconds": None},
    ],
}


QUANTIZED = {"bytes_before": 2, "bytes_after": 1}
OLD = ROOT / "tests" / "golden" / "1.1" / "reports"


@pytest.fixture
def cnn(tmp_path):
    return saved(small_cnn(), tmp_path / "cnn.onnx")


def layers(model, diff=None, report=None):
    """Each layer's rows as (label, index of the node, value)."""
    found = json.loads(results_json(model, diff, report))["layers"]
    return {
        layer["name"]: [(row["label"], (row["place"] or {}).get("index"), row["value"]) for row in layer["rows"]]
        for layer in found
    }


def constant(name, value):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.float32(value)))


def test_a_changed_constant_marks_its_reader_and_a_removed_node_keeps_its_wiring(tmp_path):
    def model(factor, middle):
        nodes = [constant("c", factor), helper.make_node("Mul", ["x", "c"], ["m" if middle else "n"], "scale")]
        nodes += [helper.make_node("Neg", ["m"], ["n"], "neg")] * middle + [
            helper.make_node("Abs", ["n"], ["y"], "end")
        ]
        return saved(model_of(nodes, [("x", [1])], [("y", [1])]), tmp_path / f"{factor}.onnx")

    found = json.loads(results_json(model(2, True), model(3, False), None))
    removed, changed = found["layers"][0]["rows"]
    assert (removed["label"], removed["value"], changed["label"]) == ("neg", "removed", "scale")
    assert changed["details"][0]["note"] == "1 of its values changed, largest difference 1"
    (addition,) = found["additions"]
    # The second model gives the name n to another tensor.
    assert addition["nodes"][0]["outputNames"] == ["n\nremoved"]
    assert addition["formerInputs"] == [{"index": 2, "names": ["n\nremoved"]}]


def test_a_node_that_was_folded_into_a_constant_is_a_change_of_its_reader(tmp_path):
    def model(name, *nodes):
        nodes = [*nodes, helper.make_node("Mul", ["x", "c"], ["y"], "scale")]
        return saved(model_of(nodes, [("x", [1])], [("y", [1])]), tmp_path / name)

    computed = constant("a", 2), helper.make_node("Abs", ["a"], ["b"], "abs"), helper.make_node("Neg", ["b"], ["c"])
    found = layers(model("a.onnx", *computed), model("b.onnx", constant("c", -2)))
    assert found == {"Changes": [("abs", 2, "removed"), ("scale", 1, "changed")]}


def test_a_weight_that_folding_leaves_shows_its_values(tmp_path):
    first = saved(
        parse("(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { k = Neg(w) y = Mul(x, k) }"), tmp_path / "a.onnx"
    )
    second = saved(parse("(float[2] x) => (float[2] y) <float[2] k = {-1, -2}> { y = Mul(x, k) }"), tmp_path / "b.onnx")
    removed, changed = json.loads(results_json(first, second, None))["layers"][0]["rows"]
    assert {"field": "weight w", "before": "float32[2] [1.0, 2.0]"} in removed["details"]
    assert {"field": "weight k", "after": "float32[2] [-1.0, -2.0]"} in changed["details"]


def test_equal_models_say_so(cnn, cnn_pzkm):
    (layer,) = json.loads(results_json(cnn, cnn_pzkm, None))["layers"]
    assert (layer["rows"], layer["summary"]) == ([], ["The models are the same."])


@pytest.mark.filterwarnings("ignore:this report may be")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_is_read_as_any_shell_writes_it_and_sorted(cnn, tmp_path, encoding):
    path = tmp_path / "报告.JSON"
    path.write_bytes(json.dumps(PROFILE, indent=1).replace("\n", "\r\n").encode(encoding))
    assert layers(cnn, report=path) == {
        "Time": [("conv1", 0, 0.4), ("conv2", 4, 0.1)],
        "Multiply-adds": [("conv2", 4, 20), ("conv1", 0, 10)],
    }


def test_nodes_without_names_or_with_one_name_are_told_apart(tmp_path):
    nodes = [helper.make_node("Neg", [f"t{i}"], [f"t{i + 1}"], name) for i, name in enumerate(["", "same", "same"])]
    path = saved(model_of(nodes, [("t0", [1])], [("t3", [1])]), tmp_path / "model.onnx")

    def places(*entries):
        rows = [entry | {"precision": "int8", "error": 1 / number} for number, entry in enumerate(entries, 1)]
        return [index for _, index, _ in layers(path, report={**QUANTIZED, "nodes": rows})["Error"]]

    assert places({"name": "same", "output": "t3"}, {"name": "", "output": "t1"}) == [2, 0]
    assert places({"name": "same"}, {"name": "t1"}, {"name": "same"}) == [1, 0, 2]


def test_a_comparison_leads_with_the_node_that_adds_the_error(cnn, tmp_path):
    model = small_cnn()
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == "conv2.weight")
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * 2, weight.name))
    found = layers(cnn, report=pzkm.compare(cnn, saved(model, tmp_path / "other.onnx")))
    assert list(found) == ["Added error", "Error"] and found["Added error"][0][0] == "conv2"


def overflowing():
    """Inputs whose squares are beyond float16."""
    return {"x": np.random.default_rng(0).normal(0, 120, (2, 32)).astype(np.float32)}


def drawn_layers(model, report):
    return json.loads(results_json(model, None, report))["layers"]


@pytest.mark.parametrize("shown", ["model.onnx", "half.onnx"])
@pytest.mark.parametrize("release", ["1.1", "this"])
def test_the_first_overflow_leads_each_list_of_either_model(release, shown):
    now = release == "this" and pzkm.compare(OLD / "model.onnx", OLD / "half.onnx", overflowing())
    added, errors = drawn_layers(OLD / shown, now or OLD / "compare_nan.json")
    for layer in (added, errors):
        first = layer["rows"][0]
        assert (first["label"], first["gap"], first["gap_text"], layer["verdict"]) == (
            "square",
            "origin",
            "first inf",
            "bad",
        )
        assert layer["summary"][0].startswith("The outputs differ")
    assert {row["label"]: row["gap_text"] for row in errors["rows"]}["softmax"] == "NaN"


def test_every_report_of_release_1_1_says_what_its_command_said():
    def first_layer(model, name):
        return drawn_layers(OLD / f"{model}.onnx", OLD / f"{name}.json")[0]

    passed = first_layer("model", "compare")
    assert passed["verdict"] == "good" and passed["summary"][0].endswith("(tolerance 0.02).")
    assert "Output 'y' has an error of 0.000149." in first_layer("model", "quantize")["summary"]
    assert first_layer("model", "profile")["summary"][0].startswith("Latency: 18.2 us (median of 200 runs")
    ruined = first_layer("fragile", "quantize_nan")
    assert "Output 'y' holds NaN where it was finite." in ruined["summary"] and ruined["verdict"] == "bad"
    assert (ruined["rows"][0]["place"]["name"], ruined["rows"][0]["gap_text"]) == ("y", "NaN")
    counted = first_layer("fragile", "profile_uncounted")
    assert {"Multiply-adds: at least 4.1 k.", "Time was not measured."} <= set(counted["summary"])
    assert (counted["rows"][0]["label"], counted["rows"][0]["gap_text"]) == ("unsized", "not counted")


def test_the_page_has_every_sentence_of_the_command(cnn, tmp_path):
    metric, result = tmp_path / "metric.py", tmp_path / "small.pzkm"
    metric.write_text("def metric(session):\n    return 0.75\n")
    report = pzkm.quantize(cnn, result, metric=metric)
    for model in (cnn, result):
        (layer,) = drawn_layers(model, json.loads(json.dumps(report)))
        assert layer["summary"] == quantize_summary(report) and all(row["place"] for row in layer["rows"])
    assert all(word in " ".join(layer["summary"]) for word in ("top choices", "metric went from 0.75", "A run took"))


def test_a_report_knows_its_model_in_any_format(cnn, cnn_pzkm, tmp_path):
    profile = pzkm.profile(cnn, run=False)
    assert layers(cnn_pzkm, report=profile) == layers(cnn, report=profile)
    model = small_cnn()
    model.graph.node[0].input[0] = "copy"
    model.graph.node.insert(0, helper.make_node("Cast", ["image"], ["copy"], "cast", to=1))
    other = saved(model, tmp_path / "other.onnx")
    with pytest.raises(pzkm.PzkmError, match=r"another model: its graph is not that of other\.onnx"):
        layers(other, report=profile)
    with pytest.raises(pzkm.PzkmError, match="another model"):  # wired alike, with weights of half the size
        layers(OLD / "half.onnx", report=pzkm.profile(OLD / "model.onnx", run=False))
    del profile["model"]  # as release 1.1 wrote it
    with pytest.warns(pzkm.PzkmWarning, match="may be of another model: the report lacks 1 of the"):
        layers(other, report=profile)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("identified", [True, False])
def test_the_casts_of_the_second_model_are_no_misfit(cnn, tmp_path, identified):
    pzkm.optimize(cnn, tmp_path / "half.onnx", passes=["to_float16"], inputs={"image": np.ones((1, 3, 32, 32), "f")})
    image = np.random.default_rng(0).normal(size=(1, 3, 32, 32)).astype(np.float32)
    report = pzkm.compare(cnn, tmp_path / "half.onnx", {"image": image})
    for model in (cnn, tmp_path / "half.onnx"):
        _, errors = drawn_layers(model, report if identified else {**report, "model": None})
        assert len(errors["rows"]) > 5 and all(row["place"] for row in errors["rows"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ('{"macs": 1, "nodes": [', "truncated"),
        ("[1]", "not a report"),
        ('{"same": true, "differences": []}', "the second model"),
        ('{"kind": "optimize", "nodes": [], "macs": 1}', "a report of 'optimize', which has nothing to draw"),
        ('{"kind": "quantize"}', "incomplete"),
        ('{"macs": 1, "nodes": 3}', "$.nodes: expected a list"),
        ('{"macs": 1, "nodes": [7]}', "$.nodes[0]: expected an object"),
        ('{"macs": 1, "nodes": [{"name": "conv1", "macs": "many"}]}', "$.nodes[0].macs: expected a finite number"),
        ('{"macs": 1, "nodes": [{"name": "fc"}, {"name": "a"}, {"name": "b"}]}', "another model: cnn.onnx has 1 of"),
    ],
)
def test_a_wrong_report_is_named_with_the_cause(cnn, tmp_path, content, cause):
    path = tmp_path / "report.json"
    path.write_text(content)
    with pytest.raises(pzkm.PzkmError) as caught:
        create_app(cnn, report=path)
    assert str(caught.value).startswith(f"{path}: ") and cause in str(caught.value)


def test_a_report_that_fits_in_part_is_shown_with_a_warning(cnn):
    report = {**PROFILE, "nodes": [*PROFILE["nodes"], {"name": "gone", "macs": 99}]}
    with pytest.warns(pzkm.PzkmWarning, match="cnn.onnx lacks 1 of the report's 4 nodes"):
        assert layers(cnn, report=report)["Multiply-adds"][0] == ("gone", None, 99)


@pytest.mark.filterwarnings("ignore:this report may be")
def test_the_server_follows_a_report_that_changes(cnn, tmp_path):
    path = tmp_path / "report.json"
    path.write_text(json.dumps(PROFILE))
    client = create_app(cnn, report=path).test_client()
    assert len(client.get(assets.RESULTS_URL).json["layers"]) == 2
    path.write_text(json.dumps({**QUANTIZED, "nodes": [{"name": "fc", "error": 0.5}]}))
    assert [layer["name"] for layer in client.get(assets.RESULTS_URL).json["layers"]] == ["Error"]
    path.unlink()
    assert "report.json" in client.get(assets.RESULTS_URL).text


@pytest.mark.filterwarnings("ignore:this report may be")
def test_a_site_that_is_built_again_keeps_no_old_results(cnn, tmp_path):
    build_site(tmp_path / "site", cnn, report=PROFILE)
    assert (tmp_path / "site" / assets.RESULTS_URL).exists()
    build_site(tmp_path / "site", cnn)
    assert not (tmp_path / "site" / assets.RESULTS_URL).exists()


@pytest.mark.parametrize("options", [{"path": None}, {"edit": True}])
def test_results_need_a_model_that_stays_as_it_is(cnn, options):
    with pytest.raises(pzkm.PzkmError, match=r"name a model|editor cannot"):
        create_app(**{"path": cnn, "diff": cnn, **options})


@pytest.mark.parametrize(
    ("command", "layer"),
    [
        ("diff {0} {0}", "Changes"),
        ("compare {0} {0}", "Error"),
        ("quantize {0} {0}.pzkm", "Error"),
        ("profile {0} --no-run", "Weights"),
    ],
)
def test_view_follows_a_command_and_leaves_its_json_whole(cnn, monkeypatch, command, layer):
    shown = {}

    def view(model, *, diff, report, block):
        print("http://127.0.0.1:8080/")
        shown.update(layers(model, diff, report))

    monkeypatch.setattr(pzkm, "view", view)
    result = CliRunner().invoke(app, [word.format(cnn) for word in f"{command} --json --view".split()])
    assert result.exit_code == 0 and json.loads(result.stdout) and layer in shown
