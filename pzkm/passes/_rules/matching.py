"""Finding the ways in which a pattern fits the nodes before a tensor."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, partial
from itertools import combinations, zip_longest
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from pzkm._core.blobs import SMALL
from pzkm._core.errors import printable, quoted
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.operators import Operator, operator_of
from pzkm._graph.order import reachable
from pzkm._graph.types import element_name
from pzkm.passes._engine.sweep import RewriteContext
from pzkm.passes._rules.expressions import Call, Either, Expression, Output, Variable, parts

#: The keyword that stands for all the attributes that a pattern does not name.
OTHER_ATTRIBUTES = "attributes"


class Match(NamedTuple):
    #: By variable: a `Value`, an attribute's value, or `None` for what is omitted.
    bound: dict[str, Any]
    #: The last node comes first.
    nodes: tuple[Node, ...]
    #: The tensor of each of the pattern's outputs, and the node of each operator that has several.
    places: dict[Hashable, Any]

    def including(self, node: Node) -> Match:
        return self if node in self.nodes else self._replace(nodes=(*self.nodes, node))

    def placing(self, key: Hashable, place: Value | Node) -> Match | None:
        return self._replace(places=self.places | {key: place}) if self.places.get(key, place) is place else None


def last_operators(pattern: Any) -> set[str]:
    """Return the operators at which a match can end, with "" for one of another domain. Empty for a mere tensor."""
    if isinstance(pattern, Either):
        options = list(map(last_operators, pattern.options))
        return set().union(*options) if all(options) else set()
    call = pattern.call if isinstance(pattern, Output) else pattern
    if not isinstance(call, Call):
        return set()
    return {""} if call.domain else {"Mul", "Div"} if call.op_type in ("Mul", "Div") else {call.op_type}


class Matcher:
    """Matches a pattern, which is an expression for each of its outputs."""

    def __init__(self, work: RewriteContext, scope: Scope, pattern: Sequence[Expression], tolerance: float) -> None:
        self._work, self._scope, self._pattern, self._tolerance = work, scope, pattern, tolerance
        self._progress: tuple[int, ...] = ()
        #: Words why the attempt that came furthest has failed.
        self.failure: Callable[[], str] = lambda: "the node has no output"

    def matches(self, node: Node) -> Iterator[Match]:
        """Yield the matches whose first output `node` computes, and whose inner tensors nothing else needs."""
        for value in node.writes:
            for first in self._fit(self._pattern[0], value, node, Match({}, (), {})):
                if first.nodes[:1] == (node,):
                    yield from filter(self._is_replaceable, self._fit_outputs(self._pattern[1:], first))

    def _fail(self, match: Match, reason: Callable[[], str], is_complete: bool = False, is_near: bool = True) -> None:
        """Keep the reason if no attempt has come further. One that only tried the wrong operand is not near."""
        progress = is_complete, len(match.nodes), is_near, len(match.bound)
        if progress > self._progress:
            self._progress, self.failure = progress, reason

    def _is_replaceable(self, match: Match) -> bool:
        outputs, bound = [match.places[each] for each in self._pattern], match.bound.values()
        for value in (value for member in match.nodes for value in member.writes if value not in outputs):
            if not self._work.is_private(value, *match.nodes) or value in bound:
                self._fail(match, partial(_needed_elsewhere, value, match), is_complete=True)
                return False
        # One node may come to compute all outputs, so none of them may lead to what the match reads.
        if outputs[1:]:
            beyond = reachable(outputs[1:], lambda value: _next_values(value, self._scope, match))
            if not beyond.keys().isdisjoint(each for each in bound if isinstance(each, Value)):
                self._fail(match, lambda: "one of the pattern's inputs is computed from one of its outputs", True)
                return False
        return len(set(outputs)) == len(outputs)

    def _fit_outputs(self, patterns: Sequence[Expression], match: Match) -> Iterator[Match]:
        """Fit further outputs. One that is no part of an earlier output is sought among the readers of the match."""
        if not patterns:
            yield match
        elif patterns[0] in match.places:
            yield from self._fit_outputs(patterns[1:], match)
        else:
            near = [value for value in match.bound.values() if isinstance(value, Value)]
            candidates = dict.fromkeys([*near, *(value for node in match.nodes for value in node.writes)])
            for _ in range(sum(isinstance(part, Call) for part in parts(patterns[0]))):
                readers = [node for value in candidates for node in value.consumers if node.scope is self._scope]
                candidates |= dict.fromkeys(value for node in readers for value in node.writes)
            number = self._pattern.index(patterns[0]) + 1
            self._fail(match, lambda: f"nothing beside the match computes output {number} of the pattern")
            for value in candidates:
                for found in self._fit(patterns[0], value, value.producer, match) if value.producer else ():
                    yield from self._fit_outputs(patterns[1:], found)

    def _fit(self, pattern: Any, value: Value | None, reader: Node, match: Match) -> Iterator[Match]:
        if value is not None and self._is_output(pattern):
            if (placed := match.placing(pattern, value)) is None:
                return
            match = placed
        if isinstance(pattern, Either):
            for option in pattern.options:
                yield from self._fit(option, value, reader, match)
        elif isinstance(pattern, Variable) and (value is not None or pattern.optional):
            yield from self._bind(pattern, value, match)
        elif pattern is None and value is None:
            yield match
        elif pattern is None or value is None:
            self._fail(match, lambda: f"{reader.label} has {'more' if value else 'fewer'} inputs than in the pattern")
        elif isinstance(pattern, Call | Output):
            yield from self._fit_operator(pattern, value, reader, match)
        elif self._is_constant(pattern, value, reader):
            yield match
        else:
            self._fail(match, partial(_other_constant, reader, value, pattern), is_near=value.constant is not None)

    def _is_output(self, pattern: Any) -> bool:
        return any(pattern is output for output in self._pattern)

    def _fit_operator(self, pattern: Call | Output, value: Value, reader: Node, match: Match) -> Iterator[Match]:
        call, slot = (pattern.call, pattern.slot) if isinstance(pattern, Output) else (pattern, 0)
        node = self._maker(value, slot)
        terms = self._terms(call, call.op_type in ("Mul", "Div") and self._is_float(value))
        if node is not None and terms[1:]:
            yield from self._fit_terms("Add" if call.op_type == "Add" else "Mul", terms, value, reader, match)
        elif node is None or (node.proto.op_type, node.domain) != (call.op_type, call.domain):
            self._fail(match, partial(_other_maker, value, call.op_type, slot), is_near=value.constant is None)
        elif (placed := match.placing((call,), node) if call.outputs > 1 else match) is not None:
            yield from self._fit_node(call, node, placed.including(node))

    def _maker(self, value: Value, slot: int = 0) -> Node | None:
        node = value.producer
        if node is None or node.scope is not self._scope or node in self._work.protection.nodes or node.subgraphs:
            return None
        return node if node.outputs[slot : slot + 1] == [value] else None

    def _bind(self, variable: Variable, value: Any, match: Match) -> Iterator[Match]:
        if variable.name not in match.bound:
            yield match._replace(bound=match.bound | {variable.name: value})
        elif (old := match.bound[variable.name]) == value:
            yield match
        else:
            self._fail(match, lambda: f"{variable.name} would have to be both {_shown(old)} and {_shown(value)}")

    def _terms(self, pattern: Any, is_float: bool, op: str | None = None) -> list[Any]:
        """Return the terms of a sum or the factors of a product. Among floats, a number that divides is a factor."""
        if not isinstance(pattern, Call) or pattern.domain or pattern.keywords or (op and self._is_output(pattern)):
            return [pattern]
        if pattern.op_type in ("Add", "Mul") and op in (None, pattern.op_type):
            return [term for operand in pattern.inputs for term in self._terms(operand, is_float, pattern.op_type)]
        if pattern.op_type == "Div" and op != "Add" and is_float and _is_factor(pattern.inputs[-1]):
            return [*self._terms(pattern.inputs[0], is_float, "Mul"), 1 / pattern.inputs[-1]]
        return [pattern]

    def _is_float(self, value: Value) -> bool:
        return "float" in element_name(self._work.shapes[value].element)

    def _fit_terms(self, op: str, terms: Sequence[Any], value: Value, reader: Node, match: Match) -> Iterator[Match]:
        """Fit a sum or a product, in any order and grouping."""
        if len(terms) == 1:
            yield from self._fit(terms[0], value, reader, match)
            return
        node = self._maker(value)
        if node is None or node.proto.op_type != op:
            self._fail(match, partial(_other_maker, value, op, 0), is_near=False)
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
                if _is_factor(term) and not self._is_constant(1 / term, right, node):
                    self._fail(match.including(node), partial(_other_constant, node, right, 1 / term))
                elif _is_factor(term):
                    others = [*terms[:place], *terms[place + 1 :]]
                    yield from self._fit_terms(op, others, left, node, match.including(node))

    def _fit_node(self, pattern: Call, node: Node, match: Match) -> Iterator[Match]:
        operator, inputs = operator_of(node), list(node.inputs)
        given = {entry.name: _plain(entry) for entry in node.proto.attribute}
        defaults = _defaults(operator) if operator else {}
        for slot, port in enumerate(operator.inputs[: len(inputs)] if operator else ()):
            if port.name in pattern.keywords and inputs[slot] is not None:
                if (array := self._work.array(inputs[slot], SMALL)) is None:
                    self._fail(match, partial(_not_constant, node, port.name))
                    return
                given[port.name], inputs[slot] = array.tolist(), None
        others = {name: value for name, value in given.items() if name not in pattern.keywords}
        unnamed = [name for name, value in others.items() if value != defaults.get(name)]
        if unnamed and OTHER_ATTRIBUTES not in pattern.keywords:
            name = unnamed[0]
            self._fail(match, partial(_other_attribute, node, name, others[name], defaults.get(name)))
            return
        for name, wanted in pattern.keywords.items():
            actual = others if name == OTHER_ATTRIBUTES else given.get(name, defaults.get(name))
            if isinstance(wanted, Variable):
                if (found := next(self._bind(wanted, actual, match), None)) is None:
                    return
                match = found
            elif not self._is_close(wanted, actual):
                self._fail(match, partial(_other_attribute, node, name, actual, wanted))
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


def _next_values(value: Value, scope: Scope, match: Match) -> list[Value]:
    readers = filter(None, map(scope.holder, value.consumers))
    return [written for node in readers if node not in match.nodes for written in node.writes]


def _shown(value: Any) -> str:
    return quoted(value.name) if isinstance(value, Value) else printable(repr(value))


def _other_maker(value: Value, op_type: str, slot: int) -> str:
    node = value.producer
    origin = f"comes from {node.label}" if node else "is a constant" if value.is_weight else "is an input"
    wanted = f"output {slot + 1} of {op_type}" if slot else op_type
    is_barred = node is not None and node.proto.op_type == op_type and node.outputs[slot : slot + 1] == [value]
    cause = "which a rule may not change here" if is_barred else f"where the pattern has {wanted}"
    return f"{quoted(value.name)} {origin}, {cause}"


def _other_attribute(node: Node, name: str, actual: Any, wanted: Any) -> str:
    return f"{node.label} has {printable(name)}={_shown(actual)}, where the pattern has {_shown(wanted)}"


def _other_constant(node: Node, value: Value, wanted: Any) -> str:
    return f"{node.label} reads {quoted(value.name)}, which is not the constant {_shown(wanted)}"


def _not_constant(node: Node, name: str) -> str:
    return f"the input {name} of {node.label} is not a small constant"


def _needed_elsewhere(value: Value, match: Match) -> str:
    reader = next((node for node in value.consumers if node not in match.nodes), None)
    use = f"{reader.label} reads it too" if reader else "it is an output" if value.output_of else "it is needed too"
    return f"{quoted(value.name)} lies inside the match, but {use}"


def _is_factor(term: Any) -> bool:
    return isinstance(term, Real) and term != 0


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
