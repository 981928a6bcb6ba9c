"""Comparing two tensors' values a piece at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from pzkm._core.arrays import Array
from pzkm._graph.document import Document

_STEP = 2**18


class Gap(NamedTuple):
    changed: int
    #: The largest absolute difference: NaN if a NaN came or went, and `None` for strings.
    largest: float | None


def _in_step(first: Iterator[Array], second: Iterator[Array]) -> Iterator[tuple[Array, Array]]:
    """Yield pieces of equal length from two streams that are cut in different places."""
    rest: Array = np.empty(0)
    for piece in first:
        while piece.size:
            while not rest.size:
                rest = next(second)
            count = min(piece.size, rest.size, _STEP)
            yield piece[:count], rest[:count]
            piece, rest = piece[count:], rest[count:]
    for _ in second:  # a checksum is checked at the end
        pass


def _distances(a: Array, b: Array) -> Array:
    if a.dtype.kind in "iu" and a.dtype == b.dtype:  # float64 cannot tell large neighbours apart
        return (np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)).astype(np.float64)
    wide = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
    with np.errstate(all="ignore"):
        a, b = a.astype(wide), b.astype(wide)
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))


def compare(one: Document, first: TensorProto, other: Document, second: TensorProto) -> Gap:
    """Compare tensors of one shape. With one element type, values are equal only if their bits are."""
    texts = TensorProto.STRING in (first.data_type, second.data_type)
    changed, largest = 0, 0.0
    for a, b in _in_step(one.arrays(first), other.arrays(second)):
        if texts:
            changed += int(np.count_nonzero(a.astype(object) != b.astype(object)))
            continue
        if a.dtype == b.dtype:
            if a.tobytes() == b.tobytes():
                continue
            bits = f"u{a.itemsize}" if a.itemsize <= 8 else f"V{a.itemsize}"
            unequal = a.view(bits) != b.view(bits)
            distances = _distances(a[unequal], b[unequal])
            changed += distances.size
        else:
            distances = _distances(a, b)
            changed += int(np.count_nonzero(distances))
        most = float(distances.max())
        largest = most if math.isnan(most) else max(largest, most)
    return Gap(changed, None if texts else largest)
