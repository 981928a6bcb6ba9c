"""Opt-in passes that change names, order, notes or structure, but no computation."""

from __future__ import annotations

from google.protobuf.message import Message
from onnx import FunctionProto, ModelProto, inliner

from pzkm._core.errors import PzkmError, printable, warn
from pzkm._graph.document import Document
from pzkm._graph.index import Index
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.shapes.onnx_inference import ONNX_ERRORS
from pzkm.passes._builtin.shapes import INFER_SHAPES
from pzkm.passes._engine.sweep import run_rewrites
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
    sort_nodes(doc)
    # A function imports domains for itself, and ONNX's inliner does not hand them to the model.
    imported = {entry.domain or "ai.onnx" for entry in doc.proto.opset_import}
    for entry in (entry for function in doc.proto.functions for entry in function.opset_import):
        if (domain := entry.domain or "ai.onnx") not in imported:
            imported.add(domain)
            doc.proto.opset_import.append(entry)
    try:
        model = inliner.inline_local_functions(_with_defaults(doc.proto))
        if _calls(model):  # of functions written for another opset
            model = inliner.inline_local_functions(_typed(doc.with_proto(model)), convert_version=True)
    except ONNX_ERRORS as error:
        raise PzkmError(f"ONNX cannot inline the functions: {printable(str(error)[:300])}") from error
    if calls := _calls(model):
        warn(f"{calls} function calls were not inlined, since ONNX cannot convert them to the model's opsets")
    return doc.with_proto(model)


def _with_defaults(model: ModelProto) -> ModelProto:
    """Spell out the default attributes at each call, since ONNX's inliner ignores them."""
    while True:
        index, forwards = Index(model), False
        for node in index.nodes():
            if (callee := index.callee(node)) and isinstance(callee.body, FunctionProto):
                given = {attribute.name: attribute for attribute in node.proto.attribute}
                defaults = callee.body.attribute_proto
                forwards |= any(entry.name in given and given[entry.name].ref_attr_name for entry in defaults)
                node.proto.attribute.extend(entry for entry in defaults if entry.name not in given)
        if not forwards:
            return model
        # Whether an attribute that is handed on has a value shows only once its own caller is inlined.
        inner = index.called(node for scope in index.functions.values() for node in scope.nodes)
        outer = [(domain, name) for (domain, name, _), scope in index.functions.items() if scope not in inner]
        inlined = inliner.inline_selected_functions(model, outer)
        if len(inlined.functions) >= len(model.functions):
            return model
        model = inlined


def _calls(model: ModelProto) -> int:
    index = Index(model)
    return sum(index.callee(node) is not None for scope in index.main.inward() for node in scope.nodes)


def _typed(doc: Document) -> ModelProto:
    """Return the model with the types that ONNX's version converter needs."""
    run_rewrites(doc, {"infer_shapes": INFER_SHAPES})
    return doc.proto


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
