"""Weights in 8 bits with a scale for each channel."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import starmap

import numpy as np
from onnx import TensorProto

from pzkm._core.arrays import Array
from pzkm._core.blobs import Blob
from pzkm._quantize.channels import Channels
from pzkm._quantize.draft import Draft
from pzkm._quantize.encodings.base import Encoding, IntegerUses, Original
from pzkm._quantize.fitting.balance import Exponents
from pzkm._quantize.fitting.gptq import Grid, Rounder
from pzkm._quantize.fitting.moments import Covariance
from pzkm._quantize.gains import outlier_factors
from pzkm._quantize.parameters import Parameters
from pzkm._quantize.storage import Stored
from pzkm._quantize.tiles import ComputedBlob, Matrix, as_float, digest, side_by_side

_LARGEST_CODE = 127
# An x86 processor without VNNI adds each two products of bytes in 16 bits, and saturates. So where a weight meets
# integers, no two neighbours may add up to more than this, since 128 * 255 fits.
_LARGEST_PAIR = 128
# Activations and weights have as many bits, so they share the outliers. Measured on MiniLM and SmolLM2.
_BALANCE = Exponents(0.35, 0.15)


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


class _Codes:
    """A weight's channels on a grid, and their codes: the nearest, or fitted ones."""

    def __init__(self, original: Original, channels: Channels, parameters: Parameters) -> None:
        self._original, self._channels, self._parameters = original, channels, parameters
        is_filter = original.weight.given is None and all(
            use.node.is_op("Conv") and use.is_direct for use in original.weight.uses
        )
        self._rounded_together = channels.kernel if is_filter else 1
        self.recipe = (
            channels.matrix.recipe,
            channels.by_column,
            self._rounded_together,
            parameters.zero_point.dtype,
            digest(*parameters[:2]),
        )

    def _quantize(self, tile: Array, row: int, column: int) -> Array:
        limits = np.iinfo(self._parameters.zero_point.dtype)
        scale, zero_point = (self._channels.spread(vector, tile, row, column) for vector in self._parameters[:2])
        with np.errstate(over="ignore"):
            codes: Array = as_float(tile) / as_float(scale)
        if self._rounded_together > 1 and tile.shape[1] == self._channels.matrix.columns:
            codes = _round_kernels(codes.reshape(-1, self._rounded_together)).reshape(codes.shape)
        else:
            np.rint(codes, out=codes)
        if zero_point.any():
            codes += zero_point
        return np.clip(codes, limits.min, limits.max, out=codes).astype(zero_point.dtype)

    def sample(self) -> tuple[Array, Array]:
        first = next(self._channels.matrix.tiles())
        scale, zero_point = (self._channels.spread(vector, *first) for vector in self._parameters[:2])
        return as_float(first[0]), (self._quantize(*first).astype(np.float32) - zero_point) * as_float(scale)

    def nearest(self) -> Blob:
        """Return the codes, which are computed as they are read."""
        matrix = self._channels.matrix

        def compute() -> Iterator[bytes]:
            return matrix.map(lambda *tile: self._quantize(*tile).tobytes())

        return ComputedBlob(matrix.blob, self.recipe, matrix.rows * matrix.columns, compute)

    def fitted(self, covariance: Covariance, for_integers: bool) -> Blob:
        """Return the codes that best keep the layer's output."""
        weight, channels, layout = self._original.weight, self._channels, covariance.layout
        matrix, by_column = channels.matrix, channels.by_column
        # Each place in the kernel of a ConvTranspose is an output, with the scale of its channel.
        if is_transposed := weight.uses[0].node.is_op("ConvTranspose"):
            matrix, by_column = Matrix(self._original.doc, weight.tensor, weight.count // layout.inputs), True
        outputs = weight.count // layout.inputs
        scales, zero_points = (
            np.repeat(vector, outputs // channels.count) if is_transposed else np.resize(vector, outputs)
            for vector in map(as_float, self._parameters[:2])
        )
        rounder = Rounder(covariance.matrices(channels.factors), unit=2 if for_integers else 1)
        grid = Grid(*np.array([1, -_LARGEST_CODE, _LARGEST_CODE], np.float32).reshape(3, 1, 1))

        def encode(strip: Array, first: int) -> bytes:
            own, shape = slice(first, first + layout.groups * strip.shape[2]), (layout.groups, 1, -1)
            steps = strip / scales[own].reshape(shape) + zero_points[own].reshape(shape)
            codes = layout.join(rounder.round(steps, grid, _LARGEST_PAIR if for_integers else None))
            return (codes if by_column else codes.swapaxes(1, 2)).tobytes()

        spool, strips = self._original.spool, starmap(encode, layout.strips(matrix, by_column))
        if by_column:
            return spool.add(side_by_side([spool.add([strip]) for strip in strips], matrix.rows))
        return spool.add(strips)


class Int8(Encoding):
    name = "int8"

    def __init__(self, original: Original, integer: bool) -> None:
        super().__init__(original, integer)
        self._fitted: dict[Hashable, Blob] = {}
        # A filter's values are often lopsided. Zero points cost a copy as the model loads, so matrices do without.
        is_filter = all(use.node.is_op("Conv", "ConvTranspose") for use in self.weight.uses)
        self._may_shift = is_filter and original.covariance is not None and not original.is_symmetric

    @staticmethod
    def accepts(original: Original) -> bool:
        return True

    @property
    def size(self) -> int:
        return self.weight.count + self.weight.element.nbytes(self.original.channels.count)

    @cached_property
    def _balanced(self) -> Channels:
        return self.original.balanced(_BALANCE)

    @cached_property
    def _for_floats(self) -> Channels:
        """A few inputs of an output layer are so strong that the errors of their weights would decide each token."""
        doc, weight = self.original.doc, self.weight
        is_plain = weight.tensor.data_type == TensorProto.FLOAT and all(use.axis == weight.axis for use in weight.uses)
        factors = outlier_factors(doc, weight) if weight.is_output_layer and is_plain and not weight.given else None
        return self.original.channels if factors is None else Channels(doc, weight, factors)

    def _parameters(self, channels: Channels, for_integers: bool, least: Array | float = 0.0) -> Parameters:
        """Return parameters with scales of at least `least`, in the weight's own type."""
        if self.weight.given:
            return self.weight.given
        peaks = channels.pair_peaks if for_integers else channels.peaks
        is_shifted = self._may_shift and not for_integers
        if is_shifted:
            peaks = channels.highs / 2 - channels.lows / 2
        wanted = np.maximum(np.maximum(peaks / _LARGEST_CODE, least), np.finfo(peaks.dtype).tiny)
        scale = np.where((peaks > 0) | (least > 0), wanted, 1).astype(channels.matrix.dtype)
        if scale.itemsize == 2:  # rounded up, since the scale of small weights would lose digits or vanish
            scale.view(np.uint16)[as_float(scale) < wanted] += 1
        middle = (channels.highs / 2 + channels.lows / 2) / as_float(scale) if is_shifted else np.zeros(channels.count)
        return Parameters(scale, np.rint(-middle).astype(np.int8), channels.axis)

    def sample(self) -> tuple[Array, Array]:
        channels = self.original.channels
        return _Codes(self.original, channels, self._parameters(channels, self.integer)).sample()

    def write(self, draft: Draft, integer: IntegerUses) -> Stored:
        original, for_integers = self.original, bool(integer.uses)
        channels = original.channels if for_integers else self._for_floats
        if for_integers and integer.are_dynamic:
            channels = self._balanced
        parameters = self._parameters(channels, for_integers, integer.least_scales)
        codes = _Codes(original, channels, parameters)
        if original.covariance and (codes.recipe, for_integers) not in self._fitted:
            self._fitted[codes.recipe, for_integers] = codes.fitted(original.covariance, for_integers)
        blob = self._fitted[codes.recipe, for_integers] if original.covariance else codes.nearest()
        stored = Stored(draft, self.weight, parameters, blob, channels.factors)
        stored.restore([use for use in self.weight.uses if use not in integer.uses], original.stays_small)
        return stored
