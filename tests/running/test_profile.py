"""`pzkm.profile` and its command. Counts are worked out by hand."""

import json
import os
import sys

import numpy as np
import onnx
import pytest
from measured import layers
from models import ROOT, saved, small_cnn
from rewriting import parse
from typer.testing import CliRunner

import pzkm
from pzkm._cli.app import app

UINT8 = {"s": np.float32(1), "z": np.uint8(0)}
PRODUCT = "(float[] p) {p = MatMul(x, w)}"
LOOP = "body = b (int64 i, bool c) => (bool d, float[] p) {{d = {}(c) p = MatMul(x, w)}}"


def counted(text, opset=23, **weights):
    model = parse(text, opset=opset, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return pzkm.profile(model, run=False)


@pytest.mark.parametrize(
    ("shape", "body", "weights", "macs"),
    [
        ("1,4,8,8", "y = Conv<group=2, strides=[2,2]>(x, w)", {"w": (6, 2, 3, 3)}, 6 * 3 * 3 * 18),
        ("1,4,8", "y = ConvTranspose<strides=[2]>(x, w)", {"w": (4, 5, 3)}, 4 * 8 * 5 * 3),
        ("2,1,3,4", "y = MatMul(x, w)", {"w": (5, 4, 6)}, 2 * 5 * 3 * 4 * 6),
        ("4", "y = MatMul(x, w)", {"w": (4, 6)}, 24),
        ("4,3", "y = Gemm<transA=1, transB=1>(x, w)", {"w": (6, 4)}, 3 * 4 * 6),
        ("2,3,4", 'y = Einsum<equation="...ij,jk,kl->...il">(x, w, v)', {"w": (4, 5), "v": (5, 6)}, 120 + 180),
        ("7,2,3", "y = LSTM<hidden_size=5>(x, w, r)", {"w": (1, 20, 3), "r": (1, 20, 5)}, 7 * 2 * 20 * 8),
        ("1,4,3,8", "y = Attention(x, k, v)", {"k": (1, 2, 5, 8), "v": (1, 2, 5, 6)}, 4 * 3 * 5 * (8 + 6)),
        ("1,3,8", "y = com.microsoft.Attention<num_heads=2>(x, w, b)", {"w": (8, 24), "b": (24,)}, 576 + 2 * 72),
        ("1,3,8", "y = com.microsoft.MultiHeadAttention<num_heads=2>(x, k, k)", {"k": (1, 5, 8)}, 2 * 3 * 5 * 8),
        (
            "3,32",
            "y = com.microsoft.MatMulNBits<K=32, N=5, bits=4, block_size=32>(x, w, s)",
            {"w": np.zeros((5, 1, 16), np.uint8), "s": (5,)},
            3 * 32 * 5,
        ),
        (
            "1,2,4,4",
            "q = QuantizeLinear(x, s, z) c = QLinearConv(q, s, z, w, s, z, s, z) y = DequantizeLinear(c, s, z)",
            UINT8 | {"w": np.zeros((3, 2, 1, 1), np.uint8)},
            3 * 16 * 2,
        ),
        (
            "3,4",
            f"y = If(no) <then_branch = t () => {PRODUCT}, else_branch = e () => (float[] q) {{q = Neg(x)}}>",
            {"w": (4, 4), "no": False},
            0,
        ),
        ("3,4", f"y = Loop(n, yes) <{LOOP.format('Identity')}>", {"w": (4, 4), "n": 5, "yes": True}, 5 * 48),
        (
            "3,4",
            "y = Scan(x) <num_scan_inputs=1, body = b (float[4] r) => (float[] p) {p = MatMul(r, w)}>",
            {"w": (4, 2)},
            24,
        ),
    ],
)
def test_multiply_adds(shape, body, weights, macs):
    found = counted(f"(float[{shape}] x) => (float[] y) {{{body}}}", **weights)
    assert (found["macs"], found["uncounted"]) == (macs, [])


def test_each_call_of_a_function_is_counted_with_its_own_shapes():
    function = '<domain: "my", opset_import: ["": 23]> F <t> (a, b) => (c) {c = Gemm<transB: int=@t>(a, b)}'
    found = counted(
        f"(float[3,4] x) => (float[] y) {{h = my.F<t=0>(x, w) y = my.F<t=1>(h, v)}} {function}", w=(4, 5), v=(2, 5)
    )
    assert [row["macs"] for row in found["nodes"]] == [60, 30]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = my.Mystery(x)", "no rule"),
        ("n = NonZero(x) f = Cast<to=1>(n) y = MatMul(v, f)", "shapes are not known"),
        (f"y = Loop(k, yes) <{LOOP.format('Not')}>", "how often its body runs"),
    ],
)
def test_what_cannot_be_counted_is_listed(body, reason):
    found = counted(f"(float[3,4] x) => (float[] y) {{{body}}}", w=(4, 4), v=(5, 2), k=5, yes=True)
    (item,) = found["uncounted"]
    assert reason in item["reason"] and item["nodes"] == ["y"] and found["nodes"][-1]["macs"] is None


def test_a_run_gives_the_shapes_that_depend_on_values():
    model = parse("(float[1,4] x) => (float[] y) {n = NonZero(x) f = Cast<to=1>(n) y = MatMul(v, f)}", v=(5, 2))
    found = pzkm.profile(model, {"x": [[1, 0, 1, 1]]})
    assert (found["macs"], found["uncounted"], found["unsized_tensors"]) == (5 * 2 * 3, [], 0)


