"""Recognising weights that were designed and not learned, such as a Fourier transform or a filter bank.

Their results span many orders of magnitude, or go on to Log or to Sin and Cos, which bring a small error to the fore.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np
from onnx import TensorProto

from pzkm._core import elements
from pzkm._core.arrays import Array
from pzkm._core.traits import LINEAR_OPS, Trait, ops_with
from pzkm._graph.document import Document
from pzkm._graph.index import Node, Value
from pzkm._graph.order import reachable

# What lies between a spectrum and its logarithm, or between a phase and its sine.
_BETWEEN = ops_with(Trait.DATA_MOVEMENT) | {"Add", "Mul", "Div", "Pow", "Sqrt", "Abs", "Clip", "Max", "Cast"}
# The walk from a layer gives up after this many tensors, as it does along a residual stream.
_MOST_BETWEEN = 32
_ROWS, _SHORTEST_ROW, _LONGEST_ROW = 4, 16, 2**14
# A sinusoid under two Hann windows has nearly all its energy this many bins either side of its peak.
_MAIN_LOBE = 2.5


def is_fixed_basis(doc: Document, tensor: TensorProto, readers: Collection[Node]) -> bool:
    layers = [node for node in readers if node.proto.op_type in LINEAR_OPS]
    if not layers:
        return False
    if any(_functions_after(node) in ({"Log"}, {"Sin", "Cos"}) for node in layers):
        return True
    rows = _sample_rows(doc, tensor)
    return _is_ramp(rows) or _are_sinusoids(rows)


def _functions_after(layer: Node) -> set[str]:
    """Return the operators in which a layer's result ends up, or nothing if it is used in too many ways."""
    ends: set[str] = set()
    count = 0

    def following(value: Value) -> list[Value]:
        nonlocal count
        count += 1
        if value.output_of or count > _MOST_BETWEEN:
            ends.add("")
            return []
        ends.update(node.proto.op_type for node in value.consumers if not node.is_op(*_BETWEEN, "Shape"))
        return [result for node in value.consumers if node.is_op(*_BETWEEN) for result in node.writes]

    reachable(layer.writes, following)
    return ends


def _sample_rows(doc: Document, tensor: TensorProto) -> Array:
    """Return a few rows along the last axis that is longer than 1, without reading the rest."""
    dims = [size for size in tensor.dims if size > 1] or [1]
    length, count = dims[-1], math.prod(dims[:-1])
    dtype, blob = elements.BY_ONNX[tensor.data_type].dtype(), doc.blob(tensor)
    size = length * dtype.itemsize
    if length > _LONGEST_ROW or blob.size != count * size:
        return np.zeros((0, 0))

    def read(first: int, last: int) -> Array:
        block = np.frombuffer(blob.read_range(first * size, (last - first + 1) * size), dtype).reshape(-1, length)
        return block[sorted({(last - first) * step // (_ROWS - 1) for step in range(_ROWS)})].astype(np.float64)

    # Early rows are cheap to reach in a compressed file. The very first are constant, and a window may be padded.
    rows = read(min(count // 8, 16), min(count // 3, 28))
    if not rows.any(1).all():
        rows = read(count * 2 // 5, min(count * 2 // 5 + 12, count // 2))
    return rows if np.isfinite(rows).all() else rows[:0]


def _is_ramp(rows: Array) -> bool:
    """Whether it is one row of 0, 1, 2 and so on, with which a detector turns a distribution into its mean."""
    return len(rows) == 1 and rows.size > 3 and np.array_equal(rows[0], np.arange(rows.size))


def _are_sinusoids(rows: Array) -> bool:
    """Whether each row is a tone of its own. Real and imaginary parts may lie side by side in a row, or alternate."""
    if len(rows) < _ROWS or rows.shape[1] < _SHORTEST_ROW:
        return False
    rows = rows[:, slice(*np.flatnonzero(rows.any(0))[[0, -1]])] if rows.any() else rows  # a window may be padded
    return any(map(_are_tones, (rows, rows[:, : rows.shape[1] // 2], rows[:, ::2])))


def _are_tones(rows: Array) -> bool:
    length = rows.shape[1]
    if length < _SHORTEST_ROW - 1:
        return False
    # In a tone, each value is in proportion to the sum of its neighbours. That rules most weights out cheaply.
    middle, sums = rows[-1, 1:-1], rows[-1, :-2] + rows[-1, 2:]
    energy = (middle * middle).sum()
    if not energy or (sums * sums).sum() - (sums * middle).sum() ** 2 / energy > energy / 2:
        return False
    power = np.abs(np.fft.rfft(rows * np.hanning(length), 4 * length)) ** 2
    peaks = power.argmax(1)
    near = np.abs(np.arange(power.shape[1]) - peaks[:, None]) <= 4 * _MAIN_LOBE
    return len(set(peaks)) > 2 and bool(((power * near).sum(1) > 0.99 * power.sum(1)).all())
