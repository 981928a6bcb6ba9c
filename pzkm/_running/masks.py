"""Finding the values of a tensor that were filled in, as by a mask, rather than computed."""

from __future__ import annotations

import math

import numpy as np

from pzkm._core.arrays import Array

# The least that models subtract to mask a score, and the least that stands for "far away".
_LEAST_NEGATIVE, _LEAST_POSITIVE = 1e2, 1e4
_SURELY = 1e9
_LARGEST_FLOAT16 = 65504.0
# A mask may be added to the value that it hides.
_SPREAD = 0.02
# Fill values are this many times as large as all others. Two masks that overlap make another level.
_GAP, _MOST_LEVELS = 10, 3


def fill_values(array: Array) -> Array | None:
    """Return where the array holds round or repeated numbers that are far beyond its other finite ones, if anywhere."""
    if not array.size or (array.min() > -_LEAST_NEGATIVE * (1 - _SPREAD) and array.max() < _LEAST_POSITIVE / 2):
        return None
    finite = np.isfinite(array)
    rest = np.array(finite)
    peak = _peak(array, rest)
    for _ in range(_MOST_LEVELS):
        if not _is_fill(array, peak):
            return None
        level = peak
        rest &= np.abs(array) < min(abs(level) * (1 - _SPREAD), _SURELY)
        peak = _peak(array, rest)
        # Among zeros alone, only a mask is a fill value.
        if abs(peak) * _GAP <= min(abs(level), _SURELY) and (peak or level <= -_LEAST_POSITIVE / 2):
            masks_all = level <= -_SURELY and array.min() == array.max()
            return finite & ~rest if rest.any() or masks_all else None
    return None


def _peak(array: Array, where: Array) -> float:
    return max(float(array.min(initial=0, where=where)), float(array.max(initial=0, where=where)), key=abs)


def _is_fill(array: Array, value: float) -> bool:
    size = abs(value)
    if size < (_LEAST_NEGATIVE if value < 0 else _LEAST_POSITIVE) * (1 - _SPREAD):
        return False
    is_round = any(abs(size / known - 1) <= _SPREAD for known in (10 ** round(math.log10(size)), _LARGEST_FLOAT16))
    return is_round or size >= _SURELY or int(np.count_nonzero(array == value)) > 1
