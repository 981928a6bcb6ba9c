"""Converting between opsets keeps the outputs, the names and the notes, or says which nodes stand in the way."""

from itertools import product

import numpy as np
import onnx
import pytest
from models import big_model, saved
from onnx import helper
from random_graphs import random_model
from rewriting import assert_same_outputs, operators, parse
from surgery import edit, op

import pzkm
from pzkm._graph.document import Document, all_tensors, load
from pzkm._graph.opset import OpsetError, opset_of, with_opset


def converted(model, version):
    with Document.from_proto(model) as doc:
        result = with_opset(doc, version)
        for tensor in all_tensors(result.proto):
            result.materialize(tensor)
    onnx.checker.check_model(result.proto, full_check=True)
    assert opset_of(result.proto) == version
    return result.proto


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def scales(*values):
    return np.array(values, np.float32)


X = "(float[2,3,4] x) => (float[2,3,4] y)"
IMAGE = "(float[1,1,6,7] x) => (float[a,b,c,d] y)"
PIXELS = "(float[2,3,6,7] x) => (float[a,b,c,d] y)"
# From, to, the operators afterwards, the graph and its weights.
ROWS = [
    (11, 13, "Flatten Softmax Shape Reshape", X + "{ y = Softmax(x) }", {}),
    (11, 13, "LogSoftmax", X + "{ y = LogSoftmax <axis = 2> (x) }", {}),
    (13, 9, "Softmax", X + "{ y = Softmax(x) }", {}),
    (13, 11, "Transpose Hardmax Transpose", X + "{ y = Hardmax <axis = 0> (x) }", {}),
    (20, 9, "Div Erf Add Mul Mul", X + "{ y = Gelu(x) }", {}),
    (
        17,
        11,
        "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add",
        X + "{ y = LayerNormalization <axis = 1> (x, s, b) }",
        {"s": (3, 4), "b": (3, 4)},
    ),
    (18, 13, "Abs", X + "{ y = ReduceL1 <noop_with_empty_axes = 1> (x) }", {}),
    (10, 11, "Resize", IMAGE + "{ y = Resize(x, s) }", {"s": scales(1, 1, 0.6, 0.7)}),
    (10, 19, "Max Resize Min Resize", IMAGE + "{ y = Resize(x, s) }", {"s": scales(1, 1, 0.6, 1.7)}),
    (7, 18, "Resize", IMAGE + "{ y = Upsample <scales = [1.0, 1.0, 1.5, 2.5]> (x) }", {}),
    (9, 13, "Resize", IMAGE + '{ y = Upsample <mode = "linear"> (x, s) }', {"s": scales(1, 1, 2, 2.5)}),
    (
        19,
        7,
        "Upsample",
        IMAGE + '{ y = Resize <axes = [3, 2], coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'
        "(x, , , n) }",
        {"n": [14, 18]},
    ),
    (19, 10, "Slice Slice Concat", IMAGE + '{ y = Pad <mode = "wrap"> (x, p, , at) }', {"p": [2, 3], "at": [-1]}),
    (9, 21, "Pad Clip", IMAGE + "{ p = Pad <pads = [0,0,1,0,0,0,0,2], value = 3.0> (x) y = Clip <max = 1.0> (p) }", {}),
    (
        18,
        21,
        "Shape Div Unsqueeze Expand Unsqueeze Expand Reshape Reshape GroupNormalization",
        "(float[2,4,3] x) => (float[2,4,3] y) { y = GroupNormalization <num_groups = 2> (x, s, b) }",
        {"s": (2,), "b": (2,)},
    ),
    (8, 13, "Mul Add", PIXELS + "{ y = ImageScaler <scale = 0.5, bias = [1.0, 2.0, 3.0]> (x) }", {}),
    (9, 10, "Mul Mul Add", X + "{ s = Scale <scale = 3.0> (x) y = Affine <alpha = 2.0, beta = 0.5> (s) }", {}),
    (8, 13, "Mul Tanh Mul", X + "{ y = ScaledTanh <alpha = 2.0, beta = 0.5> (x) }", {}),
    (8, 13, "Mul Softplus Mul", X + "{ y = ParametricSoftplus <alpha = 2.0, beta = 0.5> (x) }", {}),
    (9, 13, "Slice", PIXELS + "{ y = DynamicSlice(x, s, e, at) }", {"s": [1], "e": [-1], "at": [3]}),
    (8, 13, "Slice", PIXELS + "{ y = Crop <border = [1, 2, 0, 1]> (x) }", {}),
    (8, 13, "Slice", PIXELS + "{ y = Crop <border = [1, 2, 0, 0], scale = [2, 3]> (x) }", {}),
    (8, 13, "MeanVarianceNormalization", PIXELS + "{ y = MeanVarianceNormalization <across_channels = 1> (x) }", {}),
    (8, 13, "ReduceMean Sub", PIXELS + "{ y = MeanVarianceNormalization <normalize_variance = 0> (x) }", {}),
    (14, 13, "Reshape", "(float[n,6] x) => (float[n,2,3] y) { y = Reshape <allowzero = 1> (x, s) }", {"s": [-1, 2, 3]}),
]


