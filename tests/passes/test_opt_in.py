"""The passes that run only on request."""

import sys

import numpy as np
import onnx
import pytest
from models import small_cnn, with_subgraphs
from rewriting import assert_same_outputs, operators, parse, rewritten, simplified

import pzkm
from pzkm._graph.index import bodies

CALL = "(float[4] x) => (float[] y) {a = my.F<k=2.0>(x) y = my.F<k=3.0>(a)}"
FUNCTION = (
    '<domain: "my", opset_import: ["": {}]> F <k> (a) => (b) {{t = Elu<alpha: float=@k>(a) b = Add(t, a)}}'.format
)


def test_unique_node_names_keeps_the_first_and_avoids_those_that_exist():
    model = parse("(float x) => (float y) {[n] a = Neg(x) [n] b = Neg(a) [n_1] c = Neg(b) y = Relu(c)}")
    assert [node.name for node in rewritten(model, "unique_node_names").graph.node] == ["n", "n_2", "n_1", "Relu"]


def test_sort_nodes_follows_captures():
    branches = "<then_branch = t () => (float p) {p = Abs(r) r = Neg(a)}, else_branch = e () => (float q) {q = Neg(x)}>"
    result = rewritten(parse(f"(float x, bool c) => (float y) {{y = If(c) {branches} a = Relu(x)}}"), "sort_nodes")
    assert operators(result) == "Relu If Neg Abs Neg"
    onnx.checker.check_model(result)


@pytest.mark.parametrize("opset", [21, 18])
def test_inline_functions(opset):
    result = rewritten(parse(CALL + FUNCTION(opset)), "inline_functions")
    assert operators(result) == "Elu Add Elu Add"
    assert_same_outputs(parse(CALL + FUNCTION(21)), result)


def test_inline_functions_keeps_weights():
    model = with_subgraphs()
    assert not simplified(model, "inline_functions").functions


def test_strip_docs_keeps_only_the_models_metadata():
    model = with_subgraphs()
    model.metadata_props.add(key="licence", value="MIT")
    for body in bodies(model):
        for item in (model, body, *body.node, *getattr(body, "initializer", ()), *model.graph.input):
            item.doc_string = "NOTE"
            if item is not model:
                item.metadata_props.add(key="NOTE")
    result = rewritten(model, "strip_docs")
    assert b"NOTE" not in result.SerializeToString()
    assert result.metadata_props == model.metadata_props


def test_onnxscript():
    pytest.importorskip("onnxscript")
    model = parse("(float[n,4] x) => (float[n,512] y) {a = Identity(x) y = MatMul(a, w)}", w=(4, 512))
    result = rewritten(model, "onnxscript")
    assert operators(result) == "MatMul"
    assert_same_outputs(model, result)


def test_onnxscript_on_a_model_from_before_ir_4():
    pytest.importorskip("onnxscript")
    model = parse("(float[2] x) => (float[2] y) {c = Constant<value = float[2] {1, 2}>() y = Add(x, c)}", 8, 3)
    onnx.checker.check_model(rewritten(model, "onnxscript"))


def test_onnxscript_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript.optimizer", None)
    with pytest.raises(pzkm.PzkmError, match="pip install onnxscript"):
        rewritten(small_cnn(), "onnxscript")


@pytest.mark.parametrize(
    ("call", "slope"),
    [("Leak", 0.5), ("Leak <slope = 0.25>", 0.25), ("Plain", 0.5), ("HandsOn", 0.5), ("HandsOn <own = 2.0>", 2)],
)
def test_inlining_keeps_the_defaults_of_attributes(tmp_path, call, slope):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "local": 1]>
        main (float[1] x) => (float[1] y) {{ y = local.{call} (x) }}
        {header} Leak <slope: float = 0.5> (a) => (b) {{ b = LeakyRelu <alpha: float = @slope> (a) }}
        {header} Plain (a) => (b) {{ b = local.Leak(a) }}
        {header} HandsOn <own> (a) => (b) {{ b = local.Leak <slope: float = @own> (a) }}""")
    onnx.save(model, path := tmp_path / "model.onnx")
    pzkm.optimize(path, path, "inline_functions")
    assert not onnx.load(path).functions
    assert pzkm.run(path, {"x": np.array([-1], np.float32)})["y"].tolist() == [-slope]


def test_inlining_imports_the_domains_of_functions(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "local": 1]>
        main (float[1] x) => (float[1] y) { y = local.Act(x) }
        <domain: "local", opset_import: ["com.microsoft": 1]> Act (a) => (b) { b = com.microsoft.Gelu(a) }""")
    onnx.save(model, path := tmp_path / "model.onnx")
    pzkm.optimize(path, path, "inline_functions", check=True)
    assert [node.op_type for node in onnx.load(path).graph.node] == ["Gelu"]
