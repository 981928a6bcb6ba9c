"""Matrices in 4 bits, laid out for MatMulNBits, with a searched scale for each block."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import groupby, starmap

import numpy as np
from onnx import TensorProto, helper

from pzkm._core import arrays
from pzkm._core.arrays import Array
from pzkm._core.blobs import Blob, Span, whole_units
from pzkm._graph.index import Node
from pzkm._graph.mutable import Port
from pzkm._quantize.draft import Draft
from pzkm._quantize.encodings.base import Encoding, IntegerUses, Original
from pzkm._quantize.encodings.block_scales import BLOCK, ScaleType, shifted_grid, symmetric_grid, symmetric_search
from pzkm._quantize.fitting.balance import Exponents
from pzkm._quantize.fitting.gptq import Rounder
from pzkm._quantize.fitting.moments import Covariance
from pzkm._quantize.gains import estimated_power
from pzkm._quantize.products import as_matmul, balanced
from pzkm._quantize.tiles import ComputedBlob, as_float, digest, side_by_side
from pzkm._quantize.weights import Weight

# While a weight's largest value is in this range, its blocks' scales neither overflow float16 nor go coarse in it.
_HALF_SCALE_PEAKS = (2.0**-6, 2.0**15)
RUNTIME_DOMAIN = "com.microsoft"
# The accuracy_level at which MatMulNBits rounds each block of its activations to int8 as it runs.
_INT8_ACTIVATIONS = 4
_LOOKUP = {"bits": 4, "block_size": BLOCK, "gather_axis": 0, "quantize_axis": 1}
_LAYOUT = "Each byte holds two codes, each with a zero point of 8."
_SHIFTED_LAYOUT = "Each byte holds two codes. Each block has a zero point of its own."
# With so few bits, it matters more that the weights of a block are alike than that strong inputs get fine steps.
_BALANCE = Exponents(0.2, 0.75)

# A spool takes one writer at a time.
_writing = threading.RLock()


def _blocks(lines: Array) -> Array:
    """Return [input, channel] as [BLOCK, block, channel]. With the long axes last, numpy's loops are long too."""
    if len(lines) % BLOCK:
        lines = np.pad(lines, ((0, -len(lines) % BLOCK), (0, 0)))
    return np.ascontiguousarray(lines.reshape(-1, BLOCK, lines.shape[1]).swapaxes(0, 1))


