"""The parts of a graph that rewrites must leave alone."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from onnx import GraphProto

from pzkm._graph.index import Index, Node, Scope, Value, subgraphs
from pzkm._graph.operators import operator_of
from pzkm._graph.order import cycles, upstream


class Protection:
    """Finds what is referred to by name from outside the nodes, and what is too faulty to reason about."""

    def __init__(self, index: Index, scopes: list[Scope], spared: Collection[str] = ()) -> None:
        """The tensors named in `spared` are protected too, with all that they are computed from."""
        #: Neither folded nor replaced. They still go once nothing reads or holds them.
        self.values: set[Value] = set()
        #: Those of `values` about which nothing new may be declared either.
        self.spared: set[Value] = set()
        #: Neither rewritten nor looked through.
        self.nodes: set[Node] = set()
        #: Those of `nodes` that are not what ONNX means by their operator's name.
        self.malformed: set[Node] = set()
        #: Those of `values` that a training step or a fault keeps from being removed.
        self.held: set[Value] = set()
        for name in _training_names(index):
            if value := index.main.values.get(name):
                self.held.add(value)
        for scope in scopes:
            for annotation in scope.annotations:
                self.values.update((annotation.target, *annotation.parameters))
            self.held.update(v for v in scope.values.values() if v.definitions > 1 or (v.used and not v.defined))
            for node in (node for cycle in cycles(scope) for node in cycle):
                self.held.update(node.writes)
            for node in scope.nodes:
                if node.proto.device_configurations:
                    self.values.update(node.reads, node.writes)
                if not node.domain and (index.callee(node) or _is_malformed(node)):
                    self.malformed.add(node)
        self.nodes |= self.malformed
        self.values |= self.held
        if spared:
            self._spare([value for scope in scopes for value in scope.values.values() if value.name in spared])
        for scope in scopes if self.values else ():
            self.nodes.update(node for node in scope.nodes if not self.values.isdisjoint(node.outputs))

    def _spare(self, values: list[Value]) -> None:
        nodes, met = upstream(values)
        self.spared.update(met)
        for scope in (scope for node in nodes for inner in node.subgraphs for scope in inner.inward()):
            self.spared.update(scope.values.values())
        self.values |= self.spared


def _is_malformed(node: Node) -> bool:
    """Whether the node departs from its schema, so that no rewrite can know what it means."""
    operator = operator_of(node)
    if operator is None or not operator.standard or not node.outputs:
        return True
    has_gap = operator.inputs and operator.inputs[-1].variadic and None in node.inputs[len(operator.inputs) - 1 :]
    return bool(has_gap or operator.violations(node.inputs, node.outputs, node.proto.attribute))


def _training_names(index: Index) -> Iterator[str]:
    """Yield the names that a training step reads from the main graph, or assigns to."""
    for training in index.model.training_info:
        for binding in (*training.initialization_binding, *training.update_binding):
            yield from (binding.key, binding.value)
        graphs: list[GraphProto] = [training.algorithm]
        for graph in graphs:
            yield from (info.name for info in graph.output)
            for node in graph.node:
                yield from node.input
                graphs += (inner for _, inner in subgraphs(node))
                for entry in node.attribute if node.op_type == "Gradient" else ():
                    yield from (name.decode("utf-8", "replace") for name in (entry.s, *entry.strings))
