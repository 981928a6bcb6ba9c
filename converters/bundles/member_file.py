"""A member's file, put together from its segments."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

from pzkm._core import elements
from pzkm._core.blobs import Blob, Bytes, Piece, whole_units
from pzkm._core.errors import PzkmError, quoted
from pzkm._format import bundle
from pzkm.converters.onnx import varints

T = TypeVar("T")


class Varints(Blob):
    """A piece whose file has its numbers as varints."""

    def __init__(self, piece: bundle.Piece, path: str) -> None:
        self._piece, self._path, self.size = piece, path, piece.length

    def chunks(self) -> Iterator[bytes]:
        code, left = elements.BY_ONNX[self._piece.varint_type].code, self.size
        for chunk in whole_units(self._piece.blob.chunks(), 8):
            data = varints.encoded(chunk, code)
            if (left := left - len(data)) < 0:
                break
            yield data
        if left:
            raise PzkmError(f"the member {quoted(self._path)} is damaged: a list of numbers has the wrong length")


class _Interleaved(Blob):
    def __init__(self, member: bundle.Member) -> None:
        self.size, self._rest = member.size, member.rest
        self._parts = [(p.offset, Varints(p, member.path) if p.varint_type else p.blob) for p in member.pieces]

    def _join(self, read: Callable[[Blob], Iterator[T]]) -> Iterator[T | Bytes]:
        rest, held, at = self._rest.chunks(), memoryview(b""), 0
        for offset, blob in (*self._parts, (self.size, None)):
            while at < offset:
                held = held or memoryview(next(rest))
                part, held = held[: offset - at], held[offset - at :]
                at += len(part)
                yield part
            if blob is not None:
                yield from read(blob)
                at += blob.size

    def chunks(self) -> Iterator[bytes]:
        return map(bytes, self._join(lambda blob: blob.chunks()))

    def pieces(self) -> Iterator[Piece]:
        return self._join(lambda blob: blob.pieces())

    @cached_property
    def _runs(self) -> list[tuple[int, Blob, int]]:
        """Where each run of the file starts, its blob, and where in the blob it starts."""
        runs, taken = [(0, self._rest, 0)], 0
        for offset, blob in self._parts:
            taken += blob.size
            runs += (offset, blob, 0), (offset + blob.size, self._rest, offset + blob.size - taken)
        return [*runs, (self.size, self._rest, self._rest.size)]

    def read_range(self, offset: int, length: int) -> bytes:
        parts, end = [], min(offset + length, self.size)
        while offset < end:
            index = bisect_right(self._runs, offset, key=lambda run: run[0])
            (start, blob, at), stop = self._runs[index - 1], min(self._runs[index][0], end)
            parts.append(blob.read_range(at + offset - start, stop - offset))
            offset = stop
        return b"".join(parts)


def file_of(member: bundle.Member) -> Blob:
    """Return the bytes of the file that was packed."""
    return _Interleaved(member) if member.pieces else member.rest
