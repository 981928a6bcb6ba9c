"""A copy of a model that is being quantized, with the steps that all its rewrites share."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from onnx import TensorProto

from pzkm._core.arrays import Array
from pzkm._core.blobs import Blob
from pzkm._graph.annotations import KEYS
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._graph.mutable import MutableGraph, Port

#: An operator, its inputs after the first, and its attributes.
Step = tuple[str, Sequence[Value], Mapping[str, Any]]


class Draft:
    """Plans speak of the source's nodes and values, and `nodes` and `values` give their copies."""

    def __init__(self, source: Document, index: Index) -> None:
        self.doc = source.copy()
        self.graph = MutableGraph(self.doc.proto)
        self.nodes = dict(zip(index.nodes(), self.graph.nodes(), strict=True))
        self.values = dict(zip(index.values(), self.graph.values(), strict=True))
        #: Values that have lost a reader, and go at the end if it was their last.
        self.released: list[Value] = []
        #: What has been added for one node, and serves others too.
        self.shared: dict[Hashable, Value] = {}

    def first_reader(self, value: Value) -> Node:
        """Given a value of the source, return the first node in its scope that reads it, or holds one that does."""
        holders = filter(None, map(value.scope.holder, value.consumers))
        return self.nodes[min(holders, key=lambda node: node.position)]

    def constant(self, before: Node, stem: str, array: Array) -> Value:
        tensor = self.doc.tensor(self.graph.names.fresh(stem), array)
        return self.graph.add_constant(before.scope, tensor, before)

    def lazy_constant(
        self, before: Node, stem: str, data_type: int, dims: Sequence[int], blob: Blob, note: str | None = None
    ) -> Value:
        tensor = TensorProto(name=self.graph.names.fresh(stem), data_type=data_type, dims=dims, doc_string=note)
        self.doc.fill(tensor, blob)
        return self.graph.add_constant(before.scope, tensor, before)

    def compute(self, before: Node, op: str, inputs: Sequence[Port], stem: str, **attributes: Any) -> Value:
        return self.graph.compute(before, op, inputs, stem, **attributes)

    def finish_with(self, node: Node, steps: Sequence[Step]) -> None:
        """Pass the node's output through further operators, the last of which takes over its name."""
        if not steps:
            return
        result = node.writes[0]
        names = [self.graph.names.fresh(f"{result.name}_before_{op}") for op, _, _ in steps] + [result.name]
        last = node
        for (op, others, attributes), name, following in zip(steps, names, names[1:], strict=False):
            last = self.graph.emit(last, op, [name, *others], [following], after=True, **attributes)
        self.graph.set_outputs(node, names[:1])

    def redefine(self, value: Value, before: Node, op: str, inputs: Sequence[Value], **attributes: Any) -> None:
        """Have a node compute what was a constant, under the same name."""
        old = value.producer
        if value.is_input:  # as every weight is before IR 4
            self.graph.remove_input(value)
        self.graph.emit(before, op, inputs, [value.name], **attributes)
        self.released += self.graph.remove_nodes([old]) if old else self.graph.remove_weight(value)
        self.released += [*self.graph.remove_annotations(value), value]

    def annotate(self, value: Value, scale: Value, zero_point: Value | None = None) -> None:
        """Name a tensor's parameters for viewers, where ONNX has a place for that.

        Only tensors that nodes read are named: ONNX Runtime warns of every other, each time that it loads.
        """
        if scale.is_weight and value.scope.graph is not None:
            tensors = {KEYS["scale"]: scale} | ({KEYS["zero_point"]: zero_point} if zero_point else {})
            self.released += self.graph.annotate(value, tensors)

    def finish(self) -> Document:
        self.graph.remove_unused(self.released)
        self.graph.sort_nodes()
        self.graph.commit()
        return self.doc
