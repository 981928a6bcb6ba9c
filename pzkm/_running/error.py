"""The error of a tensor, ‖a − b‖₂ / ‖a‖₂, on the worst of any number of runs. Masked values are left out."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pzkm._core.arrays import Array
from pzkm._core.errors import printable
from pzkm._core.reports import Mismatch
from pzkm._graph.types import shape_text
from pzkm._running.masks import fill_values

PIECE = 2**16
# Converters to float16 clamp a mask, some to -10,000.
_CLAMPED_MASK = -5e3
#: Two steps of float32 below 1, by which two ways to compute a probability may differ however small it is.
ROUNDING = 2.0**-22


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and ("float" in value.dtype.name or value.dtype.kind == "c")


class _Incomparable(Exception):
    def __init__(self, cause: Mismatch, note: str) -> None:
        self.cause, self.note = cause, note


class Pair(NamedTuple):
    """Two arrays of numbers, both zero wherever a value is left out."""

    a: Array
    b: Array
    #: Where values count; `None` if they all do.
    counted: Array | None = None


@dataclass
class Sums:
    """What one set of inputs gave."""

    difference: float = 0.0
    reference: float = 0.0
    count: int = 0
    #: The least that the error is, by another view of the same values.
    at_least: float = 0.0


class ErrorSum:
    """Takes pairs of values of one tensor: arrays, sequences, maps or absent optionals.

    Equal NaNs and infinities are left out. A string counts as 1, and as 0 where it differs.
    """

    def __init__(self) -> None:
        self._sets: list[Sums] = []
        self._incomparable: _Incomparable | None = None

    def add(self, a: Any, b: Any) -> None:
        self._sets.append(sums := Sums())
        try:
            with np.errstate(all="ignore"):
                for one, other in _arrays(a, b):
                    self._add_arrays(one, other, sums)
        except _Incomparable as found:
            self._incomparable = self._incomparable or found.with_traceback(None)

    @property
    def errors(self) -> list[float]:
        """The error on each set. Zeros, and a single number, have no scale, and take that of the other sets."""
        count = sum(sums.count for sums in self._sets)
        usual = sum(sums.reference for sums in self._sets) / max(count, 1)

        def error(sums: Sums) -> float:
            has_scale = sums.reference and sums.count > 1
            reference = sums.reference if has_scale else max(sums.reference, usual * sums.count)
            if not reference and sums.difference <= sums.count * ROUNDING**2:
                return sums.at_least
            return max(ratio(sums.difference, reference), sums.at_least)

        return [math.inf] if self._incomparable else list(map(error, self._sets))

    @property
    def error(self) -> float:
        """The error on the worst set; infinite if there is a `cause`."""
        return max(self.errors, default=0.0)

    @property
    def cause(self) -> Mismatch | None:
        if self._incomparable:
            return self._incomparable.cause
        return "not_zero" if self.error == math.inf else None

    @property
    def note(self) -> str | None:
        """The cause, in words that follow the tensor's name."""
        return self._incomparable.note if self._incomparable else self.cause and "is no longer all zero"

    def _add_arrays(self, a: Array, b: Array, sums: Sums) -> Pair | None:
        """Return the numbers that were counted."""
        if _is_text(a):
            difference, reference, pair = float(np.sum(a != b)), float(a.size), None
        else:
            pair = Pair(a, b)
            difference, reference = _squares(a, b)
            fills = fill_values(a) if is_float(a) else None
            if fills is not None or not math.isfinite(difference + reference):
                pair = _without_masks(a, b, fills, sums)
                difference, reference = _squares(pair.a, pair.b)
        sums.difference += difference
        sums.reference += reference
        sums.count += a.size if pair is None or pair.counted is None else int(pair.counted.sum())
        return pair