@pytest.mark.parametrize(("old", "new", "expected", "text", "weights"), ROWS)
def test_an_operator_keeps_its_meaning(old, new, expected, text, weights):
    model = parse(text, opset=old, **weights)
    result = converted(model, new)
    assert operators(result) == expected
    assert_same_outputs(model, result)


@pytest.mark.parametrize(
    ("version", "node"),
    [
        *((version, "MeanVarianceNormalization <axes = [1]> (x)") for version in (9, 13, 18)),
        (13, "LayerNormalization <stash_type = 0> (x, s)"),
    ],
)
def test_float16_normalizations_still_run(version, node):
    model = parse(f"(float16[2,3] x, float16[3] s) => (float16[2,3] y) {{ y = {node} }}", opset=19)
    feeds = {"x": floats(2, 3).astype(np.float16), "s": np.ones(3, np.float16)}
    assert_same_outputs(model, converted(model, version), [feeds], 1e-2)


@pytest.mark.parametrize(
    ("version", "node", "cause"),
    [
        (21, "GroupNormalization(x, s, s)", "lacks its required attribute 'num_groups'"),
        (13, "Pad(x, p, , at)", "Pad node of 'y' has a shape clash"),
    ],
)
def test_an_invalid_node_is_named(version, node, cause):
    model = parse(X + f"{{ y = {node} }}", opset=18, s=(3,), p=[0, 0], at=[0, 1])
    with pytest.raises(pzkm.PzkmError, match=cause):
        converted(model, version)


def test_empty_tensors_keep_their_shapes_without_allowzero():
    model = parse("(float[a,b] x, int64[3] s) => (float[c,d,e] y) { y = Reshape <allowzero = 1> (x, s) }")
    shapes = [((4, 6), (2, 3, 4)), ((4, 6), (2, -1, 4)), ((0, 6), (3, 0, 2)), ((5, 0), (0, 7, 0))]
    assert_same_outputs(model, converted(model, 11), [{"x": floats(*x), "s": np.array(s)} for x, s in shapes])


def test_an_uneven_split_of_an_open_axis():
    model = parse("(float[n] x) => (float[i] a, float[j] b, float[k] c) { a, b, c = Split <num_outputs = 3> (x) }")
    for version in (13, 11):
        assert_same_outputs(model, converted(model, version), [{"x": floats(size)} for size in (3, 7, 8, 9)])


def test_layer_normalization_keeps_its_digits_when_the_mean_is_large():
    model = parse(X + "{ y = LayerNormalization(x, s) }", s=(4,))
    x = floats(2, 3, 4) + 1000
    (found,) = pzkm.session(converted(model, 13)).run(None, {"x": x})
    exact = (x - x.mean(-1, np.float64, keepdims=True)) / np.sqrt(x.var(-1, np.float64, keepdims=True) + 1e-5)
    np.testing.assert_allclose(found, exact * onnx.numpy_helper.to_array(model.graph.initializer[0]), atol=1e-3)


