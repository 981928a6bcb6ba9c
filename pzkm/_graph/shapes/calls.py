"""Calls of a model's own functions, whose bodies have other types at each call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnx import AttributeProto, FunctionProto

from pzkm._graph.index import Node, Scope
from pzkm._graph.shapes.info import TensorInfo

if TYPE_CHECKING:
    from pzkm._graph.shapes.service import Shapes

# Nested calls can use one function in exponentially many ways, so they get a budget of nodes.
_LEAST_BUDGET = 30_000
_BUDGET_PER_NODE = 20
#: How deep ONNX and ONNX Runtime let functions call each other.
MOST_DEPTH = 100


class Call(NamedTuple):
    #: The call in the main graph, or in a function that nothing calls, that leads here.
    origin: Node
    depth: int


class Calls:
    """Analyses a function's body once for each different set of inputs and attributes."""

    def __init__(self, main: Shapes) -> None:
        self._main = main
        self._budget = _LEAST_BUDGET + _BUDGET_PER_NODE * sum(len(scope.nodes) for scope in main.index.scopes)
        self._repeatable: dict[tuple[object, ...], list[TensorInfo]] = {}
        self._first: dict[Scope, Shapes] = {}
        self._unexplored = [main]
        #: The analysis of each body that has been entered, and how it was reached.
        self.bodies: dict[Shapes, Call] = {}
        #: The origins of calls that were too deep or too many to follow.
        self.skipped: dict[Node, None] = {}

    def outputs(self, caller: Shapes, node: Node, callee: Scope, given: Sequence[AttributeProto]) -> list[TensorInfo]:
        assert isinstance(callee.body, FunctionProto)
        inputs = {formal: caller[value] for formal, value in zip(callee.inputs, node.inputs, strict=False) if value}
        key = (callee, *inputs.items(), *(attribute.SerializeToString() for attribute in given))
        if key in self._repeatable:
            return self._repeatable[key]
        origin, depth = self.bodies.get(caller) or Call(node, 0)
        if depth >= MOST_DEPTH or self._budget <= 0:
            self.skipped[origin] = None
            return []
        self._budget -= 1 + sum(len(scope.nodes) for scope in callee.inward())
        body = caller.of_body(callee, inputs, {each.name: each for each in (*callee.body.attribute_proto, *given)})
        self.bodies[body] = Call(origin, depth + 1)
        self._first.setdefault(callee, body)
        self._unexplored.append(body)
        unexplained = caller.symbols.unexplained
        outputs = [body[value] for value in callee.outputs]
        # A size that depends on the data may differ between two calls that look alike.
        if caller.symbols.unexplained == unexplained:
            self._repeatable[key] = outputs
        return outputs

    def explore(self) -> None:
        """Enter every call that the main graph leads to."""
        while self._unexplored:
            shapes = self._unexplored.pop()
            for scope in shapes.root.inward():
                for node in scope.nodes:
                    if shapes.index.callee(node):
                        shapes.operation(node)

    def first(self, function: Scope) -> Shapes:
        """Return the analysis of the function's first call, or of its body alone if it has none."""
        self.explore()
        if function not in self._first:
            self._first[function] = self._main.of_body(function, {}, None)
        return self._first[function]
