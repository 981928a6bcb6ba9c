"""The calibration methods: how much of a tensor's observed range its 8 bits should span."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from pzkm._core.arrays import Array
from pzkm._running.ranges import Distribution

Method = Literal["minmax", "percentile", "mse"]
Range = tuple[float, float]

# The share of the values that `percentile` clips at each end.
_TAIL = 1e-5
# The shares of each end of the range that `mse` tries.
_SHARES = np.geomspace(1, 1 / 16, 64)


def _minmax(seen: Distribution, symmetric: bool) -> Range:
    return seen.low, seen.high


def _percentile(seen: Distribution, symmetric: bool) -> Range:
    values, counts = seen.histogram()
    below = np.cumsum(counts)
    clipped = int(_TAIL * counts.sum())
    if not clipped:
        return seen.low, seen.high
    low, high = values[np.searchsorted(below, [clipped, below[-1] - clipped])]
    return float(low), float(high)


def _mse(seen: Distribution, symmetric: bool) -> Range:
    """Return the range with the least squared error, of rounding inside it and of clipping outside."""
    values, counts = seen.histogram()

    def clipping(limits: Array, signed: Array) -> Array:
        errors: Array = (np.maximum(signed - limits[:, None], 0) ** 2 * counts).sum(1)
        return errors

    depths, heights = max(-seen.low, 0) * _SHARES, max(seen.high, 0) * _SHARES
    extents = 2 * np.maximum.outer(depths, heights) if symmetric else np.add.outer(depths, heights)
    rounding = counts.sum() * (extents / 255) ** 2 / 12
    errors = rounding + np.add.outer(clipping(depths, -values), clipping(heights, values))
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return -float(depths[row]), float(heights[column])


METHODS: dict[Method, Callable[[Distribution, bool], Range]] = {
    "minmax": _minmax,
    "percentile": _percentile,
    "mse": _mse,
}
