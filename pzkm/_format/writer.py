"""Writing a PzkM file: reserve room for the graph, stream the weights, then fill in the start."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, BinaryIO

from zlib_ng.zlib_ng import crc32

from pzkm._core import progress
from pzkm._core.atomic import replacing
from pzkm._core.blobs import CHUNK, Blob, Bytes, first_equal, whole_units
from pzkm._core.copying import chunks_of, write_all
from pzkm._core.errors import PzkmError, StrPath, errors_in_file
from pzkm._core.parallel import collector_paused, ordered_map
from pzkm._format import header
from pzkm._format.codecs import CODECS, Method, codec_for
from pzkm._format.contents import Contents, name_order, stored_tensors
from pzkm._format.packer import GraphPacker, ListPacker
from pzkm.schema import limits, records
from pzkm.schema.packer import Packer
from pzkm.schema.records import Codec, Segment

if TYPE_CHECKING:
    from pzkm._format.compression import Compression

_SEGMENT = struct.Struct(records.SEGMENT_FORMAT)


class Head:
    """The header and the FlatBuffer, whose last bytes are the segment table."""

    def __init__(
        self,
        model: records.PModel,
        segment_count: int,
        first: Packer | None = None,
        plan: Compression | None = None,
        features: Sequence[str] = (),
    ) -> None:
        complete = copy(model)
        complete.format_version = header.MAJOR
        complete.name_index = name_order(model.tensor_buffer)
        complete.segments = [Segment(0, 0, 0, 0, 0)] * segment_count
        complete.required_features = self._features = [*(plan.features() if plan else ()), *features]
        complete.transposes = plan.transposes if plan else ()
        if plan and plan.lists:
            first = ListPacker(plan.lists)
        # A graph that shares so much that readers would refuse it is written out in full.
        for packer in (first or GraphPacker(), Packer(share=False)):
            try:
                with collector_paused():
                    root = packer.PModel(complete)
            except struct.error:
                if packer.size <= limits.MAX_LENGTH:
                    raise
            if header.LENGTH + packer.size + 8 > limits.MAX_LENGTH:
                raise PzkmError("the graph is larger than 2 GiB even without its weights")
            if packer.expanded <= limits.max_expanded(packer.size):
                break
        self._bytes = bytearray().join([bytes(header.LENGTH), *packer.finished_parts()])
        self.length = len(self._bytes)
        self._root = self.length - root

    def finish(self, segments: Sequence[Segment], file_length: int) -> bytearray:
        table = b"".join([_SEGMENT.pack(*segment) for segment in segments])
        self._bytes[self.length - len(table) :] = table
        with memoryview(self._bytes) as view:
            view[: header.LENGTH] = header.pack(self._root, view[header.LENGTH :], file_length, self._features)
        return self._bytes


def _aligned(offset: int) -> int:
    return offset + -offset % header.ALIGNMENT


def _write_segment(file: BinaryIO, chunks: Iterator[bytes], raw_length: int, codec: int) -> Segment:
    file.write(bytes(-file.tell() % header.ALIGNMENT))
    offset, crc = file.tell(), 0
    for chunk in chunks:
        crc = crc32(chunk, crc)
        file.write(chunk)
    return Segment(offset, file.tell() - offset, raw_length, codec, crc)


def write_stored(file: BinaryIO, blobs: Sequence[Blob], advance: progress.Advance) -> list[Segment]:
    offsets, crcs, end = [], [0] * len(blobs), file.tell()
    for blob in blobs:
        offsets.append(_aligned(end))
        end = offsets[-1] + blob.size

    def padded(at: int) -> Iterator[Bytes]:
        for index, chunk in chunks_of(blobs, advance):
            if at < offsets[index]:
                yield bytes(offsets[index] - at)
            at, crcs[index] = max(at, offsets[index]) + len(chunk), crc32(chunk, crcs[index])
            yield chunk
        yield bytes(end - at)  # up to an empty last segment

    write_all(file, padded(file.tell()), end - file.tell())
    places = zip(offsets, blobs, crcs, strict=True)
    return [Segment(offset, blob.size, blob.size, Codec.STORED, crc) for offset, blob, crc in places]


def write_compressed(
    file: BinaryIO, blobs: Sequence[Blob], methods: Mapping[int, Method], advance: progress.Advance
) -> dict[int, Segment]:
    """Write the blobs whose indices have a method, apart from empty ones."""
    indices = [index for index in methods if blobs[index].size]
    if not indices:
        return {}
    from pzkm._format import planes

    def jobs() -> Iterator[tuple[int, bytes]]:
        for position, run in groupby(chunks_of([blobs[i] for i in indices], advance), itemgetter(0)):
            for chunk in whole_units((bytes(chunk) for _, chunk in run), CHUNK):
                for start in range(0, len(chunk), planes.MAX_CHUNK):
                    yield indices[position], chunk[start : start + planes.MAX_CHUNK]

    def encode(index: int, chunk: bytes) -> tuple[int, bytes]:
        return index, planes.encode(chunk, methods[index])

    written = {}
    for index, encoded in groupby(ordered_map(encode, jobs(), ahead=3), key=lambda result: result[0]):
        blob, codec = blobs[index], codec_for(methods[index].filter)
        segment = _write_segment(file, (chunk for _, chunk in encoded), blob.size, codec)
        if segment.stored_length >= blob.size and not CODECS[codec].feature:  # a feature is listed by now
            file.seek(segment.offset)
            segment = _write_segment(file, blob.chunks(), blob.size, Codec.STORED)
            file.truncate()
        written[index] = segment
    return written


def write(contents: Contents, path: StrPath, *, compress: bool = False) -> None:
    blobs = contents.blobs
    with errors_in_file(contents.path), replacing(path) as file:
        for blob in blobs:
            blob.check()
        first, plan = first_equal(blobs), None
        if compress:
            from pzkm._format.compression import Compression

            plan = Compression(blobs, first, stored_tensors(contents.model), contents.model)
            first = plan.stored
        head = Head(contents.model, len(blobs), plan=plan)
        distinct = list(dict.fromkeys(first))
        file.seek(head.length)
        with progress.task("Writing", sum(blobs[index].size for index in distinct)) as advance:
            methods = {index: plan.method(index) for index in distinct} if plan else {}
            written = write_compressed(file, blobs, methods, advance)
            rest = [index for index in distinct if index not in written]
            written |= zip(rest, write_stored(file, [blobs[index] for index in rest], advance), strict=True)
        start = head.finish([written[index] for index in first], file.tell())
        file.seek(0)
        file.write(start)


class VirtualFile:
    """A model as an uncompressed PzkM file that exists only as it is read. Its segment CRCs are 0."""

    def __init__(self, contents: Contents, packer: Packer | None = None) -> None:
        self._contents = contents
        head = Head(contents.model, len(contents.blobs), packer)
        self.size = head.length
        self._offsets = []
        segments = []
        for blob in contents.blobs:
            offset = _aligned(self.size)
            self._offsets.append(offset)
            segments.append(Segment(offset, blob.size, blob.size, Codec.STORED, 0))
            self.size = offset + blob.size
        if self.size >= 2**53:
            raise PzkmError("its weights claim an impossible size")
        self.head = bytes(head.finish(segments, self.size))

    def read(self, offset: int, length: int) -> Iterator[bytes]:
        """Yield a range of the file, cut short at its end. Only the weights in the range are read."""
        end = min(offset + length, self.size)
        for at, chunk in self._pieces(offset):
            if part := chunk[max(offset - at, 0) : end - at]:
                yield part
            if at + len(chunk) >= end:
                return

    def _pieces(self, offset: int) -> Iterator[tuple[int, bytes]]:
        yield 0, self.head
        blobs = self._contents.blobs
        first = max(bisect_right(self._offsets, offset) - 1, 0)
        at = self._offsets[first] if first else len(self.head)
        for index in range(first, len(blobs)):
            yield at, bytes(self._offsets[index] - at)
            at = self._offsets[index]
            for chunk in blobs[index].chunks():
                yield at, chunk
                at += len(chunk)
