"""Replacing calls of the model's own functions by their bodies."""

from __future__ import annotations

from collections.abc import Collection

from onnx import FunctionProto

from pzkm._graph.document import Document
from pzkm._graph.index import FunctionKey, Scope
from pzkm._graph.opset.bodies import inline
from pzkm._graph.opset.site import Conversion, Site
from pzkm._graph.opset.step import changes


def inline_calls(doc: Document, keys: Collection[FunctionKey]) -> None:
    """Inline these functions and those that call them, from the main graph inwards, and remove them.

    A function stays if it calls itself, or if it was written for another opset.
    """
    if not keys:
        return
    conversion = Conversion(doc)
    graph = conversion.graph
    wanted = {graph.functions[key] for key in keys}
    reach = {body: graph.called(body.nodes) for body in graph.functions.values()}
    doomed = {body for body in reach if body in wanted or reach[body] & wanted}
    possible = {body for body in doomed if body not in reach[body] and fits_main(body, graph.main)}
    while calls := [node for scope in graph.main.inward() for node in scope.nodes if graph.callee(node) in possible]:
        for node in reversed(calls):  # inner ones first, since a call may hand its subgraphs on
            graph.commit(scope for top in node.subgraphs for scope in top.inward())
            callee = graph.callee(node)
            assert callee is not None and isinstance(callee.body, FunctionProto)
            inline(Site(conversion, node), callee.body)
    graph.remove_functions(doomed - graph.called(graph.main.nodes))
    graph.commit()


def fits_main(body: Scope, main: Scope) -> bool:
    """Whether the function's operators mean the same in the model's opset as in its own."""
    own, theirs = body.opsets.get("", 0), main.opsets.get("", 0)
    nodes = (node for scope in body.inward() for node in scope.nodes if not node.domain)
    return own == theirs or not theirs or not any(changes(node.proto.op_type, own, theirs) for node in nodes)
