"""The parts of a graph that rewrites must leave alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from onnx import GraphProto, TensorAnnotation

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
        #: How many annotations, training steps or faults keep each value from being removed.
        self.holds: Counter[Value] = Counter()
        self._annotations: dict[Value, list[tuple[TensorAnnotation, list[Value]]]] = {}
        for name in _training_names(index):
            if value := index.main.values.get(name):
                self._hold(value)
        for scope in scopes:
            self._annotate(scope)
            for value in scope.values.values():
                if value.definitions != 1:
                    self._hold(value)
                elif not isinstance(value.name, str):
                    self.values.add(value)
                    self.nodes.update(value.consumers)
            for node in (node for cycle in cycles(scope) for node in cycle):
                for value in node.writes:
                    self._hold(value)
            for node in scope.nodes:
                if node.proto.device_configurations:
                    self.values.update(node.reads, node.writes)
                if not node.domain and (index.callee(node) or _is_malformed(node)):
                    self.malformed.add(node)
        self.nodes |= self.malformed
        if spared:
            self._spare([value for scope in scopes for value in scope.values.values() if value.name in spared])
        for scope in scopes if self.values else ():
            self.nodes.update(node for node in scope.nodes if not self.values.isdisjoint(node.outputs))

    def _hold(self, value: Value) -> None:
        self.values.add(value)
        self.holds[value] += 1

    def _spare(self, values: list[Value]) -> None:
        nodes, met = upstream(values)
        self.spared.update(met)
        for scope in (scope for node in nodes for inner in node.subgraphs for scope in inner.inward()):
            self.spared.update(scope.values.values())
        self.values |= self.spared

    def _annotate(self, scope: Scope) -> None:
        for annotation in scope.graph.quantization_annotation if scope.graph else ():
            named = (scope.lookup(entry.value) for entry in annotation.quant_parameter_tensor_names)
            parameters = list(filter(None, named))
            for parameter in parameters:
                self._hold(parameter)
            if value := scope.lookup(annotation.tensor_name):
                self.values.add(value)
                self._annotations.setdefault(value, []).append((annotation, parameters))

    def release(self, value: Value) -> tuple[list[TensorAnnotation], list[Value]]:
        """Return the annotations of a value that is being removed, and the parameters that they held."""
        entries = self._annotations.pop(value, None)
        if entries is None:
            return [], []
        parameters = [parameter for _, held in entries for parameter in held]
        self.holds.subtract(parameters)
        return [annotation for annotation, _ in entries], parameters


def _is_malformed(node: Node) -> bool:
    """Whether the node departs from its schema, so that no rewrite can know what it means."""
    operator = operator_of(node)
    if operator is None or not node.outputs:
        return True
    for values, ports in ((node.inputs, operator.inputs), (node.outputs, operator.outputs)):
        if len(values) > len(ports) and not (ports and ports[-1].variadic):
            return True
        for slot, port in enumerate(ports):
            if port.required and (slot >= len(values) or values[slot] is None):
                return True
            if port.variadic and None in values[slot:]:
                return True
    kinds = {entry.name: entry.type for entry in node.proto.attribute}
    return not (kinds.items() <= operator.attributes.items() and operator.required <= kinds.keys())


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
