"""Weights in 8 bits with a scale for each channel."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

import numpy as np

from pzkm._core.arrays import Array
from pzkm._core.blobs import Blob
from pzkm._quantize.draft import Draft
from pzkm._quantize.encodings.base import Encoding, IntegerUses, Original
from pzkm._quantize.parameters import Parameters
from pzkm._quantize.storage import Stored
from pzkm._quantize.tiles import ComputedBlob, as_float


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


class Int8(Encoding):
    name = "int8"

    def __init__(self, original: Original, integer: bool) -> None:
        super().__init__(original, integer)
        self._channels, self._matrix = original.channels, original.channels.matrix
        is_filter = self.weight.given is None and all(use.node.is_op("Conv") for use in self.weight.uses)
        self._rounded_together = self._channels.kernel if is_filter else 1

    @staticmethod
    def accepts(original: Original) -> bool:
        return True

    @property
    def size(self) -> int:
        return self.weight.count + self.weight.element.nbytes(self._channels.count)

    def write(self, draft: Draft, integer: IntegerUses) -> Stored:
        parameters = self.parameters(bool(integer.uses), integer.least_scales)
        stored = Stored(draft, self.weight, parameters, self.quantized(parameters))
        stored.restore([use for use in self.weight.uses if use not in integer.uses])
        return stored

    def parameters(self, for_integers: bool = False, least: Array | float = 0.0) -> Parameters:
        """Return symmetric int8 parameters, with scales of at least `least` in the weight's own type.

        An x86 processor without VNNI adds each two products of bytes in 16 bits, and saturates. So a weight
        `for_integers` gets scales at which no two neighbours add up to more than 128, since 128 * 255 fits.
        """
        if self.weight.given:
            return self.weight.given
        peaks = self._channels.pair_peaks if for_integers else self._channels.peaks
        wanted = np.maximum(np.maximum(peaks / 127, least), np.finfo(peaks.dtype).tiny)
        scale = np.where((peaks > 0) | (least > 0), wanted, 1).astype(self._matrix.dtype)
        if scale.itemsize == 2:  # rounded up, since the scale of small weights would lose digits or vanish
            scale.view(np.uint16)[as_float(scale) < wanted] += 1
        return Parameters(scale, np.zeros(self._channels.count, np.int8), self._channels.axis)

    def _rounded(self, parameters: Parameters, tile: Array, row: int, column: int) -> Array:
        limits = np.iinfo(parameters.zero_point.dtype)
        scale, zero_point = (self._channels.spread(vector, tile, row, column) for vector in parameters[:2])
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
            self._channels.by_column,
            self._rounded_together,
            digest,
        )
        return ComputedBlob(matrix.blob, recipe, matrix.rows * matrix.columns, compute)

    def sample(self) -> tuple[Array, Array]:
        parameters = self.parameters(self.integer)
        first = next(self._matrix.tiles())
        scale, zero_point = (self._channels.spread(vector, *first) for vector in parameters[:2])
        codes = self._rounded(parameters, *first).astype(np.float32)
        return as_float(first[0]), (codes - zero_point) * as_float(scale)
