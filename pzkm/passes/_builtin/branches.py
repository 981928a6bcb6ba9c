"""Replacing an If whose condition is known by the branch that it takes."""

from __future__ import annotations

from pzkm._graph.index import Node, Scope
from pzkm.passes._engine.facts import numbers
from pzkm.passes._engine.sweep import Rewrite, RewriteContext


def _inline(work: RewriteContext, node: Node) -> None:
    condition = numbers(work.facts[node.inputs[0]].items)
    if condition is None or len(condition) != 1:
        return
    wanted = "then_branch" if condition[0] else "else_branch"
    branch = next((scope for scope in node.subgraphs if scope.attribute == wanted), None)
    if branch is None or branch.inputs or len(branch.outputs) != len(node.outputs):
        return
    if not work.protection.values.isdisjoint(branch.values.values()):
        return
    _hoist(work, branch, node.scope)
    outputs = node.writes
    links = [
        work.new_node(node.scope, "Identity", [result], output)
        for result, output in zip(branch.outputs, node.outputs, strict=True)
        if output is not None
    ]
    work.remove(node)
    work.collect(outputs)
    for link in links:
        if link not in work.gone:
            work.bypass(link, link.reads[0])


def _hoist(work: RewriteContext, branch: Scope, scope: Scope) -> None:
    for value in list(branch.values.values()):
        if value not in work.gone:
            work.move(value, scope)
    for node in branch.nodes:
        if node in work.gone:
            continue
        node.scope = scope
        for inner in node.subgraphs:
            inner.parent = scope
        # ONNX Runtime refuses two nodes of one name in a graph.
        if work.node_name_counts[node.proto.name] > 1 and node.proto.name:
            node.proto.name = work.node_names.fresh(node.proto.name)
        work.inserted.append(node)
        work.unplaced.add(node)
    branch.nodes = []


INLINE_CONSTANT_IFS = Rewrite("Replace an If whose condition is known by the branch it takes.", _inline, {"If"})