def test_bytes_and_scopes():
    found = pzkm.profile(layers(2), input_shapes={"x0": [10, 48]}, run=False)
    assert (found["macs"], found["parameters"], found["weight_bytes"]) == (2 * 10 * 48 * 48, 2 * 49 * 48, 8 * 49 * 48)
    assert found["peak_activation_bytes"] == 3 * 10 * 48 * 4  # the residual, and one node's input and output
    assert [(row["scope"], row["macs"], row["nodes"]) for row in found["scopes"]] == [
        (f"block.{n}", 10 * 48 * 48, 4) for n in range(2)
    ]
    assert {row["type"]: row["activation_bytes"] for row in found["types"]}["Add"] == 4 * 10 * 48 * 4
    assert found["seconds"] is None and {row["seconds"] for row in found["nodes"]} == {None}


def test_a_quantized_or_shared_weight_goes_once_to_the_first_layer_that_uses_it():
    body = "d = DequantizeLinear(w, s) h = MatMul(x, d) y = MatMul(h, d)"
    found = counted(f"(float[1,9] x) => (float[] y) {{{body}}}", w=np.zeros((9, 9), np.int8), s=np.float32(1))
    assert [(row["weight_bytes"], row["activation_bytes"]) for row in found["nodes"]] == [(0, 0), (85, 36), (0, 36)]


def test_counting_needs_neither_the_runtime_nor_the_weights(tmp_path, monkeypatch):
    onnx.save(layers(), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    os.remove(tmp_path / "weights")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert pzkm.profile(tmp_path / "m.onnx", run=False)["macs"] == 4 * 48 * 48


@pytest.mark.parametrize("named", [True, False])
def test_the_time_of_fused_kernels_goes_to_their_layers(named):
    model = small_cnn()
    for node in model.graph.node if not named else ():
        node.ClearField("name")
    found = pzkm.profile(model)
    latency = found["latency"]
    assert latency["min"] <= latency["p10"] <= found["seconds"] <= latency["p90"] <= latency["max"]
    assert sum(row["seconds"] for row in found["nodes"]) == pytest.approx(found["seconds"])
    assert all(row["seconds"] > 0 and "Conv" in row["kernel"] for row in found["nodes"] if row["type"] == "Conv")
    fused = [row for row in found["nodes"] if row["type"] in ("BatchNormalization", "Relu")]
    assert {(row["seconds"], row["kernel"]) for row in fused} == {(0, None)}


def test_the_time_of_an_operator_that_the_runtime_expands_is_its_own():
    found = pzkm.profile(parse("(float[99] x) => (float[] y) {h = HardSwish(x) s = Sin(h) y = Mish(s)}"))
    assert found["untraced_share"] == 0 and all(row["share"] for row in found["nodes"])


def test_the_time_of_a_subgraph_counts_once():
    model = parse(
        f"(float[3,4] x) => (float[] y) {{y = Loop(n, yes) <{LOOP.format('Identity')}>}}", w=(4, 4), n=9, yes=True
    )
    found = pzkm.profile(model)
    assert (found["nodes"][0]["share"], found["untraced_share"]) == (1, 0)


def test_the_command_fits_a_screen(tmp_path):
    path = str(saved(layers(40), tmp_path / "m.onnx"))
    lines = CliRunner().invoke(app, ["profile", path, "--no-run"]).stdout.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 100
    assert lines[0].split() == ["multiply-adds", "92.2", "k"]
    assert any("block.*" in line and "100% ██████████" in line for line in lines)
    assert "made up (x0=1,48)" in lines[-1]
    assert len(json.loads(CliRunner().invoke(app, ["profile", path, "--json", "--no-run"]).stdout)["nodes"]) == 160


def test_an_if_counts_as_the_branch_that_ran():
    folder = ROOT / "tests" / "faults" / "measure" / "profile_branch_taken"
    assert pzkm.profile(folder / "m.onnx", folder / "in")["macs"] == 512
    assert pzkm.profile(folder / "m.onnx", folder / "in", run=False)["macs"] == 8192


@pytest.mark.parametrize(("inner", "macs"), [(True, 8 * 2), (False, 8 * 16)])
def test_so_does_one_inside_a_branch(inner, macs):
    choice = "If({}) <then_branch = {} () => (float[] {}) {{{}}}, else_branch = {} () => (float[] {}) {{{}}}>"
    nested = choice.format("d", "t", "p", "p = MatMul(x, narrow)", "e", "q", "q = MatMul(x, wide)")
    outer = choice.format("c", "u", "r", f"r = {nested}", "f", "s", "s = Neg(x)")
    model = parse(f"(float[1,8] x, bool c, bool d) => (float[] y) {{y = {outer}}}", narrow=(8, 2), wide=(8, 16))
    assert pzkm.profile(model, {"x": np.ones((1, 8)), "c": True, "d": inner})["macs"] == macs


def test_a_node_that_the_runtime_folded_gets_no_time():
    model = parse("(float[1,64] x) => (float[] y) {w = MatMul(u, v) y = MatMul(x, w)}", u=(64, 64), v=(64, 64))
    assert [(row["share"], row["kernel"]) for row in pzkm.profile(model)["nodes"]] == [(0, None), (1, "MatMul")]
