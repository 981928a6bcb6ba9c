import ml_dtypes
import numpy as np
import onnx
import pytest
from models import saved
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from quantizing import arrays, build, mlp, node, normal, operators, precisions, quantized, replace_weight, true_error
from tools import peak_mib

import pzkm
from pzkm._quantize import tiles

MODES = [("int8", "none"), ("int4", "none"), ("int8", "dynamic"), ("int4", "dynamic"), ("int8", "static")]
LIMITS = {("int8", "none"): 0.012, ("int8", "dynamic"): 0.03, ("int8", "static"): 0.03}

# Operator, inputs, attributes, the shapes of x and w, and the axis of w's channels.
LAYERS = [
    ("MatMul", "x w", {}, (2, 5, 70), (70, 33), 1),
    ("MatMul", "x w", {}, (64,), (64, 32), 1),
    ("MatMul", "x w", {}, (3, 5, 40), (3, 40, 16), 2),
    ("MatMul", "w x", {}, (40, 5), (32, 40), 0),
    ("Gemm", "x w b", {"transB": 1}, (5, 70), (33, 70), 0),
    ("Gemm", "x w b", {"transA": 1, "alpha": 0.5, "beta": 2.0}, (70, 5), (70, 33), 1),
    ("Gemm", "w x", {"transA": 1}, (40, 5), (40, 32), 1),
    ("Conv", "x w b", {"pads": [1] * 4}, (1, 5, 8, 8), (33, 5, 3, 3), 0),
    ("Conv", "x w", {"group": 128}, (1, 128, 20), (128, 1, 9), 0),
    ("ConvTranspose", "x w", {"group": 2}, (1, 16, 4, 4), (16, 8, 3, 3), 1),
    ("LSTM", "x w r", {"hidden_size": 16}, (3, 1, 20), (1, 64, 20), 1),
]


def uneven(shape, axis):
    """Weights whose channels differ a hundredfold in size, so that a scale on the wrong axis shows."""
    sizes = np.geomspace(0.002, 0.2, shape[axis], dtype=np.float32)
    return normal(*shape, seed=1) * sizes.reshape(-1, *[1] * (len(shape) - axis - 1))


@pytest.mark.parametrize("mode", MODES, ids="-".join)
@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer[0])
def test_each_kind_of_layer(tmp_path, layer, mode):
    op, inputs, attributes, x, w, axis = layer
    feeds, weights = {"x": normal(*x)}, {"w": uneven(w, axis), "b": normal(33) / 9, "r": normal(1, 64, 16) / 9}
    model = build([node(op, inputs, "y", **attributes)], feeds, {n: a for n, a in weights.items() if n in inputs})
    result, report = quantized(model, tmp_path, *mode, inputs=feeds if "static" in mode else None)
    assert 0 < true_error(model, result, feeds) < LIMITS.get(mode, 0.14)
    is_int4 = mode[0] == "int4" and op in ("MatMul", "Gemm") and inputs[0] == "x" and len(w) == 2
    assert [(row["name"], row["output"], row["precision"]) for row in report["nodes"]] == [
        ("/y", "y", "int4" if is_int4 else "int8")
    ]
    assert "/y" in [item.name for item in result.graph.node]
    assert ("com.microsoft" in [entry.domain for entry in result.opset_import]) == is_int4
    assert "w" not in arrays(result)
    if not is_int4 and "static" not in mode:
        with pzkm.open(tmp_path / "there.pzkm") as opened:
            shown = opened.tensors["w_quantized"].quantization
            scale = shown.scale.reshape(-1, *[1] * (len(w) - axis - 1))
            errors = arrays(result)["w_quantized"] - weights["w"] / scale
            summed = errors.reshape(*w[:2], -1).sum(2) if op == "Conv" else errors
            assert np.abs(errors).max() < 1
            assert np.abs(summed).max() < 0.501


