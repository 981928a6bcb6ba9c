import numpy as np
import onnx
import pytest
from models import CASES
from numpy.testing import assert_array_equal
from surgery import BRANCHES, CHAIN, FUNCTIONS, XX, X, edit, op, op_types, parse, ports, run, unchecked_edit

from pzkm import PzkmError, PzkmWarning


def test_a_rename_follows_captures_declarations_and_annotations():
    model = edit(
        BRANCHES,
        op("set_quantization", name="a", scale=0.5, zero_point=0),
        *(op("rename_value", old=old, new=f"新{old}") for old in ("x", "a", "w", "y", "a_scale")),
    )
    assert_array_equal(run(model, 新x=X, c=True)["新y"], [0, 8, 0])
    annotation = model.graph.quantization_annotation[0]
    assert (annotation.tensor_name, annotation.quant_parameter_tensor_names[0].value) == ("新a", "新a_scale")


def test_renaming_there_and_back_restores_every_byte():
    there, back = op("rename_value", old="a", new="z"), op("rename_value", old="z", new="a")
    assert edit(CHAIN, there, back).SerializeToString() == parse(CHAIN).SerializeToString()


@pytest.mark.parametrize("new", ["x", "w", "y", "t"])
def test_a_rename_refuses_a_name_that_is_taken_outside_or_inside(new):
    with pytest.raises(PzkmError, match=f"'{new}' is already taken"):
        edit(BRANCHES, op("rename_value", old="a", new=new))


@pytest.mark.parametrize("graph", ["yes", "then_branch", ["pick", "then_branch"], ["y", "then_branch"]])
def test_a_graph_tells_equal_names_apart(graph):
    model = edit(BRANCHES, op("rename_value", old="t", new="u", graph=graph))
    assert [a.g.node[0].output[0] for a in model.graph.node[1].attribute] == ["u", "t"]


def test_an_ambiguous_name_is_refused_with_the_places():
    with pytest.raises(PzkmError, match=r'\["pick", "then_branch"\] or \["pick", "else_branch"\]'):
        edit(BRANCHES, op("rename_value", old="t", new="u"))


def test_a_rename_leaves_a_functions_own_names_alone():
    model = edit(FUNCTIONS, op("rename_value", old="x", new="in"), op("rename_value", old="y", new="z", graph="Twice"))
    assert [(f.input, f.output) for f in model.functions] == [(["x"], ["y"]), (["x"], ["z"])]
    assert_array_equal(run(model, **{"in": X})["y"], [1, 4, 3])


def test_a_rename_does_not_inherit_a_leftover_declaration():
    source = CHAIN.replace("float[2,3] a,", "int64[9] old,")
    assert "old" not in ports(edit(source, op("rename_value", old="a", new="old")).graph.value_info)


def test_nodes_go_by_name_or_by_output():
    source = CHAIN.replace("[act]", "[neg]").replace("[scale]", "")
    model = edit(source, op("rename_node", old="a", new="one"), op("rename_node", old="b", new="two"))
    assert [node.name for node in model.graph.node] == ["one", "two", "neg"]
    with pytest.raises(PzkmError, match=r"2 nodes are named 'neg'.*'b', 'y'"):
        edit(source, op("rename_node", old="neg", new="z"))
    with pytest.raises(PzkmError, match="already taken"):
        edit(CHAIN, op("rename_node", old="neg", new="act"))


def test_bypassing_nodes_at_the_edges_keeps_the_interface():
    source = onnx.load(CASES / "remove_edge_nodes" / "model.onnx")
    (node,) = edit(source, op("remove_nodes", names=["first", "last"])).graph.node
    assert (node.op_type, node.input, node.output) == ("Relu", ["x"], ["y"])


@pytest.mark.parametrize("names", [["scale", "act", "neg"], ["neg", "scale", "act"]])
def test_bypassing_everything_leaves_an_identity_and_no_weight(names):
    model = edit(CHAIN, op("remove_nodes", names=names))
    assert (op_types(model.graph), len(model.graph.initializer)) == (["Identity"], 0)
    assert_array_equal(run(model, x=XX)["y"], XX)


