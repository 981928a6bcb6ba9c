import numpy as np
import onnx
import pytest
from quantizing import arrays, build, fused_operators, mlp, node, normal, operators, outputs_of, quantized, true_error

import pzkm


def residual_cnn(opset=17, **changed):
    feeds = {"x": normal(2, 3, 12, 12)}
    weights = {"w1": normal(16, 3, 3, 3) / 5, "w2": normal(16, 16, 3, 3) / 12, "w3": normal(10, 16)}
    weights |= {"b1": normal(16, seed=1) / 4, "b2": normal(16, seed=2) / 4, "b3": normal(10)} | changed
    nodes = [
        node("Conv", "x w1 b1", "c1"),
        node("Relu", "c1", "r1"),
        node("MaxPool", "r1", "p", kernel_shape=[2, 2]),
        node("Conv", "p w2 b2", "c2", pads=[1] * 4),
        node("Add", "c2 p", "a"),
        node("Relu", "a", "r2"),
        node("GlobalAveragePool", "r2", "g"),
        node("Flatten", "g", "f"),
        node("Gemm", "f w3 b3", "y", transB=1),
    ]
    return build(nodes, feeds, weights, opset=opset), feeds


def rounding_of(model, name):
    """Return the scale and zero point with which a tensor is quantized."""
    (found,) = (item for item in model.graph.node if item.op_type == "QuantizeLinear" and item.input[0] == name)
    return [arrays(model)[parameter] for parameter in found.input[1:]]


def annotated(model, folder, *edits):
    pzkm.edit(model, folder / "annotated.onnx", [{"op": "set_quantization", **edit} for edit in edits])
    return onnx.load(folder / "annotated.onnx")


def test_dynamic_products_are_fused(tmp_path):
    model, feeds, _ = mlp(3)
    result, report = quantized(model, tmp_path, "int8", "dynamic")
    assert fused_operators(result, tmp_path)["MatMulIntegerToFloat"] == 3
    assert {row["activations"] for row in report["nodes"]} == {"dynamic"}
    assert true_error(model, result, feeds) < 0.02


@pytest.mark.parametrize("activations", ["dynamic", "static"])
def test_no_pair_of_products_saturates(tmp_path, activations):
    """With the full range, x86 without VNNI would lose half of each sum."""
    feeds = {"x": np.ones((4, 64), np.float32)}
    model = build([node("MatMul", "x w", "y")], feeds, {"w": np.ones((64, 32), np.float32)})
    result, _ = quantized(model, tmp_path, "int8", activations, inputs=feeds)
    assert arrays(result)["w_quantized"].max() <= 64
    assert true_error(model, result, feeds) < 0.01


def test_the_pairs_of_a_convolution_are_its_input_channels(tmp_path):
    model, feeds = residual_cnn()
    result, _ = quantized(model, tmp_path, "int8", "static", inputs=feeds)
    pairs = np.moveaxis(arrays(result)["w2_quantized"], 1, -1).reshape(16, -1, 2).sum(-1)
    assert np.abs(pairs).max() <= 128 and np.abs(pairs).max(1).min() > 90


@pytest.mark.parametrize("opset", [11, 17])
def test_static_convolutions_are_fused(tmp_path, opset):
    model, feeds = residual_cnn(opset)
    result, report = quantized(model, tmp_path, "int8", "static", inputs=feeds, measure=True)
    fused = fused_operators(result, tmp_path)
    assert [fused[op] for op in ("QLinearConv", "QLinearAdd", "QGemm", "QuantizeLinear", "Relu")] == [2, 1, 1, 1, 0]
    assert report["error"] == pytest.approx(true_error(model, result, feeds), rel=0.05)
    assert report["error"] < 0.02
    assert result.opset_import[0].version == max(opset, 13)
    assert {item.name for item in model.graph.node} <= {item.name for item in result.graph.node}


def test_an_old_opset_is_converted_and_not_relabelled(tmp_path):
    feeds = {"x": normal(2, 3, 64)}
    nodes = [node("MatMul", "x w", "m"), node("Softmax", "m", "s", axis=1), node("Unsqueeze", "s", "y", axes=[0])]
    model = build(nodes, feeds, {"w": normal(64, 32) / 8}, opset=9)
    for activations, opset in (("dynamic", 11), ("static", 13)):
        result, report = quantized(model, tmp_path, "int8", activations, inputs=feeds)
        assert result.opset_import[0].version == opset
        assert any(f"opset 9 to {opset}" in note for note in report["notes"])
        assert true_error(model, result, feeds) < 0.03


def test_a_bias_survives_a_dead_channel(tmp_path):
    weight = normal(16, 3, 3, 3) / 5
    weight[0], weight[1] = 0, weight[1] * 1e-12
    model, feeds = residual_cnn(w1=weight, b1=np.ones(16, np.float32))
    result, _ = quantized(model, tmp_path, "int8", "static", inputs=feeds)
    assert fused_operators(result, tmp_path)["QLinearConv"] == 2
    assert true_error(model, result, feeds) < 0.02


def test_ranges_span_all_the_inputs(tmp_path):
    model, feeds = residual_cnn()
    for number, value in enumerate((-1, 4.1, 2)):
        np.savez(tmp_path / f"{number}.npz", x=np.full_like(feeds["x"], value))
    result, _ = quantized(model, tmp_path, "int8", "static", inputs=tmp_path)
    assert rounding_of(result, "x") == [pytest.approx(0.02), 50]


