"""The nodes that decide a shape from values, such as the durations that give speech its length."""

from __future__ import annotations

from collections.abc import Collection

from onnx import helper

from pzkm._core import elements
from pzkm._core.arrays import element_of
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.deciders import choice_deciders, size_deciders
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._graph.mutable import MutableGraph
from pzkm._running.feeds import Values

_SELECTING = ("NonZero", "NonMaxSuppression")


def decisions(index: Index, changed: Collection[Node]) -> list[Value]:
    """Return the main graph's tensors in which what the `changed` nodes compute becomes a size or a choice."""
    reached = set(filter(None, map(index.main.holder, changed)))
    pending = list(reached)
    for node in pending:
        for reader in (index.main.holder(reader) for value in node.writes for reader in value.consumers):
            if reader and reader not in reached and not reader.is_op("Shape", "Size"):
                reached.add(reader)
                pending.append(reader)
    deciding = size_deciders(index) | choice_deciders(index)
    return [
        value
        for node in index.main.nodes
        for value in node.writes
        if node in reached and (node.is_op(*_SELECTING) or (value in deciding and _is_discrete(node)))
    ]


def _is_discrete(node: Node) -> bool:
    if node.is_op("Cast"):
        element = elements.BY_ONNX.get(node.attribute("to"))
        return element is not None and not element.is_float
    return node.is_op(*ops_with(Trait.DISCRETE))


def with_inputs_for(doc: Document, example: Values) -> tuple[Document, dict[str, str]]:
    """Return a copy that takes the tensors in `example` as inputs, and the name of the input for each."""
    doc = doc.copy()
    graph, names = MutableGraph(doc.proto), {}
    for name, array in example.items():
        names[name] = graph.names.fresh(f"{name}_given")
        info = helper.make_tensor_value_info(names[name], element_of(array).onnx, None)
        graph.redirect(graph.main.values[name], graph.add_input(graph.main, info))
    graph.commit()
    return doc, names
