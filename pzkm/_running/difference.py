"""How far apart two results of a model are."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from pzkm._core.arrays import Array

_MASK = 1e4  # the least that models subtract to mask a score


class Difference(NamedTuple):
    #: The largest absolute difference; infinite where the results cannot be subtracted.
    largest: float
    #: Why they do not count as equal, in words that follow an output's name.
    mismatch: str | None = None


def difference(before: Any, after: Any, tolerance: float) -> Difference:
    """Compare tensors, sequences, maps or absent optionals. Only floating-point numbers may differ at all."""
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        return difference(np.array([*before.values()]), np.array([after[key] for key in before]), tolerance)
    if isinstance(before, list) and isinstance(after, list):
        if len(before) != len(after):
            return Difference(math.inf, f"has {len(after)} items, but had {len(before)}")
        parts = [difference(*pair, tolerance) for pair in zip(before, after, strict=True)]
        return max(parts, key=lambda part: (part.mismatch is not None, part.largest), default=Difference(0.0))
    if isinstance(before, np.ndarray) and isinstance(after, np.ndarray):
        return _of_arrays(before, after, tolerance)
    if type(before) is type(after) and before == after:
        return Difference(0.0)
    return Difference(math.inf, "is another kind of value")


def _of_arrays(before: Array, after: Array, tolerance: float) -> Difference:
    if (before.dtype, before.shape) != (after.dtype, after.shape):
        return Difference(math.inf, f"is {after.dtype}{list(after.shape)}, but was {before.dtype}{list(before.shape)}")
    unequal = np.asarray((before != after) & ((before == before) | (after == after)))  # NaN equals NaN
    if not unequal.any():
        return Difference(0.0)
    if before.dtype == object:
        return Difference(math.inf, f"differs in {unequal.sum():,} of {before.size:,} strings")
    wide = np.result_type(before.dtype, np.float64)
    old, new = before[unequal].astype(wide), after[unequal].astype(wide)
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(old - new), nan=math.inf, posinf=math.inf)
        wrong = np.isinf(gaps) | (gaps > tolerance * (np.abs(old) + _typical(before.astype(wide))))
    if before.dtype.kind in "iub":
        wrong, gaps = np.ones_like(wrong), np.maximum(gaps, 1)
    if not wrong.any():
        return Difference(float(gaps.max()))
    worst = np.argmax(gaps * wrong if np.isfinite(gaps).all() else gaps)
    return Difference(
        float(gaps.max()),
        f"differs in {wrong.sum():,} of {before.size:,} values; the largest difference is {gaps[worst]:.3g} "
        f"({old[worst]:.6g} became {new[worst]:.6g})",
    )


def _typical(values: Array) -> float:
    """Return the size against which an error near zero counts. The huge values of a mask do not set it."""
    sizes = np.abs(values[np.abs(values) < _MASK])
    if not sizes.size:
        return 1.0
    return max(min(float(sizes.max()), 1.0), float(np.quantile(sizes, 0.25)), 1e-3)
