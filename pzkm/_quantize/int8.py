"""Weights in 8 bits with a scale for each channel, and in float16."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator

import numpy as np

from pzkm._core.arrays import Array
from pzkm._core.blobs import Blob
from pzkm._graph.document import Document
from pzkm._quantize.parameters import Parameters
from pzkm._quantize.tiles import ComputedBlob, Matrix, as_float
from pzkm._quantize.weights import Weight


def _round_kernels(exact: Array) -> Array:
    """Round each row so that its sum is kept, by taking the values nearest to a half the other way.

    Neighbouring inputs of a convolution are alike, so the errors in one kernel then cancel.
    """
    codes: Array = np.rint(exact)
    errors = codes - exact
    excess = np.rint(errors.sum(1, keepdims=True))
    step = np.sign(excess)
    worst_first = np.argsort(errors * -step, kind="stable")
    changes = np.empty_like(codes)
    np.put_along_axis(changes, worst_first, step * (np.arange(exact.shape[1]) < np.abs(excess)), 1)
    codes -= changes
    return codes


class Channels:
    """A weight as a matrix in which each row, or else each column, belongs to one channel."""

    def __init__(self, doc: Document, weight: Weight) -> None:
        dims, self._axis = list(weight.tensor.dims), weight.axis
        self._count, inner = dims[self._axis], math.prod(dims[self._axis + 1 :])
        self._by_column = inner == 1
        self._kernel = math.prod(dims[2:]) if self._axis == 0 else 1
        self._matrix = Matrix(doc, weight.tensor, self._count if self._by_column else inner)
        is_filter = weight.given is None and all(use.node.is_op("Conv") for use in weight.uses)
        self._rounded_together = self._kernel if is_filter else 1
        #: The largest magnitude in each channel, which is not finite if one of its values is not.
        self.peaks = self._largest(paired=False)
        self._pair_peaks: Array | None = None

    def _channels(self, tile: Array, row: int, column: int) -> Array:
        """Return the channel of each row or column of a tile."""
        if self._by_column:
            return np.arange(column, column + tile.shape[1])
        return np.arange(row, row + len(tile)) % self._count

    def _spread(self, vector: Array, tile: Array, row: int, column: int) -> Array:
        if not vector.ndim:
            return vector
        part: Array = vector[self._channels(tile, row, column)]
        return part if self._by_column else part[:, None]

    def _largest(self, paired: bool) -> Array:
        def scan(tile: Array, row: int, column: int) -> tuple[Array, Array]:
            values = self._pair_sums(as_float(tile)) if paired else as_float(tile)
            axis = 0 if self._by_column else 1
            return self._channels(tile, row, column), np.maximum(values.max(axis), -values.min(axis))

        peaks = np.zeros(self._count, np.result_type(as_float(np.zeros(0, self._matrix.dtype))))
        with np.errstate(invalid="ignore"):
            for channels, found in self._matrix.map(scan, row_unit=2 if paired and self._by_column else 1):
                np.maximum.at(peaks, channels, found)
        return peaks

    def _pair_sums(self, tile: Array) -> Array:
        """Return the sums of neighbours, in the order in which an integer kernel goes through a channel."""
        lines = tile.T if self._by_column else tile
        if self._kernel > 1:  # it takes all input channels of one place in the kernel, and then the next place
            if tile.shape[1] < self._matrix.columns:
                return tile * 2
            lines = lines.reshape(len(lines), -1, self._kernel).swapaxes(1, 2).reshape(len(lines), -1)
        sums: Array = lines[:, 0::2].copy(order="K")
        sums[:, : lines.shape[1] // 2] += lines[:, 1::2]
        return sums.T if self._by_column else sums

    def parameters(self, for_integers: bool = False, least: Array | float = 0.0) -> Parameters:
        """Return symmetric int8 parameters, with scales of at least `least` in the weight's own type.

        An x86 processor without VNNI adds each two products of bytes in 16 bits, and saturates. So a weight
        `for_integers` gets scales at which no two neighbours add up to more than 128, since 128 * 255 fits.
        """
        peaks = self.peaks
        if for_integers:
            if self._pair_peaks is None:
                self._pair_peaks = self._largest(paired=True)
            peaks = np.maximum(peaks, self._pair_peaks)
        wanted = np.maximum(np.maximum(peaks / 127, least), np.finfo(peaks.dtype).tiny)
        scale = np.where(peaks > 0, wanted, np.maximum(1, least)).astype(self._matrix.dtype)
        if scale.itemsize == 2:  # rounded up, since the scale of small weights would lose digits or vanish
            scale.view(np.uint16)[as_float(scale) < wanted] += 1
        return Parameters(scale, np.zeros(self._count, np.int8), self._axis)

    def _rounded(self, parameters: Parameters, tile: Array, row: int, column: int) -> Array:
        limits = np.iinfo(parameters.zero_point.dtype)
        scale, zero_point = (self._spread(vector, tile, row, column) for vector in parameters[:2])
        with np.errstate(over="ignore"):
            codes: Array = as_float(tile) / as_float(scale)
        if self._rounded_together > 1 and tile.shape[1] == self._matrix.columns:
            codes = _round_kernels(codes.reshape(-1, self._rounded_together)).reshape(codes.shape)
        else:
            np.rint(codes, out=codes)
        if zero_point.any():
            codes += zero_point
        return np.clip(codes, limits.min, limits.max, out=codes).astype(zero_point.dtype)

    def quantized(self, parameters: Parameters) -> Blob:
        def compute() -> Iterator[bytes]:
            return self._matrix.map(lambda *tile: self._rounded(parameters, *tile).tobytes())

        matrix = self._matrix
        digest = hashlib.sha256(parameters.scale.tobytes() + parameters.zero_point.tobytes()).digest()
        recipe = (
            parameters.zero_point.dtype,
            matrix.dtype,
            matrix.columns,
            self._by_column,
            self._rounded_together,
            digest,
        )
        return ComputedBlob(matrix.blob, recipe, matrix.rows * matrix.columns, compute)

    def halved(self) -> Blob:
        def compute() -> Iterator[bytes]:
            return self._matrix.map(lambda tile, *_: tile.astype(np.float16).tobytes())

        matrix = self._matrix
        return ComputedBlob(matrix.blob, ("float16", matrix.dtype), 2 * matrix.rows * matrix.columns, compute)

    def sample(self, parameters: Parameters) -> tuple[Array, Array]:
        """Return the first tile as it is, and as these parameters restore it."""
        first = next(self._matrix.tiles())
        scale, zero_point = (self._spread(vector, *first) for vector in parameters[:2])
        codes = self._rounded(parameters, *first).astype(np.float32)
        return as_float(first[0]), (codes - zero_point) * as_float(scale)