def test_the_errors_in_a_kernel_cancel_on_a_smooth_image(tmp_path):
    feeds, w = {"x": np.tile(normal(1, 16, 1, 1), (8, 8))}, normal(16, 16, 5, 5, seed=1)
    model = build([node("Conv", "x w", "y")], feeds, {"w": w})
    result, _ = quantized(model, tmp_path)
    kept, scale = true_error(model, result, feeds), np.abs(w).max((1, 2, 3), keepdims=True) / 127
    nearest = build([node("Conv", "x w", "y")], feeds, {"w": np.rint(w / scale) * scale})
    assert kept < true_error(model, nearest, feeds) / 3


@pytest.mark.parametrize("form", ["Mul", "Mul and Add", "LayerNormalization"])
@pytest.mark.parametrize("transposed", [0, 1])
def test_int4_is_most_exact_for_the_inputs_that_a_normalisation_amplifies(tmp_path, monkeypatch, form, transposed):
    monkeypatch.setattr(tiles, "TILE", 1024)
    gain = np.where(np.arange(1100) % 29, 1, 30).astype(np.float32)
    gain[64:128] = 0
    feeds, w = {"x": normal(8, 1100)}, normal(1100, 40, seed=1)
    weights = {"w": w.T.copy() if transposed else w, "g": gain}
    front = {
        "Mul": [node("Mul", "g x", "n")],
        "Mul and Add": [node("Mul", "x g", "m"), node("Add", "m g", "n")],
        "LayerNormalization": [node("LayerNormalization", "x g", "n")],
    }[form]

    def error(*middle):
        model = build(
            [*front, *middle, node("Gemm", "a w" if middle else "n w", "y", transB=transposed)], feeds, weights
        )
        return true_error(model, quantized(model, tmp_path, "int4")[0], feeds)

    assert error() < 0.7 * error(node("Neg", "n", "a"))


@pytest.mark.parametrize("opset", [7, 9, 11, 21])
@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_the_opset_stays(tmp_path, opset, weights):
    model, feeds, _ = mlp(2, opset=opset)
    if opset < 9:  # every weight is listed as an input, and yet is a constant
        model.ir_version = 3
        model.graph.input.extend(helper.make_tensor_value_info(f"w{n}", 1, [64, 64]) for n in range(2))
    result, report = quantized(model, tmp_path, weights)
    assert (result.ir_version, result.opset_import[0].version) == (model.ir_version, opset)
    assert set(precisions(report).values()) == {weights}
    assert true_error(model, result, feeds) < 0.06


