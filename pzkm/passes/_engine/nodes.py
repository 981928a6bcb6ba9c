"""Small questions about one node or graph."""

from __future__ import annotations

from typing import Any

from onnx import GraphProto, NodeProto, TensorProto, helper

from pzkm._graph.index import Node, Scope, Value


def graph_of(scope: Scope) -> GraphProto:
    assert scope.graph is not None, "function bodies are not rewritten"
    return scope.graph


def operand(node: Node, slot: int) -> Value | None:
    """Return an input of the node, or `None` if it is omitted."""
    return node.inputs[slot] if slot < len(node.inputs) else None


def attribute(node: Node, name: str, default: Any = None) -> Any:
    for entry in node.proto.attribute:
        if entry.name == name:
            return helper.get_attribute_value(entry)
    return default


def inherit_notes(heir: NodeProto | TensorProto, source: NodeProto | TensorProto) -> None:
    """Give `heir` the doc string and the metadata keys of `source` that it lacks."""
    ours, theirs = heir.doc_string, source.doc_string
    if theirs and isinstance(theirs, str) and isinstance(ours, str) and theirs not in ours:
        # Exporters put a stack trace on every node; a merge of thousands must not hoard them all.
        heir.doc_string = ours if len(ours) > 4096 else f"{ours}\n{theirs}" if ours else theirs
    if source.metadata_props:
        keys = {entry.key for entry in heir.metadata_props}
        heir.metadata_props.extend(entry for entry in source.metadata_props if entry.key not in keys)
