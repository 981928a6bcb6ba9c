"""Writing a bundle. Equal bytes are stored once, whichever members hold them."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import BinaryIO

from zlib_ng.zlib_ng import crc32

from pzkm._core import progress
from pzkm._core.atomic import replacing
from pzkm._core.blobs import CHUNK, Blob, Bytes, digest, expect, first_equal
from pzkm._core.copying import write_all
from pzkm._core.errors import StrPath, errors_in_file
from pzkm._format import header
from pzkm._format.bundle import Member, read_graph
from pzkm._format.codecs import Method
from pzkm._format.contents import stored_tensors
from pzkm._format.member_paths import check_paths
from pzkm._format.writer import Head, write_compressed, write_stored
from pzkm.schema import records
from pzkm.schema.records import Codec, Segment

_ANY_BYTES = Method(repeats=True)


def graph_file(model: records.PModel) -> bytes:
    """Return a model as the PzkM file without segments that is a member's `graph`."""
    head = Head(model, 0)
    return bytes(head.finish([], head.length))


class _Table:
    """The root table for some members, and the blob of each entry in its segment table."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.blobs: list[Blob] = []
        self._indices: dict[Hashable, int] = {}
        self._members = members
        positions = {member.path: position for position, member in enumerate(members)}
        listed = [
            records.Member(
                member.path,
                member.size,
                self._index(member.rest),
                [records.Piece(at, length, self._index(blob), varints) for at, length, blob, varints in member.pieces],
                member.executable,
                member.kind,
                None if member.graph is None else self._index(member.graph),
                list(map(self._index, member.weights)),
                [positions[path] for path in member.data_files],
            )
            for member in members
        ]
        self.root = records.PModel(graph=records.Graph(), members=listed)

    def _index(self, blob: Blob) -> int:
        index = self._indices.setdefault(blob.identity, len(self.blobs))
        if index == len(self.blobs):
            self.blobs.append(blob)
        return index

    def tensors(self) -> Iterator[tuple[int, records.Tensor]]:
        """Yield each model's large constants after their segments, with one graph in memory at a time."""
        for member, record in zip(self._members, self.root.members, strict=True):
            if member.graph is not None:
                model = read_graph(member.graph, len(member.weights)).model
                yield from ((record.weights[index], tensor) for index, tensor in stored_tensors(model))

    def only_for_unpacking(self) -> list[int]:
        """Return the segments that hold what is left of models and data files once their weights are taken out."""
        members = self.root.members
        rests = {member.rest for member in members if member.graph is not None or member.pieces}
        return sorted(rests.difference(index for member in members for index in member.weights))


def _start(blob: Blob) -> bytes:
    """Unlike `Blob.sample`, this is the same for equal bytes however they are stored."""
    return blob.read_range(0, 256)


def _write_distinct(file: BinaryIO, blobs: Sequence[Blob], advance: progress.Advance) -> list[Segment]:
    """Store each blob as it is, unless an equal one has been stored.

    A blob is hashed only if another has its size and start. It is read twice only if that other then proves to differ.
    """
    sizes = Counter(blob.size for blob in blobs)
    looks = [(blob.size, _start(blob) if blob.size > CHUNK and sizes[blob.size] > 1 else b"") for blob in blobs]
    alike, met = Counter(looks), set()
    by_digest: dict[bytes, Segment] = {}
    written: list[Segment] = []

    def chunks(at: int) -> Iterator[Bytes]:
        for blob, look in zip(blobs, looks, strict=True):
            content, state, known = blob.chunks(), None, b""
            if alike[look] > 1 and blob.size <= CHUNK:
                content = iter([data := b"".join(content)])
                known = hashlib.sha256(data).digest()
            elif look in met:
                known = digest(blob, "sha256")
            elif alike[look] > 1:
                met.add(look)
                state = hashlib.sha256()
            if known in by_digest:
                written.append(by_digest[known])
                advance(blob.size)
                continue
            yield (padding := bytes(-at % header.ALIGNMENT))
            offset, crc = at + len(padding), 0
            for chunk in content:
                crc = crc32(chunk, crc)
                if state:
                    state.update(chunk)
                advance(len(chunk))
                yield chunk
            written.append(Segment(offset, blob.size, blob.size, Codec.STORED, crc))
            if key := state.digest() if state else known:
                by_digest[key] = written[-1]
            at = offset + blob.size

    expect(blobs)
    write_all(file, chunks(file.tell()), sum(blob.size for blob in blobs))
    return written


def _write_plain(file: BinaryIO, table: _Table) -> tuple[Head, list[Segment]]:
    blobs, head = table.blobs, Head(table.root, len(table.blobs), features=[header.BUNDLE])
    rests = table.only_for_unpacking()
    first = {rests[i]: rests[same] for i, same in enumerate(first_equal([blobs[i] for i in rests], _start))}
    file.seek(head.length)
    with progress.task("Writing", sum(blob.size for blob in blobs)) as advance:
        written = write_compressed(file, blobs, dict.fromkeys(first.values(), _ANY_BYTES), advance)
        others = [index for index in range(len(blobs)) if first.get(index, index) == index and index not in written]
        written |= zip(others, _write_distinct(file, [blobs[index] for index in others], advance), strict=True)
    return head, [written[first.get(index, index)] for index in range(len(blobs))]


def _write_compact(file: BinaryIO, table: _Table) -> tuple[Head, list[Segment]]:
    from pzkm._format.compression import Compression

    blobs = table.blobs
    plan = Compression(blobs, first_equal(blobs, _start), table.tensors())
    head = Head(table.root, len(blobs), plan=plan, features=[header.BUNDLE])
    methods = {index: plan.methods.get(index, _ANY_BYTES) for index in plan.stored}
    file.seek(head.length)
    with progress.task("Writing", sum(blobs[index].size for index in methods)) as advance:
        written = write_compressed(file, blobs, methods, advance)
        empty = [index for index in methods if index not in written]
        written |= zip(empty, write_stored(file, [blobs[index] for index in empty], advance), strict=True)
    return head, [written[index] for index in plan.stored]


def write(members: Sequence[Member], path: StrPath, *, compress: bool = False) -> None:
    with errors_in_file(path):
        check_paths([member.path for member in members])
    table = _Table(sorted(members, key=lambda member: member.path))
    with replacing(path) as file:
        head, segments = (_write_compact if compress else _write_plain)(file, table)
        start = head.finish(segments, file.tell())
        file.seek(0)
        file.write(start)
