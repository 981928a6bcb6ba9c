"""The error of a tensor, ‖a − b‖₂ / ‖a‖₂, over any number of runs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pzkm._core.arrays import Array
from pzkm._core.errors import printable
from pzkm._graph.types import shape_text

_PIECE = 2**16
# An attention mask is any very negative number, and converters to float16 clamp it, some to -10,000.
_MASK, _CLAMPED_MASK = -1e9, -5e3


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and ("float" in value.dtype.name or value.dtype.kind == "c")


class ErrorSum:
    """Adds up pairs of values of one tensor. Equal NaNs and infinities are left out.

    A string counts as 1, and as 0 where it differs. With `masks`, two very negative numbers count as equal.
    """

    def __init__(self, masks: bool = False) -> None:
        self._masks = masks
        self._difference = self._reference = 0.0
        #: The largest error of a single pair.
        self.worst = 0.0
        #: Why the error is infinite, in words that follow the tensor's name.
        self.note: str | None = None

    @property
    def error(self) -> float:
        """The error of all the pairs together; infinite if they cannot be subtracted."""
        return math.inf if self.note else _ratio(self._difference, self._reference)

    def add(self, a: Any, b: Any) -> None:
        difference, reference = self._squares(a, b)
        self._difference += difference
        self._reference += reference
        self.worst = math.inf if self.note else max(self.worst, _ratio(difference, reference))

    def _squares(self, a: Any, b: Any) -> tuple[float, float]:
        if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
            a, b = np.array([*a.values()]), np.array([b[key] for key in a])
        if isinstance(a, list) and isinstance(b, list):
            if len(a) != len(b):
                return self._incomparable(f"has {len(b)} items, but had {len(a)}")
            parts = [self._squares(*pair) for pair in zip(a, b, strict=True)]
            return sum(part[0] for part in parts), sum(part[1] for part in parts)
        if a is None and b is None:
            return 0.0, 0.0
        if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)) or _is_text(a) != _is_text(b):
            return self._incomparable("is another kind of value")
        if a.shape != b.shape:
            return self._incomparable(printable(f"has shape {shape_text(b.shape)}, but had {shape_text(a.shape)}"))
        if _is_text(a):
            return float(np.sum(a != b)), float(a.size)
        a, b = a.reshape(-1), b.reshape(-1)
        parts = [self._piece(a[at : at + _PIECE], b[at : at + _PIECE]) for at in range(0, a.size, _PIECE)]
        return sum(part[0] for part in parts), sum(part[1] for part in parts)

    def _piece(self, a: Array, b: Array) -> tuple[float, float]:
        if a.dtype.kind == "c" or b.dtype.kind == "c":
            a, b = (array.astype(np.complex128).view(np.float64) for array in (a, b))
        with np.errstate(all="ignore"):
            wide = a.astype(np.float64)
            gaps = wide - b.astype(np.float64)
            if a.dtype.kind in "iu" and a.dtype == b.dtype:  # float64 cannot tell large integers apart
                gaps = np.where((gaps == 0) & (a != b), 1.0, gaps)
            difference, reference = _sum_of_squares(gaps), _sum_of_squares(wide)
            if math.isfinite(difference + reference) and not (self._masks and difference and reference >= _MASK**2):
                return difference, reference
            other = b.astype(np.float64)
            equal = (wide == other) | (np.isnan(wide) & np.isnan(other))
            if self._masks:
                equal |= (wide <= _MASK) & (other <= _CLAMPED_MASK)
            if not np.isfinite(gaps[~equal]).all():
                return self._incomparable(_non_finite_note(wide[~equal], other[~equal]))
            return _sum_of_squares(gaps[~equal]), _sum_of_squares(wide[np.isfinite(wide)])

    def _incomparable(self, note: str) -> tuple[float, float]:
        self.note = self.note or note
        return 0.0, 0.0


def _is_text(array: Array) -> bool:
    return array.dtype.kind in "OUS"


def _non_finite_note(a: Array, b: Array) -> str:
    if np.isfinite(b).all():
        return "is finite where it held NaN or infinity"
    return f"holds {'NaN' if np.isnan(b).any() else 'infinity'}" + " where it was finite" * bool(np.isfinite(a).all())


def _sum_of_squares(values: Array) -> float:
    # Not np.dot, whose BLAS threads would compete with the runtime's.
    return float(np.einsum("i,i->", values, values))


def _ratio(difference: float, reference: float) -> float:
    if not difference:
        return 0.0
    return math.sqrt(difference / reference) if reference and math.isfinite(difference) else math.inf


def error_of(a: Any, b: Any) -> float:
    total = ErrorSum()
    total.add(a, b)
    return total.error
