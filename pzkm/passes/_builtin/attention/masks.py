"""One additive mask from all that an attention adds to its scores or fills them with.

A row in which every key is masked needs care. Unfused, it gives the mean of the values if the mask is float32's
minimum, and NaN if it is -inf, or 0 after SDPA's guard. For either, Attention gives 0 in newer versions of ONNX
Runtime. So the mask that it gets never has such a row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from onnx import TensorProto

from pzkm._core.traits import LINEAR_OPS, Trait, ops_with
from pzkm._graph.index import Value
from pzkm._graph.types import element_name
from pzkm.passes._builtin.attention.axes import LONGEST_CHAIN, Axes, Move
from pzkm.passes._builtin.attention.building import Builder

FLOAT = TensorProto.FLOAT
_LARGEST = float(np.finfo(np.float32).max)
#: Swallows any score as float32's minimum does, without the meaning that the runtime gives to that number.
_NEARLY_LOWEST = float(np.nextafter(np.float32(-_LARGEST), np.float32(0)))
#: In float32, a score added to a number of this size is lost in rounding.
_SWALLOWING = 2.0**29
#: A key whose score is set to minus this gets no weight beside one that keeps its score.
_HIDING = 1e4
#: Scores, and what may be added to them without hiding a key, are taken to stay within this.
_MODEST = _HIDING / 10


class Unfusable(Exception):
    """An attention has to stay as it is. The message says why."""


class MaskTerm(NamedTuple):
    #: "add" adds the tensor times `number`. "keep" and "hide" set the scores to `number` where the tensor is false
    #: or true. "floor" raises them to `number`.
    kind: Literal["add", "keep", "hide", "floor"]
    value: Value
    moves: list[Move]
    number: float

    def times(self, factor: float) -> MaskTerm:
        return self._replace(number=self.number * factor)


class Mask(NamedTuple):
    bias: Value | None = None
    #: Factors of 0 or 1 for each row of the queries and of the output, as [batch, heads, positions, 1].
    query_rows: Value | None = None
    output_rows: Value | None = None


def _rounded(bound: float) -> float:
    with np.errstate(over="ignore"):
        return math.inf if math.isnan(bound) else float(np.float32(bound))


def _bound(axes: Axes, value: Value, steps: int = LONGEST_CHAIN) -> float:
    """Return a number that no item's magnitude exceeds."""
    known = axes.work.known.setdefault(_bound, {})
    if value not in known:
        known[value] = _rounded(_derived_bound(axes, value, steps)) if steps else math.inf
        if axes.shapes[value].element == TensorProto.FLOAT16 and known[value] > np.finfo(np.float16).max:
            known[value] = math.inf
    return float(known[value])


def _derived_bound(axes: Axes, value: Value, steps: int) -> float:
    work, node, kind = axes.work, value.producer, element_name(axes.shapes[value].element)
    if kind == "bool" or "int" in kind:
        return 1 if kind == "bool" else 2.0**64
    tensor, op = work.constant(value), work.op(node) if node is not None else ""
    if node is not None and op == "ConstantOfShape" and (tensor := node.attribute("value")) is None:
        return 0
    if tensor is not None:
        return float(np.max([np.abs(piece).max(initial=0) for piece in work.doc.arrays(tensor)], initial=0))
    if node is None:
        return math.inf
    if op in ops_with(Trait.BOUNDED):
        return 2
    if op in LINEAR_OPS or op == "Einsum":  # a learned bias, which is of the size of the scores
        return _MODEST
    if op == "Div" and (scaled := axes.scaled(node)):
        return abs(scaled[1]) * _bound(axes, scaled[0], steps - 1)
    operands = node.reads[1:] if op == "Where" else node.reads
    combine: Callable[[list[float]], float] = max
    if op in ("Add", "Sub", "Mul"):
        combine = math.prod if op == "Mul" else sum
    elif op not in ("Where", "Concat", "Max", "Min"):
        if op not in (*ops_with(Trait.DATA_MOVEMENT), "GatherND", "GatherElements", "Cast", "Neg", "Trilu", "Resize"):
            return math.inf
        operands = operands[:1]
    return combine([_bound(axes, operand, steps - 1) for operand in operands])


