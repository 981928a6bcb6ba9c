import sys

import numpy as np
import onnx
import pytest
from models import ROOT, saved
from random_graphs import session
from rewriting import operators, rewritten, simplified
from surgery import BRANCHES, FUNCTIONS, chain, edit, parse, unchecked_edit

import pzkm
from pzkm._graph.document import Document
from pzkm._graph.index import Index
from pzkm._graph.runtime_schemas import runtime_names, runtime_schema
from pzkm._graph.shapes import Shapes, Trust
from pzkm._graph.shapes.runtime_rules import RUNTIME_RULES
from pzkm._graph.types import describe, shape_of

FAULTS = ROOT / "tests" / "faults"
HEADS = """(float[B,S,8] x) => (y) <int64[1] zero = {0}, int64[1] two = {2}, int64[2] rest = {-1, 4}> {
    s = Shape(x) lead = Slice(s, zero, two) target = Concat <axis = 0> (lead, rest) y = Reshape(x, target)
}"""
LOOP = """(float[N,2] x, int64 n) => (y, z) {
    y, z = Loop(n, , x) <body = b (int64 i, bool c, float[%s] v) => (bool d, w, o) {
        d = Identity(c) w = %s o = Neg(x)
    }>
}"""


def type_of(text, name="y", **options):
    model = parse(text) if isinstance(text, str) else text
    shapes = Shapes(Document(model), Index(model), **options)
    return describe(shapes.type_proto(shapes.index.main.values[name]))


def feed(model):
    return {"x": np.ones([size if isinstance(size, int) else 3 for size in shape_of(model.graph.input[0].type)], "f")}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEADS, "float32[B,S,2,4]"),
        ("(float[N,4] x) => (float[1,4] y) { y = Relu(x) }", "float32[N,4]"),
        ("(float[-1,4] x) => (y) { y = Relu(x) }", "float32[?,4]"),
        ("(float[3,4] x) => (int64[2,12] y) { y = NonZero(x) }", "int64[2,?]"),
        ("(float[N,4] x) => (y) <float[N,7] a> { a = local.Op(x) y = Relu(a) }", "float32[N,7]"),
        ("(float[N,4] x) => (y) <float[1,7] a> { a = local.Op(x) y = Relu(a) }", "float32[?,?]"),
        ("(float[1,4] x) => (y) <float[1,7] a> { a = local.Op(x) y = Relu(a) }", "float32[1,7]"),
        (
            "(float[1,1,7] x) => (y) { y = MaxPool <kernel_shape = [2], strides = [2], ceil_mode = 1> (x) }",
            "float32[1,1,4]",
        ),
        (
            "(float[2,5] x) => (y) <float k = {1.5}> "
            "{ s = Shape(x) f = Cast <to = 1> (s) m = Mul(f, k) t = Cast <to = 7> (m) y = Resize(x, , , t) }",
            "float32[3,7]",
        ),
        ("(float[4,2] x) => (y) <int64 i = {0}> { s = SplitToSequence(x) y = SequenceAt(s, i) }", "float32[1,2]"),
        (LOOP % ("N,2", "Neg(v)"), "float32[N,2]"),
        (LOOP % ("1,2", "Concat <axis = 0> (v, v)"), "float32[?,2]"),
        (
            "(float[T,3] x) => (y) { y = Scan <num_scan_inputs = 1, body = b (float[] e) => (o) { o = Neg(e) }> (x) }",
            "float32[T,3]",
        ),
        ("(float[3,4] x, int64[1] a) => (float[3,1] y) { y = ReduceSum <keepdims = 0> (x, a) }", "float32[?]"),
        (
            "(float[2] x) => (float y) <bool c = {0}> { y = If(c) <then_branch = t () => (p) { p = ReduceSum(x) }, "
            "else_branch = e () => (q) { q = Neg(x) }> }",
            "float32[2]",
        ),
        ("(float[2] x) => (y) { y = Add(y, x) }", "float32"),
    ],
)
def test_the_analysis_comes_first_and_a_declaration_is_a_hint(text, expected):
    assert type_of(text) == expected


def test_input_shapes_replace_the_declared_ones():
    assert type_of(HEADS, input_shapes={"x": [3, "length", 8]}) == "float32[3,length,2,4]"


def test_a_proof_does_not_take_sizes_of_one_name_to_be_equal():
    model = parse("(float[N] a, float[N] b) => (y) { y = Add(a, b) }")
    for trust, count in ((Trust.HINTS, 1), (Trust.PROOF, 3)):
        shapes = Shapes(Document(model), Index(model), trust=trust)
        assert len({shapes[value].dims for value in shapes.index.values()}) == count


def test_a_long_unsorted_chain_needs_no_recursion():
    model = chain(3000)
    model.graph.node.reverse()
    assert type_of(model, "t3000") == describe(model.graph.input[0].type)


def test_two_calls_that_look_alike_may_give_different_sizes():
    model = parse("""(float[4] x, float[4] z) => (a, b) { a = local.Find(x) b = local.Find(z) }
        <domain: "local", opset_import: ["": 21]> Find (p) => (q) { q = NonZero(p) }""")
    shapes = Shapes(Document(model), Index(model))
    first, second = (shapes[value].dims for value in shapes.index.main.outputs)
    assert first[0] == second[0] == 1 and first[1] != second[1]


