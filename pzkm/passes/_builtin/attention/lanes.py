"""What each channel of a tensor is made of, where nodes only pick, negate, multiply and add channels."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from pzkm._core.arrays import Array
from pzkm._graph.index import Node, Value
from pzkm._graph.shapes import numbers
from pzkm.passes._builtin.attention.axes import LONGEST_CHAIN, RESHAPING, Axes
from pzkm.passes._engine.workspace import MOST_BYTES_READ

#: More than any head has.
_MOST_CHANNELS = 4096
_UNARY = ("Cos", "Sin", "Cast", "Neg")

#: Gives an array of objects in the shape of the tensor's last axes, of which the second argument is the number.
Lanes = Callable[[Value, int], Array]


class Opaque(Exception):
    """The channels cannot be followed."""


#: With what numpy raises for an index or a shape that a runtime would refuse too.
FAILURES = (Opaque, IndexError, ValueError)


def objects(items: list[Any], shape: tuple[int, ...]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)


def tail(axes: Axes, value: Value, count: int) -> tuple[int, ...]:
    """Return the sizes of the last `count` axes."""
    dims = axes.dims(value)
    sizes = numbers(dims[len(dims) - count :]) if len(dims) >= count else None
    if sizes is None or not 0 < math.prod(sizes) <= _MOST_CHANNELS:
        raise Opaque
    return sizes


def moved(axes: Axes, node: Node, value: Value, count: int, lanes: Lanes, *, keeps_rows: bool) -> Array | None:
    """Return the lanes of an output of a node that moves channels, or `None` for any other node.

    Unless it `keeps_rows`, the node may also move whole rows, along the axes before the last `count`.
    """
    data, shape, dims = node.reads[0], tail(axes, value, count), axes.dims(value)
    before, rows = axes.dims(data), len(dims) - count
    if node.is_op(*RESHAPING):
        for inner in range(1, len(before) + 1):
            sizes = numbers(before[-inner:])
            if sizes and math.prod(sizes) == math.prod(shape) and (before[:-inner] == dims[:rows] or not keeps_rows):
                return lanes(data, inner).reshape(shape)
        return None
    if not before or (keeps_rows and before[:rows] != dims[:rows]):
        return None
    axis = node.attribute("axis", 0) % len(before) - len(before)
    if node.is_op("Concat") and axis >= -count:
        return np.concatenate([lanes(part, count) for part in node.reads], axis)
    if node.is_op("Split") and axis >= -count:
        start = sum(tail(axes, part, count)[axis] for part in node.writes[: node.writes.index(value)])
        return np.take(lanes(data, count), range(start, start + shape[axis]), axis)
    if node.is_op("Gather"):
        inner, indices = count + len(before) - len(dims), axes.shapes[node.inputs[1]]
        if axis + len(before) >= rows and (picked := numbers(indices.items)) and inner > 0:
            return np.take(lanes(data, inner), np.reshape(picked, numbers(indices.dims) or ()), axis)
    if node.is_op("Slice"):
        return _sliced(axes, node, count, lanes, keeps_rows)
    if keeps_rows:
        return None
    if node.is_op("Gather", "Split") and axis < -count:
        return lanes(data, count)
    if node.is_op("Transpose") and node.attribute("perm", [])[rows:] == list(range(rows, len(dims))):
        return lanes(data, count)
    if node.is_op("Expand", "Tile"):
        source = lanes(data, count)
        return np.tile(source, [size // own for size, own in zip(shape, source.shape, strict=True)])
    return None


def _sliced(axes: Axes, node: Node, count: int, lanes: Lanes, keeps_rows: bool) -> Array | None:
    op, rank = axes.shapes.visit(node), len(axes.dims(node.inputs[0]))
    starts, ends = op.terms(1), op.terms(2)
    places = op.integers(3, "axes") if op.has(3) else range(len(starts or ()))
    steps = op.terms(4) if op.has(4) else [1] * len(starts or ())
    if not (starts and ends and places and steps):
        return None
    ranges = [slice(None)] * count
    for place, *bounds in zip(places, starts, ends, steps, strict=True):
        if (axis := place % rank - rank) < -count:
            if keeps_rows:
                return None
        elif known := numbers(bounds):
            ranges[axis] = slice(*known)
        else:
            return None
    return lanes(node.reads[0], count)[tuple(ranges)]


def labels(axes: Axes, value: Value, count: int = 1, steps: int = LONGEST_CHAIN) -> Array:
    """Return a number for each channel. Channels with the same number are equal, in every row and every run."""
    known: dict[Hashable, Array] = axes.work.known.setdefault(labels, {})
    names: dict[Hashable, int] = axes.work.known.setdefault(_described, {})
    if (value, count) not in known:
        shape = tail(axes, value, count)
        found = _described(axes, value, count, steps) if steps else None
        items = [(value, count, place) for place in range(math.prod(shape))] if found is None else found.flat
        known[value, count] = np.reshape([names.setdefault(item, len(names)) for item in items], shape)
    return known[value, count]


def _described(axes: Axes, value: Value, count: int, steps: int) -> Array | None:
    node, shape = value.producer, tail(axes, value, count)
    if (array := axes.work.array(value, MOST_BYTES_READ)) is not None:
        firsts: dict[bytes, int] = {}
        columns = enumerate(array.reshape(-1, math.prod(shape)).T)
        return objects([(value, count, firsts.setdefault(column.tobytes(), at)) for at, column in columns], shape)
    if node is None or not axes.work.op(node) or not node.inputs:
        return None

    def lanes(source: Value, inner: int) -> Array:
        is_number = axes.shapes[source].size == 1
        return np.zeros([1] * inner, int) if is_number else labels(axes, source, inner, steps - 1)

    if node.is_op(*_UNARY, "Mul", "Div", "Add", "Sub"):
        found = np.broadcast(*(np.broadcast_to(lanes(source, count), shape) for source in (*node.reads, node.reads[0])))
    elif (rearranged := moved(axes, node, value, count, lanes, keeps_rows=False)) is not None:
        found = np.broadcast(rearranged, 0)
    else:
        return None
    return objects([(value, count, item) for item in found], shape)
