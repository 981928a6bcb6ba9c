from surgery import BRANCHES, chain, parse

from pzkm._graph.index import Index
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.order import cycles, downstream, running_order, upstream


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