@pytest.mark.parametrize(("source", "name"), [(BRANCHES, "t"), (FUNCTIONS, "inner"), (FUNCTIONS, "a")])
def test_types_are_inferred_in_branches_and_functions(source, name):
    doc = Document(parse(source))
    shapes = Shapes(doc, Index(doc.proto))
    assert {describe(shapes.type_proto(value)) for value in shapes.index.values() if value.name == name} == {
        "float32[3]"
    }
    assert doc.proto == parse(source)


@pytest.mark.parametrize("path", sorted(FAULTS.glob("cut/*.onnx")), ids=lambda path: path.stem)
def test_the_second_part_of_a_cut_accepts_what_the_first_gives(path, tmp_path):
    model = onnx.load(path)
    pzkm.extract(path, tmp_path / "head.onnx", outputs="a")
    pzkm.extract(path, tmp_path / "tail.onnx", inputs="a")
    pzkm.split(path, tmp_path / "parts", at=["a"])
    for head, tail in ([tmp_path / "head.onnx", tmp_path / "tail.onnx"], sorted(tmp_path.glob("parts/*.onnx"))):
        (middle,) = session(onnx.load(head)).run(None, feed(model))
        found = session(onnx.load(tail)).run(None, {"a": middle})
        np.testing.assert_array_equal(found, session(model).run(None, feed(model)))


def test_a_stale_output_does_not_become_the_input_of_a_part(tmp_path):
    source = saved(parse("(float[N] x) => (float[1] a, float[N] y) { a = Neg(x) y = Abs(a) }"), tmp_path / "m.onnx")
    pzkm.extract(source, tmp_path / "tail.onnx", "a", "y")
    assert describe(onnx.load(tmp_path / "tail.onnx").graph.input[0].type) == "float32[N]"


@pytest.mark.parametrize("path", sorted(FAULTS.glob("optimize/*.onnx")), ids=lambda path: path.stem)
def test_simplifying_keeps_the_runtimes_result_where_onnx_disagrees(path):
    model = onnx.load(path)
    simplified(model, feeds=[feed(model)])


@pytest.mark.parametrize(
    ("stale", "body", "expected"),
    [
        ("float[1,4,8]", "Relu(x)", "float32[N,4,W]"),
        ("float[-1,5,M]", "Relu(x)", "float32[N,4,W]"),
        ("int64[7]", "Relu(x)", "float32[N,4,W]"),
        ("float[1,4,4]", "MaxPool <kernel_shape = [2], strides = [2]> (x)", "float32[N,4,?]"),
        ("float[1,4,1]", "Slice <starts = [0], ends = [1], axes = [2]> (x)", "float32[N,4,1]"),
    ],
)
def test_infer_shapes_corrects_what_is_stale_and_keeps_what_may_be_true(stale, body, expected):
    model = parse(f"(float[N,4,W] x) => (y) <{stale} a> {{ a = {body} y = Neg(a) }}", opset=9)
    assert [describe(info.type) for info in rewritten(model, "infer_shapes").graph.value_info] == [expected]


def test_simplifying_goes_on_past_an_operator_of_the_runtime():
    text = HEADS.replace("s = Shape(x)", "a = %s(x) s = Shape(a)").replace("Reshape(x", "Reshape(a")
    assert operators(simplified(parse(text % "com.microsoft.Gelu"))) == "Gelu Reshape"


def test_a_cast_to_no_type_after_a_custom_operator_is_left_alone():
    model = parse(f"(float[2] x) => (y) {{ a = local.Op(x) b = Cast <to = {2**40}> (a) y = Neg(b) }}")
    assert operators(rewritten(model)) == "Op Cast Neg"


def test_the_runtimes_operators_can_be_added_without_the_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    model = parse("(float[N,4] x) => (float[N,4] y) { y = Neg(x) }", opset=14)
    norm = {"op": "add_node", "type": "SimplifiedLayerNormalization", "inputs": ["x", "x"], "outputs": ["a"]}
    gelu = {"op": "add_node", "type": "QuickGelu", "inputs": ["a"], "outputs": ["b"], "attributes": {"alpha": 2}}
    result = unchecked_edit(model, norm, gelu, {"op": "add_output", "name": "b"})
    assert describe(result.graph.output[1].type) == "float32[N,4]"
    assert (result.graph.node[-1].domain, result.graph.node[-1].attribute[0].f) == ("com.microsoft", 2.0)
    with pytest.raises(pzkm.PzkmError, match=r"lacks its input 1 \(B\)"):
        edit(model, gelu | {"type": "BiasGelu", "inputs": ["x"], "attributes": {}})


def test_every_row_of_the_runtimes_table_is_a_schema_and_every_rule_has_one():
    names = {runtime_schema(name, domain).name for domain in ("", "com.microsoft") for name in runtime_names(domain)}
    assert names >= RUNTIME_RULES.keys()
