"""Following the items of small integer tensors, such as shapes, where only some of them are known."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from onnx import TensorProto, numpy_helper

from pzkm._core.arrays import Array
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.shapes.info import TensorInfo, Term, Terms, numbers
from pzkm._graph.shapes.operation import Operation
from pzkm._graph.shapes.symbols import is_size

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
}
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}
_BITS: dict[int, int] = {TensorProto.INT64: 63, TensorProto.INT32: 31}


class ShapeValuePropagator:
    """Finds the items of one operation's outputs, whose types and shapes are known."""

    def __init__(self, op: Operation) -> None:
        self._op, self._symbols = op, op.symbols

    def outputs(self) -> list[TensorInfo]:
        """Return the outputs with their items. An item that cannot be worked out is ""."""
        op, found = self._op, list[Terms]()
        if op.type in ops_with(Trait.DATA_MOVEMENT, without=Trait.RESHAPING):
            with suppress(IndexError, ValueError):  # an index or an axis that is out of range
                found = [tuple(array.flat) for array in self._moved()]
        elif (items := self._computed(op.outputs[0])) is not None:
            found = [items]
        if [len(items) for items in found] != [info.size for info in op.outputs]:
            found = [("",) * (info.size or 0) for info in op.outputs]
        return [TensorInfo(info.element, info.dims, items) for info, items in zip(op.outputs, found, strict=True)]

    def _grid(self, slot: int) -> Array:
        return np.array(self._op.terms(slot), object).reshape(numbers(self._op.dims(slot)) or ())

    def _moved(self) -> list[Array]:
        op, shapes = self._op, [numbers(info.dims) or () for info in self._op.outputs]
        sources = range(len(op.inputs) if op.type == "Concat" else 1)
        if any(op.terms(slot) is None for slot in sources):
            return []
        if any(op.has(slot) and numbers(op.inputs[slot].items) is None for slot in range(len(sources), len(op.inputs))):
            return []
        data, axis = self._grid(0), op.attribute("axis", 0)
        match op.type:
            case "Concat":
                return [np.concatenate([self._grid(slot) for slot in sources], axis)]
            case "Gather":
                return [np.take(data, np.array(op.inputs[1].items, np.int64), axis)]
            case "Split":
                return np.split(data, np.cumsum([shape[axis] for shape in shapes[:-1]], dtype=np.int64), axis)
            case "Transpose":
                return [data.transpose(op.attribute("perm"))]
            case "Expand":
                return [np.broadcast_to(data, shapes[0])]
            case "Tile":
                return [np.tile(data, numbers(op.inputs[1].items) or ())]
        starts, ends = op.integers(1, "starts") or (), op.integers(2, "ends") or ()
        axes, steps = op.integers(3, "axes") or range(len(starts)), op.integers(4, "steps") or [1] * len(starts)
        ranges = [slice(None)] * data.ndim
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            ranges[axis] = slice(start, end, step)
        return [data[tuple(ranges)]] if ranges else []

    def _computed(self, output: TensorInfo) -> Terms | None:
        op, first = self._op, self._op.input(0)
        if op.type in ops_with(Trait.RESHAPING):
            return first.items
        if op.type == "Constant":  # in a function, whose caller gives the value
            number = op.attribute("value_int")
            return op.integers(0, "value_ints") if number is None else (number,)
        if op.type == "Shape" and first.dims is not None:
            return first.dims[op.attribute("start", 0) : op.attribute("end")]
        if op.type == "Size" and first.dims is not None:
            return (self._symbols.product(first.dims),)
        if op.type == "ConstantOfShape" and (fill := op.attribute("value")) is not None:
            with suppress(ValueError, TypeError):
                return (int(numpy_helper.to_array(fill).item()),) * (output.size or 0)
        if op.type == "Cast" and output.element in _BITS:
            if first.data is not None and all(abs(number) < 2**31 for number in first.data):
                return tuple(map(int, first.data))
            return first.items and tuple(self._cast(term, output.element) for term in first.items)
        if op.type not in _ARITHMETIC and op.type not in _COMPARISONS and op.type != "Where":
            return None
        if op.opset < 7 or any(info.items is None for info in op.inputs):
            return None
        rows = zip(*(self._stretched(slot, output) for slot in range(len(op.inputs))), strict=True)
        if op.type == "Where":
            return tuple(self._choose(*row) for row in rows)
        if op.type in _COMPARISONS:
            return tuple(self._compare(a, b) for a, b in rows)
        return tuple(self._calculate(a, b, output.element) for a, b in rows)

    def _stretched(self, slot: int, output: TensorInfo) -> Terms:
        """Return the items of an input, broadcast to the shape of `output`."""
        if self._op.dims(slot) == output.dims:
            return self._op.inputs[slot].items or ()
        return tuple(np.broadcast_to(self._grid(slot), numbers(output.dims) or ()).flat)

    def _cast(self, term: Term, element: int) -> Term:
        fits = _fits(term, element) if isinstance(term, int) else element == TensorProto.INT64 or is_size(term)
        return term if fits else self._symbols.derived("Cast", term, size=False)

    def _choose(self, condition: Term, yes: Term, no: Term) -> Term:
        if isinstance(condition, int) or yes == no:
            return yes if condition else no
        return self._symbols.derived("Where", condition, yes, no, size=is_size(yes) and is_size(no))

    def _compare(self, a: Term, b: Term) -> Term:
        name = self._op.type
        compare = _COMPARISONS[name]
        if a == b:
            return int(compare(0, 0))
        (a_low, a_high), (b_low, b_high) = _bounds(a), _bounds(b)
        if name == "Equal":
            if a_high < b_low or b_high < a_low:
                return 0
        elif compare(a_low, b_high) == compare(a_high, b_low):
            return int(compare(a_low, b_high))
        return self._symbols.derived(name, a, b)

    def _calculate(self, a: Term, b: Term, element: int) -> Term:
        name = self._op.type
        if isinstance(a, int) and isinstance(b, int) and (name, b) != ("Div", 0):
            return result if _fits(result := _ARITHMETIC[name](a, b), element) else ""
        neutral = 0 if name in ("Add", "Sub") else 1
        if b == neutral:
            return a
        if a == neutral and name in ("Add", "Mul"):
            return b
        # A sum or product with a huge constant, such as the "to the end" of a Slice, may wrap around.
        modest = all(is_size(term) and (isinstance(term, str) or term < 2**20) for term in (a, b))
        if modest and element == TensorProto.INT64:
            if name == "Add":
                return self._symbols.total((a, b))
            if name == "Mul":
                return self._symbols.product((a, b))
            if name == "Div" and (exact := self._symbols.quotient([a], [b])) != "":
                return exact
        return self._symbols.derived(name, a, b, element, size=modest and name != "Sub")


def _fits(number: int, element: int) -> bool:
    bits = _BITS.get(element, 0)
    return -(1 << bits) <= number < 1 << bits


def _bounds(term: Term) -> tuple[float, float]:
    if isinstance(term, int):
        return term, term
    return 0 if is_size(term) else -math.inf, math.inf