@pytest.mark.parametrize("node", ["Mul(w, x)", "Where(c, x, w)"])
def test_a_bypass_passes_the_data_on(node):
    source = f"(float[3] x, bool[3] c) => (float[3] y) <float[3] w = {{1, 2, 3}}> {{ a = {node} y = Neg(a) }}"
    assert_array_equal(run(edit(source, op("remove_nodes", names=["a"])), x=X, c=X > 0)["y"], -X)


def test_a_bypass_keeps_two_outputs_apart():
    source = "(float[3] x) => (float[3] y, float[3] z) { a = Neg(x) y = Relu(a) z = Abs(a) }"
    outputs = run(edit(source, op("remove_nodes", names=["y", "z"])), x=X)
    assert_array_equal([outputs["y"], outputs["z"]], [-X, -X])


def test_a_bypass_reaches_into_branches_and_functions():
    model = edit(BRANCHES, op("remove_nodes", names=["act", "scale", "flip", "shift"]))
    assert_array_equal(run(model, x=X, c=True)["y"], X * X)
    assert_array_equal(run(model, x=X, c=False)["y"], X)
    assert_array_equal(run(edit(FUNCTIONS, op("remove_nodes", names="copy")), x=X)["y"], [-1, 4, -3])


def test_with_children_takes_the_outputs_that_they_made():
    source = "(float[3] x) => (float[3] y, float[3] z) { a = Neg(x) b = Relu(a) y = Neg(b) z = Abs(a) }"
    model = edit(source, op("remove_nodes", names=["b"], mode="with_children"))
    assert (op_types(model.graph), list(run(model, x=X))) == (["Neg", "Abs"], ["z"])


def test_a_model_that_loses_its_tail_ends_at_the_cut():
    cut = op("remove_nodes", names=["act"], mode="with_children")
    with pytest.warns(PzkmWarning, match="now ends with 'a'"):
        assert ports(edit(CHAIN, cut).graph.output) == {"a": "float32[2,3]"}
    head = op("add_node", type="Abs", inputs=["a"], outputs=["z"])
    assert list(ports(edit(CHAIN, cut, head, op("add_output", name="z")).graph.output)) == ["z"]
    with pytest.raises(PzkmError, match="no output left"):
        edit(CHAIN, op("remove_nodes", names=["scale"], mode="with_children"))


def test_a_node_removed_alone_can_be_replaced_with_its_weight():
    model = edit(
        CHAIN,
        op("remove_nodes", names=["scale"], mode="only"),
        op("add_node", type="Add", inputs=["x", "w"], outputs=["a"], name="scale"),
    )
    assert op_types(model.graph) == ["Add", "LeakyRelu", "Neg"]
    assert_array_equal(run(model, x=XX)["y"][0], [0, -4, 0])


def test_a_new_outer_node_runs_before_the_branch_that_reads_it():
    model = edit(
        BRANCHES,
        op("add_node", type="Abs", inputs=["x"], outputs=["m"]),
        op("add_node", type="Neg", inputs=["m"], outputs=["n"], graph="yes"),
        op("set_input", node="scale", index=0, value="n"),
    )
    assert_array_equal(run(model, x=X, c=True)["y"], [-1, -4, -9])


def test_a_new_node_may_be_of_another_domain_or_call_a_function():
    model = edit(
        FUNCTIONS,
        op("add_node", type="Gelu", domain="com.microsoft", inputs=["x"], outputs=["g"]),
        op("add_node", type="Leak", inputs=["x"], outputs=["z"], attributes={"slope": 2}),
        op("add_output", name="g"),
        op("add_output", name="z"),
    )
    assert ports(model.graph.output)["g"] == "float32[3]"
    assert_array_equal(run(model, x=X)["z"], [-2, 2, -6])


def test_optional_inputs_can_be_given_and_taken():
    source = "(float[3] x) => (float[3] y) { y = Clip(x) }"
    model = edit(source, op("add_weight", name="top", values=1.0), op("set_input", node="y", index=2, value="top"))
    assert_array_equal(run(model, x=X)["y"], [-1, 1, -3])
    assert edit(model, op("set_input", node="y", index=2, value="")).graph.node[0].input == ["x"]


