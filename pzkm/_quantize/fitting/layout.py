"""A layer seen as products of matrices: its weight as [part, input, output], and its inputs as [part, row, input]."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pzkm._core.arrays import Array
from pzkm._graph.index import Value
from pzkm._quantize.tiles import Matrix, as_float
from pzkm._quantize.uses import Use
from pzkm._quantize.weights import Weight

# A layer with more inputs is fitted in parts, since time and memory grow with the square of their number.
_WIDEST_PART = 2048
_NARROWEST_PART = 64
# The inputs of a part are padded to a multiple of this, so that no block of a weight lies in two parts.
_PART_UNIT = 32
# The most elements of a weight that are rounded together.
_STRIP = 2**21
# The most elements that are taken from one tensor. Beyond that, rows are sampled.
_MOST_SAMPLED = 2**22


@dataclass(frozen=True)
class Layout:
    """The parts are the groups of a convolution, which have outputs of their own, or else runs of inputs."""

    #: For each group.
    inputs: int
    groups: int = 1
    kernel: tuple[int, ...] = ()
    #: Into how many pieces each of the widest runs is cut.
    cuts: int = 1

    @property
    def parts(self) -> int:
        return self.groups if self.groups > 1 else -(-self.inputs // _WIDEST_PART) * self.cuts

    @property
    def width(self) -> int:
        """The inputs of one part, with its padding."""
        if self.groups > 1:
            return self.inputs + self.inputs % 2
        return -(-self.inputs // (self.parts * _PART_UNIT)) * _PART_UNIT

    def narrowed(self, width: int) -> Layout:
        """Return the layout with each run cut into equal pieces, of at least this many inputs."""
        units, least = self.width // _PART_UNIT, max(width, _NARROWEST_PART)
        cuts = [count for count in range(1, self.width // least + 1) if units % count == 0]
        return replace(self, cuts=cuts[-1]) if cuts and self.groups == 1 else self

    @cached_property
    def _order(self) -> Array | slice:
        """Puts a kernel's inputs so that those which an integer kernel adds in pairs are neighbours."""
        if (places := math.prod(self.kernel)) == 1:
            return slice(None)
        channels = self.inputs // places
        return np.arange(self.inputs).reshape(-1, channels if channels % 2 else 2, places).swapaxes(1, 2).reshape(-1)

    def split(self, lines: Array) -> Array:
        """Return [group, input, other] as [part, input, other]."""
        padding = self.parts // self.groups * self.width - self.inputs
        lines = lines[:, self._order]
        padded = np.pad(lines, ((0, 0), (0, padding), (0, 0))) if padding else lines
        return padded.reshape(self.parts, self.width, -1)

    def join(self, parts: Array) -> Array:
        """Undo `split`."""
        lines = np.empty((self.groups, self.inputs, parts.shape[-1]), parts.dtype)
        lines[:, self._order] = parts.reshape(self.groups, -1, parts.shape[-1])[:, : self.inputs]
        return lines

    def same_channel(self) -> Array:
        """Return, as [part, input, input], whether two inputs are places in one channel of an image."""
        numbers = np.arange(self.inputs) // math.prod(self.kernel) + 1
        channels = self.split(np.tile(numbers[:, None], (self.groups, 1, 1)))
        same: Array = channels == channels.swapaxes(1, 2)
        return same

    def strips(self, matrix: Matrix, by_column: bool) -> Iterator[tuple[Array, int]]:
        """Yield a few outputs at a time as [part, input, output], with the number of the first.

        `by_column` says that the matrix has a column for each output, and not a row.
        """
        size = matrix.rows * matrix.columns if self.groups > 1 else max(_STRIP, self.inputs)
        for tile, row, column in matrix.tiles(matrix.rows if by_column else 1, size):
            lines = tile[None] if by_column else tile.reshape(self.groups, -1, self.inputs).swapaxes(1, 2)
            yield self.split(as_float(lines)), column if by_column else row


@dataclass(frozen=True)
class Tap:
    """The tensor that a layer multiplies by its weight. Layers that read one tensor alike have equal taps."""

    value: Value
    layout: Layout
    #: The tensor's axis that the layer sums over.
    axis: int
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()

    def rows(self, tensor: Array, random: np.random.Generator) -> Array:
        """Return the vectors that the layer multiplies by its weight, as [row, input of any group]."""
        layout = self.layout
        tensor = np.moveaxis(tensor, self.axis if tensor.ndim > 1 else 0, -1)
        windows = self._windows(tensor) if layout.kernel else tensor[None]
        places = windows.shape[: windows.ndim - 1 - len(layout.kernel)]
        count, most = math.prod(places), max(layout.width, _MOST_SAMPLED // (layout.groups * layout.inputs))
        if count > most:
            windows = windows[np.unravel_index(np.sort(random.choice(count, most, replace=False)), places)]
        return windows.reshape(min(count, most), layout.groups * layout.inputs).astype(np.float32)

    def _windows(self, image: Array) -> Array:
        """Return [batch, place..., channel] as a view of [batch, place..., channel, kernel...]."""
        rank = len(self.layout.kernel)
        spans = [(size - 1) * step + 1 for size, step in zip(self.layout.kernel, self.dilations, strict=True)]
        # The edges of a large image count for little, and are not worth a copy of it.
        if image.size <= _MOST_SAMPLED or any(map(operator.lt, image.shape[1:], spans)):
            image = np.pad(image, [(0, 0), *zip(self.pads[:rank], self.pads[rank:], strict=True), (0, 0)])
        windows = sliding_window_view(image, spans, tuple(range(1, rank + 1)))
        found: Array = windows[tuple(slice(None, None, step) for step in (1, *self.strides, 1, *self.dilations))]
        return found


def tap_of(weight: Weight, use: Use) -> Tap | None:
    """Return what a node multiplies by a weight, if that can be watched and the weight can be fitted to it."""
    node, dims = use.node, list(weight.tensor.dims)
    value = node.input(0 if use.slot else 1)
    is_watchable = node.scope.owner is None and node.scope.graph is not None
    if value is None or not is_watchable or not use.is_direct or use.axis != weight.axis:
        return None
    if node.is_op("MatMul", "Gemm") and len(dims) == 2:
        is_first = node.attribute("transA") if use.slot else not node.attribute("transB")
        return Tap(value, Layout(dims[1 - use.axis]), -2 if is_first else -1)
    if use.slot != 1 or use.is_transposed:
        return None
    groups = node.attribute("group", 1)
    if node.is_op("LSTM", "GRU", "RNN"):
        return Tap(value, Layout(dims[-1]), -1)
    if node.is_op("ConvTranspose") and groups == 1:  # each place of its kernel is an output of its own
        return Tap(value, Layout(dims[0]), 1)
    layout = Layout(math.prod(dims[1:]), groups, tuple(dims[2:]))
    if not node.is_op("Conv") or (groups > 1 and (layout.inputs > _WIDEST_PART or weight.count > 4 * _STRIP)):
        return None
    ones = [1] * len(layout.kernel)
    dilations = tuple(node.attribute("dilations", ones))
    pads = node.attribute("pads", [0, 0] * len(ones))
    if node.attribute("auto_pad", b"").startswith(b"SAME"):  # near enough, since only the kinds of window matter
        pads = [-(-(size - 1) * step // 2) for size, step in zip(layout.kernel, dilations, strict=False)] * 2
    return Tap(value, layout, 1, tuple(node.attribute("strides", ones)), dilations, tuple(pads))
