"""Replacing an If whose condition is known by the branch that it takes."""

from __future__ import annotations

from pzkm._graph.index import Node
from pzkm._graph.shapes import numbers
from pzkm.passes._engine.sweep import Rewrite, RewriteContext


def _inline(work: RewriteContext, node: Node) -> None:
    condition = numbers(work.shapes[node.inputs[0]].items)
    if condition is None or len(condition) != 1:
        return
    wanted = "then_branch" if condition[0] else "else_branch"
    branch = next((scope for scope in node.subgraphs if scope.attribute == wanted), None)
    if branch is None or branch.inputs or len(branch.outputs) != len(node.outputs):
        return
    if not work.protection.values.isdisjoint(branch.values.values()):
        return
    # What inference can find again is left behind: a branch often declares the shapes of one trace.
    for value in list(branch.values.values()):
        is_custom = value.producer is not None and value.producer.domain
        info = next((info for info in value.infos if is_custom or info.doc_string or info.metadata_props), None)
        work.undeclare(value)
        if info is not None:
            work.declare(branch, info)
    work.hoist(branch)
    outputs = node.writes
    links = [
        work.emit(node, "Identity", [result.name], [output.name])
        for result, output in zip(branch.outputs, node.outputs, strict=True)
        if output is not None
    ]
    work.remove(node)
    work.remove_unused(outputs)
    for link in links:
        if not link.removed:
            work.bypass(link, link.reads[0])


INLINE_CONSTANT_IFS = Rewrite("Replace an If whose condition is known by the branch it takes.", _inline, {"If"})
