"""Each built-in rewrite: where it applies, and the near misses where it must not."""

import numpy as np
import pytest
from rewriting import operators, parse, rewritten, simplified

END = 2**63 - 1
NORM = {"s": (4,), "b": (4,), "m": (4,), "v": (4,)}
BRANCHES = "<then_branch = t () => (float[] p) {p = Relu(x)}, else_branch = e () => (float[] q) {q = Neg(x)}>"


def case(name, body, left, x="float[n,4] x", y="float[] y", **options):
    return pytest.param(f"({x}) => ({y}) {{{body}}}", options, left, id=name)


FOLDING = [
    case("chain", "a = Mul(w, w) b = Sqrt(a) y = Add(x, b)", "Add", w=(4,)),
    case("constant output", "y = Neg(w)", "", w=(4,)),
    case("static shape", "y = Shape(x)", "", "float[2,4] x", "int64[] y"),
    case("known part of a shape", "s = Shape(x) y = Gather(s, i)", "", y="int64[] y", i=1),
    case("unknown part of a shape", "s = Shape(x) y = Gather(s, i)", "Shape Gather", y="int64[] y", i=0),
    case(
        "partly known target",
        "s = Shape(x) g = Gather(s, i) u = Unsqueeze(g, z) t = Concat<axis=0>(u, k) y = Reshape(x, t)",
        "Reshape",
        i=0,
        z=[0],
        k=[2, 2],
    ),
    case(
        "target with two sizes swapped",
        "s = Shape(x) t = Gather(s, i) y = Reshape(x, t)",
        "Shape Gather Reshape",
        "float[n,m] x",
        i=[1, 0],
    ),
    case("equally named sizes", "s = Shape(z) y = Expand(x, s)", "Shape Expand", "float[n] x, float[n] z"),
    case("division by zero", "y = Div(w, z)", "Div", w=(4,), z=np.float32(0)),
    case("growth", "t = Tile(w, k) y = Add(x, t)", "Tile Add", "float[4096] x", w=(4,), k=[1024]),
    case("transposed weight", "t = Transpose(w) y = MatMul(x, t)", "MatMul", w=(4096, 4)),
    case("reshaped weight", "t = Reshape(w, k) y = MatMul(x, t)", "MatMul", w=(4096,), k=[4, -1]),
    case("tied weight", "t = Transpose(w) a = MatMul(x, t) y = MatMul(a, w)", "Transpose MatMul MatMul", w=(4096, 4)),
    case("widened weight", "t = Cast<to=1>(w) y = MatMul(x, t)", "Cast MatMul", w=np.ones((4, 4096), np.int8)),
    case("integer division", "y = Div(a, b)", "", y="int64[] y", a=[-7, 7], b=[2, -2]),
    case("integer overflow", "y = Pow(a, b)", "Pow", y="int64[] y", a=[2**62], b=[2]),
    case("integer power", "y = Pow(a, b)", "", y="int64[] y", a=[-3], b=[3]),
    case("softmax before opset 13", "y = Softmax<axis=1>(w)", "Softmax", opset=11, w=(2, 3, 4)),
    case("rounding in float16", "e = Exp(w) y = Log(e)", "Exp Log", y="float16[] y", w=np.float16([1e-4])),
    case("exact in float16", "y = Add(w, w)", "", y="float16[] y", w=np.float16([1.5])),
    case("NonZero of a scalar", "z = NonZero(x) y = Shape(z)", "NonZero Shape", "float x", "int64[] y"),
]
BRANCHING = [
    case("true", f"y = If(c) {BRANCHES}", "Relu", c=True),
    case("false", f"y = If(c) {BRANCHES}", "Neg", c=False),
    case("on a size", f"s = Shape(x) g = Gather(s, i) c = Equal(g, k) y = If(c) {BRANCHES}", "Relu", i=1, k=4),
    case("on an input", f"y = If(c) {BRANCHES}", "If Relu Neg", "float[n,4] x, bool c"),
    case(
        "inside a branch",
        f"y = If(d) <then_branch = a () => (float[] r) {{r = If(c) {BRANCHES}}},"
        "else_branch = b () => (float[] r) {i = Identity(x) k = Add(w, w) r = Mul(i, k)}>",
        "If Relu Mul",
        "float[n,4] x, bool d",
        c=True,
        w=(4,),
    ),
    case(
        "a carried tensor that grows",
        "f, y = Loop(k, c, x) <body = b (int64 i, bool g, float[] v) => (bool h, float[] u, int64[] s)"
        "{h = Identity(g) u = Concat<axis=0>(v, v) s = Size(v)}>",
        "Loop Identity Concat Size",
        "float[2] x",
        "int64[] y",
        k=3,
        c=True,
    ),
]
NO_OPS = [
    case("at both ends", "a = Identity(x) b = Relu(a) c = Dropout(b) y = Cast<to=1>(c)", "Relu"),
    case("input to output", "a = Identity(x) y = Dropout(a)", "Identity"),
    case("two outputs", "y = Relu(x) z = Identity(y)", "Relu Identity", y="float[] y, float[] z"),
    case("used mask", "a, y = Dropout(x)", "Dropout", y="bool[] y"),
    case("neutral", "a = Mul(o, x) b = Sub(a, z) y = Relu(b)", "Relu", o=np.float32(1), z=np.zeros(4, "f")),
    case("neutral on the wrong side", "a = Sub(z, x) y = Relu(a)", "Sub Relu", z=np.float32(0)),
    case("neutral but wider", "a = Add(x, z) y = Relu(a)", "Add Relu", "float[n] x", z=np.zeros(4, "f")),
    case("whole slice", "a = Slice(x, s, e) y = Relu(a)", "Relu", s=[0], e=[END]),
    case("slice of opset 10", "a = Slice(x, s, e) y = Relu(a)", "Slice Relu", "float[n] x", opset=10, s=[0], e=[1]),
    case("reversal", "a = Slice(x, s, e, s, s) y = Relu(a)", "Slice Relu", s=[-1], e=[-END]),
    case("cast there and back", "a = Cast<to=6>(x) y = Cast<to=1>(a)", "Cast Cast"),
    case("dead nodes", "a = Neg(x) b = Add(a, w) y = Relu(x)", "Relu", w=(4,)),
]
DUPLICATES = [
    case("equal nodes", "a = Relu(x) b = Relu(x) c = Neg(a) d = Neg(b) y = Mul(c, d)", "Relu Neg Mul"),
    case("other attributes", "a = Elu<alpha=1.0>(x) b = Elu<alpha=2.0>(x) y = Mul(a, b)", "Elu Elu Mul"),
    case("commutative", "a = Add(x, w) b = Add(w, x) y = Mul(a, b)", "Add Mul", w=(4,)),
    case("not commutative", "a = Sub(x, w) b = Sub(w, x) y = Mul(a, b)", "Sub Sub Mul", w=(4,)),
    case("both are outputs", "y = Relu(x) z = Relu(x)", "Relu Identity", y="float[] y, float[] z"),
    case("equal weights", "a = Mul(x, v) b = Mul(x, w) y = Add(a, b)", "Mul Add", v=np.float32(2), w=np.float32(2)),
    case(
        "weights that differ late",
        "a = MatMul(x, v) b = MatMul(x, w) y = Sub(a, b)",
        "MatMul MatMul Sub",
        v=np.ones((4, 999), "f"),
        w=np.append(np.ones(3995, "f"), np.float32(2)).reshape(4, 999),
    ),
]
CUBE = "float[n,3,m] x"
CHAINS = [
    case("transposes", "a = Transpose<perm=[1,2,0]>(x) y = Transpose<perm=[0,2,1]>(a)", "Transpose", CUBE),
    case("transposes cancel", "a = Transpose(x) b = Transpose<perm=[2,1,0]>(a) y = Relu(b)", "Relu", CUBE),
    case("reshapes", "a = Reshape(x, s) b = Flatten(a) y = Reshape(b, t)", "Reshape", s=[-1, 2, 2], t=[2, -1]),
    case("a copied size", "a = Reshape(x, s) y = Reshape(a, t)", "Reshape Reshape", CUBE, s=[0, -1], t=[-1, 0, 1]),
    *(
        case(f"unsqueezes {opset}", body, "Unsqueeze", CUBE, opset=opset, s=[0], t=[-1, 2])
        for opset, body in {
            11: "a = Unsqueeze<axes=[0]>(x) y = Unsqueeze<axes=[-1,2]>(a)",
            13: "a = Unsqueeze(x, s) y = Unsqueeze(a, t)",
        }.items()
    ),
    case("squeezes", "a = Squeeze(x, s) y = Squeeze(a, t)", "Squeeze", "float[1,n,1,m] x", s=[0], t=[1]),
    case("old, unsorted", "a = Squeeze<axes=[2,0]>(x) y = Shape(a)", "", "float[1,2,1] x", "int64[] y", opset=9),
    case("old, negative", "a = Squeeze<axes=[-1]>(x) y = Shape(a)", "", "float[1] x", "int64[] y", opset=9),
    case("squeeze undoes", "a = Unsqueeze(x, s) b = Squeeze(a, s) y = Relu(b)", "Relu", CUBE, s=[1]),
    case("slices of two axes", "a = Slice(x, s, e, s) y = Slice(a, s, e, e)", "Slice", CUBE, s=[1], e=[2]),
    case("slices of one axis", "a = Slice(x, s, e, k, k) y = Slice(a, s, e, k)", "Slice", CUBE, s=[1], e=[END], k=[2]),
    case("slices from the end", "a = Slice(x, s, e) y = Slice(a, s, e)", "Slice Slice", CUBE, s=[1], e=[-1]),
]
IMAGE = {"x": "float[n,2,5,5] x", "w": (4, 2, 3, 3)}
FUSIONS = [
    case("batch norm", "c = Conv(x, w) y = BatchNormalization(c, s, b, m, v)", "Conv", **IMAGE, **NORM),
    case(
        "with a bias", "c = Conv(x, w, m) y = BatchNormalization<epsilon=0.5>(c, s, b, m, v)", "Conv", **IMAGE, **NORM
    ),
    case(
        "transposed in groups",
        "c = ConvTranspose<group=2>(x, w) y = BatchNormalization(c, s, b, m, v)",
        "ConvTranspose",
        "float[n,6,5,5] x",
        w=(6, 2, 3, 3),
        **NORM,
    ),
    case(
        "convolution used twice",
        "c = Conv(x, w) d = BatchNormalization(c, s, b, m, v) y = Add(c, d)",
        "Conv BatchNormalization Add",
        **IMAGE,
        **NORM,
    ),
    case(
        "shared kernel",
        "c = Conv(x, w) d = BatchNormalization(c, s, b, m, v) r = Relu(x) e = Conv(r, w) y = Add(d, e)",
        "Conv Relu Conv Add",
        **IMAGE,
        **NORM,
    ),
    case(
        "training",
        "c = Conv(x, w) y, p, q = BatchNormalization<training_mode=1>(c, s, b, m, v)",
        "Conv BatchNormalization",
        **IMAGE,
        **NORM,
    ),
    case("gemm", "p = MatMul(x, w) y = Add(b, p)", "Gemm", w=(4, 3), b=(3,)),
    case("three axes", "p = MatMul(x, w) y = Add(p, b)", "MatMul Add", "float[n,m,4] x", w=(4, 3), b=(3,)),
    case("bias wider than product", "p = MatMul(x, w) y = Add(p, b)", "MatMul Add", w=(4, 1), b=(3,)),
    case("integers", "p = MatMul(x, w) y = Add(p, b)", "MatMul Add", "int64[n,1] x", "int64[] y", w=[[2]], b=[3]),
    case("pad", "p = Pad(x, k) y = Conv<pads=[1,0,0,2]>(p, w)", "Conv", **IMAGE, k=[0, 0, 1, 2, 0, 0, 3, 0]),
    case("pad with ones", "p = Pad(x, k, o) y = Conv(p, w)", "Pad Conv", **IMAGE, k=[0, 0, 1, 1] * 2, o=np.float32(1)),
    case("reflect", 'p = Pad<mode="reflect">(x, k) y = Conv(p, w)', "Pad Conv", **IMAGE, k=[0, 0, 1, 1] * 2),
    case("crop", "p = Pad(x, k) y = Conv(p, w)", "Pad Conv", **IMAGE, k=[0, 0, -1, 1] * 2),
    case("pad the batch", "p = Pad(x, k) y = Conv(p, w)", "Pad Conv", **IMAGE, k=[1, 0, 1, 1] * 2),
    case("same", 'p = Pad(x, k) y = Conv<auto_pad="SAME_UPPER">(p, w)', "Pad Conv", **IMAGE, k=[0, 0, 1, 1] * 2),
]


