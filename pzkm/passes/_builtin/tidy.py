"""Opt-in passes that change names, order, notes or structure, but no computation."""

from __future__ import annotations

from contextlib import suppress

from google.protobuf.message import Message

from pzkm._core.errors import warn
from pzkm._graph.document import Document
from pzkm._graph.index import Index
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.opset import OpsetError, opset_of, with_opset
from pzkm._graph.opset.inlining import fits_main, inline_calls
from pzkm.passes._engine.workspace import Workspace


def unique_node_names(doc: Document) -> Document:
    """Give every node a name of its own. The first node with a name keeps it."""
    graph, seen = MutableGraph(doc.proto), {""}
    for node in graph.nodes():
        if node.proto.name in seen:
            graph.rename_node(node, graph.node_names.fresh(node.proto.name or node.proto.op_type))
        seen.add(node.proto.name)
    return doc


def sort_nodes(doc: Document) -> Document:
    """Put nodes in running order. Those that are in order stay where they are."""
    work = Workspace(doc)  # sorts the graphs, and renames what would then be shadowed
    work.sort_nodes()
    work.commit()
    return doc


def inline_functions(doc: Document) -> Document:
    """Replace each call of one of the model's own functions by its body."""
    if not doc.proto.functions:
        return doc
    index, version = Index(sort_nodes(doc).proto), opset_of(doc.proto)
    if version is not None and not all(fits_main(body, index.main) for body in index.called(index.main.nodes)):
        with suppress(OpsetError):  # the functions that cannot be converted stay
            doc = with_opset(doc, version)
    inline_calls(doc, Index(doc.proto).functions)
    index = Index(doc.proto)
    if calls := sum(index.callee(node) is not None for scope in index.main.inward() for node in scope.nodes):
        warn(f"{calls} function calls were not inlined: they are recursive, or the model's opset cannot express them")
    return doc


def strip_docs(doc: Document) -> Document:
    """Remove doc strings everywhere, and the metadata of nodes and tensors. The model's metadata stays."""
    pending: list[Message] = [doc.proto]
    while pending:
        message = pending.pop()
        for field in message.DESCRIPTOR.fields:
            if field.name == "doc_string" or (field.name == "metadata_props" and message is not doc.proto):
                message.ClearField(field.name)
            elif field.message_type is not None and field.message_type.name in _ANNOTATED:
                inner = getattr(message, field.name)
                if not isinstance(inner, Message):
                    pending += inner
                elif message.HasField(field.name):
                    pending.append(inner)
    return doc


# The messages that hold notes, or lead to one that does.
_ANNOTATED = frozenset(
    f"{name}Proto"
    for name in (
        "Graph",
        "Function",
        "TrainingInfo",
        "Node",
        "Attribute",
        "Tensor",
        "SparseTensor",
        "ValueInfo",
    )
)
