import pytest
from models import node_cases
from surgery import BRANCHES, FUNCTIONS, chain, parse

from pzkm._graph.check import check
from pzkm._graph.document import Document
from pzkm._graph.finding import new_findings
from pzkm._graph.index import Index
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.order import cycles, downstream, running_order, upstream
from pzkm._graph.shapes import Shapes
from pzkm._graph.types import describe


def names(nodes):
    return sorted(node.proto.name for node in nodes)


def test_a_name_means_the_nearest_tensor():
    index = Index(parse(BRANCHES))
    main, yes, no = index.scopes
    assert yes.lookup("t") is not no.lookup("t") and main.lookup("t") is None
    assert names(main.values["a"].consumers) == ["flip", "square"]
    assert {value.name for value in main.nodes[1].reads} == {"c", "a", "w"}


def test_captures_pass_through_every_level():
    inner = "g () => (float[3] r) { r = Neg(x) }"
    outer = f"g () => (float[3] q) {{ q = If(c) <then_branch = {inner}, else_branch = {inner}> }}"
    index = Index(parse(f"(float[3] x, bool c) => (y) {{ y = If(c) <then_branch = {outer}, else_branch = {outer}> }}"))
    assert {value.name for value in index.main.nodes[0].captures} == {"x", "c"}


def test_upstream_and_downstream():
    main = Index(parse(BRANCHES)).main
    assert names(upstream(main.outputs)[0]) == ["act", "pick"]
    assert names(upstream(main.outputs, {main.values["a"]})[0]) == ["pick"]
    assert names(downstream([main.values["w"]])) == ["pick", "scale", "shift"]


def test_a_deep_graph_is_sorted_without_recursion():
    model = chain(5000)
    model.graph.node.reverse()
    index = MutableGraph(model)
    assert index.sort_nodes() and index.model == chain(5000)
    assert running_order(index.main) == index.main.nodes and not index.sort_nodes()
    model.graph.node[0].input[0] = "t5000"
    assert list(map(len, cycles(Index(model).main))) == [5000]


def test_fresh_names_avoid_every_scope():
    fresh = MutableGraph(parse(BRANCHES)).names.fresh
    assert [fresh("t"), fresh("t"), fresh("new")] == ["t_1", "t_2", "new"]


@pytest.mark.parametrize(("source", "name"), [(BRANCHES, "t"), (FUNCTIONS, "inner"), (FUNCTIONS, "a")])
def test_types_are_inferred_in_branches_and_functions(source, name):
    doc = Document(parse(source))
    shapes = Shapes(doc, Index(doc.proto))
    assert {describe(shapes.type_proto(value)) for value in shapes.index.values() if value.name == name} == {
        "float32[3]"
    }
    assert doc.proto == parse(source)


def faults(body):
    return check(Document(parse(f"(float[3] x) => (float[3] y) <int64[1] k = {{4}}> {{ {body} }}")))


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("y = Neg(lost)", "dangling"),
        ("a = Neg(x)", "dangling"),
        ("y = Neg(x) y = Abs(x)", "duplicate"),
        ("a = Neg(y) y = Neg(a)", "cycle"),
        ("y = Add(x, k)", "type"),
        ("y = Cast <to = 7> (x)", "type"),
        ("y = Concat <axis = 0> (x, x)", "shape"),
        ("a = Reshape(x, k) y = Neg(x)", "shape"),
        ("y = Nag(x)", "schema"),
        ("y = Add(x)", "schema"),
        ("y = Concat(x)", "schema"),
        ("y = LeakyRelu <alpha: int = 1> (x)", "schema"),
        ("y = Neg <alpha = 1> (x)", "attribute"),
    ],
)
def test_each_kind_of_problem(body, kind):
    assert [problem.kind for problem in faults(body)] == [kind]


def test_an_old_problem_excuses_only_itself():
    before = faults("a = Not(x) y = Neg(x)")
    assert new_findings(before, faults("b = Not(x) y = Neg(x)"), {"a": "b"}) == []
    assert len(new_findings(before, faults("a = Not(x) b = Not(x) y = Neg(x)"))) == 1


@pytest.mark.slow
def test_onnxs_own_models_have_no_problems():
    found = {case.name: [p.message for p in check(Document(case.model))] for case in node_cases()[::5]}
    assert {name: messages for name, messages in found.items() if messages} == {}
