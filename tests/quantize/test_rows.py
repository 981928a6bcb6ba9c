"""Dynamic activations, and the weights of language models."""

import numpy as np
import onnx
import pytest
from quantizing import (
    arrays,
    build,
    fused_operators,
    node,
    normal,
    operators,
    outputs_of,
    quantized,
    true_error,
)

MODES = [("int8", "none"), ("int4", "none"), ("int8", "dynamic"), ("int4", "dynamic"), ("int8", "static")]


@pytest.mark.parametrize("opset", [11, 18])
def test_a_row_does_not_depend_on_its_batch(tmp_path, opset):
    x = normal(4, 64) * np.float32([[1], [1e4], [0], [1e-20]])
    model = build([node("Gemm", "x w b", "y")], {"x": x}, {"w": normal(64, 32), "b": normal(32)}, opset=opset)
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.shape.dim[0].dim_param = "rows"
    result, _ = quantized(model, tmp_path, "int8", "dynamic")
    (together,) = outputs_of(result, {"x": x})
    for number in range(4):
        alone = {"x": x[number : number + 1]}
        assert np.array_equal(outputs_of(result, alone)[0][0], together[number])
        assert true_error(model, result, alone) < 0.02
    assert outputs_of(result, {"x": x[:0]})[0].shape == (0, 32)


FRONTS = {
    "Relu": ([node("Relu", "x", "h")], 32),
    "GELU": ([node("Div", "x c", "d"), node("Erf", "d", "e"), node("Add", "e c", "a"), node("Mul", "x a", "h")], 32),
    "SiLU": ([node("Sigmoid", "x", "s"), node("Mul", "x s", "m"), node("Identity", "m", "h")], 32),
    "a gate on another tensor": ([node("Sigmoid", "x", "s"), node("Neg", "x", "n"), node("Mul", "n s", "h")], 128),
    "a scaled Tanh": ([node("Tanh", "x", "t"), node("Mul", "t c", "h")], 128),
}


@pytest.mark.parametrize("front", FRONTS)
def test_rectified_rows_use_most_codes_for_positive_values(tmp_path, front):
    feeds, (nodes, zero_point) = {"x": normal(8, 64) * 2}, FRONTS[front]
    model = build([*nodes, node("MatMul", "h w", "y")], feeds, {"w": normal(64, 32), "c": np.float32(1)})
    result, _ = quantized(model, tmp_path, "int8", "dynamic")
    assert arrays(result)["row_zero_point"] == zero_point
    assert true_error(model, result, feeds) < 0.02


def language_model(tied, opset=17):
    """`tied` is "shared", "copied" or "no"."""
    table, feeds = normal(200, 64) / 4, {"ids": np.arange(0, 200, 5)[None]}
    weights = {"table": table, "w": normal(64, 64) / 8, "g": np.float32([3] + [1] * 63)}
    nodes = [node("Gather", "table ids", "e"), node("MatMul", "e w", "h"), node("Mul", "h g", "n")]
    if tied == "shared":
        nodes.append(node("Transpose", "table", "head"))
    else:
        weights["head"] = table.T.copy() if tied == "copied" else normal(64, 200) / 4
    return build([*nodes, node("MatMul", "n head", "y")], feeds, weights, opset=opset), feeds


@pytest.mark.parametrize("mode", MODES, ids="-".join)
@pytest.mark.parametrize("tied, opset", [("shared", 17), ("copied", 11), ("no", 17)])
def test_a_language_model_stays_small_as_it_runs(tmp_path, mode, tied, opset):
    model, feeds = language_model(tied, opset)
    result, report = quantized(model, tmp_path, *mode, inputs=feeds if "static" in mode else None)
    assert true_error(model, result, feeds) < (0.14 if "int4" in mode else 0.03)
    (head,) = (row for row in report["nodes"] if row["name"] == "/y")
    assert head["activations"] == "none" or head["precision"] == "int4"
    assert len([array for array in arrays(result).values() if array.size > 6000]) == (2 if tied == "no" else 1)
    fused_operators(result, tmp_path)
    loaded = arrays(onnx.load(tmp_path / "fused.onnx")).values()
    assert max(array.size for array in loaded if array.dtype == np.float32) < 1000


@pytest.mark.parametrize("options", [{}, {"precision": {"/y": "int8"}}])
def test_an_amplified_input_does_not_drown_the_output_layer(tmp_path, options):
    table, feeds = normal(200, 64), {"x": normal(50, 64), "ids": np.arange(9)}
    table[:, 0] /= 10
    nodes = [node("Gather", "table ids", "e"), node("Mul", "x g", "n"), node("Gemm", "n table", "y", transB=1)]
    scale, gain = np.abs(table).max(1, keepdims=True) / 127, np.float32([40] + [1] * 63)
    model, nearest = (
        build(nodes, feeds, {"table": w, "g": gain}, "ye") for w in (table, np.rint(table / scale) * scale)
    )
    result, _ = quantized(model, tmp_path, **options)
    assert true_error(model, result, feeds) < 0.5 * true_error(model, nearest, feeds)
    assert operators(result)["DequantizeLinear"] == (0 if options else 1)


def test_a_tied_copy_can_be_excluded_by_its_own_name(tmp_path):
    _, report = quantized(language_model("copied")[0], tmp_path, exclude="head")
    assert {row["name"]: row["reason"] for row in report["weights"]} == {"table": "excluded", "w": None}


@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize("tied", ["shared", "no"])
def test_an_embedding_gets_int4_by_name(tmp_path, tied, fitted):
    model, feeds = language_model(tied)
    feeds["ids"][0, 0] = -1
    result, report = quantized(model, tmp_path, precision={"table": "int4"}, inputs=feeds if fitted else None)
    assert (operators(result)["GatherBlockQuantized"], report["weights"][0]["precision"]) == (1, "int4")
    assert arrays(result)["table_quantized"].nbytes == 200 * 32
    assert true_error(model, result, feeds) < 0.14