def _arrays(a: Any, b: Any) -> Iterator[tuple[Array, Array]]:
    """Yield the arrays of two values in pairs of one shape, with complex numbers as two real ones."""
    if isinstance(a, dict) and isinstance(b, dict):
        a, b = [a], [b]
    if isinstance(a, list) and isinstance(b, list):
        if len(a) != len(b):
            raise _Incomparable("shape", f"has {len(b)} items, but had {len(a)}")
        if not (a and all(isinstance(item, dict) for item in (*a, *b))):
            yield from (pair for items in zip(a, b, strict=True) for pair in _arrays(*items))
        elif any(one.keys() != other.keys() for one, other in zip(a, b, strict=True)):
            raise _Incomparable("type", "has other keys")
        else:  # as the rows of a table, if they fit one
            tables = ([[item[key] for key in one] for one, item in zip(a, side, strict=True)] for side in (a, b))
            rows = zip(*tables, strict=True)
            for pair in [zip(*rows, strict=True)] if len(set(map(len, a))) == 1 else rows:
                yield from _arrays(*map(np.array, pair))
    elif a is not None or b is not None:
        if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)) or _is_text(a) != _is_text(b):
            raise _Incomparable("type", "is another kind of value")
        if a.shape != b.shape:
            raise _Incomparable("shape", printable(f"has shape {shape_text(b.shape)}, but had {shape_text(a.shape)}"))
        if a.dtype.kind == "c" or b.dtype.kind == "c":
            a, b = (array.astype(np.complex128).reshape(-1).view(np.float64) for array in (a, b))
        yield _in_numpy(a), _in_numpy(b)


def _in_numpy(array: Array) -> Array:
    """numpy computes slowly with floats of under 32 bits, and not at all with some."""
    return array.astype(np.float32) if is_float(array) and array.itemsize < 4 else array


def _is_text(array: Array) -> bool:
    return array.dtype.kind in "OUS"


def pieces(*arrays: Array) -> Iterator[list[Array]]:
    """Yield like parts of arrays of one shape, in float64."""
    flat = [array.reshape(-1) for array in arrays]
    for at in range(0, flat[0].size, PIECE):
        yield [array[at : at + PIECE].astype(np.float64) for array in flat]


def _squares(a: Array, b: Array) -> tuple[float, float]:
    difference = reference = 0.0
    for one, other in pieces(a, b):
        difference += sum_of_squares(one - other)
        reference += sum_of_squares(one)
    if not difference and a.dtype.kind in "iu" and b.dtype.kind in "iu":  # float64 cannot tell large ones apart
        difference = float(np.sum(a != b))
    return difference, reference


def _without_masks(a: Array, b: Array, fills: Array | None, sums: Sums) -> Pair:
    """Leave out masks and equal NaNs and infinities. Other fill values are judged apart from the rest."""
    left_out = np.isinf(a) if fills is None else fills | np.isinf(a)
    left_out = np.asarray((left_out & (a <= _CLAMPED_MASK) & (b <= _CLAMPED_MASK)) | (np.isnan(a) & np.isnan(b)))
    left_out |= np.isinf(a) & (a == b)
    if not (np.isfinite(b) | left_out).all():
        was_finite = " where it was finite" if (np.isfinite(a) | left_out).all() else ""
        if (np.isnan(b) & ~left_out).any():
            raise _Incomparable("nan", f"holds NaN{was_finite}")
        raise _Incomparable("infinity", f"holds infinity{was_finite}")
    if not (np.isfinite(a) | left_out).all():
        raise _Incomparable("finite", "is finite where it held NaN or infinity")
    if fills is not None and (apart := fills & ~left_out).any():
        sums.at_least = max(sums.at_least, ratio(*_squares(a[apart], b[apart])))
        left_out |= apart
    return Pair(np.where(left_out, 0, a), np.where(left_out, 0, b), ~left_out)


def sum_of_squares(values: Array) -> float:
    # Not np.dot, whose BLAS threads would compete with the runtime's.
    flat = values.reshape(-1)
    return float(np.einsum("i,i->", flat, flat))


def ratio(difference: float, reference: float) -> float:
    """Return the error, given the two sums of squares."""
    if not difference:
        return 0.0
    return math.sqrt(difference / reference) if reference and math.isfinite(difference) else math.inf


def error_of(a: Any, b: Any) -> float:
    total = ErrorSum()
    total.add(a, b)
    return total.error
