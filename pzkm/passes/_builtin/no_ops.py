"""Removing nodes whose output is their input."""

from __future__ import annotations

from collections.abc import Callable

from pzkm._core.blobs import SMALL
from pzkm._graph.index import Node, Value
from pzkm._graph.randomness import is_random
from pzkm._graph.shapes import numbers
from pzkm.passes._engine.sweep import Rewrite, RewriteContext

# The neutral operand of each operator, and the inputs at which it is neutral.
_NEUTRAL = {
    "Add": (0, (1, 0)),
    "Sub": (0, (1,)),
    "Mul": (1, (1, 0)),
    "Div": (1, (1,)),
    "Pow": (1, (1,)),
    "And": (1, (1, 0)),
    "Or": (0, (1, 0)),
}


def _keeps_shape(work: RewriteContext, node: Node, value: Value | None) -> bool:
    dims = work.shapes[value].dims
    return dims is not None and dims == work.shapes[node.outputs[0]].dims


def _reshapes_nothing(work: RewriteContext, node: Node) -> bool:
    return _keeps_shape(work, node, node.inputs[0])


def _casts_nothing(work: RewriteContext, node: Node) -> bool:
    element = work.shapes[node.inputs[0]].element
    # The float8 kinds, which follow bfloat16, saturate even on a cast to themselves.
    return 0 < element <= 16 and element == work.shapes[node.outputs[0]].element


def _transposes_nothing(work: RewriteContext, node: Node) -> bool:
    order, dims = node.attribute("perm"), work.shapes[node.inputs[0]].dims
    return dims is not None and len(dims) < 2 if order is None else len(order) > 0 and order == list(range(len(order)))


def _slices_nothing(work: RewriteContext, node: Node) -> bool:
    steps = work.shapes.integers(node, 4, "steps") if node.input(4) else (1,)
    if steps is None or min(steps, default=1) < 1:
        return False
    starts, ends = work.shapes.integers(node, 1, "starts"), work.shapes.integers(node, 2, "ends")
    whole = starts and ends and not any(starts) and min(ends) >= 2**31 - 1 and set(steps) == {1}
    return bool(whole) or _reshapes_nothing(work, node)


def _pads_nothing(work: RewriteContext, node: Node) -> bool:
    pads = work.shapes.integers(node, 1, "pads")
    return pads is not None and not any(pads)


def _tiles_nothing(work: RewriteContext, node: Node) -> bool:
    return len(node.inputs) == 2 and set(numbers(work.shapes[node.inputs[1]].items) or ()) == {1}


_PASSES_THROUGH: dict[str, Callable[[RewriteContext, Node], bool]] = {
    "Identity": lambda work, node: True,
    "Dropout": lambda work, node: not is_random(work.doc, node) and not any(map(work.is_used, node.outputs[1:])),
    "Split": lambda work, node: len(node.outputs) == 1,
    "Transpose": _transposes_nothing,
    "Slice": _slices_nothing,
    "Pad": _pads_nothing,
    "Tile": _tiles_nothing,
    **dict.fromkeys(("Cast", "CastLike"), _casts_nothing),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Expand"), _reshapes_nothing),
    **dict.fromkeys(("Concat", "Sum", "Mean", "Max", "Min"), lambda work, node: len(node.inputs) == 1),
}


def _uniform(work: RewriteContext, value: Value | None) -> object:
    """Return the one value that a small constant is filled with, or `None`."""
    if work.constant(value) is None:
        return None
    key = ("uniform", value)
    if key not in work.known:
        array = work.array(value, SMALL - 1)  # larger ones are weights, and stay unread
        work.known[key] = None if array is None or not array.size or (array != array.flat[0]).any() else array.flat[0]
    return work.known[key]


def _not_stretched(work: RewriteContext, node: Node, value: Value | None) -> bool:
    """Whether broadcasting with the node's other inputs leaves the value's shape alone."""
    others = (other for other in node.inputs if other is not value)
    return all(work.shapes[other].dims == () for other in others) or _keeps_shape(work, node, value)


def _unchanged_input(work: RewriteContext, node: Node) -> Value | None:
    op = node.proto.op_type
    if op in _NEUTRAL:
        neutral, slots = _NEUTRAL[op]
        for slot in slots:
            other = node.inputs[1 - slot]
            if _uniform(work, node.inputs[slot]) == neutral and _not_stretched(work, node, other):
                return other
        return None
    if op == "Where":
        choice = _uniform(work, node.inputs[0])
        chosen = None if choice is None else node.inputs[1 if choice else 2]
        return chosen if chosen is not None and _not_stretched(work, node, chosen) else None
    if op == "Not":
        inner = work.producer(node, 0, "Not")
        return inner.inputs[0] if inner else None
    return node.inputs[0] if _PASSES_THROUGH[op](work, node) else None


def _drop_empty_parts(work: RewriteContext, node: Node) -> None:
    axis = node.attribute("axis", 1)

    def is_empty(value: Value | None) -> bool:
        dims = work.shapes[value].dims or ()
        return bool(-len(dims) <= axis < len(dims) and dims[axis] == 0)

    parts = [value for value in node.inputs if not is_empty(value)]
    if 0 < len(parts) < len(node.inputs):
        work.rewire(node, parts)


def _remove(work: RewriteContext, node: Node) -> None:
    if node.proto.op_type == "Concat":
        _drop_empty_parts(work, node)
    if node.inputs and node.outputs[0] is not None and (equal := _unchanged_input(work, node)) is not None:
        work.bypass(node, equal)


REMOVE_NO_OPS = Rewrite(
    "Remove nodes that change nothing, such as Identity, Dropout and a Cast to the same type.",
    _remove,
    {*_PASSES_THROUGH, *_NEUTRAL, "Where", "Not"},
)
