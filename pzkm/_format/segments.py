"""Reading segments: bounds, checksums and decoding."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from zlib_ng.zlib_ng import crc32

from pzkm._core.blobs import CHUNK, Blob, Encoded, Piece, Span, decoded
from pzkm._core.errors import PzkmError, file_error
from pzkm._core.parallel import ordered_map
from pzkm._core.source import Source
from pzkm._format.codecs import CODECS
from pzkm._format.header import ALIGNMENT, Header
from pzkm.schema.records import Segment, Transpose

if TYPE_CHECKING:
    from pzkm._format.planes import Chunk

_WORTH_A_THREAD = 2**17

Namer = Callable[[Segment], str]


def bounds_fault(segment: Segment, header: Header, file_size: int) -> str | None:
    """Return what is wrong with one entry of the segment table, if anything is."""
    if segment.offset < header.flatbuffer_length or segment.offset + segment.stored_length > file_size:
        return "lies outside the file's weights"
    if segment.offset % ALIGNMENT:
        return f"is not aligned to {ALIGNMENT} bytes"
    if (codec := CODECS.get(segment.codec)) is None:
        return f"uses codec {segment.codec}, which this pzkm lacks; upgrade pzkm"
    most = segment.stored_length * codec.max_ratio
    if segment.raw_length > most or (codec.last_filter is None and segment.raw_length != most):
        return "claims an impossible length"
    return None


def table_faults(segments: Sequence[Segment], header: Header, file_size: int) -> Iterator[tuple[Segment, str]]:
    distinct = sorted(set(segments))
    for segment in distinct:
        if fault := bounds_fault(segment, header, file_size):
            yield segment, fault
    for one, other in pairwise(segment for segment in distinct if segment.stored_length):
        if one.offset + one.stored_length > other.offset:
            yield other, "overlaps another segment"


def transposes_by_segment(transposes: Sequence[Transpose], segments: Sequence[Segment]) -> dict[int, Transpose]:
    found: dict[int, Transpose] = {}
    for transpose in transposes:
        rows, columns, width, index = transpose
        if index >= len(segments) or index in found:
            raise PzkmError(f"the file is damaged: segment {index} is transposed twice, or does not exist")
        if width not in (1, 2, 4, 8, 16) or not 0 < rows * columns * width == segments[index].raw_length:
            raise PzkmError(f"the file is damaged: segment {index} is transposed by a shape that does not fit it")
        found[index] = transpose
    return found


def open_segment(source: Source, segment: Segment, name: Namer, transpose: Transpose | None = None) -> Blob:
    """Return a segment's raw bytes; `name` says whose they are, should they prove damaged."""
    last_filter = CODECS[segment.codec].last_filter if segment.codec in CODECS else 0
    blob = _Stored(source, segment, name) if last_filter is None else _Compressed(source, segment, name, last_filter)
    if transpose is None:
        return blob
    from pzkm._format.transposed import Matrix, Transposed

    return Transposed(blob, Matrix(transpose.rows, transpose.columns, transpose.width))


def _damaged(source: Source, owner: str, cause: object = "its checksum does not match") -> PzkmError:
    return file_error(source.path, f"{owner} is damaged: {cause}")


class _Stored(Span):
    def __init__(self, source: Source, segment: Segment, name: Namer) -> None:
        super().__init__(source, segment.offset, segment.raw_length)
        self._segment, self._name = segment, name

    def chunks(self) -> Iterator[bytes]:
        crc, left = 0, self.size
        for chunk in super().chunks():
            crc, left = crc32(chunk, crc), left - len(chunk)
            if not left and crc != self._segment.crc32:
                raise _damaged(self.source, self._name(self._segment))
            yield chunk


class _Cursor:
    """Reads a segment's stored bytes from `at` on, and no more than is asked for."""

    def __init__(self, source: Source, segment: Segment, at: int) -> None:
        self._source, self.at, self.end = source, at, segment.offset + segment.stored_length
        self.crc = 0

    def read(self, length: int) -> bytes:
        if self.at + length > self.end:
            raise PzkmError("a compressed chunk runs past the end of its segment")
        data = self._next(length)
        self.at, self.crc = self.at + length, crc32(data, self.crc)
        return data

    def _next(self, length: int) -> bytes:
        return self._source.read(self.at, length)


