"""Matrices in 4 bits, laid out for MatMulNBits, with a searched scale for each block."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterator
from itertools import groupby

import numpy as np
from onnx import TensorProto, helper

from pzkm._core import arrays
from pzkm._core.arrays import Array
from pzkm._core.blobs import Blob, Span, whole_units
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.document import Document
from pzkm._graph.index import Value
from pzkm._quantize.draft import Draft
from pzkm._quantize.encodings.base import Encoding, IntegerUses, Original
from pzkm._quantize.products import as_matmul
from pzkm._quantize.tiles import ComputedBlob, Matrix, as_float
from pzkm._quantize.weights import Weight

BLOCK = 32
# Each trial maps a block's largest value to minus this. Beyond 8 it is clipped, to give the rest finer steps.
_TRIALS = (7.0, 7.4, 7.7, 8.0, 8.3, 8.6, 9.0)
_STRIP_BYTES = 2**22
# Beside the mean of 1, so that a block of unused inputs still gets a scale that fits it.
_LEAST_POWER = 0.01
# While a weight's largest value is in this range, its blocks' scales neither overflow float16 nor go coarse in it.
_HALF_SCALE_PEAKS = (2.0**-6, 2.0**15)
RUNTIME_DOMAIN = "com.microsoft"
# The accuracy_level at which MatMulNBits rounds each block of its activations to int8 as it runs.
_INT8_ACTIVATIONS = 4
_LAYOUT = "Each byte holds two codes, each with a zero point of 8."

# A spool takes one writer at a time.
_writing = threading.RLock()


def _gain(weight: Weight, length: int) -> TensorProto | None:
    """Return the factors by which a normalisation has multiplied each of a product's inputs, if there are any."""

    def vector(value: Value | None) -> TensorProto | None:
        tensor = value.constant if value else None
        if tensor is None or list(tensor.dims) != [length] or tensor.data_type != weight.tensor.data_type:
            return None
        return tensor

    product = weight.uses[0].node
    left = product.input(0)
    if len(weight.uses) > 1 or left is None or product.attribute("transA"):
        return None
    node = left.producer
    if node and node.is_op("Add"):  # of the normalisation's bias
        shifted = [value for value in node.reads if vector(value) is None]
        node = shifted[0].producer if len(shifted) == 1 else None
    if node and node.proto.op_type in ops_with(Trait.LAYER_NORM):
        return vector(node.input(1))
    if node and node.is_op("Mul"):
        return next(filter(None, map(vector, node.reads)), None)
    return None


def _input_power(doc: Document, weight: Weight, length: int) -> Array | None:
    """Estimate the mean square of each input, relative to the others. An error in its weights grows with that."""
    if (tensor := _gain(weight, length)) is None:
        return None
    gain = doc.array(tensor)
    if not 0 < (peak := np.abs(gain.astype(np.float64)).max()) < np.inf:
        return None
    power = np.square(gain / peak)
    relative: Array = np.maximum(power / power.mean(), _LEAST_POWER).astype(np.float32)
    return relative


def _blocks(lines: Array) -> Array:
    """Return [input, channel] as [BLOCK, block, channel]. With the long axes last, numpy's loops are long too."""
    if len(lines) % BLOCK:
        lines = np.pad(lines, ((0, -len(lines) % BLOCK), (0, 0)))
    return np.ascontiguousarray(lines.reshape(-1, BLOCK, lines.shape[1]).swapaxes(0, 1))


def _search(blocks: Array, power: Array | None, scale_type: np.dtype[np.floating]) -> tuple[Array, Array]:
    """Return the codes, from -8 to 7, and the scale of each block. Its values lie along the first axis.

    Each trial's scale is refitted by least squares, in which large values and inputs of high `power` count for more.
    """
    high, low = blocks.max(0), blocks.min(0)
    peak = np.where(high > -low, high, low)
    peak[np.abs(peak) < np.finfo(np.float32).tiny] = np.inf  # which makes the block zeros
    unit = blocks / -peak
    importance = np.abs(unit)
    importance += np.sqrt(np.einsum("kbc,kbc->bc", unit, unit) / BLOCK)
    if power is not None:
        importance *= power
    codes, weighted = np.empty_like(unit), np.empty_like(unit)
    best_gain, step = np.zeros_like(peak), np.ones_like(peak)
    for trial in _TRIALS:
        np.multiply(unit, trial, out=codes)
        np.clip(np.rint(codes, out=codes), -8, 7, out=codes)
        np.multiply(codes, importance, out=weighted)
        along = np.einsum("kbc,kbc->bc", weighted, unit)
        fitted = along / np.maximum(np.einsum("kbc,kbc->bc", weighted, codes), 1e-6)
        gain = fitted * along  # what this scale takes off the squared error
        step = np.where(gain > best_gain, fitted, step)
        np.maximum(gain, best_gain, out=best_gain)
    scales = np.where(np.isinf(peak), 0, -peak * step).astype(scale_type)
    np.divide(blocks, np.where(scales == 0, np.inf, scales).astype(np.float32), out=codes)
    return np.clip(np.rint(codes, out=codes), -8, 7, out=codes), scales


def fits_blocks(weight: Weight) -> bool:
    """Whether MatMulNBits can stand in for every node that reads the weight, and makes it smaller than int8."""
    if weight.given or weight.tensor.data_type not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        return False
    if not all(use.is_product and use.axis == weight.axis for use in weight.uses):
        return False
    return weight.tensor.dims[1 - weight.axis] > BLOCK // 2


