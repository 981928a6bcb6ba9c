"""Weights that are fitted to inputs, always judged on inputs that were not fitted."""

import numpy as np
import pytest
from quantizing import arrays, build, mlp, node, normal, operators, quantized, true_error

import pzkm
from pzkm._quantize.fitting import layout


def correlated(shape, axis, seed):
    """Inputs that mostly lie in a few directions along one axis, as real activations do."""
    length = shape[axis]
    others = [size for at, size in enumerate(shape) if at != axis % len(shape)]
    values = normal(*others, 4, seed=seed) @ normal(4, length) + normal(*others, length, seed=seed) / 20
    return np.ascontiguousarray(np.moveaxis(values, -1, axis))


def gain(model, tmp_path, tune, judge, *mode, **options):
    """Return the error with the inputs, as a share of that without."""
    fitted, _ = quantized(model, tmp_path, *mode, inputs=tune, **options)
    return true_error(model, fitted, judge) / true_error(model, quantized(model, tmp_path, *mode)[0], judge)


# Operator, inputs, attributes, the shape of x, its axis that is summed over, and the shape of w.
LAYERS = [
    ("MatMul", "x w", {}, (4, 200, 70), -1, (70, 33)),
    ("MatMul", "w x", {}, (70, 800), 0, (33, 70)),
    ("Gemm", "x w", {"transB": 1}, (800, 70), 1, (33, 70)),
    ("Gemm", "x w", {"transA": 1}, (70, 800), 0, (70, 33)),
    ("Conv", "x w", {}, (2, 48, 20, 20), 1, (32, 48, 1, 1)),
    ("Conv", "x w", {"pads": [1] * 4, "strides": [2, 1]}, (8, 31, 20, 20), 1, (16, 31, 3, 3)),
    ("Conv", "x w", {"group": 2, "dilations": [2], "auto_pad": "VALID"}, (4, 64, 400), 1, (32, 32, 3)),
    ("Conv", "x w", {"auto_pad": "SAME_UPPER"}, (4, 32, 400), 1, (32, 32, 2)),
    ("ConvTranspose", "x w", {"strides": [2, 2]}, (2, 48, 20, 20), 1, (48, 8, 2, 2)),
    ("RNN", "x w r", {"hidden_size": 24, "activations": ["Relu"]}, (2, 400, 48), -1, (1, 24, 48)),
]


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer[0])
@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_each_kind_of_layer_gains(tmp_path, layer, weights):
    op, inputs, attributes, x, axis, w = layer
    tune, judge = ({"x": correlated(x, axis, seed)} for seed in (1, 2))
    tensors = {"w": normal(*w) / 9} | ({"r": normal(1, 24, 24) / 9} if op == "RNN" else {})
    model = build([node(op, inputs, "y", **attributes)], tune, tensors)
    assert gain(model, tmp_path, tune, judge, weights) < 0.55


@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize("transposed", [0, 1])
def test_a_large_weight_is_fitted_in_parts_and_strips(tmp_path, monkeypatch, weights, transposed):
    monkeypatch.setattr(layout, "_WIDEST_PART", 64)
    monkeypatch.setattr(layout, "_STRIP", 2000)
    monkeypatch.setattr(layout, "_MOST_SAMPLED", 60_000)
    tune, judge = ({"x": correlated((900, 150), 1, seed)} for seed in (1, 2))
    w = normal(150, 41)
    model = build([node("Gemm", "x w", "y", transB=transposed)], tune, {"w": w.T.copy() if transposed else w})
    assert gain(model, tmp_path, tune, judge, weights) < 0.55


@pytest.mark.parametrize("mode", [("int8",), ("int4",), ("int8", "dynamic")], ids="-".join)
@pytest.mark.parametrize("kind", ["one row", "one row repeated", "zeros", "half silent", "other directions"])
def test_poor_inputs_do_little_harm(tmp_path, mode, kind):
    judge = {"x": correlated((300, 256), 1, 1)}
    tune = {
        "one row": judge["x"][:1],
        "one row repeated": np.tile(judge["x"][:1], (300, 1)),
        "zeros": judge["x"] * 0,
        "half silent": correlated((300, 256), 1, 2) * (np.arange(256) % 2).astype(np.float32),
        "other directions": correlated((300, 256), 1, 2)[:, ::-1],
    }[kind]
    model = build([node("MatMul", "x w", "y")], judge, {"w": normal(256, 256, seed=3)})
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.shape.dim[0].dim_param = "rows"
    assert gain(model, tmp_path, {"x": tune}, judge, *mode) < (1.001 if "int4" in mode else 1.05)


def test_noise_for_inputs_keeps_a_kernel_fit_for_smooth_images(tmp_path):
    tune, judge = {"x": normal(4, 16, 24, 24)}, {"x": np.tile(normal(4, 16, 1, 1), (24, 24))}
    model = build([node("Conv", "x w", "y")], tune, {"w": normal(16, 16, 3, 3, seed=1)})
    assert gain(model, tmp_path, tune, judge) < 1.3  # the nearest codes give 3


