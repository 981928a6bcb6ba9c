"""Running order, cycles, and what lies before or after a tensor."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator

from pzkm._graph.index import Node, Scope, Value


def _needs(node: Node) -> Iterator[Node]:
    scope = node.scope
    return (value.producer for value in node.reads if value.producer and value.scope is scope)


def _walk(scope: Scope) -> tuple[list[Node], list[list[Node]]]:
    """Search depth first. Returns the nodes in running order, and cycles that share no node."""
    if all(other.position < node.position for node in scope.nodes for other in _needs(node)):
        return list(scope.nodes), []
    order: list[Node] = []
    found: list[list[Node]] = []
    depth: dict[Node, int] = {}  # place on the path, or -1 once finished
    for start in scope.nodes:
        if start in depth:
            continue
        depth[start] = 0
        path, reported = [(start, _needs(start))], 0
        while path:
            node, rest = path[-1]
            other = next(rest, None)
            if other is None:
                path.pop()
                reported = min(reported, len(path))
                depth[node] = -1
                order.append(node)
            elif other not in depth:
                depth[other] = len(path)
                path.append((other, _needs(other)))
            elif depth[other] >= reported:
                found.append([member for member, _ in reversed(path[depth[other] :])])
                reported = len(path)
    return order, found


def running_order(scope: Scope) -> list[Node]:
    """Return the scope's nodes, each after those that it needs. Sorted nodes keep their order.

    Nodes on a cycle are included, in some order; `cycles` finds them.
    """
    return _walk(scope)[0]


def cycles(scope: Scope) -> list[list[Node]]:
    """Return cycles of the scope, each in the direction of the data. Empty only if there is none."""
    return _walk(scope)[1]


def upstream(values: Iterable[Value], stop: Container[Value] = ()) -> tuple[set[Node], list[Value]]:
    """Return the nodes that compute `values` from `stop`, and every value met on the way."""
    nodes: set[Node] = set()
    met = list(dict.fromkeys(values))
    seen = set(met)
    for value in met:
        node = value.producer
        if node is not None and node not in nodes and value not in stop:
            nodes.add(node)
            for read in node.reads:
                if read not in seen:
                    seen.add(read)
                    met.append(read)
    return nodes, met


def reachable(origins: Iterable[Value], step: Callable[[Value], Iterable[Value]]) -> dict[Value, Value]:
    """Return the origins and every value that `step` leads to from them, each with its nearest origin."""
    found = {value: value for value in origins}
    met = list(found)
    for value in met:
        for other in step(value):
            if other not in found:
                found[other] = found[value]
                met.append(other)
    return found


def downstream(values: Iterable[Value]) -> set[Node]:
    """Return the nodes that depend on `values`, with those that hold a subgraph that does."""
    nodes: set[Node] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        owners = [scope.owner for scope in value.output_of if scope is not value.scope]
        for reader in (*value.consumers, *owners):
            while reader is not None and reader not in nodes:
                nodes.add(reader)
                pending.extend(reader.writes)
                reader = reader.scope.owner if reader.scope is not value.scope else None
    return nodes