class Int4(Encoding):
    """A matrix with `inputs` values for each of `outputs` channels, in whichever order it is stored.

    Codes and scales come from one search. It runs when either is first read, and its result waits in `spool`.
    """

    name = "int4"
    quantizes_activations = True

    @staticmethod
    def accepts(original: Original) -> bool:
        return fits_blocks(original.weight)

    @property
    def size(self) -> int:
        return self.outputs * self.count * self._record.itemsize

    def __init__(self, original: Original, integer: bool) -> None:
        super().__init__(original, integer)
        doc, weight, spool = original.doc, original.weight, original.spool
        # With int8 activations and its optimiser off, ONNX Runtime gives zeros for scales that a Cast computes.
        half_scales = (
            not integer and _HALF_SCALE_PEAKS[0] <= float(original.channels.peaks.max()) <= _HALF_SCALE_PEAKS[1]
        )
        dims = weight.tensor.dims
        self._matrix, self._spool = Matrix(doc, weight.tensor, dims[1]), spool
        self._by_column = weight.axis == 1
        self.outputs, self.inputs = dims[weight.axis], dims[1 - weight.axis]
        self.count = -(-self.inputs // BLOCK)
        self._power = _input_power(doc, weight, self.inputs)
        is_half = half_scales or self._matrix.dtype == np.float16
        self.scale_type: np.dtype[np.floating] = np.dtype(np.float16 if is_half else np.float32)
        self._record = np.dtype([("codes", np.uint8, BLOCK // 2), ("scale", self.scale_type)])
        digest = None if self._power is None else hashlib.sha256(self._power.tobytes()).digest()
        self._recipe = self._matrix.dtype, self._matrix.columns, self._by_column, self.scale_type, digest
        self._bands: list[Span] | None = None

    def _searched(self, tile: Array, row: int, column: int) -> tuple[Array, Array, Array]:
        """Return a tile's blocks and their codes, both as [BLOCK, block, channel], and the scales."""
        lines, first = (as_float(tile), row) if self._by_column else (as_float(tile).T, column)
        blocks, power = _blocks(lines), self._power
        if power is not None:
            power = _blocks(power[first : first + len(lines), None])
        return blocks, *_search(blocks, power, self.scale_type)

    def _encode(self, tile: Array, row: int, column: int) -> tuple[int, bytes]:
        """Return the number of a tile's band, and its records channel by channel."""
        _, codes, scales = self._searched(tile, row, column)
        nibbles = (codes + 8).astype(np.uint8)
        records = np.empty(scales.T.shape, self._record)
        records["codes"] = (nibbles[0::2] | nibbles[1::2] << 4).T
        records["scale"] = scales.T
        return row if self._by_column else 0, records.tobytes()

    def _records(self) -> Iterator[Array]:
        """Yield the blocks in MatMulNBits' order. A band holds some of the blocks of every channel."""
        with _writing:
            if self._bands is None:
                tiles = self._matrix.map(self._encode, BLOCK if self._by_column else 1)
                bands = groupby(tiles, key=lambda tile: tile[0])
                self._bands = [self._spool.add(data for _, data in band) for _, band in bands]
        if len(self._bands) == 1:
            for chunk in whole_units(self._bands[0].chunks(), self._record.itemsize):
                yield np.frombuffer(chunk, self._record)
            return
        step = max(1, _STRIP_BYTES // (self.count * self._record.itemsize))
        for first in range(0, self.outputs, step):
            channels, parts = min(step, self.outputs - first), []
            for band in self._bands:
                each = band.size // self.outputs
                parts.append(np.frombuffer(band.read_range(first * each, channels * each), np.uint8))
            strip = np.concatenate([part.reshape(channels, -1) for part in parts], axis=1)
            yield strip.reshape(-1).view(self._record)

    def field(self, name: str) -> Blob:
        """Return the "codes" or the "scale" of every block."""

        def compute() -> Iterator[bytes]:
            return (np.ascontiguousarray(records[name]).tobytes() for records in self._records())

        size = self.outputs * self.count * self._record[name].itemsize
        return ComputedBlob(self._matrix.blob, ("int4", name, *self._recipe), size, compute)

    def sample(self) -> tuple[Array, Array]:
        """Return the first tile's blocks as they are, and as they are restored."""
        blocks, codes, scales = self._searched(*next(self._matrix.tiles(BLOCK if self._by_column else 1)))
        return blocks, codes * scales

    def write(self, draft: Draft, integer: IntegerUses) -> None:
        """Store a weight in 4 bits, and make each node that reads it a MatMulNBits."""
        weight, graph = self.weight, draft.graph
        value = draft.values[weight.value]
        before, name, dims = draft.first_reader(weight.value), value.name, [self.outputs, self.count]
        codes = draft.lazy_constant(
            before, f"{name}_quantized", TensorProto.UINT8, [*dims, BLOCK // 2], self.field("codes"), _LAYOUT
        )
        scale_type = arrays.element_of(np.empty(0, self.scale_type)).onnx
        scales = draft.lazy_constant(before, f"{name}_scale", scale_type, dims, self.field("scale"))
        draft.annotate(codes, scales)
        if scale_type != weight.tensor.data_type:
            scales = draft.compute(before, "Cast", [scales], f"{name}_scale_float32", to=weight.tensor.data_type)
        attributes = {"K": self.inputs, "N": self.outputs, "bits": 4, "block_size": BLOCK}
        if self.integer:
            attributes["accuracy_level"] = _INT8_ACTIVATIONS
        for use in weight.uses:
            node = draft.nodes[use.node]
            left, steps = as_matmul(draft, node, weight)
            graph.import_domain(node.scope, RUNTIME_DOMAIN, 1)
            graph.set_operator(node, "MatMulNBits", RUNTIME_DOMAIN)
            graph.set_attributes(node, [helper.make_attribute(*item) for item in attributes.items()])
            draft.released += graph.set_inputs(node, [left, codes, scales])
            draft.finish_with(node, steps)