def test_names_notes_and_subgraphs():
    model = parse(
        """(float[2,3] x, bool c) => (float[2,3] y) <float[2,3] a> {
            [act] a = Gelu(x)
            y = If(c) <
                then_branch = yes () => (float[2,3] r) { [mean] m = ReduceMean(a, axes) r = Sub(a, m) },
                else_branch = no () => (float[2,3] r) { r = HardSwish(a) }
            >
        }""",
        axes=[1],
    )
    model.graph.node[0].doc_string = "note"
    model.graph.node[0].metadata_props.add(key="layer", value="1")
    helper.set_model_props(model, {"licence": "MIT"})
    result = converted(model, 11)
    (heir,) = (node for node in result.graph.node if node.name == "act")
    assert (heir.output, heir.doc_string, heir.metadata_props[0].key) == (["a"], "note", "layer")
    assert (result.metadata_props, result.graph.value_info) == (model.metadata_props, model.graph.value_info)
    assert result.ir_version == 6
    assert "axes" not in [tensor.name for tensor in result.graph.initializer]
    assert_same_outputs(model, result, [{"x": floats(2, 3), "c": np.array(c)} for c in (True, False)])


def test_a_scan_body_gets_the_ranks_that_an_old_opset_does_not_infer():
    model = parse(
        """(float[4] start, float[3,4] x) => (float[4] total) {
            total = Scan <num_scan_inputs = 1, body = step (float[4] sum, float[4] row) => (float[] next) {
                shape = Shape(sum) added = Add(sum, row) next = Reshape(added, shape)
            }> (start, x)
        }"""
    )
    result = converted(model, 13)
    assert len(result.graph.node[0].attribute[1].g.output[0].type.tensor_type.shape.dim) == 1
    assert_same_outputs(model, result)


def with_functions(text):
    return parse(text.replace("FUNCTION", '<domain: "my", opset_import: ["": 21, "my": 1]>'))


def test_a_function_stays_one():
    model = with_functions(
        """(float[2,3] x, float[4] v) => (float[2,3] y, float[4] w) { y = my.F <slope = 0.3> (x) w = my.F(v) }
        FUNCTION F <slope: float = 0.1> (x) => (y) { g = Gelu(x) y = LeakyRelu <alpha: float = @slope> (g) }"""
    )
    result = converted(model, 13)
    assert [(body.name, body.opset_import[0].version) for body in result.functions] == [("F", 13)]
    assert result.ir_version == 9  # for the attribute's default
    assert_same_outputs(model, result)


def test_a_function_is_inlined_if_its_calls_need_different_bodies():
    model = with_functions(
        """(float[2,3] x, float[2,3,4] v) => (float[2,3] y, float[2,3,4] w) { y = my.Outer(x) a = my.Outer(v) w = my.Kept(a) }
        FUNCTION Outer (x) => (y) { y = my.Inner(x) }
        FUNCTION Inner <along: int = 0> (x) => (y) { y = Hardmax <axis: int = @along> (x) }
        FUNCTION Kept (x) => (y) { y = Neg(x) }"""  # noqa: E501
    )
    with pytest.warns(pzkm.PzkmWarning, match="inlined: 'Inner'"):
        result = converted(model, 11)
    assert [body.name for body in result.functions] == ["Kept"]
    x, v = floats(2, 3), floats(2, 3, 4)
    y, w = pzkm.session(result).run(None, {"x": x, "v": v})
    assert (y == (x == x.max(0))).all()
    assert (-w == (v == v.max(0))).all()


def test_opset_6_is_raised_with_its_broadcasting_and_its_weights_stay_fixed():
    model = parse(
        "(float[2,3,4] x, float[3] w) => (float[2,3,4] y) { [add] y = Add <broadcast = 1, axis = 1> (x, w) }",
        opset=6,
        ir=3,
        w=scales(1, 2, 3),
    )
    result = converted(model, 13)
    assert ([info.name for info in result.graph.input], result.graph.node[-1].name) == (["x"], "add")
    x = floats(2, 3, 4)
    np.testing.assert_array_equal(pzkm.session(result).run(None, {"x": x})[0], x + scales(1, 2, 3)[:, None])


