"""Weights that reach their layer through other nodes, and constants that only look like weights."""

import contextlib

import numpy as np
import pytest
from onnx import helper
from quantizing import build, node, normal, precisions, quantized, true_error

import pzkm

UNEVEN = normal(64, 96) * np.geomspace(0.002, 0.2, 96, dtype=np.float32)
PRODUCT = node("MatMul", "x v", "y")
SPLIT = [node("Split", "w", "u v", axis=1), node("MatMul", "x u", "m"), node("MatMul", "x v", "n")]
# The nodes, the weight, the other constants, and whether the layer can still be rewritten.
READERS = {
    "Slice": ([node("Slice", "w from to axes", "v"), PRODUCT], UNEVEN, {"from": [0], "to": [32], "axes": [1]}, False),
    "Split": ([*SPLIT, node("Mul", "m n", "y")], UNEVEN, {}, False),
    "Reshape": ([node("Reshape", "w shape", "v"), PRODUCT], UNEVEN.reshape(64, 8, 12), {"shape": [0, -1]}, True),
    "Reshape of a vector": ([node("Reshape", "w shape", "v"), PRODUCT], UNEVEN.ravel(), {"shape": [64, 96]}, True),
    "Squeeze": ([node("Squeeze", "w", "v"), PRODUCT], UNEVEN[None], {}, False),
    "Einsum": ([node("Einsum", "x w", "y", equation="b k, n k -> b n")], UNEVEN.T.copy(), {}, False),
    "Einsum with heads": (
        [node("Einsum", "x w", "y", equation="...k,khd->...hd")],
        UNEVEN.reshape(64, 2, 48),
        {},
        False,
    ),
}


@pytest.mark.parametrize("mode", [("int8", "none"), ("int4", "dynamic"), ("int8", "static")], ids="-".join)
@pytest.mark.parametrize("reader", READERS)
def test_a_weight_behind_other_nodes(tmp_path, reader, mode):
    nodes, weight, others, is_whole = READERS[reader]
    feeds = {"x": normal(50, 64)}
    model = build(nodes, feeds, {"w": weight, **others})
    result, report = quantized(model, tmp_path, *mode, inputs=feeds if "static" in mode else None)
    expected = mode[0] if is_whole else "int8"
    assert precisions(report) == {"w": expected}
    assert result.ByteSize() < 0.4 * model.ByteSize()
    assert true_error(model, result, feeds) < (0.12 if expected == "int4" else 0.02)


def test_a_reshaped_weight_in_float16(tmp_path):
    nodes, weight, others, _ = READERS["Reshape"]
    feeds = {"x": normal(5, 64)}
    model = build(nodes, feeds, {"w": weight, **others})
    assert 0 < true_error(model, quantized(model, tmp_path, precision={"w": "float16"})[0], feeds) < 1e-3


@pytest.mark.parametrize(
    "after, precision",
    [
        (node("LayerNormalization", "h g", "y"), "int8"),
        (node("Softmax", "h", "y"), "float32"),  # a mask
        (node("Mul", "h g", "y"), "float32"),  # a detector's anchors
    ],
)
@pytest.mark.parametrize("sliced", [False, True])
def test_an_added_table_is_quantized_only_for_a_layer(tmp_path, after, precision, sliced):
    feeds = {"x": normal(2, 20 if sliced else 40, 64)}
    weights = {"table": normal(1, 40, 64), "g": normal(64), "from": [0], "to": [20], "axes": [1]}
    front = node("Slice", "table from to axes", "p") if sliced else node("Identity", "table", "p")
    model = build([front, node("Add", "x p", "h"), after], feeds, weights)
    with contextlib.nullcontext() if precision == "int8" else pytest.warns(pzkm.PzkmWarning, match="no weight"):
        result, report = quantized(model, tmp_path)
    assert precisions(report) == {"table": precision}
    assert true_error(model, result, feeds) < 0.01


def test_the_remedy_for_a_weight_that_is_an_input(tmp_path):
    model = build([PRODUCT], {"x": normal(5, 64)}, {"v": UNEVEN})
    model.graph.input.append(helper.make_tensor_value_info("v", 1, UNEVEN.shape))
    with pytest.warns(pzkm.PzkmWarning, match="no weight"):
        assert "remove_input" in quantized(model, tmp_path)[1]["weights"][0]["reason"]
    pzkm.edit(model, tmp_path / "fixed.onnx", [{"op": "remove_input", "name": "v"}])
    assert precisions(quantized(tmp_path / "fixed.onnx", tmp_path)[1]) == {"v": "int8"}
