"""Calls of a model's own functions, whose bodies have other types at each call."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter

from pzkm._graph.check_node import Fault, NodeChecker, misdeclared
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Scope
from pzkm._graph.infer import Types, infer_call
from pzkm._graph.types import schema_name, stated_shape

# Nested calls can use one function in exponentially many ways.
_MOST_USES = 32


def call_faults(
    doc: Document, index: Index, types: Types, known: Collection[tuple[Node | None, str]]
) -> Iterator[tuple[Node, Fault]]:
    """Yield recursion, and the faults that show only at a call. `known` has the nodes and signatures of the rest."""
    if not index.functions:
        return
    calls = {scope: _calls_in(index, scope) for scope in index.scopes if scope.parent is None}
    try:
        TopologicalSorter({scope: found.values() for scope, found in calls.items()}).prepare()
    except CycleError as error:
        callee, caller = error.args[1][:2]
        call = next(node for node, called in calls[caller].items() if called is callee)
        yield call, ("cycle", "recursion", f"makes {caller.label} call itself, which ONNX forbids")
        return
    uses: dict[Scope, dict[tuple[object, ...], Types]] = {scope: {} for scope in calls}
    # Each call, the types around it, and the call in the main graph that leads to it.
    pending = [(node, callee, types, node) for node, callee in calls[index.main].items()]
    for call, callee, outer, origin in pending:
        key, seen = _use(call, outer), uses[callee]
        if key not in seen and len(seen) < _MOST_USES:
            # What a body declares may suit only another call.
            derived = {v for scope in callee.inward() for v in scope.values.values() if v.producer or scope.parent}
            inner = seen[key] = infer_call(doc, index, call, callee, outer, derived)
            pending += ((node, called, inner, origin) for node, called in calls[callee].items())
            for node, (kind, signature, cause) in _clashes(NodeChecker(doc, index, inner), callee):
                if (node, signature) not in known:
                    yield origin, (kind, f"call {signature}", f"calls {callee.label}, where {node.label} {cause}")
        if call is origin and key in seen:
            yield from ((call, fault) for fault in misdeclared(call, list(map(seen[key].get, callee.outputs))))


def _calls_in(index: Index, root: Scope) -> dict[Node, Scope]:
    return {node: callee for scope in root.inward() for node in scope.nodes if (callee := index.callee(node))}


def _use(call: Node, types: Types) -> tuple[object, ...]:
    """Return what decides the types in the body."""
    kinds = (types.get(value) if value else None for value in call.inputs)
    inputs = ((schema_name(kind), str(stated_shape(kind))) for kind in kinds)
    return *inputs, *(attribute.SerializeToString() for attribute in call.proto.attribute)


def _clashes(checker: NodeChecker, callee: Scope) -> Iterator[tuple[Node, Fault]]:
    """Shapes need not suit a branch, which this call may never take."""
    for scope in callee.inward():
        for node in scope.nodes:
            for kind, signature, cause in checker.faults(node):
                if (kind == "type" or (kind == "shape" and scope is callee)) and not signature.startswith("output"):
                    yield node, (kind, signature, cause)