def test_every_node_in_the_way_is_named(tmp_path):
    model = parse(
        """(float[1,1,4,4] x, float[1,2,2,2] g, int64[1] axes, int32[2] i) => (float[a,b,c,d] y, int32[2] j) {
            [warp] w = GridSample(x, g)
            [fine] s = Softmax <axis = 1> (w)
            [pool] y = ReduceMean(s, axes)
            j = BitwiseNot(i)
        }"""
    )
    with pytest.raises(pzkm.PzkmError) as caught:
        pzkm.optimize(saved(model, tmp_path / "a.onnx"), tmp_path / "b.onnx", opset=11)
    first, *lines = str(caught.value).splitlines()
    assert first.endswith("a.onnx: opset 11 cannot express 3 nodes:")
    assert sorted(line.strip() for line in lines) == [
        "BitwiseNot node of 'j' does not exist before opset 18",
        "GridSample node 'warp' does not exist before opset 16",
        "ReduceMean node 'pool' needs its axes 'axes' as a constant, but it is only known when the model runs",
    ]
    assert not (tmp_path / "b.onnx").exists()


def test_optimize_simplifies_what_stands_in_the_way(tmp_path):
    model = parse("(int32[2] x) => (int32[2] y) { k = BitwiseNot(w) y = Add(x, k) }", w=np.array([1, 2], np.int32))
    src, dst = saved(model, tmp_path / "a.onnx"), tmp_path / "b.onnx"
    with pytest.raises(OpsetError, match="BitwiseNot"):
        pzkm.optimize(src, dst, "none", opset=13)
    pzkm.optimize(src, dst, opset=13, check=True)
    assert (operators(onnx.load(dst)), opset_of(onnx.load(dst))) == ("Add", 13)


@pytest.mark.parametrize("field", ["version", "value"])
def test_the_edit_operation(field):
    assert opset_of(edit(parse(X + "{ y = Gelu(x) }"), op("set_opset", **{field: 13}))) == 13


@pytest.mark.parametrize("version", [6, 1000, True, "13"])
def test_an_opset_that_does_not_exist(version, tmp_path):
    with pytest.raises(pzkm.PzkmError, match="the opset must be from 7 to"):
        pzkm.optimize(tmp_path / "a.onnx", tmp_path / "b.onnx", opset=version)


def test_no_weight_is_read(tmp_path):
    big_model(tmp_path / "big.onnx", 3, 1024)
    (tmp_path / "big.onnx.data").write_bytes(b"")
    with load(tmp_path / "big.onnx") as doc:
        assert opset_of(with_opset(doc, 11).proto) == 11


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    model, feeds = random_model(seed)
    for version in (11, 13, 22):
        try:
            result = with_opset(Document.from_proto(model), version)
        except OpsetError:
            assert version < opset_of(model)
            continue
        for tensor in all_tensors(result.proto):
            result.materialize(tensor)
        assert_same_outputs(model, result.proto, feeds, 1e-4)


def test_a_training_step_is_not_left_in_the_old_opset():
    model = parse(X + "{ y = Neg(x) }", opset=13)
    model.training_info.add().algorithm.node.append(helper.make_node("Softmax", ["y"], ["z"]))
    with pytest.raises(OpsetError, match="Softmax node of 'z' differs in opset 11"):
        converted(model, 11)


def test_an_edit_can_be_checked(tmp_path):
    model, options = parse(X + "{ [act] y = Gelu(x) }"), {"check": True, "load_check": False}
    report = pzkm.edit(model, tmp_path / "a.onnx", [op("set_opset", version=13)], **options)
    assert report["differences"]["y"] < 1e-5
    with pytest.raises(pzkm.PzkmError, match="the check failed"):
        pzkm.edit(model, tmp_path / "b.onnx", [op("set_op_type", node="act", type="Relu")], **options)


