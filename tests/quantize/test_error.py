import json
import sys

import numpy as np
import pytest
from models import saved
from onnx import helper
from quantizing import build, mlp, node, normal, outputs_of, precisions, quantized, replace_weight, true_error
from tools import cli

import pzkm
from pzkm._quantize import meter, sensitivity


def with_outlier(layers, layer):
    """One row of one weight is huge, and meets only zeros, so that the others are rounded away for nothing."""
    model, feeds, weights = mlp(layers)
    for name, weight in weights.items():
        weight[:, 0] = 0
        weight[0] = 300 * (name == f"w{layer}") * (np.arange(64) > 0)
        replace_weight(model, name, weight)
    feeds["x0"][:, 0] = 0
    return model, feeds


def speech():
    """Like text to speech: one weight predicts durations, which give the output its length."""
    feeds = {"x": normal(200, 64)}
    nodes = [
        node("MatMul", "x durations", "d"),
        node("Ceil", "d", "whole"),
        node("Abs", "whole", "positive"),
        node("ReduceSum", "positive", "total", keepdims=0),
        node("Range", "zero total one", "frames"),
        node("Sin", "frames", "wave"),
        node("MatMul", "x voice", "v"),
        node("ReduceMax", "v", "loudness", keepdims=0),
        node("Mul", "wave loudness", "y"),
    ]
    weights = {"durations": normal(64, 16), "voice": normal(64, 32), "zero": np.float32(0), "one": np.float32(1)}
    return build(nodes, feeds, weights), feeds


def test_the_report_is_true_and_names_the_worst_node(tmp_path):
    model, feeds = with_outlier(4, 2)
    source = saved(model, tmp_path / "model.onnx")
    result, report = quantized(source, tmp_path, inputs=feeds, measure=True)
    assert report["error"] == pytest.approx(true_error(model, result, feeds), rel=1e-3)
    assert report["bytes_before"] == source.stat().st_size
    assert report["bytes_after"] == (tmp_path / "result.onnx").stat().st_size
    first, second = report["nodes"][:2]
    assert first["name"] == "/m2" and first["error"] > 10 * second["error"] > 0
    better, _ = quantized(source, tmp_path, exclude=first["name"])
    assert true_error(model, better, feeds) < report["error"] / 5


def test_unnamed_nodes_go_by_their_outputs(tmp_path):
    model, _, _ = mlp(2)
    for item in model.graph.node:
        item.ClearField("name")
    _, report = quantized(model, tmp_path, exclude="?1")
    assert [(row["name"], row["precision"]) for row in report["nodes"]] == [("m0", "int8"), ("m1", "float32")]


def test_a_result_that_is_ruined_on_the_users_inputs_is_not_written(tmp_path):
    weight, feeds = normal(64, 64), {"x": normal(8, 64)}
    weight[0], feeds["x"][:, 0] = 1e4, 0
    model, target = build([node("MatMul", "x w", "y")], feeds, {"w": weight}), tmp_path / "out.onnx"
    with pytest.raises(pzkm.PzkmError, match="ruined, so nothing was written: output 'y' has an error of 1;"):
        pzkm.quantize(model, target, inputs=feeds)
    assert not target.exists()
    with pytest.warns(pzkm.PzkmWarning, match="looks ruined"):
        assert pzkm.quantize(model, target, inputs=feeds, force=True)["error"] == pytest.approx(1)


def test_one_that_looks_ruined_on_made_up_inputs_does_not_replace_its_source(tmp_path):
    weight, kept = normal(64, 64), np.float32([0] + [1] * 63)
    weight[0] = 1e4
    model = build([node("Mul", "x k", "m"), node("MatMul", "m w", "y")], {"x": normal(8, 64)}, {"w": weight, "k": kept})
    source = saved(model, tmp_path / "m.onnx")
    before = source.read_bytes()
    with pytest.raises(pzkm.PzkmError, match="refusing to replace it: it is the source, and the result looks ruined"):
        pzkm.quantize(source, source)
    with pytest.warns(pzkm.PzkmWarning, match="on made-up inputs the result looks ruined"):
        pzkm.quantize(source, tmp_path / "out.onnx")
    assert source.read_bytes() == before


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_file_of_inputs_that_is_not_finite_is_named(tmp_path, value):
    model, _, _ = mlp(1)
    for name, last in (("a", 1), ("b", value)):
        np.savez(tmp_path / name, x0=np.append(normal(16 * 64 - 1), last).reshape(16, 64))
    with pytest.raises(pzkm.PzkmError, match=r"b\.npz: input 'x0' holds (NaN|infinity)"):
        pzkm.quantize(model, tmp_path / "out.onnx", activations="static", inputs=tmp_path)


def test_inputs_of_zeros_give_no_error_and_bound_none(tmp_path):
    model, zeros = mlp(1)[0], {"x0": np.zeros((16, 64))}
    report = pzkm.quantize(model, tmp_path / "out.onnx", inputs=zeros)
    assert report["error"] is None and report["outputs"][0]["cause"] in ("zero_inputs", "constant")
    with pytest.raises(pzkm.PzkmError, match="no output gives a verdict"):
        pzkm.quantize(model, tmp_path / "out.onnx", inputs=zeros, max_error=0.1)


