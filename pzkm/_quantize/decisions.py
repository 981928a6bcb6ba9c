"""The nodes that decide a shape from values, such as the durations that give speech its length."""

from __future__ import annotations

import copy
from collections.abc import Collection

from onnx import helper

from pzkm._core import elements
from pzkm._core.arrays import element_of
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._graph.mutable import MutableGraph
from pzkm._running.feeds import Values

_ALL = slice(None)
# The inputs whose values, and not only whose shapes, give the shape of an output.
_SHAPE_INPUTS = {
    **dict.fromkeys(("Range", "ConstantOfShape", "NonZero", "NonMaxSuppression", "Unique"), _ALL),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Slice", "Resize", "Split", "SplitToSequence"), slice(1, None)),
    **dict.fromkeys(("Pad", "TopK", "Compress", "OneHot"), slice(1, 2)),
    "Loop": slice(0, 2),
    "If": slice(0, 1),
}
_DISCRETE = ("Ceil", "Floor", "Round", "ArgMax", "ArgMin", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")


def deciding_nodes(index: Index) -> set[Node]:
    """Return the nodes whose values lead to a shape."""
    found = {node for node in index.nodes() if node.is_op("NonZero", "NonMaxSuppression")}
    pending: list[Value | None] = [
        value
        for node in index.nodes()
        if node.is_op(*_SHAPE_INPUTS)
        for value in node.inputs[_SHAPE_INPUTS[node.proto.op_type]]
    ]
    seen: set[Node] = set()
    while pending:
        node = (value := pending.pop()) and value.producer
        if node and node not in seen and not node.is_op("Shape", "Size"):
            seen.add(node)
            pending += node.inputs
            pending += (result for scope in node.subgraphs for result in scope.outputs)
    return found | seen


def decisions(index: Index, changed: Collection[Node]) -> list[Value]:
    """Return the main graph's tensors in which what the `changed` nodes compute becomes a whole number or a choice."""
    deciding = deciding_nodes(index)
    reached = {holder for node in changed if node in deciding and (holder := index.main.holder(node))}
    pending = list(reached)
    for node in pending:
        for reader in (reader for value in node.writes for reader in value.consumers):
            if reader in deciding and reader not in reached:
                reached.add(reader)
                pending.append(reader)
    return [node.writes[0] for node in index.main.nodes if node in reached and _is_discrete(node)]


def _is_discrete(node: Node) -> bool:
    if node.is_op("Cast"):
        element = elements.BY_ONNX.get(node.attribute("to"))
        return element is not None and not element.is_float
    return node.is_op(*_DISCRETE, "NonZero", "NonMaxSuppression")


def with_inputs_for(doc: Document, example: Values) -> tuple[Document, dict[str, str]]:
    """Return a copy that takes the tensors in `example` as inputs, and the name of the input for each."""
    doc = doc.with_proto(copy.deepcopy(doc.proto))
    graph, names = MutableGraph(doc.proto), {}
    for name, array in example.items():
        names[name] = graph.names.fresh(f"{name}_given")
        info = helper.make_tensor_value_info(names[name], element_of(array).onnx, None)
        graph.redirect(graph.main.values[name], graph.add_input(graph.main, info))
    graph.commit()
    return doc, names