def checked(axes: Axes, terms: Sequence[MaskTerm]) -> list[MaskTerm]:
    """Return the terms that matter, in a form in which adding them does what they do."""
    terms = [term for term in terms if term.kind != "add" or _bound(axes, term.value)]
    weak = [term for term in terms if term.kind != "add" and not term.number <= -(_SWALLOWING**2)]
    if not weak:
        return terms
    # Adding a number that swallows the scores does the same, unless the other terms can tell the two apart.
    fill, first = weak[0].number, terms.index(weak[0])
    is_alone = all(term.kind in ("keep", "hide") and term.number == fill for term in terms[first:])
    earlier = sum(abs(t.number) * _bound(axes, t.value) if t.kind == "add" else math.inf for t in terms[:first])
    if not (is_alone and fill <= -_HIDING and earlier <= -fill / 10):
        raise Unfusable(f"it sets scores to {fill:g}, which adding a mask cannot reproduce here")
    return [*terms[:first], *(term._replace(number=-_LARGEST) for term in terms[first:])]


class MaskBuilder:
    """The terms are summed in float32, as ONNX Runtime sums float16 on a CPU."""

    def __init__(self, build: Builder, element: int) -> None:
        self._build, self._axes, self._element = build, build.axes, element

    def build(self, terms: Sequence[MaskTerm], zeroes_nan: bool) -> Mask:
        build, op = self._build, self._build.op
        bias, bound = self._sum(terms)
        if bias is None:
            return Mask()
        is_narrow = self._element != FLOAT
        if bound <= (_MODEST if is_narrow else _LARGEST):
            return Mask(build.cast(bias, self._element))
        top = op("ReduceMax", bias, build.constant([-1]))
        query_rows = output_rows = None
        if is_narrow:  # whose sums would lose the scores. Softmax is the same for any offset of a row.
            bias = op("Sub", bias, top)
            if any(term.kind != "add" or self._axes.shapes[term.value].element != self._element for term in terms):
                query_rows = build.cast(op("Greater", top, self._number(-_SWALLOWING)), self._element)
        elif not zeroes_nan:
            bias = op("Add", bias, op("Sub", top, top))  # NaN for a row of -inf, and otherwise no change
        if zeroes_nan and bound == math.inf:
            has_keys = op("Greater", top, self._number(-math.inf))
            bias, output_rows = op("Where", has_keys, bias, self._number(0)), build.cast(has_keys, self._element)
        return Mask(build.cast(bias, self._element), query_rows, output_rows)

    def _number(self, number: float) -> Value:
        return self._build.constant(_NEARLY_LOWEST if _rounded(number) == -_LARGEST else _rounded(number), FLOAT)

    def _sum(self, terms: Sequence[MaskTerm]) -> tuple[Value | None, float]:
        build, op = self._build, self._build.op
        total, bound = None, 0.0
        for term in terms:
            if term.kind == "add":
                added = build.moved(self._addend(term), term.moves)
                total = added if total is None else op("Add", total, added)
                bound = _rounded(bound + abs(term.number) * _bound(self._axes, term.value))
            elif term.kind != "floor":
                branches = [total or self._number(0), self._number(term.number)]
                total = op("Where", build.moved(term.value, term.moves), *branches[:: 1 if term.kind == "keep" else -1])
                bound = max(bound, _rounded(-term.number))
            elif total is not None:
                total, bound = op("Max", total, self._number(term.number)), min(bound, _rounded(-term.number))
        return total, bound

    def _addend(self, term: MaskTerm) -> Value:
        build, axes, op = self._build, self._axes, self._build.op
        value = build.cast(term.value, FLOAT)
        if term.number != 1:
            value = op("Mul", value, self._number(term.number))
        is_wide = self._element == axes.shapes[term.value].element == FLOAT
        if not is_wide or abs(term.number) * _bound(axes, term.value) < _LARGEST:
            return value
        node = value.producer
        if node is not None and axes.work.op(node) == "Where":
            numbers = [number for branch in node.reads[1:] if (number := axes.number(branch)) is not None]
            if len(numbers) == 2 and len(axes.dims(node.inputs[0])) == len(axes.dims(value)):
                return op("Where", node.inputs[0], *map(self._number, numbers))
        return op("Where", op("Equal", value, build.constant(-_LARGEST, FLOAT)), self._number(-_LARGEST), value)