@pytest.mark.parametrize("dtype", [np.float16, np.float64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("size", [1, 1e-4])
def test_other_float_types(tmp_path, dtype, size):
    weight = (normal(64, 32) * size).astype(dtype)
    model = build([node("MatMul", "x w", "y")], {"x": np.eye(64, dtype=dtype)}, {"w": weight})
    result, _ = quantized(model, tmp_path)
    (restored,) = ReferenceEvaluator(result).run(None, {"x": np.eye(64, dtype=dtype)})
    assert restored.dtype == dtype
    assert np.linalg.norm(np.float64(restored) - np.float64(weight)) < 0.01 * np.linalg.norm(np.float64(weight))


@pytest.mark.parametrize("dtype, size", [(np.float32, 1e-12), (np.float32, 1e12), (np.float32, 1), (np.float16, 1)])
def test_int4_beats_plain_rounding_at_any_size(tmp_path, dtype, size):
    weight = (normal(64, 96) * size).astype(dtype)
    weight[:32, 0] = 0
    feeds = {"x": np.eye(64, dtype=dtype)}
    model = build([node("MatMul", "x w", "y")], feeds, {"w": weight})
    result, report = quantized(model, tmp_path, "int4")
    blocks = np.float64(weight.T).reshape(-1, 32)[1:]
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    plain = np.linalg.norm(np.clip(np.rint(blocks / scales), -8, 7) * scales - blocks) / np.linalg.norm(blocks)
    assert true_error(model, result, feeds) < 0.98 * plain
    assert any("needs ONNX Runtime" in note for note in report["notes"])


@pytest.mark.parametrize("mode", MODES, ids="-".join)
def test_a_tied_embedding_stays_one_tensor(tmp_path, mode):
    feeds = {"ids": np.array([[0, 5, -1, 99]])}
    nodes = [node("Gather", "w ids", "e"), node("Transpose", "w", "t"), node("MatMul", "e t", "y")]
    model = build([*nodes, node("Shape", "w", "s")], feeds, {"w": uneven((100, 48), 0)}, ["y", "e", "s"])
    result, _ = quantized(model, tmp_path, *mode, inputs=feeds)
    assert [(a.dtype, a.size) for a in arrays(result).values() if a.size > 100] == [(np.int8, 4800)]
    assert next(item for item in result.graph.node if item.name == "/e").input[0] == "w_quantized"
    assert true_error(model, result, feeds) < 0.03


@pytest.mark.parametrize("mode", MODES, ids="-".join)
def test_shared_weights_in_subgraphs_and_functions(tmp_path, mode):
    def branch(name, nodes, weights=()):
        return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, 1, [4, 64])], weights)

    own = numpy_helper.from_array(normal(64, 64, seed=2), "own")
    branches = {
        "then_branch": branch("a", [node("MatMul", "h alias", "a")]),
        "else_branch": branch("b", [node("MatMul", "h own", "b")], [own]),
    }
    nodes = [node("Identity", "w", "alias"), node("MatMul", "x w", "h"), node("If", "c", "y", **branches)]
    feeds = {"x": normal(4, 64), "c": np.array(True)}
    model = build(nodes, feeds, {"w": normal(64, 64)})
    body = [node("Constant", "", "inner", value=own), node("MatMul", "p inner", "q")]
    model.functions.append(helper.make_function("local", "Layer", ["p"], ["q"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.graph.node.append(node("Layer", "x", "z", domain="local"))
    model.graph.output.append(helper.make_tensor_value_info("z", 1, [4, 64]))
    result, report = quantized(model, tmp_path, *mode, inputs=feeds, measure=True)
    assert precisions(report) == dict.fromkeys(["w", "own", "inner"], mode[0])
    assert result.ByteSize() < 0.4 * model.ByteSize()
    assert {row["name"]: row["estimated"] for row in report["nodes"]} == {
        "/h": False,
        "/a": True,
        "/b": True,
        "/q": True,
    }
    assert report["error"] == pytest.approx(true_error(model, result, feeds), rel=0.1)
    for choice in (True, False):
        assert true_error(model, result, feeds | {"c": np.array(choice)}) < LIMITS.get(mode, 0.14)


def test_equal_weights_are_stored_once(tmp_path):
    model, _, weights = mlp(2, 256)
    replace_weight(model, "w1", weights["w0"])
    assert pzkm.quantize(model, tmp_path / "out.pzkm", measure=False)["bytes_after"] < 1.5 * 256**2


def test_what_is_left_and_why(tmp_path):
    names = ["plain", "nan", "infinite", "default", "summed", "returned", "skipped[0]", "faked"]
    weights = {name: normal(32, 32, seed=n) for n, name in enumerate(names)}
    weights |= {"small": normal(32, 8), "codes": np.ones((32, 32), np.int8), "scale": np.float32(0.1)}
    weights["nan"][31, 31], weights["infinite"][3, 0] = np.nan, -np.inf
    nodes = [node("QuantizeLinear", "faked scale", "rounded"), node("DequantizeLinear", "rounded scale", "fake")]
    nodes += [node("DequantizeLinear", "codes scale", "restored"), node("ReduceSum", "summed", "sum")]
    read = [*names[:-1], "fake", "restored", "small"]
    nodes += [node("MatMul", f"x {name}", f"{name}_y") for name in read]
    outputs = ["sum", "returned", *(f"{name}_y" for name in read)]
    model = build(nodes, {"x": normal(2, 32), "default": weights["default"]}, weights, outputs)
    model.graph.output[1].CopyFrom(helper.make_tensor_value_info("returned", 1, [32, 32]))
    result, report = quantized(model, tmp_path, exclude="/skipped[0]_y")
    assert {row["name"]: row["reason"] for row in report["weights"]} == {
        "plain": None,
        "nan": "holds NaN or infinity",
        "infinite": "holds NaN or infinity",
        "default": "can be overridden, as it is also an input; make it a constant with the edit remove_input",
        "summed": "is also read by ReduceSum",
        "returned": "is an output",
        "skipped[0]": "excluded",
        "faked": "already quantized",
        "codes": "already quantized",
        "small": "small",
    }
    kept = arrays(result)
    assert all(kept[name].tobytes() == weights[name].tobytes() for name in weights if name != "plain")


@pytest.mark.parametrize("mode", MODES, ids="-".join)
def test_quantizing_twice_changes_nothing(tmp_path, mode):
    model, feeds, _ = mlp(2, 256)
    once, _ = quantized(model, tmp_path, *mode, inputs=feeds)
    with pytest.warns(pzkm.PzkmWarning, match="no weight was quantized"):
        twice, report = quantized(once, tmp_path, *mode, inputs=feeds)
    assert twice == once
    assert {row["reason"] for row in report["weights"]} == {"already quantized"}


@pytest.mark.parametrize("mode", [MODES[0], MODES[1], MODES[2]], ids="-".join)
@pytest.mark.parametrize("shape", [(70, 300), (1100, 40), (40, 1100)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_the_size_of_tiles_changes_no_byte(tmp_path, monkeypatch, mode, shape, transposed):
    model = build(
        [node("Gemm", "x w", "y", transB=transposed)], {"x": normal(1, shape[transposed])}, {"w": normal(*shape)}
    )
    pzkm.quantize(model, tmp_path / "whole.onnx", *mode, measure=False)
    monkeypatch.setattr(tiles, "TILE", 1024)
    monkeypatch.setattr(tiles, "_JOINED_BYTES", 1000)
    pzkm.from_onnx(model, tmp_path / "packed.pzkm", compress=True)
    pzkm.quantize(tmp_path / "packed.pzkm", tmp_path / "tiled.onnx", *mode, measure=False)
    assert (tmp_path / "tiled.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()


def test_a_damaged_weight_is_noticed(tmp_path):
    pzkm.from_onnx(mlp(1)[0], tmp_path / "model.pzkm")
    data = bytearray((tmp_path / "model.pzkm").read_bytes())
    data[-3] ^= 1
    (tmp_path / "model.pzkm").write_bytes(data)
    with pytest.raises(pzkm.PzkmError, match="damaged"):
        pzkm.quantize(tmp_path / "model.pzkm", tmp_path / "out.pzkm", measure=False)
    assert not (tmp_path / "out.pzkm").exists()


def test_optimize_keeps_the_weights_small(tmp_path):
    for weights in ("int8", "int4"):
        result, _ = quantized(mlp(2)[0], tmp_path, weights)
        pzkm.optimize(tmp_path / "result.onnx", tmp_path / "simple.onnx")
        simple = onnx.load(tmp_path / "simple.onnx")
        assert operators(simple)["MatMulNBits"] == operators(result)["MatMulNBits"]
        assert simple.ByteSize() < 1.2 * result.ByteSize()


@pytest.mark.slow
@pytest.mark.parametrize("weights, shape", [("int8", (2**13, 5000)), ("int4", (32, 1_280_000))])
def test_memory_does_not_follow_one_huge_weight(tmp_path, weights, shape):
    model = build([node("MatMul", "x w", "y")], {"x": normal(1, shape[0])}, {})
    weight = model.graph.initializer.add(name="w", data_type=1, dims=shape, data_location=TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value="huge.data")
    with open(tmp_path / "huge.data", "wb") as data:
        data.truncate(size := 4 * shape[0] * shape[1])
    source = saved(model, tmp_path / "huge.onnx")
    assert peak_mib("quantize", source, tmp_path / "out.pzkm", "--weights", weights, "--no-measure") < 150
    assert (tmp_path / "out.pzkm").stat().st_size < 0.26 * size
