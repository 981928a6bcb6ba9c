"""The group `fuse`, the folds that are forced, and what later tools can still fuse."""

from collections import Counter

import numpy as np
import pytest
from rewriting import assert_same_outputs, operators, parse, rewritten, simplified

import pzkm

NUMBERS = {
    name: np.float32(number)
    for name, number in {
        "zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "eps": 1e-5,
        "root": 2**0.5, "cubic": 0.044715, "slope": 0.7978846,
    }.items()
}  # fmt: skip
NORMALIZED = (
    "m = ReduceMean(x, last) d = Sub(x, m) p = Pow(d, two) v = ReduceMean(p, last) e = Add(v, eps) s = Sqrt(e) "
    "n = Div(d, s) "
)
RMS = "p = Pow(x, two) v = ReduceMean(p, last) e = Add(v, eps) s = Sqrt(e) "
TANH = "i = Add(x, c) j = Mul(slope, i) t = Tanh(j) a = Add(t, one) h = Mul(x, half) y = Mul(h, a)"


def model(body, opset=23, **weights):
    weights = {"last": [-1], "scale": (4,), "bias": (4,)} | NUMBERS | weights
    return parse(f"(float[n,3,4] x) => (float[n,3,4] y) {{ {body} }}", opset, **weights)


@pytest.mark.parametrize(
    ("body", "weights", "expected"),
    [
        (NORMALIZED + "w = Mul(n, scale) y = Add(w, bias)", {}, "LayerNormalization"),
        (NORMALIZED + "y = Mul(scale, n)", {"last": [1, 2], "scale": (3, 4)}, "LayerNormalization"),
        (NORMALIZED + "y = Mul(scale, n)", {"scale": (3, 1)}, "LayerNormalization Mul"),
        (NORMALIZED + "y = Add(n, x)", {}, "LayerNormalization Add"),
        (NORMALIZED + "y = Neg(n)", {"last": [1]}, "ReduceMean Sub Pow ReduceMean Add Sqrt Div Neg"),
        (RMS + "r = Reciprocal(s) n = Mul(x, r) y = Mul(scale, n)", {}, "RMSNormalization"),
        (RMS + "r = Div(one, s) n = Mul(x, r) y = Mul(scale, n)", {}, "RMSNormalization"),
        ("d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)", {}, "Gelu"),
        ("p = Pow(x, three) c = Mul(p, cubic) " + TANH, {}, "Gelu"),
        ("p = Mul(x, x) q = Mul(x, p) c = Mul(cubic, q) " + TANH, {}, "Gelu"),
        ("a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)", {}, "HardSwish"),
        ("a = Add(x, three) c = Clip(a, zero, six) d = Div(c, six) y = Mul(x, d)", {}, "HardSwish"),
        ("h = HardSigmoid(x) y = Mul(x, h)", {}, "HardSigmoid Mul"),
        ("s = Softplus(x) t = Tanh(s) y = Mul(x, t)", {}, "Mish"),
    ],
)
def test_exported_arithmetic_becomes_its_operator(body, weights, expected):
    assert operators(simplified(model(body, **weights), "fuse")) == expected


def test_only_operators_of_the_models_opset_are_made(tmp_path):
    source = model(RMS + "y = Div(x, s)", opset=22)
    report = pzkm.optimize(source, tmp_path / "out.onnx", "fuse")
    assert operators(pzkm.to_onnx(tmp_path / "out.onnx")) == operators(source)
    assert "opset=23" in report.total.notes[0]


@pytest.mark.parametrize("arithmetic", ["Mul(c, k)", "Add(k, c)", "Div(c, k)", "Sub(c, k)"])
@pytest.mark.parametrize(
    ("shape", "layer", "weights"),
    [
        ("1,4,5,5", "Conv(x, w, b)", {"w": (6, 4, 3, 3), "b": (6,), "k": (6, 1, 1)}),
        ("1,4,5,5", "Conv <group = 2> (x, w)", {"w": (6, 2, 3, 3), "k": ()}),
        ("1,4,5", "ConvTranspose <group = 2> (x, w, b)", {"w": (4, 3, 2), "b": (6,), "k": (1, 6, 1)}),
        ("2,4", "Gemm <transB = 1, alpha = 0.5> (x, w, b)", {"w": (6, 4), "b": (6,), "k": (6,)}),
        ("2,4", "Gemm <beta = 0.5> (x, w)", {"w": (4, 6), "k": (1, 6)}),
    ],
)
def test_a_constant_folds_into_the_layer_before_it(shape, layer, weights, arithmetic):
    source = parse(f"(float[{shape}] x) => (y) {{ c = {layer} y = {arithmetic} }}", **weights)
    assert len(simplified(source, "fuse").graph.node) == 1