def test_another_operator_drops_the_attributes_that_it_lacks():
    with pytest.warns(PzkmWarning, match="alpha"):
        model = edit(CHAIN, op("set_op_type", node="act", type="Abs"))
    assert_array_equal(run(model, x=XX)["y"][0], [-1, -4, -9])


def test_attribute_kinds_come_from_the_schema():
    source = "(float[2,3] x) => (int64[3,2] y) { a = LeakyRelu(x) b = Transpose(a) y = Cast <to = 6> (b) }"
    model = edit(
        source,
        op("set_attribute", node="a", name="alpha", value=2),
        op("set_attribute", type="Transpose", name="perm", value=[1.0, 0]),
        op("set_attribute", node="y", name="to", value="int64"),
    )
    kinds = [node.attribute[0].type for node in model.graph.node]
    assert kinds == [onnx.AttributeProto.FLOAT, onnx.AttributeProto.INTS, onnx.AttributeProto.INT]
    assert_array_equal(run(model, x=XX)["y"][:, 0], [-2, 2, -6])


@pytest.mark.parametrize(
    ("fields", "stored"),
    [
        ({"value": 3}, 3),
        ({"value": 3, "kind": "float"}, 3.0),
        ({"value": [1, 0.5]}, [1.0, 0.5]),
        ({"value": "é"}, "é".encode()),
        ({"value": [], "kind": "strings"}, []),
    ],
)
def test_an_attribute_that_the_schema_lacks_is_added_with_a_warning(fields, stored):
    with pytest.warns(PzkmWarning, match="runtimes may refuse"):
        model = unchecked_edit(CHAIN, op("set_attribute", type="*", name="note", **fields))
    values = [onnx.helper.get_attribute_value(node.attribute[-1]) for node in model.graph.node]
    assert values == [stored] * 3 and type(values[0]) is type(stored)
    assert edit(model, op("remove_attribute", type="*", name="note")) == parse(CHAIN)


def test_tensor_and_graph_attributes():
    model = edit(
        BRANCHES,
        op("add_node", type="Constant", inputs=[], outputs=["k"], attributes={"value": [7.0, 8, 9]}),
        op("set_attribute", node="pick", name="else_branch", value="no () => (float[3] r) { r = Neg(k) }"),
    )
    assert_array_equal(run(model, x=X, c=False)["y"], [-7, -8, -9])


def test_declared_shapes_follow_an_edit():
    source = """(float[1,1,8,8] x) => (float[1,1,4,4] y) <float[1,1,4,4] a> {
        a = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x) y = Relu(a) }"""
    model = edit(source, op("set_attribute", node="a", name="strides", value=[4, 4]))
    assert ports([*model.graph.value_info, *model.graph.output]) == dict.fromkeys("ay", "float32[1,1,2,2]")
    assert run(model, x=np.ones((1, 1, 8, 8), np.float32))["y"].shape == (1, 1, 2, 2)


def test_declarations_that_inference_cannot_confirm_stay_unless_they_are_in_doubt():
    source = parse("""(float[2,3] x) => (float[2,3] y) <float[2,3] b> {
        a = LeakyRelu(x) b = com.microsoft.Gelu(a) y = Neg(b) }""")
    harmless = edit(source, op("set_attribute", node="a", name="alpha", value=0.5))
    assert (harmless.graph.value_info, harmless.graph.output) == (source.graph.value_info, source.graph.output)
    resized = edit(source, op("set_shape", name="x", shape=[5, 3]))
    assert "2" not in ports(resized.graph.output)["y"].removeprefix("float32")
    assert run(resized, x=np.ones((5, 3), np.float32))["y"].shape == (5, 3)


