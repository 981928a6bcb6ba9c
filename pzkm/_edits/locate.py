"""From the names in an edit to the tensors, nodes and graphs that they mean, and back."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import cast

from onnx import FunctionProto

from pzkm._core.errors import PzkmError, listed, printable, quoted, suggest
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.mutable import MutableGraph

Place = str | list[str] | None


def _function_names(scope: Scope) -> tuple[str, str]:
    """Return a function's short name and its full one, `domain::name:overload`."""
    body = cast(FunctionProto, scope.body)
    return body.name, f"{body.domain}::{body.name}" + (f":{body.overload}" if body.overload else "")


def _exists(value: Value | None) -> bool:
    return value is not None and (value.defined or value.used)


def _without_outputs(scope: Scope) -> list[Node]:
    return [node for node in scope.nodes if not any(value.producer is node for value in node.writes)]


def _descriptions(node: Node) -> Iterator[str]:
    """Yield names for a node that has none, and whose outputs are missing or are the names of other nodes."""
    yield from (f"output:{value.name}" for value in node.writes)
    yield from (f"#{number}" for number, other in enumerate(_without_outputs(node.scope), 1) if other is node)


def _by_description(name: str, scope: Scope) -> Node | None:
    if name.startswith("output:"):
        value = scope.values.get(name.removeprefix("output:"))
        return value.producer if value else None
    return {f"#{number}": node for number, node in enumerate(_without_outputs(scope), 1)}.get(name)


class Locator:
    """Looks names up in constant time for each graph."""

    def __init__(self, index: MutableGraph) -> None:
        self.index = index

    def scope(self, place: Place) -> Scope:
        """Return the graph at `place`; the main graph if there is none."""
        if not place:
            return self.index.main
        if isinstance(place, str):
            return self._scope_named(place, self.index.scopes)
        scope, steps = self.index.main, place
        if len(steps) % 2:
            scope, steps = self._scope_named(steps[0], list(self.index.functions.values())), steps[1:]
        for name, attribute in zip(steps[::2], steps[1::2], strict=True):
            node = self._node_in(name, scope)
            inner = {subgraph.attribute: subgraph for subgraph in node.subgraphs}
            if attribute not in inner:
                raise PzkmError(f"{node.label} has no subgraph {quoted(attribute)}{suggest(attribute, inner)}")
            scope = inner[attribute]
        return scope

    def _scope_named(self, name: str, scopes: Sequence[Scope]) -> Scope:
        def names(scope: Scope) -> tuple[str, str]:
            return (scope.body.name, scope.attribute) if scope.graph else _function_names(scope)

        found = [scope for scope in scopes if name in names(scope)]
        if not found:
            hint = suggest(name, (known for scope in scopes for known in names(scope)))
            raise PzkmError(f"there is no graph or function {quoted(name)}{hint}")
        if len(found) > 1:
            raise self._ambiguous(f"the graph {quoted(name)}", found)
        return found[0]

    def _ambiguous(self, what: str, scopes: Sequence[Scope]) -> PzkmError:
        places = " or ".join(printable(json.dumps(self.place(s), ensure_ascii=False, default=repr)) for s in scopes[:3])
        return PzkmError(f"{what} is in {len(scopes)} places; say which with the graph {places}")

    def value(self, name: str, place: Place = None) -> Value:
        """Return the tensor `name` at `place`; by default the main graph's, or else the only one."""
        scope = self.scope(place)
        if (value := scope.lookup(name)) and _exists(value):
            return value
        scopes = self.index.scopes if place is None else list(scope.outward())
        found = [s.values[name] for s in scopes if _exists(s.values.get(name))]
        if len(found) > 1:
            raise self._ambiguous(f"the tensor {quoted(name)}", [value.scope for value in found])
        if found:
            return found[0]
        if (nodes := self.index.nodes_named(name)) and nodes[0].writes:
            hint = f"; that is a node, which makes {listed(value.name for value in nodes[0].writes)}"
        else:
            hint = suggest(name, (key for s in scopes for key, value in s.values.items() if value.defined))
        raise PzkmError(f"there is no tensor {quoted(name)}{_within(scope, place)}{hint}")

    def home(self, inputs: Iterable[str], outputs: Sequence[str]) -> Scope:
        """Return the graph for a new node: one that waits for its output, or the outermost that has its inputs."""

        def sees(scope: Scope, name: str) -> bool:
            return bool((value := scope.lookup(name)) and value.defined)

        def waits(scope: Scope, name: str) -> bool:
            value = scope.lookup(name)
            return bool(value and not value.defined and (scope in value.output_of if scope.parent else value.used))

        scopes = self.index.scopes
        present = [name for name in inputs if any(sees(scope, name) for scope in scopes)]
        fitting = dict.fromkeys(scope for scope in scopes if all(sees(scope, name) for name in present))
        waiting = [scope for scope in fitting if any(waits(scope, name) for name in outputs)]
        found = [scope for scope in waiting if scope.parent] or waiting
        found = found or [scope for scope in fitting if scope.parent not in fitting]
        if not found or self.index.main in found:
            return self.index.main
        if len(found) > 1:
            raise self._ambiguous("what the node connects to", found)
        return found[0]

    def node(self, name: str, place: Place = None) -> Node:
        """Return the node with this name, or else with this output."""
        return self._node_in(name, None if place is None else self.scope(place))

    def _node_in(self, name: str, scope: Scope | None) -> Node:
        named = [node for node in self.index.nodes_named(name) if scope in (None, node.scope)]
        if len(named) == 1:
            return named[0]
        scopes = [scope] if scope else self.index.scopes
        makers = [value.producer for s in scopes if (value := s.values.get(name)) and value.producer]
        if len(makers) == 1 or (makers and makers[0].scope is self.index.main):
            return makers[0]
        if not named and not makers and (node := _by_description(name, scope or self.index.main)):
            return node
        holders = list(dict.fromkeys(node.scope for node in makers or named))
        if len(holders) > 1:
            raise self._ambiguous(f"the node {quoted(name)}", holders)
        if named:
            outputs = listed(node.writes[0].name for node in named if node.writes)
            raise PzkmError(f"{len(named)} nodes are named {quoted(name)}; give one's output instead: {outputs}")
        known = (key for s in scopes for node in s.nodes for key in (node.proto.name, *node.proto.output))
        raise PzkmError(f"there is no node {quoted(name)}{_within(scope, scope)}{suggest(name, known)}")

    def handle(self, node: Node) -> str:
        """Return a name that means `node` in its own graph."""
        plain = filter(None, (node.proto.name, *node.proto.output))
        for name in chain(plain, _descriptions(node)):
            with suppress(PzkmError):
                if self._node_in(name, node.scope) is node:
                    return name
        raise PzkmError(f"{node.label} has no name or output of its own; run the pass unique_node_names first")

    def place(self, scope: Scope) -> list[str]:
        """Return the place that means `scope`."""
        steps: list[str] = []
        for inner in scope.outward():
            if inner.owner is not None:
                steps[:0] = self.handle(inner.owner), inner.attribute
            elif inner.graph is None:
                steps.insert(0, _function_names(inner)[1])
        return steps


def _within(scope: Scope | None, place: object) -> str:
    return "" if scope is None or place is None else f" in {scope.label}"