def test_a_few_strong_inputs_are_evened_out_once_for_all_their_products(tmp_path):
    strength = np.where(np.arange(64) % 31, 1, 60).astype(np.float32)
    tune, judge = ({"x": normal(200, 64, seed=seed) * strength} for seed in (1, 2))
    weights = {name: normal(64, 64, seed=seed) / strength[:, None] for seed, name in enumerate("uv")}
    model = build([node("MatMul", "x u", "y"), node("MatMul", "x v", "z")], tune, weights, ["y", "z"])
    assert gain(model, tmp_path, tune, judge, "int8", "dynamic") < 0.35
    assert operators(quantized(model, tmp_path, "int8", "dynamic", inputs=tune)[0])["QuantizeLinear"] == 1


def test_fitted_pairs_never_saturate(tmp_path):
    tune = {"x": correlated((500, 64), 1, 1)}
    model = build([node("MatMul", "x w", "y")], tune, {"w": 1 + normal(64, 32) / 300})
    codes = arrays(quantized(model, tmp_path, "int8", "static", inputs=tune)[0])["w_quantized"]
    assert codes.reshape(32, 2, 32).sum(1).max() == 128


@pytest.mark.parametrize("symmetric", [False, True])
def test_int4_gets_zero_points_unless_they_are_ruled_out(tmp_path, symmetric):
    tune, judge = ({"x": correlated((500, 96), 1, seed)} for seed in (1, 2))
    model = build([node("MatMul", "x w", "y")], tune, {"w": normal(96, 32)})
    result, _ = quantized(model, tmp_path, "int4", "static", inputs=tune, symmetric=symmetric)
    assert ("w_zero_point" in arrays(result)) != symmetric
    assert true_error(model, result, judge) < 0.04


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_fitting_works_at_any_size(tmp_path, size):
    tune, judge = ({"x": correlated((500, 64), 1, seed) * np.float32(size)} for seed in (1, 2))
    w = normal(64, 32) / np.float32(size)
    w[:32, 0] = w[:, 1] = 0
    assert gain(build([node("MatMul", "x w", "y")], tune, {"w": w}), tmp_path, tune, judge, "int4") < 0.55


def test_the_stated_error_is_that_of_sets_held_out(tmp_path):
    sets = [{"x0": normal(16, 64, seed=seed)} for seed in range(9)]
    model = mlp(2)[0]
    result, report = quantized(model, tmp_path, "int4", inputs=sets[:8], measure=True)
    assert report["error"] == pytest.approx(max(true_error(model, result, sets[n]) for n in (3, 7)), rel=0.01)
    assert report["error"] == pytest.approx(true_error(model, result, sets[8]), rel=0.1)
    assert "fitted to 6 of the 8 sets" in " ".join(report["notes"])
    sets[3] = sets[7] = sets[8]
    assert quantized(model, tmp_path, "int4", inputs=sets[:8])[0] == result

    _, report = quantized(model, tmp_path, "int4", inputs=sets[:2], measure=True)
    assert any("measured on the inputs that were fitted" in note for note in report["notes"])


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_bound_holds_on_new_inputs_however_few_were_given(tmp_path, count):
    *sets, new = ({"x": normal(48, 256, seed=seed)} for seed in range(count + 1))
    nodes = [node("MatMul", "x w", "h"), node("MatMul", "h v", "y")]
    model = build(nodes, new, {"w": normal(256, 256, seed=8) / 16, "v": normal(256, 64, seed=9) / 16})
    fitted_error = quantized(model, tmp_path, "int4", inputs=sets, measure=True)[1]["error"]
    result, _ = quantized(model, tmp_path, "int4", inputs=sets, measure=True, max_error=1.02 * fitted_error)
    assert true_error(model, result, new) < 1.05 * fitted_error


def test_a_model_that_cannot_run_is_rounded_without_the_inputs(tmp_path):
    feeds = {"x": normal(8, 64)}
    model = build([node("Relu", "x", "h"), node("MatMul", "h w", "y")], feeds, {"w": normal(64, 32)})
    model.graph.node[0].domain = model.opset_import.add(domain="custom", version=1).domain
    report = pzkm.quantize(model, tmp_path / "out.onnx", inputs=feeds, measure=False)
    assert report["weights"][0]["precision"] == "int8"
    assert any("not fitted" in note for note in report["notes"])


def test_an_input_that_does_not_fit_its_layer_is_named(tmp_path):
    feeds = {"x": normal(8, 32)}
    model = build([node("MatMul", "x w", "y")], feeds, {"w": normal(64, 32)})
    report = pzkm.quantize(model, tmp_path / "out.onnx", inputs=feeds, measure=False)
    assert any("'x' has a shape that does not fit" in note for note in report["notes"])


@pytest.mark.parametrize("groups, w", [(8, (8, 1, 1, 1)), (8, (16, 1, 3, 3)), (1, (1, 8, 1, 1)), (2, (6, 4, 1, 5))])
def test_the_smallest_filters_survive_fitting(tmp_path, groups, w):
    feeds = {"x": normal(2, 8, 9, 9)}
    model = build([node("Conv", "x w", "y", group=groups)], feeds, {"w": normal(*w)})
    result, _ = quantized(model, tmp_path, "int8", "static", inputs=feeds, all_layers=True)
    assert true_error(model, result, feeds) < 0.03
