"""Finding the ways in which a pattern fits the nodes before a tensor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, zip_longest
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from pzkm._core.blobs import SMALL
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.operators import Operator, operator_of
from pzkm._graph.types import element_name
from pzkm.passes._engine.sweep import RewriteContext
from pzkm.passes._rules.expressions import Call, Variable

#: The keyword that stands for all the attributes that a pattern does not name.
OTHER_ATTRIBUTES = "attributes"


class Match(NamedTuple):
    #: By variable: a `Value`, an attribute's value, or `None` for what is omitted.
    bound: dict[str, Any]
    #: The last node comes first.
    nodes: tuple[Node, ...]

    def including(self, node: Node) -> Match:
        return self if node in self.nodes else Match(self.bound, (*self.nodes, node))


def last_operators(pattern: Call) -> set[str]:
    """Return the operators at which a match can end, with "" for one of another domain."""
    if pattern.domain:
        return {""}
    return {"Mul", "Div"} if pattern.op_type in ("Mul", "Div") else {pattern.op_type}


class Matcher:
    def __init__(self, work: RewriteContext, scope: Scope, tolerance: float) -> None:
        self._work, self._scope, self._tolerance = work, scope, tolerance

    def matches(self, pattern: Call, node: Node) -> Iterator[Match]:
        """Yield the matches that end at `node`, and whose inner tensors nothing else needs."""
        work = self._work
        for match in self._fit(pattern, node.outputs[0], node, Match({}, ())):
            inner = (value for member in match.nodes[1:] for value in member.writes)
            if all(work.is_private(value, *match.nodes) and value not in match.bound.values() for value in inner):
                yield match

    def _fit(self, pattern: Any, value: Value | None, reader: Node, match: Match) -> Iterator[Match]:
        if isinstance(pattern, Variable):
            if value is not None or pattern.optional:
                yield from _bind(pattern, value, match)
        elif pattern is None or value is None:
            if pattern is value:
                yield match
        elif not isinstance(pattern, Call):
            if self._is_constant(pattern, value, reader):
                yield match
        elif node := self._maker(value):
            terms = _terms(pattern, pattern.op_type in ("Mul", "Div") and self._is_float(value))
            if terms[1:]:
                yield from self._fit_terms("Add" if pattern.op_type == "Add" else "Mul", terms, value, reader, match)
            elif (node.proto.op_type, node.domain) == (pattern.op_type, pattern.domain):
                yield from self._fit_node(pattern, node, match.including(node))

    def _maker(self, value: Value) -> Node | None:
        node, work = value.producer, self._work
        if node is None or node.scope is not self._scope or node in work.protection.nodes or node.subgraphs:
            return None
        return node if node.outputs[0] is value and not any(map(work.is_used, node.outputs[1:])) else None

    def _is_float(self, value: Value) -> bool:
        return "float" in element_name(self._work.shapes[value].element)

    def _fit_terms(self, op: str, terms: Sequence[Any], value: Value, reader: Node, match: Match) -> Iterator[Match]:
        """Fit a sum or a product, in any order and grouping."""
        if len(terms) == 1:
            yield from self._fit(terms[0], value, reader, match)
            return
        node = self._maker(value)
        # Before opset 7, attributes say how the operands are broadcast.
        if node is None or node.domain or node.proto.attribute or len(node.reads) != 2:
            return
        left, right = node.reads
        if node.proto.op_type == op:
            for some, rest in _partitions(len(terms)):
                for half in self._fit_terms(op, [terms[i] for i in some], left, node, match.including(node)):
                    yield from self._fit_terms(op, [terms[i] for i in rest], right, node, half)
        elif (op, node.proto.op_type) == ("Mul", "Div") and self._is_float(value):
            for place, term in enumerate(terms):
                if _is_factor(term) and self._is_constant(1 / term, right, node):
                    others = [*terms[:place], *terms[place + 1 :]]
                    yield from self._fit_terms(op, others, left, node, match.including(node))

    def _fit_node(self, pattern: Call, node: Node, match: Match) -> Iterator[Match]:
        operator, inputs = operator_of(node), list(node.inputs)
        given = {entry.name: _plain(entry) for entry in node.proto.attribute}
        defaults = _defaults(operator) if operator else {}
        for slot, port in enumerate(operator.inputs[: len(inputs)] if operator else ()):
            if port.name in pattern.keywords and inputs[slot] is not None:
                if (array := self._work.array(inputs[slot], SMALL)) is None:
                    return
                given[port.name], inputs[slot] = array.tolist(), None
        others = {name: value for name, value in given.items() if name not in pattern.keywords}
        if OTHER_ATTRIBUTES not in pattern.keywords and any(v != defaults.get(k) for k, v in others.items()):
            return
        for name, wanted in pattern.keywords.items():
            actual = others if name == OTHER_ATTRIBUTES else given.get(name, defaults.get(name))
            if isinstance(wanted, Variable):
                if (found := next(_bind(wanted, actual, match), None)) is None:
                    return
                match = found
            elif not self._is_close(wanted, actual):
                return
        either_way = len(inputs) == 2 and node.is_op(*ops_with(Trait.COMMUTATIVE), "Max", "Min", "Sum", "Mean")
        for order in (inputs, inputs[::-1]) if either_way else (inputs,):
            yield from self._fit_all(list(zip_longest(pattern.inputs, order)), node, match)

    def _fit_all(self, pairs: list[tuple[Any, Value | None]], reader: Node, match: Match) -> Iterator[Match]:
        if not pairs:
            yield match
            return
        for first in self._fit(*pairs[0], reader, match):
            yield from self._fit_all(pairs[1:], reader, first)

    def _is_constant(self, wanted: Any, value: Value, reader: Node) -> bool:
        work, count = self._work, np.size(wanted)
        tensor = work.constant(value)
        if tensor is None or work.shapes[value].size != count or tensor.data_type == TensorProto.STRING:
            return False
        array = work.doc.array(tensor)
        if np.ndim(wanted) == 0 and array.ndim:
            # [[2.0]] is as good as 2.0, unless broadcasting would add its axes to the result.
            ranks = (len(work.shapes[other].dims or ()) for other in reader.reads if other is not value)
            array = array.reshape(()) if array.ndim <= max(ranks, default=0) else array
        if self._is_float(value):  # a float16 constant is the pattern's number, rounded
            with np.errstate(over="ignore"):
                wanted = np.asarray(wanted).astype(array.dtype).astype(np.float64)
            array = array.astype(np.float64)
        return self._is_close(wanted, array)

    def _is_close(self, wanted: Any, actual: Any) -> bool:
        wanted, actual = np.asarray(wanted), np.asarray(actual)
        if actual.dtype.kind == "f" and wanted.dtype.kind in "fiu" and wanted.shape == actual.shape:
            return bool(np.allclose(actual, wanted, rtol=self._tolerance, atol=0))
        return bool(wanted.tolist() == actual.tolist())


def _bind(variable: Variable, value: Any, match: Match) -> Iterator[Match]:
    if variable.name not in match.bound:
        yield Match(match.bound | {variable.name: value}, match.nodes)
    elif match.bound[variable.name] == value:
        yield match


def _is_factor(term: Any) -> bool:
    return isinstance(term, Real) and term != 0


def _terms(pattern: Any, is_float: bool, op: str | None = None) -> list[Any]:
    """Return the terms of a sum or the factors of a product. Among floats, a divisor that is a number is a factor."""
    if not isinstance(pattern, Call) or pattern.domain or pattern.keywords:
        return [pattern]
    if pattern.op_type in ("Add", "Mul") and op in (None, pattern.op_type):
        return [term for operand in pattern.inputs for term in _terms(operand, is_float, pattern.op_type)]
    if pattern.op_type == "Div" and op != "Add" and is_float and _is_factor(pattern.inputs[-1]):
        return [*_terms(pattern.inputs[0], is_float, "Mul"), 1 / pattern.inputs[-1]]
    return [pattern]


@cache
def _partitions(count: int) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Return the ways to deal `count` terms out to two operands."""
    chosen = (some for size in range(1, count) for some in combinations(range(count), size))
    return [(some, tuple(place for place in range(count) if place not in some)) for some in chosen]


def _plain(attribute: AttributeProto) -> Any:
    """Return an attribute's value, with text as `str`, and `None` for an empty list."""
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRING:
        return value.decode("utf-8", "backslashreplace")
    return None if value == [] else value


@cache
def _defaults(operator: Operator) -> dict[str, Any]:
    formals = operator.schema.attributes.items()
    return {name: _plain(formal.default_value) for name, formal in formals if formal.default_value.type}
