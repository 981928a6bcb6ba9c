"""After any changes, sound or not, a `MutableGraph` equals an index that is built afresh from its model."""

import random
from collections import Counter

import onnx
import pytest
from onnx import TensorProto, helper
from surgery import BRANCHES, CHAIN, FUNCTIONS, parse

import pzkm
from pzkm._graph.index import Index
from pzkm._graph.mutable import MutableGraph

NESTED = """
(float[3] x, bool c, float[3] w) => (float[3] y) <float[3] w = {1, 2, 3}, float[3] a, float[3] stray> {
    a = Relu(x)
    y = If(c) <
        then_branch = yes () => (float[3] r) <float[3] k = {4, 5, 6}, float[3] t, float[3] a> {
            t = Mul(a, k)
            r = If(c) <
                then_branch = deep () => (float[3] q) <float[3] m = {1, 1, 1}, float[3] t> { q = Sum(t, w, m) },
                else_branch = shadow () => (float[3] a) { a = Neg(x) }
            >
        },
        else_branch = no () => (float[3] r) { t = Neg(a) r = Add(t, lost) }
    >
}"""
# Few names, so that they clash, shadow each other and are awaited.
NAMES = ["x", "y", "a", "t", "r", "w", "k", "lost", "stray", "new"]


def described(index):
    """Return all that an index knows, with scopes and nodes by position."""
    scopes = {scope: number for number, scope in enumerate(index.scopes)}

    def node(each):
        return scopes[each.scope], each.position

    def value(each):
        return each and (scopes[each.scope], each.name)

    def annotation(each):
        return each.proto.SerializeToString(), value(each.target), list(map(value, each.parameters))

    found = {"names": +index.name_counts}
    for scope, number in scopes.items():
        found[number] = {
            "body": scope.body.SerializeToString(),
            "ports": [list(map(value, side)) for side in (scope.inputs, scope.outputs)],
            "annotations": sorted(map(annotation, scope.annotations)),
            "parameters": {value(key): sorted(map(annotation, held)) for key, held in scope.parameters.items()},
        }
        for each in scope.nodes:
            ports = [list(map(value, side)) for side in (each.inputs, each.outputs)]
            derived = set(map(value, each.captures)) if each.subgraphs else each.signature
            found[node(each)] = each.proto.SerializeToString(), ports, derived
        for name, each in scope.values.items():
            found[number, name] = {
                "itself": (each.name, each.removed, scopes[each.scope], each.definitions, each.is_input),
                "weight": each.initializer and each.initializer.SerializeToString(),
                "writers": Counter(map(node, filter(None, (each.producer, *each.duplicate_producers)))),
                "consumers": sorted(map(node, each.consumers)),
                "output of": sorted(map(scopes.get, each.output_of)),
                "declared": sorted((scopes[s], field, p.SerializeToString()) for s, field, p in each.declarations),
                "annotations": sorted(map(annotation, each.annotations)),
            }
    return found


