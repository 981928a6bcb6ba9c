import numpy as np
import onnx
import pytest
from models import CASES, small_cnn
from surgery import edit, op, parse, ports, run

from pzkm import PzkmError, PzkmWarning
from pzkm._core.guard import guarded

FAULTS = CASES.parent / "faults"


def reshapes(shape, *targets, between="Relu"):
    """A model that takes x through Reshapes to constant targets, with every shape declared."""
    weights = ", ".join(f"int64[{len(t)}] s{i} = {{{str(t)[1:-1]}}}" for i, t in enumerate(targets))
    nodes = "".join(f"r{i} = Reshape(t{i}, s{i}) t{i + 1} = {between}(r{i}) " for i in range(len(targets)))
    model = parse(f"(float{shape} t0) => (t{len(targets)}) <{weights}> {{ {nodes} }}")
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


MODELS = {
    "shared target": onnx.load(CASES / "rebatch_reshape" / "model.onnx"),
    "cnn": small_cnn(),
    "flatten": reshapes([1, 2, 3], [1, -1]),
    "heads": reshapes([1, 4, 6], [1, 4, 2, 3], [4, 6], [1, 24], between="Softmax"),
    "batch of 2 beside other 2s": reshapes([2, 2, 2], [2, 4], [8], [2, 2, 2]),
    "copies and rests": reshapes([1, 4, 6], [0, 24], [-1, 6], [1, 4, 6]),
    "sequence first": parse("""(float[1,4,6] x) => (float[1,4,6] y)
        <int64[3] heads = {4, 2, 3}, int64[2] rows = {4, 6}, int64[3] back = {4, 1, 6}> {
        a = Transpose <perm = [1, 0, 2]> (x) b = Reshape(a, heads) c = Softmax <axis = 0> (b)
        d = Reshape(c, rows) e = Reshape(d, back) y = Transpose <perm = [1, 0, 2]> (e) }"""),
    "constant nodes": parse("""(float[1,2,3] x) => (float[1,6] y) {
        s = Constant <value_ints = [1, 6]> () y = Reshape <allowzero = 1> (x, s) }"""),
    "concatenated": parse("""(float[1,2,3] x) => (float[1,2,3] y)
        <int64[1] one = {1}, int64[1] at = {1}, int64[1] rest = {3}> {
        s = Shape(x) n = Gather(s, at) t = Concat <axis = 0> (one, n, rest) y = Reshape(x, t) }"""),
    "cast target": parse("""(float[1,2,3] x) => (float[1,6] y) <int32[2] k = {1, 6}> {
        s = Cast <to = 7> (k) y = Reshape(x, s) }"""),
    "cast concatenation": parse("""(float[1,2,3] x) => (float[1,6] y) <int32[1] one = {1}, int32[1] six = {6}> {
        k = Concat <axis = 0> (one, six) s = Cast <to = 7> (k) y = Reshape(x, s) }"""),
    "target that is an input too": parse("""(float[1,2,3] x, int64[2] s) => (float[1,6] y) <int64[2] s = {1, 6}> {
        y = Reshape(x, s) }"""),
    "slice": parse("""(float[1,4] x) => (float[1,2] y) <int64[2] s = {0, 0}, int64[2] e = {1, 2}> {
        y = Slice(x, s, e) }"""),
    "class token": parse("""(float[1,2,3] x) => (float[1,9] y) <float[1,1,3] c = {1, 2, 3}, int64[2] s = {1, 9}> {
        t = Concat <axis = 1> (c, x) y = Reshape(t, s) }"""),
    "resize": parse("""(float[1,1,2,2] x) => (float[1,1,4,4] y)
        <int64[4] s = {1, 1, 4, 4}> { y = Resize(x, , , s) }"""),
    "expand": parse("""(float[2,1] x) => (float[2,3] y) <int64[2] s = {2, 3}> { y = Expand(x, s) }"""),
    "branch": parse("""(float[1,2,3] x) => (float[1,6] y) <int64[2] s = {1, 6}, bool c = {1}> { y = If(c) <
        then_branch = a () => (float[1,6] t) { t = Reshape(x, s) },
        else_branch = b () => (float[1,6] e) { e = Flatten(x) }> }"""),
    "function": parse("""(float[1,2,3] x) => (float[1,6] y) { y = local.Flat(x) }
        <domain: "local", opset_import: ["": 21]>
        Flat (a) => (b) { s = Constant <value_ints = [1, 6]> () b = Reshape(a, s) }"""),
    "resize by thirds": parse("""(float[1,1,3,3] x) => (float[1,1,4,4] y)
        <int64[4] s = {1, 1, 4, 4}> { y = Resize(x, , , s) }"""),
    "resize of listed axes": parse("""(float[1,1,2,2] x) => (float[1,1,4,2] y)
        <int64[2] s = {4, 1}> { y = Resize <axes = [2, -4]> (x, , , s) }"""),
    "initial state": parse("""(float[1,2,1] x) => (float[1,1,1] y)
        <float[1,1,1] w = {0.5}, float[1,1,1] h = {0.25}, int32[1] n = {2}> {
        t = Transpose <perm = [1, 0, 2]> (x) a, b = RNN <hidden_size = 1> (t, w, w, , n, h)
        y = Transpose <perm = [1, 0, 2]> (b) }"""),
    **{name: onnx.load(FAULTS / "batch" / f"{name}.onnx") for name in ("recurrent_state", "resize_axes")},
}  # fmt: skip


