"""Removing what does not contribute to the outputs: dead nodes, unused weights and unused functions."""

from __future__ import annotations

from pzkm._graph.index import Node, Scope
from pzkm._graph.rewire import remove_where
from pzkm.passes._engine.nodes import graph_of
from pzkm.passes._engine.sweep import Rewrite, RewriteContext


def _remove_dead(work: RewriteContext) -> None:
    for scope in work.scopes():
        work.drop(*(info for info in graph_of(scope).value_info if scope.lookup(info.name) is None))
        work.collect(list(scope.values.values()))


def _remove_functions(work: RewriteContext) -> None:
    index = work.index
    if not index.functions or index.model.training_info:
        return
    called: set[Scope] = set()
    pending: list[Node] = [node for scope in work.scopes() for node in scope.nodes if node not in work.gone]
    while pending:
        callee = index.callee(pending.pop())
        if callee is not None and callee not in called:
            called.add(callee)
            pending += (node for scope in callee.inward() for node in scope.nodes)
    # The index does not look into a graph that is an attribute's default, and it could call anything.
    if any(entry.HasField("g") for body in index.model.functions for entry in body.attribute_proto):
        return
    unused = [scope for scope in index.functions.values() if scope not in called]
    work.nodes -= sum(len(inner.nodes) for scope in unused for inner in scope.inward())
    work.bytes -= sum(scope.body.ByteSize() for scope in unused)
    doomed = {id(scope.body) for scope in unused}
    remove_where(index.model.functions, lambda body: id(body) in doomed)


REMOVE_UNUSED = Rewrite(
    "Remove dead nodes, unused weights and unused functions.",
    before=_remove_dead,
    after=_remove_functions,
    needs_facts=False,
)