class Mutations:
    def __init__(self, graph, seed):
        self.graph, self.random = graph, random.Random(seed)

    def names(self, most):
        return self.random.choices([*NAMES, ""], k=self.random.randint(1, most))

    def info(self):
        return helper.make_tensor_value_info(self.random.choice(NAMES), TensorProto.FLOAT, [self.random.randint(1, 9)])

    def tensor(self):
        return helper.make_tensor(self.random.choice(NAMES), TensorProto.FLOAT, [], [self.random.random()])

    def subgraph(self):
        node = helper.make_node("Sum", self.names(2), self.names(1))
        return helper.make_graph([node], "made", [], [self.info()], [self.tensor()], value_info=[self.info()])

    def choices(self, scope, node, value):
        graph, pick = self.graph, self.random.choice
        proto = helper.make_node("Sum", self.names(3), self.names(2), pick(["", "n", "m"]))
        yield lambda: graph.add_node(scope, proto)
        yield lambda: graph.add_node(scope, helper.make_node("If", ["c"], self.names(1), then_branch=self.subgraph()))
        yield lambda: graph.add_constant(scope, self.tensor())
        yield lambda: graph.add_input(scope, self.info())
        yield lambda: graph.add_output(scope, self.info())
        yield lambda: graph.declare(scope, self.info())
        yield lambda: graph.sort_nodes()
        yield lambda: graph.unshadow(graph.values())
        if scope.owner and not scope.inputs and scope.parent.graph:
            yield lambda: graph.hoist(scope)
        if node:
            yield lambda: graph.add_node(scope, proto, **{pick(["before", "after"]): node})
            yield lambda: graph.remove_unused(graph.remove_nodes([node]))
            yield lambda: graph.remove_nodes([node, pick(list(graph.nodes()))])
            yield lambda: graph.set_inputs(node, self.names(3))
            yield lambda: graph.set_input(node, self.random.randrange(3), value)
            yield lambda: graph.set_outputs(node, self.names(2))
            yield lambda: graph.set_operator(node, "Max")
            yield lambda: graph.rename_node(node, pick(["", "n", "m"]))
            yield lambda: graph.set_attributes(node, [helper.make_attribute("else_branch", self.subgraph())])
            yield lambda: graph.set_attributes(node, [helper.make_attribute("axis", 1)], remove=["then_branch"])
            yield lambda: graph.compute(node, "Neg", [value], "t")
        if value:
            other = pick([each for outer in value.scope.outward() for each in outer.values.values()])
            yield lambda: graph.redirect(value, other)
            yield lambda: graph.remove_unused([value])
            yield lambda: graph.undeclare(value)
            yield lambda: graph.remove_annotations(value)
            yield lambda: graph.remove_weight(value)
            if not graph.clash(value.scope, name := pick(NAMES)) and name != value.name:
                yield lambda: graph.rename(value, name)
            if value.producer and other is not value and graph.can_replace(value, other):
                yield lambda: graph.replace(value, other)
            if value.scope.graph:
                yield lambda: graph.annotate(value, {"SCALE_TENSOR": other})
            if value.is_input:
                yield lambda: graph.remove_input(value)
            elif value.is_weight and not value.producer and value.scope.parent and value.scope.root.graph:
                yield lambda: graph.move_out(value, graph.main)
            if value.output_of:
                yield lambda: graph.remove_output(pick(value.output_of), value)

    def apply_one(self):
        scope = self.random.choice(self.graph.scopes)
        visible = [value for outer in scope.outward() for value in outer.values.values()]
        node, value = (self.random.choice(items or [None]) for items in (scope.nodes, visible))
        self.random.choice(list(self.choices(scope, node, value)))()


@pytest.mark.parametrize("source", [CHAIN, BRANCHES, FUNCTIONS, NESTED], ids=["chain", "if", "functions", "nested"])
def test_any_mutations_equal_a_new_index(source):
    for seed in range(150):
        graph = MutableGraph(parse(source, ir=3 if seed % 5 == 0 else 10))
        mutations = Mutations(graph, seed)
        graph.nodes_named("")
        for _ in range(6):
            for _ in range(mutations.random.randint(1, 6)):
                mutations.apply_one()
            fresh = Index(onnx.ModelProto.FromString(graph.model.SerializeToString()))
            assert described(graph) == described(fresh), f"seed {seed}"
            assert set(graph.nodes_named("n")) == {node for node in graph.nodes() if node.proto.name == "n"}


def test_a_reader_is_not_captured_by_an_inner_tensor_of_the_same_name():
    graph = MutableGraph(parse(NESTED))
    shadow = next(scope for scope in graph.scopes if scope.body.name == "shadow")
    graph.redirect(graph.main.values["x"], graph.main.values["a"])
    assert shadow.nodes[0].inputs == [graph.main.values["a"]] and shadow.outputs[0].name == "a_1"


def test_names_that_are_not_utf8_can_be_edited_and_return_as_they_were(tmp_path):
    data = parse(CHAIN.replace(" a", " QQ").replace("(a)", "(QQ)").replace("[QQct]", "[act]")).SerializeToString()
    (source := tmp_path / "m.onnx").write_bytes(data.replace(b"QQ", b"\xff\xfe"))
    pzkm.edit(source, tmp_path / "kept.onnx", [{"op": "remove_nodes", "names": ["act"]}])
    assert onnx.load(tmp_path / "kept.onnx").graph.node[1].input == [b"\xff\xfe"]
    pzkm.edit(source, tmp_path / "renamed.onnx", [{"op": "rename_value", "old": r"\xff\xfe", "new": "QQ"}])
    assert (tmp_path / "renamed.onnx").read_bytes() == data