class _Stream(_Cursor):
    """Takes the bytes from the long runs that a remote source fetches ahead, which costs a copy."""

    def __init__(self, source: Source, segment: Segment, at: int) -> None:
        super().__init__(source, segment, at)
        self._runs = source.chunks(at, self.end - at)
        self._rest = memoryview(b"")

    def _next(self, length: int) -> bytes:
        parts = []
        while length > len(self._rest):
            parts.append(self._rest)
            length -= len(self._rest)
            self._rest = memoryview(next(self._runs))
        parts.append(self._rest[:length])
        self._rest = self._rest[length:]
        return b"".join(parts)


# Short ranges often follow one another, so the latest chunk is kept with its number: one, for all blobs together.
_latest: WeakKeyDictionary[Blob, tuple[int, memoryview]] = WeakKeyDictionary()


class _Compressed(Blob):
    def __init__(self, source: Source, segment: Segment, name: Namer, last_filter: int) -> None:
        self._source, self._segment, self._name, self._last_filter = source, segment, name, last_filter
        self.size = segment.raw_length

    @property
    def identity(self) -> Hashable:
        return self._source, self._segment

    def stored_range(self) -> tuple[Source, int, int]:
        return self._source, self._segment.offset, self._segment.stored_length

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except PzkmError as error:
            if error.located:
                raise
            raise _damaged(self._source, self._name(self._segment), error) from None

    def _decode(self, chunk: Chunk, stored: bytes) -> memoryview:
        from pzkm._format import planes

        with self._naming_errors():
            return planes.decode(chunk, stored)

    def pieces(self) -> Iterator[Piece]:
        from pzkm._format import planes

        kind, left = _Stream if self._source.is_remote else _Cursor, self.size
        stream = kind(self._source, self._segment, self._segment.offset)
        with self._naming_errors():
            for chunk, stored in planes.split(stream.read, self.size, self._last_filter):
                left -= chunk.raw_length
                if not left and (stream.at != stream.end or stream.crc != self._segment.crc32):
                    raise PzkmError("its checksum does not match")
                decode = partial(self._decode, chunk, stored)
                yield Encoded(chunk.raw_length, decode) if chunk.raw_length >= _WORTH_A_THREAD else decode()

    def chunks(self) -> Iterator[bytes]:
        def chunk(piece: Piece) -> bytes:
            return bytes(decoded(piece))

        return ordered_map(chunk, zip(self.pieces())) if self.size > CHUNK else map(chunk, self.pieces())

    @cached_property
    def _starts(self) -> tuple[list[int], list[int]]:
        """Where each chunk starts, in the raw bytes and in the file. Only the chunks' headers are read."""
        from pzkm._format import planes

        cursor, done = _Cursor(self._source, self._segment, self._segment.offset), 0
        raw, stored = [], []
        while done < self.size:
            raw.append(done)
            stored.append(cursor.at)
            chunk = planes.read_header(cursor.read, self.size - done, self._last_filter)
            done += chunk.raw_length
            cursor.at += sum(chunk.plane_lengths)
        return raw, stored

    def _chunk(self, number: int) -> memoryview:
        from pzkm._format import planes

        latest = _latest.get(self)
        if latest is None or latest[0] != number:
            cursor = _Cursor(self._source, self._segment, self._starts[1][number])
            latest = number, planes.decode(*next(planes.split(cursor.read, self.size, self._last_filter)))
            _latest.clear()
            _latest[self] = latest
        return latest[1]

    def read_range(self, offset: int, length: int) -> bytes:
        """Decode only the chunks that hold the range."""
        end = min(offset + length, self.size)
        if offset >= end:
            return b""
        if end - offset == self.size:
            return b"".join(self.chunks())
        with self._naming_errors():
            starts = self._starts[0]
            numbers = range(bisect_right(starts, offset) - 1, bisect_right(starts, end - 1))
            return b"".join([self._chunk(n)[max(offset - starts[n], 0) : end - starts[n]] for n in numbers])
