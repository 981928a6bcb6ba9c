"""Graphs and nodes by position, which is how the page knows them (`Graph.path` in pzkm-graph.js)."""

from __future__ import annotations

from typing import Any

from pzkm._core.errors import PzkmError
from pzkm._graph.index import Index, Node, Scope

Path = list[dict[str, Any]]


def _functions(index: Index) -> list[Scope]:
    return index.scopes[1 : 1 + len(index.model.functions)]


def scope_at(index: Index, path: Path) -> Scope:
    scope = index.main
    for step in path:
        if "function" in step:
            scope = _functions(index)[step["function"]]
            continue
        if step["layer"] < 0:
            raise PzkmError("a graph that is the default of a function's attribute cannot be edited")
        inner = {subgraph.attribute: subgraph for subgraph in scope.nodes[step["layer"]].subgraphs}
        scope = inner.get(step["attribute"]) or inner[f"{step['attribute']}[{step['index']}]"]
    return scope


def path_of(index: Index, graph: Scope) -> Path:
    path: Path = []
    for scope in graph.outward():
        if scope.owner is not None:
            name, _, number = scope.attribute.removesuffix("]").partition("[")
            path.insert(0, {"layer": scope.owner.position, "attribute": name, "index": int(number or 0)})
        elif scope.graph is None:
            path.insert(0, {"function": _functions(index).index(scope)})
    return path


def position_of(index: Index, node: Node) -> dict[str, Any]:
    """Return the path of a node's graph and its place there."""
    return {"path": path_of(index, node.scope), "index": node.position}
