"""Rounding a weight one input after another, while the inputs that are left make up for each error (GPTQ).

With the inputs' covariance factored as U D U', where U is upper triangular with a unit diagonal, the squared error
of the output is the sum over the inputs i of D[i] (U' E)[i]^2, where E is the error of the weight. Term i depends
only on the inputs up to i, so each is rounded to make its own term least.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pzkm._core.arrays import Array

#: Inputs are rounded in batches of this many, between which the errors are passed on by one product of matrices.
BATCH = 32


class Grid(NamedTuple):
    """The values open to a batch: `scale` times the whole numbers from `low` to `high`. Each is [part, output]."""

    scale: Array
    low: Array
    high: Array


#: Given a batch as [part, input, output], and what an error costs as [part, input], returns its grid.
ChooseGrid = Callable[[Array, Array], Grid]


class Rounder:
    """Rounds the weights that meet inputs of one `covariance`, which is [part, input, input].

    Strong inputs go first, while there are many others to make up for them. Each `unit` of neighbours stays together.
    """

    def __init__(self, covariance: Array, unit: int) -> None:
        parts, width, _ = covariance.shape
        power = covariance.diagonal(axis1=1, axis2=2).reshape(parts, -1, unit)
        self._parts = np.arange(parts)[:, None]
        units = np.argsort(-power.max(2), kind="stable")
        within = np.argsort(-power[self._parts, units], kind="stable")
        self._order = (units[:, :, None] * unit + within).reshape(parts, width)
        self._feedback, self._cost = np.empty_like(covariance), np.empty((parts, width), np.float32)
        for part, order in enumerate(self._order[:, ::-1]):
            ordered = covariance[part].take(order, 0).take(order, 1).astype(np.float64)
            root = np.linalg.cholesky(ordered / power[part].max())[::-1, ::-1]
            self._feedback[part], self._cost[part] = (root / root.diagonal()).T, np.square(root.diagonal())

    def _batches(self) -> list[slice]:
        return [slice(first, first + BATCH) for first in range(0, self._order.shape[1], BATCH)]

    def round(self, weights: Array, grid: Grid, pair_limit: int | None = None) -> Array:
        """Return the codes of [part, input, output] on one grid.

        With `pair_limit` and a unit of 2, no two neighbours add up to more than that, in either direction.
        """
        return self._round(weights, lambda *_: grid, pair_limit)

    def round_blocks(self, weights: Array, choose: ChooseGrid) -> tuple[Array, Grid]:
        """With a unit of `BATCH`, return the codes and each block's own grid, as [part, block, output]."""
        grids = []

        def choose_late(batch: slice, exact: Array, carried: Array) -> Grid:
            # What the block would best become, given the errors so far, if it were not rounded.
            best = exact + np.linalg.inv(self._feedback[:, batch, batch]) @ carried
            grids.append(choose(best, self._cost[:, batch]))
            return grids[-1]

        codes = self._round(weights, choose_late, None)
        places = np.argsort(self._order[:, ::BATCH])
        return codes, Grid(*(np.stack(field, 1)[self._parts, places] for field in zip(*grids, strict=True)))

    def _round(self, weights: Array, grid_of: Callable[[slice, Array, Array], Grid], pair_limit: int | None) -> Array:
        # Each batch of the weight gives way to its error once it is rounded.
        errors = weights[self._parts, self._order].astype(np.float32, copy=False)
        codes = np.empty(weights.shape, np.int8)
        for batch in self._batches():
            exact = errors[:, batch]
            carried = self._feedback[:, batch, : batch.start] @ errors[:, : batch.start]
            grid = grid_of(batch, exact, carried)
            step = np.where(grid.scale == 0, np.inf, grid.scale)[:, None]
            found = _round_batch(exact / step, carried / step, self._feedback[:, batch, batch], grid, pair_limit)
            exact -= found * grid.scale[:, None]
            codes[self._parts, self._order[:, batch]] = found
        return codes


def _round_batch(errors: Array, codes: Array, feedback: Array, grid: Grid, pair_limit: int | None) -> Array:
    """Given the exact values and what earlier batches add to them, both in steps, return the codes. Both are spent."""
    for at in range(codes.shape[1]):
        code = codes[:, at]
        code += (feedback[:, at, None, : at + 1] @ errors[:, : at + 1])[:, 0]
        np.rint(code, out=code)
        if pair_limit and at % 2:
            np.clip(code, -pair_limit - codes[:, at - 1], pair_limit - codes[:, at - 1], out=code)
        np.minimum(np.maximum(code, grid.low, out=code), grid.high, out=code)
        errors[:, at] -= code
    return codes