@pytest.mark.parametrize("cause", ["operator", "runtime"])
def test_a_model_that_cannot_run_is_not_measured(tmp_path, monkeypatch, cause):
    model, _, _ = mlp(1)
    if cause == "runtime":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    else:
        model.graph.node[1].domain = "custom"
        model.opset_import.append(helper.make_opsetid("custom", 1))
    report = pzkm.quantize(model, tmp_path / "out.onnx")
    assert report["error"] is None and report["notes"][0].startswith("The error was not measured: ")
    assert precisions(report) == {"w0": "int8"}
    with pytest.raises(pzkm.PzkmError):
        pzkm.quantize(model, tmp_path / "never.onnx", max_error=0.1)
    assert not (tmp_path / "never.onnx").exists()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"weights": "int2"}, "weights must be 'int8' or 'int4'"),
        ({"activations": "yes"}, "activations must be"),
        ({"max_error": float("nan")}, "must be a number from 0"),
        ({"max_error": 0.1, "measure": False}, "has to measure"),
        ({"record_only": True}, "needs `inputs`"),
        ({"exclude": "/mm0"}, "matches no node.*did you mean '/m0'"),
        ({"inputs": {"x": np.zeros(1)}}, "input 'x0' .* is missing"),
        ({"input_shapes": {"x": [1]}}, "no input 'x'"),
        ({"max_error": 1e-9}, "out of reach.*nothing was written"),
    ],
)
def test_refusals_write_nothing(tmp_path, options, message):
    with pytest.raises(pzkm.PzkmError, match=message):
        pzkm.quantize(mlp(2)[0], tmp_path / "out.onnx", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mode, limit", [(("int8",), 0.01), (("int4",), 0.09), (("int8", "static"), 0.03)])
def test_only_the_sensitive_weight_is_raised(tmp_path, mode, limit):
    model, feeds = with_outlier(5, 3)
    result, report = quantized(model, tmp_path, *mode, inputs=feeds, max_error=limit, measure=True)
    assert true_error(model, result, feeds) <= limit
    assert [name for name, found in precisions(report).items() if found != mode[0]] == ["w3"]
    assert precisions(report)["w3"] == "float16"


def test_activations_become_floats_before_weights_grow(tmp_path):
    model, feeds, weights = mlp(3)
    feeds["x0"][0, 0], weights["w0"][0] = 60, 0
    replace_weight(model, "w0", weights["w0"])
    floats, _ = quantized(model, tmp_path)
    limit = 1.1 * true_error(model, floats, feeds)
    result, report = quantized(model, tmp_path, "int8", "dynamic", inputs=feeds, max_error=limit, measure=True)
    assert true_error(model, result, feeds) <= limit
    assert set(precisions(report).values()) == {"int8"}
    assert "none" in {row["activations"] for row in report["nodes"]}


def test_the_search_does_not_run_once_for_each_layer(tmp_path, monkeypatch):
    runs, errors = [], meter.Meter.errors
    monkeypatch.setattr(meter.Meter, "errors", lambda *arguments: runs.append(1) or errors(*arguments))
    monkeypatch.setattr(sensitivity, "MOST_PROBES", 8)
    model, feeds = with_outlier(48, 20)
    result, report = quantized(model, tmp_path, inputs=feeds, max_error=0.02, measure=True)
    assert true_error(model, result, feeds) <= 0.02
    assert [name for name, found in precisions(report).items() if found != "int8"] == ["w20"]
    assert len(runs) < 24


def test_a_length_that_depends_on_values(tmp_path):
    model, feeds = speech()
    result, report = quantized(model, tmp_path, inputs=feeds, measure=True)
    (expected,), (found,), (row,) = outputs_of(model, feeds), outputs_of(result, feeds), report["outputs"]
    assert report["error"] is None and row["note"] == f"has shape [{len(found)}], but had [{len(expected)}]"
    assert row["aligned_error"] == pytest.approx(abs(found[1] / expected[1] - 1), rel=0.01)
    assert "depends on values, through 'whole'" in " ".join(report["notes"])
    result, report = quantized(model, tmp_path, inputs=feeds, measure=True, max_error=0.05)
    assert true_error(model, result, feeds) <= 0.05
    assert precisions(report)["voice"] == "int8" != precisions(report)["durations"]


def test_random_operators_do_not_count_as_error(tmp_path):
    nodes = [node("RandomNormalLike", "x", "noise"), node("MatMul", "noise w", "y")]
    _, report = quantized(build(nodes, {"x": normal(8, 64)}, {"w": normal(64, 32)}), tmp_path, measure=True)
    assert 0 < report["error"] < 0.01


@pytest.mark.slow
def test_the_command(tmp_path):
    model, _, _ = mlp(2)
    model.graph.node[0].name = "\x1b[31m"
    source = saved(model, tmp_path / "model.onnx")
    text = cli("quantize", source, tmp_path / "out.pzkm", "--exclude", "w1").stdout
    assert "Output 'y' has an error of 0.00" in text and "the inputs were made up (x0=16,64)" in text
    assert "left: excluded (w1)" in text and "\\x1b[31m" in text
    report = json.loads(cli("quantize", source, source, "--no-measure", "--json").stdout)
    assert report["error"] is None and report["bytes_after"] == source.stat().st_size < report["bytes_before"] / 3
