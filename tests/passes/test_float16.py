"""The pass to_float16."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from measured import in_onnx_runtime
from models import saved, small_cnn
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from rewriting import assert_same_outputs, operators, parse
from rewriting import rewritten as unforced

import pzkm
from pzkm._core.guard import guarded
from pzkm._running.error import error_of

pytestmark = pytest.mark.filterwarnings("ignore:to_float16")


def rewritten(model, *names):
    with guarded(None, force=True):
        return unforced(model, *names)


def between_layers(body, **options):
    """Return nodes from `x` to `y` between two MatMuls that change nothing, so that converting them gains."""
    text = f"(float[4] source) => (float[4] result) {{x = MatMul(source, eye) {body} result = MatMul(y, eye)}}"
    return parse(text, eye=np.eye(4, dtype=np.float32), **options)


def converted(model, tmp_path, inputs):
    pzkm.optimize(model, tmp_path / "out.onnx", "to_float16", inputs=inputs)
    return onnx.load(tmp_path / "out.onnx")


def weight_types(model):
    return {tensor.name: numpy_helper.to_array(tensor).dtype for tensor in model.graph.initializer}


def test_float16_halves_the_weights_and_keeps_the_interface():
    model = small_cnn()
    result = rewritten(model, "default", "to_float16")
    assert {tensor.data_type for tensor in result.graph.initializer} == {TensorProto.FLOAT16}
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert operators(result).count("Cast") == 2
    onnx.checker.check_model(result, full_check=True)
    assert_same_outputs(model, result, tolerance=5e-3)
    assert rewritten(result, "to_float16") == result


@pytest.mark.parametrize(
    ("body", "value", "k"),
    [
        ("a = Mul(x, k) b = Add(a, w) y = Softmax(b)", 1, -1e30),
        ("a = Mul(x, k) b = Mul(a, k) y = Tanh(b)", 1, 1000),
        ("a = Div(x, k) y = Mul(a, w)", 200, 1e-3),
        ("a = Mul(x, x) b = ReduceSum(a) c = Add(b, k) d = Sqrt(c) y = Div(x, d)", 0, 1e-12),
        ("a = Mul(x, x) b = ReduceMean(a) c = Add(b, k) d = Sqrt(c) y = Div(x, d)", 300, 1e-5),
        ("a = Abs(x) b = Add(a, k) y = Log(b)", 0, 1e-10),
        ("a = Clip(x, k) y = Div(w, a)", 0, 1e-9),
        ("a = Exp(x) b = ReduceSum(a) y = Div(a, b)", 20, 0),
    ],
)
def test_float16_neither_overflows_nor_flushes(body, value, k):
    model = between_layers(body, w=(4,), k=np.float32(k))
    # ONNX Runtime's CPU kernels calculate in float32, which would hide both faults.
    feeds = {"source": np.full(4, value, np.float32)}
    result = rewritten(model, "to_float16")
    expected, found = (ReferenceEvaluator(m).run(None, feeds)[0] for m in (model, result))
    assert "Cast" in operators(result)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found, expected, rtol=5e-3)


def test_float16_inside_branches_and_with_an_overridable_weight():
    branches = (
        "<then_branch = t () => (float[] p) {p = MatMul(x, w)}, else_branch = e () => (float[] q) {q = Mul(x, d)}>"
    )
    model = parse(f"(float[2,32] x, bool c, float d) => (float[] y) {{y = If(c) {branches}}}", w=(32, 32), d=())
    result = rewritten(model, "to_float16")
    assert {t.name: numpy_helper.to_array(t).dtype for t in result.graph.initializer} == {"w": "f2", "d": "f4"}
    assert_same_outputs(model, result, tolerance=1e-2)


@pytest.mark.parametrize("compress", [False, True])
def test_float16_weights_are_streamed_exactly(tmp_path, compress):
    model = parse("(float[n,700] x) => (float[n,999] y) {y = MatMul(x, w)}", w=(700, 999))
    pzkm.optimize(saved(model, tmp_path / "in.onnx"), tmp_path / "out.pzkm", "to_float16", compress=compress)
    with pzkm.open(tmp_path / "out.pzkm", verify=True) as result:
        assert np.array_equal(result.weights["w"], numpy_helper.to_array(model.graph.initializer[0]).astype("f2"))


@pytest.mark.parametrize("name", ["computed_scales", "growing_matmuls", "transposed_matmul"])
def test_known_faults(name, tmp_path):
    path = Path(__file__).with_name("float16") / f"{name}.onnx"
    feeds = dict(np.load(path.with_suffix(".npz")))
    result = converted(path, tmp_path, feeds)  # its check loads the result with the runtime's default options
    (expected,) = in_onnx_runtime(onnx.load(path), feeds)
    if name == "computed_scales":  # the reference evaluator lacks the Resize of opset 10
        assert result == onnx.load(path)
    else:
        assert error_of(expected, ReferenceEvaluator(result).run(None, feeds)[0]) < 0.02
        assert set(weight_types(result).values()) == {np.dtype("f2")}


@pytest.mark.parametrize(("scale", "value"), [(200, 100), (2e-3, 1e-3)])
def test_measured_ranges_keep_what_would_overflow_or_vanish(scale, value, tmp_path):
    weights = {"u": np.eye(4, dtype="f4") * scale, "v": np.eye(4, dtype="f4") / scale}
    model = between_layers("a = MatMul(x, u) b = MatMul(a, u) c = MatMul(b, v) y = MatMul(c, v)", **weights)
    feeds = {"source": np.full(4, value, np.float32)}
    with pytest.warns(pzkm.PzkmWarning, match="did not measure the ranges"):
        assert not pzkm.compare(model, rewritten(model, "to_float16"), feeds)["agree"]
    result = converted(model, tmp_path, [{"source": np.full(4, 1 / scale**2, np.float32)}, feeds])
    np.testing.assert_allclose(ReferenceEvaluator(result).run(None, feeds)[0], value, rtol=5e-3)


def test_without_inputs_only_the_weights_are_halved(tmp_path):
    weights = {"u": np.eye(16, dtype="f4") * 200, "v": np.eye(16, dtype="f4") / 256}
    body = "a = MatMul(x, u) b = MatMul(a, u) t = Transpose(v) y = MatMul(b, t)"
    model, feeds = parse(f"(float[16] x) => (float[16] y) {{{body}}}", **weights), {"x": np.full(16, 100, "f4")}
    with pytest.warns(pzkm.PzkmWarning, match="still computes in float32.*`inputs`.*`force=True`"):
        result = converted(model, tmp_path, None)
    assert weight_types(result) == {"u": "f2", "v": "f2"}
    assert ReferenceEvaluator(result).run(None, feeds)[0].tolist() == [100 * 200 * 200 / 256] * 16
    pzkm.optimize(model, tmp_path / "forced.onnx", "to_float16", force=True)
    assert operators(onnx.load(tmp_path / "forced.onnx")) == "Cast MatMul MatMul Transpose MatMul Cast"


def test_with_inputs_a_subgraph_only_stores_its_weights_in_float16(tmp_path):
    body = "a = MatMul(x, w) b = MatMul(a, w) p = Softmax(b)"
    branches = f"then_branch = t () => (float[] p) {{{body}}}, else_branch = e () => (float[] q) {{q = Neg(x)}}"
    model = parse(f"(float[32] x, bool c) => (float[] y) {{y = If(c) <{branches}>}}", w=np.full((32, 32), 64, "f4"))
    result = converted(model, tmp_path, {"x": np.ones(32, np.float32), "c": True})
    assert list(weight_types(result).values()) == ["f2"] and operators(result).count("Cast") == 1


@pytest.mark.skipif(not onnx.defs.has("Expm1"), reason="needs a newer onnx")
def test_expm1_is_protected_as_exp_is():
    body = "a = {}(x) b = Add(a, a) y = Div(a, b)"
    exp, expm1 = (rewritten(between_layers(body.format(op), opset=29), "to_float16") for op in ("Exp", "Expm1"))
    assert operators(exp) == operators(expm1).replace("Expm1", "Exp") == "Cast MatMul Cast Exp Add Div Cast MatMul Cast"


@pytest.mark.parametrize(
    "sizing",
    [
        "n = Cast<to=7>(d) y = Tile(h, n)",
        "y = Resize(h, , d)",
        "y = If(yes) <then_branch = t () => (float[] p) {p = Resize(h, , d)},"
        " else_branch = e () => (float[] q) {q = Neg(h)}>",
        'y = my.F(h, d)} <domain: "my", opset_import: ["": 21]> F (a, b) => (c) {c = Resize(a, , b)',
    ],
)
def test_what_decides_a_shape_is_not_rounded(sizing):
    weights = {"w": (256, 4), "timing": np.full((256, 1), 2051 / 256, np.float32), "yes": True}
    model = parse(f"(float[256] x) => (float[] y) {{h = MatMul(x, w) d = MatMul(x, timing) {sizing}}}", **weights)
    with pytest.warns(pzkm.PzkmWarning, match="since shapes are computed from it"):
        result = rewritten(model, "to_float16")
    assert weight_types(result)["w"] == "f2" and weight_types(result)["timing"] == "f4"
    assert pzkm.compare(model, result, {"x": np.ones(256, np.float32)})["agree"]


def test_a_choice_is_kept_in_float32_only_after_the_last_layer():
    body = "h = MatMul(x, w) s = Sigmoid(h) g = Greater(s, k) y = NonZero(g)"
    result = rewritten(parse(f"(float[16] x) => (int64[] y) {{{body}}}", w=(16, 16), k=np.float32(0.3)), "to_float16")
    assert operators(result) == "Cast MatMul Cast Sigmoid Greater NonZero"


@pytest.mark.parametrize(
    ("unit", "kernel"),
    [
        (
            "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) w = DequantizeLinear(v, s, z) m = MatMul(d, w)"
            " r = QuantizeLinear(m, s, z) y = DequantizeLinear(r, s, z)",
            "QLinearMatMul",
        ),
        (
            "q, t, p = DynamicQuantizeLinear(x) k = Mul(t, s) m = MatMulInteger(q, v, p, z)"
            " f = Cast<to=1>(m) y = Mul(f, k)",
            "DynamicQuantizeMatMul",
        ),
    ],
)
def test_the_runtime_still_fuses_quantized_units(unit, kernel):
    weights = {"first": (4, 4), "v": np.ones((4, 4), np.uint8), "s": np.float32(0.1), "z": np.uint8(3)}
    model = parse(f"(float[2,4] source) => (float[] y) {{x = MatMul(source, first) {unit}}}", **weights)
    result = rewritten(model, "to_float16")
    assert weight_types(result)["first"] == "f2"
    assert kernel in {row["kernel"] for row in pzkm.profile(result)["nodes"]}


def test_it_goes_on_past_the_runtimes_own_operators():
    body = (
        "a = MatMul(x, w) g = com.microsoft.Gelu(a) n = SimplifiedLayerNormalization(g, k) b = MatMul(n, v) y = Relu(b)"
    )
    model = parse(f"(float[2,8] x) => (float[] y) {{{body}}}", w=(8, 8), v=(8, 8), k=(8,))
    model.opset_import.add(domain="com.microsoft", version=1)
    result = rewritten(model, "to_float16")
    assert weight_types(result) == {"w": "f2", "v": "f2", "k": "f4"}
    assert pzkm.compare(model, result)["agree"]


def test_nothing_changes_where_nothing_gains():
    body = "c = Concat<axis=1>(x, x) d = Sub(c, mean) y = ai.onnx.ml.Normalizer(d)"
    model = parse(f"(float[n,2] x) => (float[] y) {{{body}}}", mean=(4,))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    with pytest.warns(pzkm.PzkmWarning, match="changed nothing"):
        assert rewritten(model, "to_float16") == model