@pytest.mark.parametrize(("text", "options", "left"), FOLDING + BRANCHING + NO_OPS + DUPLICATES + CHAINS + FUSIONS)
def test_default_pipeline(text, options, left):
    assert operators(simplified(parse(text, **options))) == left


def test_a_named_pass_runs_without_the_others():
    model = parse("(float[4] x) => (float[4] y) {dead = Neg(x) a = Identity(x) k = Neg(w) y = Add(a, k)}", w=(4,))
    assert operators(simplified(model, "remove_unused")) == "Identity Neg Add"
    assert operators(simplified(model, "remove_no_ops")) == "Neg Neg Add"
    assert operators(simplified(model, "fold_constants")) == "Neg Identity Add"
    assert operators(simplified(model, "clean_up")) == "Neg Add"
    assert rewritten(model, "none") == model


def test_unused_weights_and_functions_go():
    function = '<domain: "my", opset_import: ["": 21, "my": 1]> {} (a) => (b) {{b = {}(a)}}'.format
    functions = function("Outer", "my.Inner") + function("Inner", "Relu") + function("Unused", "Neg")
    result = simplified(parse("(float[4] x) => (float[4] y) {y = my.Outer(x)}" + functions, w=(4,)))
    assert [function.name for function in result.functions] == ["Outer", "Inner"]
    assert not result.graph.initializer


def test_shapes_are_recorded_with_the_names_of_the_inputs_sizes():
    result = simplified(parse("(float[batch,4] x) => (float[] y) {a = MatMul(x, w) y = Transpose(a)}", w=(4, 3)))
    shapes = {
        info.name: [size.dim_param or size.dim_value for size in info.type.tensor_type.shape.dim]
        for info in (*result.graph.value_info, *result.graph.output)
    }
    assert shapes == {"a": ["batch", 3], "y": [3, "batch"]}
