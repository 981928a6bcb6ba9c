"""Reading segments: bounds, checksums and decoding."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise, starmap

from zlib_ng.zlib_ng import crc32

from pzkm._core.blobs import CHUNK, Blob, Span
from pzkm._core.errors import PzkmError, file_error
from pzkm._core.parallel import ordered_map
from pzkm._core.source import Source
from pzkm._format.header import ALIGNMENT, Header
from pzkm.schema.records import Codec, Segment

# Deflate cannot shrink data by more than this.
_MAX_RATIO = 1032

Namer = Callable[[Segment], str]


def bounds_fault(segment: Segment, header: Header, file_size: int) -> str | None:
    """Return what is wrong with one entry of the segment table, if anything is."""
    if segment.offset < header.flatbuffer_length or segment.offset + segment.stored_length > file_size:
        return "lies outside the file's weights"
    if segment.offset % ALIGNMENT:
        return f"is not aligned to {ALIGNMENT} bytes"
    if segment.codec > Codec.PLANES:
        return f"uses codec {segment.codec}, which this pzkm lacks; upgrade pzkm"
    most = segment.stored_length * (1 if segment.codec == Codec.STORED else _MAX_RATIO)
    if segment.raw_length > most or (segment.codec == Codec.STORED and segment.raw_length != most):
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


def open_segment(source: Source, segment: Segment, name: Namer) -> Blob:
    """Return a segment's raw bytes; `name` says whose they are, should they prove damaged."""
    return (_Stored if segment.codec == Codec.STORED else _Compressed)(source, segment, name)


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


class _Compressed(Blob):
    def __init__(self, source: Source, segment: Segment, name: Namer) -> None:
        self._source, self._segment, self._name = source, segment, name
        self.size = segment.raw_length

    @property
    def identity(self) -> Hashable:
        return self._source, self._segment

    def chunks(self) -> Iterator[bytes]:
        from pzkm._format import planes

        at, end = self._segment.offset, self._segment.offset + self._segment.stored_length
        crc = 0

        def read(length: int) -> bytes:
            nonlocal at, crc
            if at + length > end:
                raise PzkmError("a compressed chunk runs past the end of its segment")
            data = self._source.read(at, length)
            at, crc = at + length, crc32(data, crc)
            return data

        left = self.size
        each = ordered_map if self.size > CHUNK else starmap
        try:
            for chunk in each(planes.decode, planes.split(read, self.size)):
                left -= len(chunk)
                if not left and (at != end or crc != self._segment.crc32):
                    raise PzkmError("its checksum does not match")
                yield chunk
        except PzkmError as error:
            if error.located:
                raise
            raise _damaged(self._source, self._name(self._segment), error) from None