@pytest.mark.parametrize(
    ("source", "operations", "expected"),
    [
        (
            FUNCTIONS,
            [
                op("add_node", type="Neg", inputs=["inner"], outputs=["n"]),
                op("set_input", node="sum", index=1, value="n"),
            ],
            [0, 0, 0],
        ),
        (
            BRANCHES.replace("t = Neg(a)", "u = Neg(a)").replace("Add(t, w)", "Add(u, w)"),
            [
                op("add_node", type="Neg", inputs=["t"], outputs=["n"]),
                op("set_input", node="scale", index=0, value="n"),
            ],
            [0, -8, 0],
        ),
        (
            BRANCHES,
            [op("remove_nodes", names=["scale"], mode="only"), op("add_node", type="Neg", inputs=["a"], outputs=["r"])],
            [0, -2, 0],
        ),
    ],
)
def test_a_new_node_finds_its_graph(source, operations, expected):
    assert_array_equal(run(edit(source, *operations), x=X, c=True)["y"], expected)


def test_a_new_node_that_fits_two_graphs_asks_which():
    with pytest.raises(PzkmError, match="is in 2 places"):
        edit(BRANCHES, op("add_node", type="Neg", inputs=["t"], outputs=["n"]))


def test_a_constant_needs_no_inputs():
    constant = op("add_node", type="Constant", outputs=["k"], attributes={"value_float": 0})
    assert not run(edit(CHAIN, constant, op("set_input", node="scale", index=1, value="k")), x=XX)["y"].any()


def test_the_outputs_of_removed_nodes_become_inputs_of_their_old_types():
    source = "(float[2,3] x) => (float[3,2] y) { t = Transpose(x) a = Relu(t) b = Neg(t) y = Add(a, b) }"
    removal = op("remove_nodes", names=["t", "a", "b"], mode="only")
    model = edit(source, removal, op("add_input", name="a"), op("add_input", name="b"), op("remove_input", name="x"))
    assert ports([*model.graph.input, *model.graph.output]) == dict.fromkeys("aby", "float32[3,2]")


def test_an_output_that_went_with_its_node_may_still_be_removed():
    removal = op("remove_nodes", names=["act"], mode="with_children")
    model = edit(CHAIN, removal, op("remove_output", name="y"), op("add_output", name="a"))
    assert list(ports(model.graph.output)) == ["a"]


def test_removing_a_zipmap_leaves_a_float_tensor():
    source = onnx.load(CASES.parent / "faults" / "remove" / "zipmap.onnx")
    model = edit(source, op("remove_nodes", names=["a"]))
    assert ports(model.graph.output) == {"a": "float32[N,2]"}
    assert run(model, x=np.zeros((3, 2), np.float32))["a"].tolist() == [[0.5, 0.5]] * 3


def test_removing_a_node_that_a_scalar_input_needs_is_refused():
    source = onnx.load(CASES.parent / "faults" / "remove" / "squeeze_before_range.onnx")
    with pytest.raises(PzkmError, match="Range"):
        edit(source, op("remove_nodes", names=["a"]))


def test_a_nodes_outputs_can_be_added_and_removed():
    top = "(float[2,3] x) => (float[2,3] y) <int64[1] k = {1}> { [pick] a = Neg(x) y = Abs(a) }"
    to_topk = op("set_op_type", node="pick", type="TopK"), op("set_input", node="pick", index=1, value="k")
    model = edit(top, *to_topk, op("set_outputs", node="pick", outputs=["a", "at"]), op("add_output", name="at"))
    assert run(model, x=XX)["at"].tolist() == [[1], [2]]
    back = op("set_op_type", node="pick", type="Neg"), op("set_input", node="pick", index=1, value="")
    fewer = op("set_outputs", node="pick", outputs=["a"])
    assert edit(model, *back, fewer, op("remove_output", name="at")).graph.node[0].output == ["a"]
    for outputs, cause in [
        (["a", "at", "more"], "can have only 2 outputs"),
        (["a", "a"], "a name of its own"),
        (["a", "y"], "already taken"),
        (["b", "at"], "dangling input"),
    ]:
        with pytest.raises(PzkmError, match=cause):
            edit(model, op("set_outputs", node="pick", outputs=outputs))


@pytest.mark.parametrize("text", ["8,3", "1x3x64x64", "1.5", "[1, 3]"])
def test_several_numbers_are_no_symbol(text):
    for operation in (op("set_batch", value=text), op("set_shape", name="x", shape=[text, 3])):
        with pytest.raises(PzkmError, match="one whole number or a symbol"):
            edit(CHAIN, operation)