TRANSFORMATIONS = ("asymmetric", "align_corners", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn")


@pytest.mark.parametrize("transformation", [*TRANSFORMATIONS, "half_pixel_symmetric"])
def test_a_resize_converts_if_it_only_repeats_pixels(transformation):
    old = {"tf_half_pixel_for_nn": 11}.get(transformation, 19)
    x = floats(1, 1, 6, 7)
    for rounding, scale in product(("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"), (1, 2, 3)):
        node = f'Resize <coordinate_transformation_mode = "{transformation}", nearest_mode = "{rounding}"> (x, r, s)'
        model = parse(IMAGE + f"{{ y = {node} }}", opset=old, r=scales(), s=scales(1, 1, scale, scale))
        repeats = np.array_equal(pzkm.run(model, {"x": x})["y"], x.repeat(scale, 2).repeat(scale, 3))
        if repeats:
            for new in (7, 10, 13):
                assert_same_outputs(model, converted(model, new), [{"x": x}])
        else:
            with pytest.raises(OpsetError):
                converted(model, 9)


def test_a_resize_to_twice_an_open_size():
    body = "{ s = Shape(x) n = Mul(s, twice) y = Resize(x, , , n) }"
    model = parse("(float[1,1,h,w] x) => (float[a,b,c,d] y)" + body, opset=13, twice=[1, 1, 2, 2])
    assert_same_outputs(model, converted(model, 9), [{"x": floats(1, 1, 3, 5)}])


@pytest.mark.parametrize("value", [-1e300, 0.1, 0.5, None])
def test_a_pad_value_keeps_all_its_digits(value):
    weights = {} if value is None else {"v": np.float64(value)}
    ports = "(double[2] x) => (double[5] y)" if weights else "(double[2] x, double v) => (double[5] y)"
    model = parse(ports + "{ y = Pad(x, p, v) }", p=[1, 2], **weights)
    feeds = {"x": np.float64([0, 1])} | ({} if weights else {"v": np.array(1e-300)})
    assert_same_outputs(model, converted(model, 10), [feeds], 0)


@pytest.mark.filterwarnings("ignore:a negative index")
@pytest.mark.parametrize(("old", "new", "kind"), [(11, 10, "int64"), (11, 9, "float"), (10, 11, "int64")])
def test_negative_indices_of_one_hot_keep_their_meaning(old, new, kind):
    """ONNX Runtime wraps negative indices in every opset, so the result must give OneHot none."""
    depth = np.array(3, "float32" if kind == "float" else kind)
    model = parse(f"({kind}[9] x) => (float[9,3] y) {{ y = OneHot(x, d, v) }}", old, d=depth, v=scales(0, 1))
    result, x = converted(model, new), np.arange(-5, 4)
    result.graph.output.add(name=result.graph.node[-1].input[0])
    y, indices = pzkm.session(result).run(None, {"x": x.astype(depth.dtype)})
    wrapped = np.where(x < 0, x + 3, x) if old >= 11 else x
    assert indices.min() >= 0 and np.array_equal(y, wrapped[:, None] == np.arange(3))


def test_raising_a_model_out_of_the_runtime_s_reach_is_refused(tmp_path):
    source, result = parse("(float[2] x) => (float[2] y) {y = RandomUniformLike(x)}", 13), tmp_path / "out.onnx"
    with pytest.raises(pzkm.PzkmError, match=r"cannot load the converted model, though it loads the source.*force"):
        pzkm.optimize(source, result, opset=22)
    assert not result.exists()
    with pytest.warns(pzkm.PzkmWarning, match="cannot load the converted model"):
        pzkm.optimize(source, result, opset=22, force=True)
    assert onnx.load(result).opset_import[0].version == 22


def test_a_lower_opset_may_be_for_another_runtime_but_spares_its_source(tmp_path):
    source = tmp_path / "model.onnx"
    onnx.save(parse("(double[2] x) => (double[2] y) {y = Clip(x)}", 13), source)
    with pytest.warns(pzkm.PzkmWarning, match="cannot load the converted model"):
        pzkm.optimize(source, tmp_path / "out.onnx", [], opset=11)
    with pytest.raises(pzkm.PzkmError, match="refusing to replace it: it is the source"):
        pzkm.optimize(source, source, [], opset=11)
