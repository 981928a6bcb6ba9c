"""Following the items of small integer tensors, such as shapes, where only some of them are known."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from pzkm._core.arrays import Array
from pzkm._graph.index import Node
from pzkm.passes._engine.evaluate import Evaluator
from pzkm.passes._engine.facts import Fact, Symbols, Term, Terms, is_size, numbers
from pzkm.passes._engine.workspace import Workspace

#: These change a shape and leave the items as they lie.
KEEP_ORDER = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})
_MOVING = frozenset({"Concat", "Gather", "Slice", "Split", "Transpose", "Expand", "Tile"})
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
_BITS = {TensorProto.INT64: 63, TensorProto.INT32: 31}


class ItemTracker:
    def __init__(self, work: Workspace, symbols: Symbols, evaluator: Evaluator) -> None:
        self._work, self._symbols, self._evaluator = work, symbols, evaluator
        self._moves: dict[tuple[object, ...], list[Array] | None] = {}

    def follow(self, op: str, node: Node, inputs: list[Fact], outputs: list[Fact]) -> list[Fact]:
        """Return `outputs` with their items. An item that cannot be worked out gets a symbol of its own."""
        if not outputs or not all(fact.is_followed for fact in outputs):
            return outputs
        if op in _MOVING:
            found = self._moved(op, node, inputs)
        else:
            found = [items] if (items := self._computed(op, node, inputs, outputs[0])) is not None else []
        if [len(items) for items in found] != [fact.size for fact in outputs]:
            found = [self._opaque(fact) for fact in outputs]
        return [fact._replace(items=items) for fact, items in zip(outputs, found, strict=True)]

    def _opaque(self, fact: Fact) -> Terms:
        return tuple(self._symbols.fresh(size=False) for _ in range(fact.size or 0))

    def _known(self, fact: Fact) -> Terms | None:
        return self._opaque(fact) if fact.items is None and fact.is_followed else fact.items

    def _moved(self, op: str, node: Node, inputs: list[Fact]) -> list[Terms]:
        """Run the node on the positions of its items, to see where each one goes."""
        count = len(inputs) if op == "Concat" else 1
        pool: list[Term] = []
        arrays: list[Array | None] = []
        for slot, fact in enumerate(inputs):
            if node.inputs[slot] is None:
                arrays.append(None)
                continue
            items = self._known(fact) if slot < count else numbers(fact.items)
            if items is None:
                return []
            values = range(len(pool), len(pool) + len(items)) if slot < count else items
            arrays.append(np.array(values, np.int64).reshape(numbers(fact.dims) or ()))
            pool += items if slot < count else ()
        key = (node.signature, *(a if a is None else (a.shape, a.tobytes()) for a in arrays))
        if key not in self._moves:
            self._moves[key] = self._evaluator.run(node, arrays)
        return [tuple(pool[place] for place in places.flat) for places in self._moves[key] or ()]

    def _computed(self, op: str, node: Node, inputs: list[Fact], output: Fact) -> Terms | None:
        if op in KEEP_ORDER:
            return inputs[0].items
        if op == "Shape" and (dims := inputs[0].dims) is not None:
            return dims[node.attribute("start", 0) : node.attribute("end")]
        if op == "Size" and (size := inputs[0].size) is not None:
            return (size,) if _fits(size, TensorProto.INT64) else None
        if op == "Cast" and inputs[0].items is not None and output.element in _BITS:
            return tuple(self._cast(term, output.element) for term in inputs[0].items)
        if op not in _ARITHMETIC and op not in _COMPARISONS and op != "Where":
            return None
        if self._work.opset() < 7 or any(fact.items is None for fact in inputs):
            return None
        rows = zip(*(_stretched(fact, output) for fact in inputs), strict=True)
        if op == "Where":
            return tuple(self._choose(*row) for row in rows)
        if op in _COMPARISONS:
            return tuple(self._compare(op, a, b) for a, b in rows)
        return tuple(self._calculate(op, a, b, output.element) for a, b in rows)

    def _cast(self, term: Term, element: int) -> Term:
        fits = _fits(term, element) if isinstance(term, int) else element == TensorProto.INT64 or is_size(term)
        return term if fits else self._symbols.derived("Cast", term, size=False)

    def _choose(self, condition: Term, yes: Term, no: Term) -> Term:
        if isinstance(condition, int) or yes == no:
            return yes if condition else no
        return self._symbols.derived("Where", condition, yes, no, size=is_size(yes) and is_size(no))

    def _compare(self, op: str, a: Term, b: Term) -> Term:
        compare = _COMPARISONS[op]
        if a == b:
            return int(compare(0, 0))
        (a_low, a_high), (b_low, b_high) = _bounds(a), _bounds(b)
        if op == "Equal":
            if a_high < b_low or b_high < a_low:
                return 0
        elif compare(a_low, b_high) == compare(a_high, b_low):
            return int(compare(a_low, b_high))
        return self._symbols.derived(op, a, b)

    def _calculate(self, op: str, a: Term, b: Term, element: int) -> Term:
        if isinstance(a, int) and isinstance(b, int) and (op, b) != ("Div", 0):
            if _fits(result := _ARITHMETIC[op](a, b), element):
                return result
            return self._symbols.fresh(size=False)
        neutral = 0 if op in ("Add", "Sub") else 1
        if b == neutral:
            return a
        if a == neutral and op in ("Add", "Mul"):
            return b
        # A sum or product with a huge constant, such as the "to the end" of a Slice, may wrap around.
        modest = all(is_size(term) and (isinstance(term, str) or term < 2**20) for term in (a, b))
        return self._symbols.derived(op, a, b, element, size=modest and op != "Sub")


def _fits(number: int, element: int) -> bool:
    bits = _BITS.get(element, 0)  # type: ignore[call-overload]
    return bool(-(1 << bits) <= number < 1 << bits)


def _bounds(term: Term) -> tuple[float, float]:
    if isinstance(term, int):
        return term, term
    return 0 if is_size(term) else -math.inf, math.inf


def _stretched(fact: Fact, output: Fact) -> Terms:
    """Return the items of `fact` broadcast to the shape of `output`."""
    items = fact.items or ()
    if fact.dims == output.dims:
        return items
    grid = np.array(items, object).reshape(numbers(fact.dims) or ())
    return tuple(np.broadcast_to(grid, numbers(output.dims) or ()).flat)
