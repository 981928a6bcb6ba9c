"""Reading a weight as a matrix, in tiles of bounded size and in one pass, whatever its shape."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing
from itertools import starmap
from typing import TypeVar

import numpy as np
from onnx import TensorProto

from pzkm._core import arrays, elements
from pzkm._core.arrays import Array
from pzkm._core.blobs import Blob, Span
from pzkm._core.errors import quoted
from pzkm._core.parallel import ordered_map
from pzkm._core.spool import Spool
from pzkm._graph.document import Document

T = TypeVar("T")

#: The most elements in a tile: few enough for the processor's cache, and enough to outweigh Python's overhead.
TILE = 2**18
_JOINED_BYTES = 2**22


class _Stream:
    """Hands out the bytes of a blob in the lengths that are asked for."""

    def __init__(self, blob: Blob) -> None:
        self._chunks, self._rest = blob.chunks(), memoryview(b"")

    def pieces(self, length: int) -> Iterator[memoryview]:
        while length:
            self._rest = self._rest or memoryview(next(self._chunks))
            piece, self._rest = self._rest[:length], self._rest[length:]
            length -= len(piece)
            yield piece

    def read(self, length: int) -> bytes:
        return b"".join(self.pieces(length))


class Matrix:
    """A tensor seen as a matrix with `columns` columns."""

    def __init__(self, doc: Document, tensor: TensorProto, columns: int) -> None:
        self.blob = doc.blob(tensor)
        what = f"tensor {quoted(tensor.name)}"
        element, count = arrays.check_size(elements.BY_ONNX[tensor.data_type], list(tensor.dims), self.blob.size, what)
        self.dtype, self.rows, self.columns = element.dtype(), count // columns, columns
        #: All that decides the tiles, beside the blob.
        self.recipe: Hashable = self.dtype, columns
        self._factors: Array | None = None

    def map(self, function: Callable[[Array, int, int], T], row_unit: int = 1) -> Iterator[T]:
        """Call `function` on all cores with each tile and its first row and column, and yield the results in order."""
        each = ordered_map if self.rows * self.columns > TILE else starmap
        return each(function, self.tiles(row_unit))

    def tiles(self, row_unit: int = 1, size: int | None = None) -> Iterator[tuple[Array, int, int]]:
        """Yield tiles that start at a multiple of `row_unit` rows. Wide rows are cut at a large power of two."""
        for tile, row, column in self._tiles(row_unit, size or TILE):
            if self._factors is None:
                yield tile, row, column
            else:
                yield tile * self._factors[row : row + len(tile), column : column + tile.shape[1]], row, column

    def scaled(self, factors: Array) -> Matrix:
        """Return the matrix times a row or a column of factors."""
        found = copy.copy(self)
        found._factors = np.broadcast_to(factors, (self.rows, self.columns))
        found.recipe = self.recipe, factors.shape, digest(factors)
        return found

    def _tiles(self, row_unit: int, size: int) -> Iterator[tuple[Array, int, int]]:
        stream, item = _Stream(self.blob), self.dtype.itemsize
        width = min(self.columns, size // row_unit)
        height = size // row_unit // width * row_unit
        for row in range(0, self.rows, height):
            rows = min(height, self.rows - row)
            if rows > 1 and width < self.columns:
                yield from self._wide_tiles(stream, row, rows, width)
                continue
            for column in range(0, self.columns, width):
                data = stream.read(rows * min(width, self.columns - column) * item)
                yield np.frombuffer(data, self.dtype).reshape(rows, -1), row, column

    def _wide_tiles(self, stream: _Stream, row: int, rows: int, width: int) -> Iterator[tuple[Array, int, int]]:
        """The rows of one tile lie far apart, so they wait in a temporary file."""
        item = self.dtype.itemsize
        with closing(Spool()) as spool:
            spool.add(map(bytes, stream.pieces(rows * self.columns * item)))
            for column in range(0, self.columns, width):
                length = min(width, self.columns - column) * item
                data = b"".join(spool.read((at * self.columns + column) * item, length) for at in range(rows))
                yield np.frombuffer(data, self.dtype).reshape(rows, -1), row, column


class ComputedBlob(Blob):
    """Bytes that are computed from a weight only when they are read. `recipe` holds all else that decides them."""

    def __init__(self, source: Blob, recipe: Hashable, size: int, compute: Callable[[], Iterator[bytes]]) -> None:
        self._source, self._recipe, self.size, self._compute = source, recipe, size, compute

    def chunks(self) -> Iterator[bytes]:
        return self._compute()

    def check(self) -> None:
        self._source.check()

    @property
    def identity(self) -> Hashable:
        return self._source.identity, self._recipe

    def sample(self) -> Hashable:
        return self._source.sample(), self._recipe


def side_by_side(spans: Sequence[Span], rows: int) -> Iterator[bytes]:
    """Yield whole rows of a matrix, of which each span holds some columns of every row."""
    step = max(1, _JOINED_BYTES * rows // sum(span.size for span in spans))
    for first in range(0, rows, step):
        count = min(step, rows - first)
        parts = (span.read_range(first * span.size // rows, count * span.size // rows) for span in spans)
        yield np.hstack([np.frombuffer(part, np.uint8).reshape(count, -1) for part in parts]).tobytes()


def digest(*values: Array) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for array in values)).digest()


def as_float(tile: Array) -> Array:
    """Return a tile in a type that numpy computes with quickly, and that holds its values."""
    return tile if tile.dtype.itemsize >= 4 else tile.astype(np.float32)