def _packed(nibbles: Array) -> Array:
    """Put each two numbers along the first axis in a byte, the first in its low half."""
    whole = nibbles.astype(np.uint8)
    pairs: Array = whole[0::2].copy()
    pairs[: len(whole) // 2] |= whole[1::2] << 4
    return pairs


def fits_blocks(weight: Weight) -> bool:
    """Whether operators on blocks can stand in for every node that reads the weight, and makes it smaller than int8."""
    if weight.given or weight.tensor.data_type not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        return False
    if len(weight.tensor.dims) != 2 or any(use.axis != weight.axis for use in weight.uses):
        return False
    inputs = weight.tensor.dims[1 - weight.axis]
    return inputs > BLOCK // 2 and all(use.is_product or (use.is_lookup and not inputs % BLOCK) for use in weight.uses)


class Int4(Encoding):
    """A matrix with `inputs` values for each of `outputs` channels, in whichever order it is stored.

    Codes and scales come from one search, whose result waits in the spool. Without a covariance, it runs when
    either is first read. With one, each block also gets a zero point.
    """

    name = "int4"
    quantizes_activations = True

    def __init__(self, original: Original, integer: bool) -> None:
        super().__init__(original, integer)
        weight, channels = original.weight, original.balanced(_BALANCE)
        self._matrix, self._by_column, self._factors = channels.matrix, channels.by_column, channels.factors
        self._outputs, self._inputs = weight.tensor.dims[weight.axis], weight.tensor.dims[1 - weight.axis]
        self._count = -(-self._inputs // BLOCK)
        self._power = estimated_power(original.doc, weight, self._inputs)
        # With int8 activations and its optimiser off, ONNX Runtime gives zeros for scales that a Cast computes.
        is_half = not integer and _HALF_SCALE_PEAKS[0] <= float(channels.peaks.max()) <= _HALF_SCALE_PEAKS[1]
        self._scale_type: ScaleType = np.dtype(np.float16) if is_half else self._matrix.dtype
        self._is_shifted = original.covariance is not None and not original.is_symmetric
        self._bands: list[Span] | None = None

    @staticmethod
    def accepts(original: Original) -> bool:
        return fits_blocks(original.weight)

    @property
    def size(self) -> int:
        zero_points = -(-self._count // 2) if self._is_shifted else 0
        return self._outputs * (self._count * self._record.itemsize + zero_points)

    @property
    def _record(self) -> np.dtype[np.void]:
        return np.dtype([("codes", np.uint8, BLOCK // 2), ("scale", self._scale_type)])

    def _searched(self, tile: Array, row: int, column: int) -> tuple[Array, Array, Array]:
        """Return a tile's blocks and their codes, both as [BLOCK, block, channel], and the scales."""
        lines, first = (as_float(tile), row) if self._by_column else (as_float(tile).T, column)
        blocks, power = _blocks(lines), self._power
        if power is not None:
            power = _blocks(power[first : first + len(lines), None])
        return blocks, *symmetric_search(blocks, power, self._scale_type)

    def _as_records(self, nibbles: Array, scales: Array) -> bytes:
        """Given [BLOCK, block, channel] and [block, channel], return the records channel by channel."""
        records = np.empty(scales.T.shape, self._record)
        records["codes"], records["scale"] = _packed(nibbles).T, scales.T
        return records.tobytes()

    def _encode(self, tile: Array, row: int, column: int) -> tuple[int, bytes]:
        """Return the number of a tile's band, and its records."""
        _, codes, scales = self._searched(tile, row, column)
        return row if self._by_column else 0, self._as_records(codes + 8, scales)

    def _fit(self, covariance: Covariance) -> Blob:
        """Make the one band that best keeps the layer's output, and return its zero points."""
        rounder, zero_points = Rounder(covariance.matrices(self._factors), BLOCK), []
        choose = partial(shifted_grid if self._is_shifted else symmetric_grid, scale_type=self._scale_type)

        def encode(strip: Array, first: int) -> bytes:
            codes, grid = rounder.round_blocks(strip, choose)
            scales, lows = (field.reshape(-1, strip.shape[2])[: self._count] for field in grid[:2])
            zero_points.append(_packed(-lows).T.tobytes())
            nibbles = codes.reshape(-1, BLOCK, strip.shape[2])[: self._count].swapaxes(0, 1) - lows.astype(np.int8)
            return self._as_records(nibbles, scales)

        spool = self.original.spool
        self._bands = [spool.add(starmap(encode, covariance.layout.strips(self._matrix, self._by_column)))]
        return spool.add(zero_points)

    def _records(self) -> Iterator[Array]:
        """Yield the blocks in MatMulNBits' order. A band holds some of the blocks of every channel."""
        with _writing:
            if self._bands is None:
                tiles = self._matrix.map(self._encode, BLOCK if self._by_column else 1)
                bands = groupby(tiles, key=lambda tile: tile[0])
                self._bands = [self.original.spool.add(data for _, data in band) for _, band in bands]
        chunks = self._bands[0].chunks() if len(self._bands) == 1 else side_by_side(self._bands, self._outputs)
        for chunk in whole_units(chunks, self._record.itemsize):
            yield np.frombuffer(chunk, self._record)

    def _field(self, name: str) -> Blob:
        """Return the "codes" or the "scale" of every block."""

        def compute() -> Iterator[bytes]:
            return (np.ascontiguousarray(records[name]).tobytes() for records in self._records())

        known = self.original.covariance or (None if self._power is None else digest(self._power))
        recipe = self.name, name, self._matrix.recipe, self._by_column, self._scale_type, known
        return ComputedBlob(
            self._matrix.blob, recipe, self._outputs * self._count * self._record[name].itemsize, compute
        )

    @cached_property
    def _zero_points(self) -> Blob | None:
        found = self._fit(self.original.covariance) if self.original.covariance else None
        return found if self._is_shifted else None

    def sample(self) -> tuple[Array, Array]:
        """Return the first tile's blocks as they are, and as they are restored."""
        blocks, codes, scales = self._searched(*next(self._matrix.tiles(BLOCK if self._by_column else 1)))
        return blocks, codes * scales

    def write(self, draft: Draft, integer: IntegerUses) -> None:
        """Store a weight in 4 bits, and make each node that reads it a MatMulNBits or a GatherBlockQuantized."""
        weight = self.weight
        value = draft.values[weight.value]
        before, name, dims = draft.first_reader(weight.value), value.name, [self._outputs, self._count]
        zero_points, layout = self._zero_points, _SHIFTED_LAYOUT if self._is_shifted else _LAYOUT
        codes = draft.lazy_constant(
            before, f"{name}_quantized", TensorProto.UINT8, [*dims, BLOCK // 2], self._field("codes"), layout
        )
        scale_type = arrays.element_of(np.empty(0, self._scale_type)).onnx
        scales = draft.lazy_constant(before, f"{name}_scale", scale_type, dims, self._field("scale"))
        draft.annotate(codes, scales)
        if scale_type != weight.tensor.data_type:
            scales = draft.compute(before, "Cast", [scales], f"{name}_scale_float32", to=weight.tensor.data_type)
        operands = [codes, scales]
        if zero_points is not None:
            dims = [self._outputs, zero_points.size // self._outputs]
            operands.append(draft.lazy_constant(before, f"{name}_zero_point", TensorProto.UINT8, dims, zero_points))
        attributes = {"K": self._inputs, "N": self._outputs, "bits": 4, "block_size": BLOCK}
        if self.integer:
            attributes["accuracy_level"] = _INT8_ACTIVATIONS
        for use in weight.uses:
            node = draft.nodes[use.node]
            if use.is_lookup:
                shape = draft.constant(before, f"{name}_shape", np.array([self._outputs, -1], np.int64))
                table = draft.compute(before, "Reshape", [codes, shape], f"{name}_rows")
                _become(draft, node, "GatherBlockQuantized", [table, node.inputs[1], *operands[1:]], _LOOKUP)
            else:
                left, steps = as_matmul(draft, node, weight)
                _become(draft, node, "MatMulNBits", [balanced(draft, node, left, self._factors), *operands], attributes)
                draft.finish_with(node, steps)


def _become(draft: Draft, node: Node, op: str, inputs: Sequence[Port], attributes: Mapping[str, int]) -> None:
    graph, old = draft.graph, [entry.name for entry in node.proto.attribute]
    graph.import_domain(node.scope, RUNTIME_DOMAIN, 1)
    graph.set_operator(node, op, RUNTIME_DOMAIN)
    graph.set_attributes(node, [helper.make_attribute(*item) for item in attributes.items()], remove=old)
    draft.released += graph.set_inputs(node, inputs)
