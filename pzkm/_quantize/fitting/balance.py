"""Evening out a product's inputs: each is divided by a factor, by which its weights are multiplied.

A few inputs of a transformer are far stronger than the rest, or have far larger weights. They would decide the scale
that all share. This is the idea of SmoothQuant for activations, and of AWQ for weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pzkm._core.arrays import Array
from pzkm._quantize.channels import Channels

# No factor is further than this from the median, however odd the inputs were.
_WIDEST_RATIO = 32
# An input whose weights are all near zero counts as having this share of the typical mean square.
_LEAST_POWER = 0.01


class Exponents(NamedTuple):
    """A factor is the root mean square of its input to the first, over that of its weights to the second."""

    inputs: float
    weights: float


class Balance:
    """The matrices that one tensor is multiplied by. They share their factors, so that it is divided only once."""

    def __init__(self, input_power: Array, matrices: Sequence[Channels]) -> None:
        # An input that was quiet may only have been missed, so none counts as weaker than the median.
        self._input_power, self._matrices = np.maximum(input_power, np.median(input_power)), matrices

    @cached_property
    def _weight_power(self) -> Array:
        """The mean square of each input's weights, each relative to the largest of its output."""
        total = np.zeros(len(self._input_power))
        for channels in self._matrices:
            peaks = np.where(channels.peaks > 0, channels.peaks, 1)
            for tile, row, column in channels.matrix.tiles():
                relative = tile / channels.spread(peaks, tile, row, column)
                lines, first = (relative, row) if channels.by_column else (relative.T, column)
                total[first : first + len(lines)] += np.einsum("io,io->i", lines, lines)
        return total + _LEAST_POWER * (total.mean() or 1)

    def factors(self, exponents: Exponents) -> Array:
        found = np.sqrt(self._input_power**exponents.inputs / self._weight_power**exponents.weights)
        limited: Array = np.clip(found / np.median(found), 1 / _WIDEST_RATIO, _WIDEST_RATIO).astype(np.float32)
        return limited