def test_static_needs_real_inputs(tmp_path):
    with pytest.raises(pzkm.PzkmError, match=r"range of 'x'.*`inputs`"):
        quantized(residual_cnn()[0], tmp_path, "int8", "static")


def test_an_excluded_node_computes_in_floats(tmp_path):
    model, feeds = residual_cnn()
    result, _ = quantized(model, tmp_path, "int8", "static", inputs=feeds, exclude=["/c1"])
    assert list(next(item for item in result.graph.node if item.name == "/c1").input) == ["x", "w1", "b1"]
    assert fused_operators(result, tmp_path)["QLinearConv"] == 1


def test_given_parameters_are_used(tmp_path):
    model, feeds = residual_cnn()
    scales = np.linspace(0.004, 0.005, 16, dtype=np.float32)
    given = annotated(
        model,
        tmp_path,
        {"name": "x", "scale": 0.04, "zero_point": -3},
        {"name": "c1", "scale": 0.05, "zero_point": 120},
        {"name": "r1", "scale": 0.03},
        {"name": "y", "scale": 0.125, "zero_point": 128},
        {"name": "w2", "scale": scales.tolist(), "axis": 0, "dtype": "int8"},
        {"name": "w3", "scale": 0.03125, "zero_point": 130},
    )
    result, _ = quantized(given, tmp_path, "int8", "static", inputs=feeds)
    assert rounding_of(result, "x") == [np.float32(0.04), -3] and rounding_of(result, "x")[1].dtype == np.int8
    assert rounding_of(result, "c1") == [np.float32(0.05), 120]
    assert rounding_of(result, "r1") == rounding_of(result, "p") == [np.float32(0.03), 0]
    assert np.array_equal(arrays(result)["w2_quantized"], np.rint(arrays(model)["w2"] / scales[:, None, None, None]))
    assert np.array_equal(arrays(result)["w3_quantized"], np.rint(arrays(model)["w3"] * 32) + 130)
    assert not (outputs_of(result, feeds)[0] % 0.125).any()


@pytest.mark.parametrize("activations", ["none", "dynamic"])
def test_a_given_zero_point_of_a_weight(tmp_path, activations):
    feeds = {"ids": np.arange(20)}
    nodes = [node("Gather", "table ids", "e"), node("MatMul", "e w", "y")]
    model = build(nodes, feeds, {"table": normal(20, 64), "w": normal(64, 32)})
    rows = {"name": "table", "scale": [0.04] * 20, "zero_point": list(range(115, 135)), "axis": 0}
    given = annotated(model, tmp_path, rows, {"name": "w", "scale": 0.04, "zero_point": 100})
    result, _ = quantized(given, tmp_path, "int8", activations)
    assert arrays(result)["w_quantized"].dtype == np.uint8
    assert true_error(model, result, feeds) < 0.025


def test_parameters_on_every_node_round_no_integer_and_no_size(tmp_path):
    feeds = {"x": normal(4, 64) / 9}
    nodes = [node("MatMul", "x w", "m"), node("Tanh", "m", "t"), node("Shape", "t", "s"), node("Cast", "s", "f", to=1)]
    nodes += [node("Cast", "f", "size", to=7), node("Reshape", "t size", "y")]
    model = build(nodes, feeds, {"w": normal(64, 32)})
    model.graph.output[0].type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=[{}, {}]))
    given = annotated(model, tmp_path, {"name": "*", "scale": 0.02, "zero_point": 128})
    result, report = quantized(given, tmp_path, "int8", "static", inputs=feeds)
    assert operators(result)["QuantizeLinear"] == 4 and "'s' and others stay annotations" in report["notes"][-1]
    assert true_error(model, result, feeds) < 0.03


def test_parameters_that_cannot_be_used_are_refused(tmp_path):
    model, feeds = residual_cnn()
    given = annotated(model, tmp_path, {"name": "x", "scale": 0.1, "dtype": "int16"})
    with pytest.raises(pzkm.PzkmError, match="parameters of 'x' are for int16"):
        quantized(given, tmp_path, "int8", "static", inputs=feeds)


def test_recording_changes_no_result_and_replaces_calibration(tmp_path):
    model, feeds = residual_cnn()
    given = annotated(model, tmp_path, {"name": "a", "scale": 0.06, "zero_point": 128})
    recorded, _ = quantized(given, tmp_path, inputs=feeds, record_only=True)
    assert recorded.graph.node == model.graph.node and true_error(model, recorded, feeds) == 0
    with pzkm.open(tmp_path / "there.pzkm") as opened:
        found = {item.output[0]: opened.tensors[item.output[0]].quantization for item in model.graph.node}
        (y,) = outputs_of(model, feeds)
        assert all(found.values()) and found["a"].scale == np.float32(0.06)
        assert found["y"].scale == pytest.approx(np.ptp(y) / 255, rel=1e-4)
    result, _ = quantized(recorded, tmp_path, "int8", "static")
    assert operators(result)["QuantizeLinear"] == 6 and rounding_of(result, "a")[0] == np.float32(0.06)
    assert true_error(model, result, feeds) < 0.03