@pytest.mark.filterwarnings("error::pzkm.PzkmWarning")
@pytest.mark.parametrize("value", [6, "batch"])
@pytest.mark.parametrize("name", MODELS)
def test_a_batch_equals_its_single_runs(name, value):
    source = MODELS[name]
    (entry, *_), (output,) = source.graph.input, source.graph.output
    old, *rest = (dim.dim_value for dim in entry.type.tensor_type.shape.dim)
    samples = np.random.default_rng(0).normal(size=[6, *rest]).astype(np.float32)
    singles = [run(source, **{entry.name: part})[output.name] for part in np.split(samples, 6 // old)]
    model = edit(source, op("set_batch", value=value))
    np.testing.assert_allclose(run(model, **{entry.name: samples})[output.name], np.concatenate(singles), atol=1e-6)
    assert model.graph.input[1:] == source.graph.input[1:]
    assert ports(model.graph.output)[output.name] == ports([output])[output.name].replace(f"[{old},", f"[{value},")


def sizes_after(inputs, body, *values, **fields):
    model = parse(f"({inputs}) => (float y) <int64 one = {{1}}> {{ {body} y = Constant <value_float = 1.0> () }}")
    model = edit(model, *(op("set_batch", value=value, **fields) for value in values))
    return " ".join(kind[kind.index("[") :] for kind in ports(model.graph.input).values())


@pytest.mark.parametrize(
    ("inputs", "body", "values", "expected"),
    [
        ("int64[batch,n] a, int64[batch] b, float[3] scales", "", [2], "[2,n] [2] [3]"),
        ("int64[batch,n] a, int64[batch] b, float[3] scales", "s = Gather(scales, one)", [3, 5], "[5,n] [5] [3]"),
        ("int64[1,n] a, float[1,8] style, float[1] speed", "", [4], "[4,n] [4,8] [1]"),
        ("float[n,batch,4] a, float[2,batch] b, float[n] c", "", ["B"], "[n,B,4] [2,B] [n]"),
        ("float[unk__1,4] a, float[unk__2,4] b, float[rows,4] c, float d", "", [2], "[2,4] [2,4] [rows,4] []"),
        ("float[1,4] a, float[8,4] table", "", [2], "[2,4] [8,4]"),
        ("float[3,3] a, float[3] scales", "s = Mul(a, scales)", [2], "[2,3] [3]"),
        ("float[1] a", "", [2], "[2]"),
    ],
)
def test_only_batch_axes_change(inputs, body, values, expected):
    assert sizes_after(inputs, body, *values) == expected


def test_the_axes_can_be_named():
    assert sizes_after("float[5,1] a, float[1] b", "", 3, axes={"a": -1, "b": 0}) == "[5,3] [3]"


def test_the_same_batch_changes_nothing():
    assert edit(MODELS["heads"], op("set_batch", value=1)) == MODELS["heads"]


def test_picking_one_sample_is_refused():
    source = "(float[1,3] x) => (float[3] y) <int64 first = {0}> { y = Gather(x, first) }"
    with pytest.raises(PzkmError, match="'y' works only with the old batch size"):
        edit(source, op("set_batch", value=2))


def test_a_computed_target_that_does_not_fit_is_refused():
    with pytest.raises(PzkmError, match="does not fit"):
        edit(MODELS["cast target"], op("set_shape", name="x", shape=[2, 2, 3]))


def test_a_model_that_cannot_take_another_batch_says_so():
    source = "(float[1,3] x) => (float[3] y) <int64[1] axes = {0}> { y = Squeeze(x, axes) }"
    with pytest.raises(PzkmError, match="Squeeze"):
        edit(source, op("set_batch", value=2))
    with pytest.raises(PzkmError, match="only with the old batch size"):
        edit(source, op("set_batch", value="n"))


@pytest.mark.parametrize("batch", [3, "n"])
def test_a_loop_keeps_the_shape_of_its_count(batch):
    source = """(float[1,4] x) => (float[1,4] y) <int64 n = {2}, bool go = {1}> {
        y = Loop(n, go, x) <body = body (int64 i, bool c, float[1,4] a) => (bool d, float[1,4] b) {
            d = Identity(c) b = Add(a, x)
        }>
    }"""
    model = edit(source, op("set_batch", value=batch))
    assert run(model, x=np.ones((3, 4), np.float32))["y"].tolist() == [[3] * 4] * 3


def test_a_scan_keeps_the_ranks_of_its_outputs():
    source = """(float[1,4] x, float[5,4] z) => (float[1,4] y) <int64[2] sizes = {1, 4}> {
        s = Reshape(x, sizes)
        y = Scan(s, z) <num_scan_inputs = 1, body = body (float[1,4] a, float[4] e) => (float[1,4] b) { b = Add(a, e) }>
    }"""
    model = edit(source, op("add_input", name="sizes", shape=[None]))
    feeds = {"x": np.ones((1, 4), np.float32), "z": np.ones((5, 4), np.float32), "sizes": np.array([1, 4])}
    assert run(model, **feeds)["y"].tolist() == [[6] * 4]


@pytest.fixture(params=[True, False], ids=["with the runtime", "without"])
def runtime(request, monkeypatch):
    monkeypatch.setattr("pzkm._running.runtime.Runtime.is_installed", request.param)
    return request.param


@pytest.mark.filterwarnings("error::pzkm.PzkmWarning")
@pytest.mark.parametrize("value", [3, "N", "batch"])
def test_a_named_batch_that_works_only_as_one_is_repaired(value):
    source = onnx.load(FAULTS / "batch" / "named_but_baked.onnx")
    x = np.random.default_rng(0).normal(size=[3, 4, 2, 2]).astype(np.float32)
    singles = np.concatenate([run(source, x=part)["y"] for part in np.split(x, 3)])
    np.testing.assert_allclose(run(edit(source, op("set_batch", value=value)), x=x)["y"], singles, strict=True)


@pytest.mark.filterwarnings("error::pzkm.PzkmWarning")
def test_a_named_batch_that_works_is_left_alone():
    source = parse("""(float[n,2,3] x) => (float[n,2,3] y) <int64[3] flat = {1, -1, 3}> {
        s = Shape(x) a = Reshape(x, flat) b = Softmax(a) y = Reshape(b, s) }""")
    assert edit(source, op("set_batch", value="batch")).graph.initializer == source.graph.initializer


@pytest.mark.parametrize(
    "source",
    [
        onnx.load(FAULTS / "batch" / "flat_softmax.onnx"),
        "(float[1,4] x) => (float[1,4] y) <int64 axis = {0}> { y = CumSum(x, axis) }",
        "(float[1,4] x) => (float[1,4] y) { m = ReduceMean(x) y = Sub(x, m) }",
        "(float[1,4] x) => (float[1,1] y) { t = Transpose(x) y = MatMul(x, t) }",
        """(float[1,4] x) => (float[1,4] y) <int64[1] flat = {-1}, int64[1,4] table = {3, 2, 1, 0}> {
            a = Reshape(x, flat) b = Gather(a, table) y = Add(b, x) }""",
    ],
    ids=["softmax", "cumsum", "mean", "product", "table"],
)
def test_samples_that_are_mixed_are_refused_unless_forced(source, runtime):
    if runtime:
        with pytest.raises(PzkmError, match=r"the batch is wrong.*force=True"):
            edit(source, op("set_batch", value="batch"))
    with (
        guarded(None, force=True),
        pytest.warns(PzkmWarning, match="the batch is wrong" if runtime else "could not be proved"),
    ):
        edit(source, op("set_batch", value="batch"))


@pytest.mark.filterwarnings("error::pzkm.PzkmWarning")
@pytest.mark.parametrize(
    "source", [MODELS["cnn"], "(float[1,4] x) => (float[1,4] y) { r = RandomNormalLike(x) y = Add(x, r) }"]
)
def test_a_batch_that_stays_in_sight_needs_no_warning(source, runtime):
    edit(source, op("set_batch", value="batch"))
