"""Computing and storing equal things once."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable

from onnx import TensorProto, ValueInfoProto

from pzkm._core.blobs import SMALL
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.document import Document
from pzkm._graph.index import Node, Value
from pzkm._graph.operators import operator_of
from pzkm._graph.protos import inherit_notes
from pzkm._graph.randomness import all_that_runs, is_random
from pzkm._graph.tied import tie_weights
from pzkm.passes._engine.sweep import Rewrite, RewriteContext

# Runtimes fuse each of these with its one neighbour into an integer kernel, so copies are deliberate.
_QUANTIZING = frozenset({"QuantizeLinear", "DequantizeLinear"})
_HEAD = 128


def _is_repeatable(work: RewriteContext, node: Node) -> bool:
    """Whether the node is known to give equal outputs for equal inputs. A custom operator is not."""
    callee = work.callee(node)
    if callee is None:
        return operator_of(node) is not None and not is_random(work.doc, node)
    key = ("repeatable", callee)
    if key not in work.known:
        repeatable = all(work.callee(each) or _is_repeatable(work, each) for each in all_that_runs(work, node))
        work.known[key] = repeatable
    return bool(work.known[key])


def _merge_nodes(work: RewriteContext, node: Node) -> None:
    op = node.proto.op_type
    if node in work.protection.nodes or node.subgraphs or op in _QUANTIZING or not any(node.outputs):
        return
    if op == "Constant" and any(map(work.is_kept, node.writes)):
        return
    inputs = tuple(node.inputs)
    either_way = op in ops_with(Trait.COMMUTATIVE) and not node.domain and work.opset() >= 7
    key = (node.scope, node.signature, frozenset(inputs) if either_way else inputs)
    twin = work.seen.get(key)
    if twin is None or twin is node or twin.removed:
        work.seen[key] = node
        _merge_items(work, node)
    elif _is_repeatable(work, node):
        inherit_notes(twin.proto, node.proto)
        if len(node.outputs) == 1:
            work.bypass(node, twin.outputs[0])
        elif not any(map(work.is_kept, node.writes)):
            for old, new in zip(node.writes, twin.writes, strict=True):
                work.redirect(old, new)
            work.remove(node)


def _merge_items(work: RewriteContext, node: Node) -> None:
    """Merge sizes that are reached by different routes, such as the shapes of two equally large tensors."""
    output = node.outputs[0]
    if len(node.outputs) != 1 or work.op(node) in ("", "Constant") or work.shapes[output].items is None:
        return
    key = (node.scope, work.shapes[output])
    twin = work.seen.get(key)
    if twin is None or twin is output or twin.removed:
        work.seen[key] = output
    else:
        work.bypass(node, twin)


def _merge_weights(work: RewriteContext, node: Node) -> None:
    for value in node.inputs:
        if value is None or value.initializer is None or value.removed:
            continue
        if work.known.get(value) is value.scope:  # examined, and not moved since
            continue
        work.known[value] = value.scope
        if work.constant(value) is None or work.is_kept(value):
            continue
        twin = _first_equal(work, value)
        if twin is not value:
            if twin.scope not in value.scope.outward():
                work.move_out(twin, work.main)
            work.redirect(value, twin)
            work.remove_unused([value])


def _first_equal(work: RewriteContext, value: Value) -> Value:
    """Return the first weight that equals `value`, which may be itself.

    Weights are told apart by type and shape, then by their first bytes, and only then read in full.
    """
    tensor = _tensor(value)
    holders: list[TensorProto | ValueInfoProto] = [tensor, *value.infos]
    notes = tuple(
        (holder.doc_string, *(entry.SerializeToString() for entry in holder.metadata_props))
        for holder in holders
        if holder.doc_string or holder.metadata_props
    )
    # Small constants stay in their own graph, where shape inference can see them.
    place = value.scope if work.doc.nbytes(tensor) < SMALL else None
    key: Hashable = ("weight", place, tensor.data_type, tuple(tensor.dims), notes)
    for examine in (_head, _digest):
        other = work.known.get(key)
        if other is None or other is value or (isinstance(other, Value) and other.removed):
            break
        if isinstance(other, Value):
            work.known[key, examine(work.doc, _tensor(other))] = other
            work.known[key] = "divided"
        key = (key, examine(work.doc, tensor))
    first: Value | None = work.known.get(key)
    if first is None or first.removed:
        first = work.known[key] = value
    return first


def _tensor(value: Value) -> TensorProto:
    assert value.initializer is not None
    return value.initializer


def _head(doc: Document, tensor: TensorProto) -> bytes:
    reference = doc.reference(tensor)
    # Where the bytes lie in a file as they are, a sample starts with them and spares reading a chunk.
    sample = reference.blob.sample() if reference else None
    return bytes((sample if isinstance(sample, bytes) else next(doc.chunks(tensor), b""))[:_HEAD])


def _digest(doc: Document, tensor: TensorProto) -> bytes:
    digest = hashlib.sha256()
    for chunk in doc.chunks(tensor):
        digest.update(chunk)
    return digest.digest()


def _merge_tied_weights(work: RewriteContext) -> None:
    tie_weights(work.doc, work, spared=work.protection.values)


MERGE_COMMON_SUBEXPRESSIONS = Rewrite("Compute equal nodes once. Random and custom ones stay.", _merge_nodes)
MERGE_EQUAL_WEIGHTS = Rewrite("Store equal initializers once.", _merge_weights, needs_shapes=False)
MERGE_TIED_WEIGHTS = Rewrite(
    "Store an embedding and its transposed copy once.", after=_merge_tied_weights, needs_shapes=False
)
