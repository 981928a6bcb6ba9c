"""A weight seen channel by channel, with the range of each."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from pzkm._core.arrays import Array
from pzkm._graph.document import Document
from pzkm._quantize.tiles import Matrix, as_float
from pzkm._quantize.weights import Weight


class Channels:
    """A weight as a matrix in which each row, or else each column, belongs to one channel."""

    def __init__(self, doc: Document, weight: Weight, factors: Array | None = None) -> None:
        """`factors` multiply each input of a matrix."""
        dims, self.axis = list(weight.tensor.dims), weight.axis
        self.count, inner = dims[self.axis], math.prod(dims[self.axis + 1 :])
        self.by_column = inner == 1
        self.kernel = math.prod(dims[2:]) if self.axis == 0 else 1
        self.matrix = Matrix(doc, weight.tensor, self.count if self.by_column else inner)
        self.factors = factors
        if factors is not None:
            self.matrix = self.matrix.scaled(factors[:, None] if self.by_column else factors)
        #: The range of each channel, widened to hold zero.
        self.lows, self.highs = self._ranges(paired=False)
        #: The largest magnitude in each channel, which is not finite if one of its values is not.
        self.peaks: Array = np.maximum(-self.lows, self.highs)

    @cached_property
    def pair_peaks(self) -> Array:
        """The largest magnitude in each channel of one value, or of the sum of two neighbours."""
        lows, highs = self._ranges(paired=True)
        peaks: Array = np.maximum(self.peaks, np.maximum(-lows, highs))
        return peaks

    def _channels(self, tile: Array, row: int, column: int) -> Array:
        """Return the channel of each row or column of a tile."""
        if self.by_column:
            return np.arange(column, column + tile.shape[1])
        return np.arange(row, row + len(tile)) % self.count

    def spread(self, vector: Array, tile: Array, row: int, column: int) -> Array:
        if not vector.ndim:
            return vector
        part: Array = vector[self._channels(tile, row, column)]
        return part if self.by_column else part[:, None]

    def _ranges(self, paired: bool) -> tuple[Array, Array]:
        def scan(tile: Array, row: int, column: int) -> tuple[Array, Array, Array]:
            values = self._pair_sums(as_float(tile)) if paired else as_float(tile)
            axis = 0 if self.by_column else 1
            return self._channels(tile, row, column), values.min(axis), values.max(axis)

        lows, highs = np.zeros((2, self.count), np.result_type(as_float(np.zeros(0, self.matrix.dtype))))
        with np.errstate(invalid="ignore"):
            for channels, low, high in self.matrix.map(scan, row_unit=2 if paired and self.by_column else 1):
                np.minimum.at(lows, channels, low)
                np.maximum.at(highs, channels, high)
        return lows, highs

    def _pair_sums(self, tile: Array) -> Array:
        """Return the sums of neighbours, in the order in which an integer kernel goes through a channel."""
        lines = tile.T if self.by_column else tile
        if self.kernel > 1:  # it takes all input channels of one place in the kernel, and then the next place
            if tile.shape[1] < self.matrix.columns:
                return tile * 2
            lines = lines.reshape(len(lines), -1, self.kernel).swapaxes(1, 2).reshape(len(lines), -1)
        sums: Array = lines[:, 0::2].copy(order="K")
        sums[:, : lines.shape[1] // 2] += lines[:, 1::2]
        return sums.T if self.by_column else sums
