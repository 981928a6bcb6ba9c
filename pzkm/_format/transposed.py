"""Weights that are the transpose of another: finding them, and reading them in bounded memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import closing
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pzkm._core.blobs import CHUNK, Blob, digest, whole_units
from pzkm._core.source import Source
from pzkm._core.spool import Spool

# About three bands are in memory at a time.
_BAND = 4 * 2**20
_CORNER = 4


class Matrix(NamedTuple):
    rows: int
    columns: int
    width: int  # bytes per element

    @property
    def dtype(self) -> str:
        return f"<u{self.width}" if self.width in (1, 2, 4, 8) else f"V{self.width}"

    def transposed(self) -> Matrix:
        return Matrix(self.columns, self.rows, self.width)


class _Bands:
    """A matrix in a temporary file, cut into bands of rows that are each transposed.

    Any run of columns then takes one read from each band, and the matrix is decoded only once.
    """

    def __init__(self, blob: Blob, matrix: Matrix) -> None:
        self._matrix = matrix
        row_bytes = matrix.columns * matrix.width
        self._height = max(_BAND // row_bytes, 1)
        self._spool = Spool()
        bands = blob.chunks()
        if self._height > 1:  # a single row is its own transpose, however long
            bands = self._transposed(bands)
        self._spool.add(bands)

    def _transposed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        _, columns, width = self._matrix
        for run in whole_units(chunks, band_bytes := self._height * columns * width):
            for at in range(0, len(run), band_bytes):
                band = np.frombuffer(memoryview(run)[at : at + band_bytes], self._matrix.dtype)
                yield band.reshape(-1, columns).T.tobytes()

    def _pieces(self, first: int, count: int) -> Iterator[bytes]:
        """Yield each band's part of `count` columns."""
        rows, columns, width = self._matrix
        for top in range(0, rows, self._height):
            height = min(self._height, rows - top)
            yield self._spool.read((top * columns + first * height) * width, count * height * width)

    def columns(self, start: int, stop: int) -> Iterator[bytes]:
        """Yield a range of columns, one after another."""
        step = max(_BAND // (self._matrix.rows * self._matrix.width), 1)
        for first in range(start, stop, step):
            count = min(step, stop - first)
            if count == 1:  # a single column may be longer than a band
                yield from self._pieces(first, 1)
                continue
            parts = [np.frombuffer(piece, np.uint8).reshape(count, -1) for piece in self._pieces(first, count)]
            joined = np.concatenate(parts, axis=1).reshape(-1)
            del parts
            yield from (joined[at : at + CHUNK].tobytes() for at in range(0, len(joined), CHUNK))

    def close(self) -> None:
        self._spool.close()


# Ranges are read a weight at a time, so only the latest keeps its temporary file.
_latest: WeakKeyDictionary[Blob, _Bands] = WeakKeyDictionary()


class Transposed(Blob):
    """The transpose of `blob`, which holds a `matrix`."""

    def __init__(self, blob: Blob, matrix: Matrix) -> None:
        self._blob, self._matrix, self.size = blob, matrix, blob.size

    @property
    def identity(self) -> Hashable:
        return self._blob.identity, self._matrix

    def stored_range(self) -> tuple[Source, int, int] | None:
        return self._blob.stored_range()

    def check(self) -> None:
        self._blob.check()

    def verify(self) -> None:
        self._blob.verify()

    def chunks(self) -> Iterator[bytes]:
        with closing(_Bands(self._blob, self._matrix)) as bands:
            yield from bands.columns(0, self._matrix.columns)

    def read_range(self, offset: int, length: int) -> bytes:
        bands = _latest.get(self)
        if bands is None:
            _latest.clear()
            bands = _latest[self] = _Bands(self._blob, self._matrix)
        row_bytes, end = self._matrix.rows * self._matrix.width, min(offset + length, self.size)
        parts, at = [], offset - offset % row_bytes
        for piece in bands.columns(offset // row_bytes, -(-end // row_bytes)):
            parts.append(piece[max(offset - at, 0) : end - at])
            if (at := at + len(piece)) >= end:
                break
        return b"".join(parts)


def _corners(blob: Blob, matrix: Matrix) -> tuple[bytes, bytes]:
    """Return the top left elements of a matrix, and those of its transpose."""
    side = min(_CORNER, matrix.rows, matrix.columns)
    rows = [blob.read_range(row * matrix.columns * matrix.width, side * matrix.width) for row in range(side)]
    corner = np.frombuffer(b"".join(rows), matrix.dtype).reshape(side, side)
    return corner.tobytes(), corner.T.tobytes()


def find_transposes(blobs: Mapping[int, tuple[Blob, Matrix]]) -> dict[int, int]:
    """Return, by the key of each matrix that is the transpose of an earlier one, the key of that one.

    Only matrices whose shapes and corners fit are read in full.
    """
    shapes: dict[Matrix, set[int]] = defaultdict(set)
    for key, (_, matrix) in blobs.items():
        shapes[matrix].add(key)
    # By the shape and corner of their transposes: the matrices not yet hashed, and the others by digest.
    waiting: dict[tuple[Matrix, bytes], list[int]] = defaultdict(list)
    hashed: dict[tuple[Matrix, bytes], dict[bytes, int]] = defaultdict(dict)
    found = {}
    for key, (blob, matrix) in blobs.items():
        if shapes[matrix.transposed()] <= {key}:
            continue
        corner, transposed_corner = _corners(blob, matrix)
        candidates = hashed[matrix, corner]
        for earlier in waiting.pop((matrix, corner), ()):
            candidates.setdefault(digest(Transposed(*blobs[earlier]), "sha256"), earlier)
        if candidates and (original := candidates.get(digest(blob, "sha256"))) is not None:
            found[key] = original
        else:
            waiting[matrix.transposed(), transposed_corner].append(key)
    return found
