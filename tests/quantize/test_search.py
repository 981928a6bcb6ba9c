"""The search for a model within a bound, and precisions set by hand."""

import numpy as np
import pytest
from quantizing import build, mlp, node, normal, outputs_of, precisions, quantized, replace_weight, true_error

import pzkm
from pzkm._quantize import sensitivity


def with_loud_layer(layers, layer):
    """Each layer errs alike at its own output, but one reaches the model's output thirty times as strongly."""
    feeds, nodes, weights = {"x": normal(16, 32)}, [], {}
    for n in range(layers):
        weights |= {f"w{n}": normal(32, 32, seed=n + 1), f"g{n}": np.float32(30 if n == layer else 1)}
        nodes += [node("MatMul", f"x w{n}", f"m{n}"), node("Mul", f"m{n} g{n}", f"s{n}")]
    nodes.append(node("Sum", " ".join(f"s{n}" for n in range(layers)), "y"))
    return build(nodes, feeds, weights), feeds


def raised(report, storage):
    return [name for name, found in precisions(report).items() if found != storage]


@pytest.mark.parametrize("layers", [6, 30])
def test_nodes_are_ranked_by_their_effect_on_the_outputs(tmp_path, monkeypatch, layers):
    monkeypatch.setattr(sensitivity, "MOST_PROBES", 16)
    model, feeds = with_loud_layer(layers, 4)
    result, report = quantized(model, tmp_path, "int4", inputs=feeds, max_error=0.03, measure=True)
    assert true_error(model, result, feeds) <= 0.03 and raised(report, "int4") == ["w4"]
    first, second = report["nodes"][:2]
    assert first["name"] == "/m4" and first["effect"] > 10 * second["effect"] > 0
    assert f"To meet `max_error=0.03`, 1 of the {layers} layers left int4: 1 for int8." in report["notes"]


def test_a_common_offset_does_not_hide_the_layer_that_moves_the_logits(tmp_path):
    feeds = {"x": normal(16, 64)}
    nodes = [node("MatMul", "x w", "m"), node("Add", "m offset", "h"), node("MatMul", "h head", "logits")]
    head = normal(64, 48) / 8
    head[:4] += 1 - head[:4] * 0.99
    weights = {"w": normal(64, 64) / 8, "head": head, "offset": np.float32([30] * 4 + [0] * 60)}
    model = build(nodes, feeds, weights, ["logits"])
    _, report = quantized(model, tmp_path, "int4", inputs=feeds, max_error=0.1, measure=True)
    assert report["nodes"][0]["name"] == "/logits" and "head" in raised(report, "int4")


def test_one_bad_weight_does_not_cost_the_other_layers_their_integers(tmp_path):
    model, feeds, weights = mlp(6)
    for name, weight in weights.items():
        weight[:, 0], weight[0] = 0, 8 * (name == "w3") * (np.arange(64) > 0)
        replace_weight(model, name, weight)
    feeds["x0"][:, 0] = 0
    _, report = quantized(model, tmp_path, "int8", "static", inputs=feeds, max_error=0.025, measure=True)
    assert report["integer_layers"] == 5
    assert any("1 of the 6 layers left int8 static" in note for note in report["notes"])
    _, report = quantized(model, tmp_path, "int8", "static", inputs=feeds, max_error=0.9, measure=True)
    assert "No layer had to leave int8 static to meet `max_error=0.9`." in report["notes"]


def counted_metric(model, feeds):
    (expected,), calls = outputs_of(model, feeds), []

    def metric(session):
        calls.append(1 - np.linalg.norm(session.run(None, feeds)[0] - expected) / np.linalg.norm(expected))
        return calls[-1]

    return metric, calls


@pytest.mark.parametrize("has_inputs", [True, False])
def test_the_metric_is_bounded_in_few_calls(tmp_path, has_inputs):
    model, feeds = with_loud_layer(32, 20)
    metric, calls = counted_metric(model, feeds)
    options = {"inputs": feeds if has_inputs else None, "metric": metric, "max_drop": 0.01, "measure": True}
    result, report = quantized(model, tmp_path, "int4", **options)
    assert report["metric_before"] == 1 and report["metric_after"] >= 0.99
    assert report["metric_after"] == pytest.approx(1 - true_error(model, result, feeds), abs=1e-5)
    assert "w20" in raised(report, "int4") and len(raised(report, "int4")) < 30
    assert len(calls) <= 16


def test_a_metric_that_holds_at_once_is_called_twice(tmp_path):
    model, feeds = with_loud_layer(3, 0)
    metric, calls = counted_metric(model, feeds)
    _, report = quantized(model, tmp_path, inputs=feeds, metric=metric, max_drop=0.1, measure=True)
    assert len(calls) == 2 and not raised(report, "int8")


def test_a_drop_that_is_out_of_reach_writes_nothing(tmp_path):
    model, feeds = with_loud_layer(1, 0)
    with pytest.raises(pzkm.PzkmError, match=r"out of reach.*the metric is 0\.999\d*, against the original's 1;"):
        pzkm.quantize(model, tmp_path / "out.onnx", inputs=feeds, metric=counted_metric(model, feeds)[0], max_drop=0)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mode", [("int4", "dynamic"), ("int8", "static"), ("int8", "dynamic")])
def test_precision_sets_single_nodes_and_leaves_their_activations(tmp_path, mode):
    model, feeds, _ = mlp(4)
    chosen = ["/m[012]=float16", "w1=INT8", "/m2=int4"]
    _, report = quantized(model, tmp_path, *mode, inputs=feeds, precision=chosen)
    rows = {row["name"]: (row["precision"], row["activations"]) for row in report["nodes"]}
    assert rows == {"/m0": ("float16", "none"), "/m1": ("int8", "none"), "/m2": ("int4", "none"), "/m3": mode}


def test_the_search_leaves_a_set_precision_alone(tmp_path):
    model, feeds = with_loud_layer(3, 0)
    with pytest.raises(pzkm.PzkmError, match="out of reach"):
        pzkm.quantize(model, tmp_path / "out.onnx", inputs=feeds, precision={"w0": "int4"}, max_error=0.02)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"max_drop": 0.1}, "needs `metric`"),
        ({"max_drop": -1, "metric": len}, "must be a number from 0"),
        ({"precision": "w0"}, "takes a glob and a type"),
        ({"precision": {"w0": "int2"}}, "must be 'int4' or 'int8' or 'float16', not 'int2'"),
        ({"precision": "/mm0=int8"}, "`precision` '/mm0' matches no node.*did you mean '/m0'"),
        ({"precision": "/t0=int8"}, "matches no node with a weight"),
        ({"precision": "w0=int8", "exclude": "w0"}, r"only weights that are left, such as 'w0' \(excluded\)"),
        ({"symmetric": True, "activations": "dynamic"}, "`symmetric` is only for `activations='static'`"),
        ({"calibration": "entropy", "activations": "static"}, "calibration must be 'minmax' or"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(pzkm.PzkmError, match=message):
        pzkm.quantize(mlp(2)[0], tmp_path / "out.onnx", **options)