@pytest.mark.parametrize(
    ("arithmetic", "shape"), [("Mul(c, k)", (3,)), ("Sub(k, c)", (3, 1, 1)), ("Add(c, k)", (2, 3, 1, 1))]
)
def test_a_constant_that_is_not_by_channel_stays(arithmetic, shape):
    source = parse(f"(float[1,3,3,3] x) => (y) {{ c = Conv(x, w) y = {arithmetic} }}", w=(3, 3, 1, 1), k=shape)
    assert len(simplified(source, "fuse").graph.node) == 2


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ('c = Resize <mode = "cubic"> (w, , , sizes)', {"w": (1, 1, 37, 37), "sizes": [1, 1, 16, 16]}),
        ("c = Expand(w, sizes)", {"w": (16,), "sizes": [64, 1, 16, 16]}),
    ],
    ids=["rounding", "size"],
)
def test_skipped_folds_are_reported_and_can_be_forced(body, weights, tmp_path):
    source, target = parse(f"(float[1,1,16,16] x) => (y) {{ {body} y = Add(x, c) }}", **weights), tmp_path / "out.onnx"
    report = pzkm.optimize(source, target)
    assert report.total.nodes_after == 2 and "fold_all=True" in report.total.notes[0]
    report = pzkm.optimize(source, target, fold_all=True)
    assert report.total.nodes_after == 1 and not report.total.notes
    assert_same_outputs(source, pzkm.to_onnx(target))


def test_forcing_leaves_random_and_quantized_constants():
    body = "r = RandomNormalLike(w) d = DequantizeLinear(q, s) y = Sum(x, r, d)"
    source = parse(f"(float[4] x) => (y) {{ {body} }}", w=(4,), q=np.ones(4, np.int8), s=np.float32(0.5))
    assert operators(rewritten(source, "fold_all_constants")) == operators(source)


def test_passes_can_be_skipped(tmp_path):
    source = parse("(float[2,4] x) => (y) { i = Identity(x) m = MatMul(i, w) y = Add(m, b) }", w=(4, 3), b=(3,))
    report = pzkm.optimize(source, tmp_path / "out.onnx", skip="fuse_matmul_add")
    assert operators(pzkm.to_onnx(tmp_path / "out.onnx")) == "MatMul Add"
    assert "fuse_matmul_add" not in [done.name for done in report.passes]
    with pytest.raises(pzkm.PzkmError, match="did you mean 'fuse_matmul_add'"):
        pzkm.optimize(source, tmp_path / "out.onnx", skip=["fuse_matmul_ad"])


def bert(layers):
    """The attention of BERT as PyTorch exports it, with its mask."""

    def normalization(source, name):
        body = NORMALIZED.replace("(x", "(S").replace("ReduceMean(", "ReduceMean <axes = [-1]> (").replace(", last", "")
        for inner in "mdpvesn":
            body = body.replace(f"{inner} =", f"{name}{inner} =")
            body = body.replace(f"({inner},", f"({name}{inner},").replace(f" {inner})", f" {name}{inner})")
            body = body.replace(f"({inner})", f"({name}{inner})")
        return f"{body.replace('(S', f'({source}')} {name}w = Mul({name}n, scale) {name} = Add({name}w, bias) "

    body = "u = Unsqueeze <axes = [1]> (mask) uu = Unsqueeze <axes = [2]> (u) f = Cast <to = 1> (uu) "
    body += "off = Sub(one, f) penalty = Mul(off, low) sum = Add(x, bias) " + normalization("sum", "h0")
    weights = {"scale": (8,), "bias": (8,), "low": np.float32(-1e4), "heads": [0, 0, 2, 4], "whole": [0, 0, 8]}
    for n in range(layers):
        for part, order in (("q", "0, 2, 1, 3"), ("k", "0, 2, 3, 1"), ("v", "0, 2, 1, 3")):
            name = f"{part}{n}"
            weights |= {f"{name}w": (8, 8), f"{name}b": (8,)}
            body += f"{name}m = MatMul(h{n}, {name}w) {name}a = Add({name}b, {name}m) "
            body += f"{name}r = Reshape({name}a, heads) {name} = Transpose <perm = [{order}]> ({name}r) "
        weights |= {f"o{n}w": (8, 8), f"o{n}b": (8,)}
        body += f"qk{n} = MatMul(q{n}, k{n}) sc{n} = Div(qk{n}, two) ma{n} = Add(sc{n}, penalty) "
        body += f"so{n} = Softmax <axis = 3> (ma{n}) c{n} = MatMul(so{n}, v{n}) "
        body += f"ct{n} = Transpose <perm = [0, 2, 1, 3]> (c{n}) cr{n} = Reshape(ct{n}, whole) "
        body += f"o{n} = MatMul(cr{n}, o{n}w) oa{n} = Add(o{n}b, o{n}) re{n} = Add(oa{n}, h{n}) "
        body += normalization(f"re{n}", f"h{n + 1}")
    text = f"(float[b,s,8] x, int64[b,s] mask) => (float[b,s,8] y) {{ {body} y = Neg(h{layers}) }}"
    return parse(text, 11, 7, **NUMBERS | weights)


@pytest.mark.slow
def test_onnx_runtimes_optimizer_still_finds_the_attention():
    pytest.importorskip("sympy")
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    def found(model):
        fused = optimize_by_fusion(model, "bert", num_heads=2, hidden_size=8).model
        return Counter(node.op_type for node in fused.graph.node)

    assert found(rewritten(bert(2)))["Attention"] == found(bert(2))["Attention"] == 2
