"""Reading a bundle: a PzkM file that holds a folder of models and other files (docs/format.md)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pzkm._core import elements
from pzkm._core.blobs import Blob
from pzkm._core.errors import PzkmError, UnknownNameError, errors_in_file, printable, quoted, suggest
from pzkm._core.source import Source
from pzkm._format import header, reader, segments
from pzkm._format.contents import Contents, reference_faults
from pzkm._format.member_paths import check_paths
from pzkm.schema import limits, records
from pzkm.schema.records import Codec, MemberKind

_MOST_LISTED = 20


class Piece(NamedTuple):
    """The schema's `Piece`, with its segment as a blob."""

    offset: int
    length: int
    blob: Blob
    varint_type: int = 0


@dataclass(slots=True)
class Member:
    """The schema's `Member`, with segments as blobs and other members by their paths."""

    path: str
    size: int
    rest: Blob
    pieces: Sequence[Piece] = ()
    executable: bool = False
    kind: int = MemberKind.FILE
    graph: Blob | None = None
    weights: Sequence[Blob] = ()
    data_files: Sequence[str] = ()


def read_graph(graph: Blob, weight_count: int) -> Contents:
    """Return a member's graph with every reference checked, and as yet no blobs."""
    source = Source(bytes(graph.read()))
    head = reader.read_header(source)
    contents = reader.decode(source, head)
    if not head.major or contents.model.segments or contents.model.members:
        raise PzkmError("the file is damaged: the member's graph is not a graph alone")
    for fault in reference_faults(contents.model, weight_count):
        raise PzkmError(f"the file is damaged: {fault}")
    return contents


def _member_fault(member: records.Member, root: records.PModel) -> str | None:
    table, graph = root.segments, [] if member.graph is None else [member.graph]
    if max([member.rest, *graph, *member.weights, *(piece.segment for piece in member.pieces)]) >= len(table):
        return "refers to a segment that does not exist"
    if max(member.data_files, default=0) >= len(root.members):
        return "has a data file that does not exist"
    if member.kind not in ((MemberKind.ONNX, MemberKind.PZKM) if graph else (MemberKind.FILE, MemberKind.PZKM)):
        return "is of a kind that does not fit it"
    if graph and table[graph[0]].raw_length > limits.MAX_LENGTH:
        return "has a graph of an impossible length"
    end, length = 0, table[member.rest].raw_length
    for piece in member.pieces:
        if piece.offset < end:
            return "has pieces that overlap"
        if not _fits(piece, table[piece.segment].raw_length):
            return "has a piece that does not fit its segment"
        end, length = piece.offset + piece.length, length + piece.length
    return None if end <= length == member.length else "has parts that do not add up to its length"


def _fits(piece: records.Piece, raw_length: int) -> bool:
    if not piece.varint_type:
        return piece.length == raw_length
    element = elements.BY_ONNX.get(piece.varint_type)
    if element is None or "int" not in element.field:
        return False
    return raw_length % element.nbytes(1) == 0 and piece.length <= 10 * raw_length


class BundleReader:
    """An open bundle, whose tables have been checked. Closing it closes `source`."""

    def __init__(self, source: Source, head: header.Header, root: records.PModel) -> None:
        self.source, self.head, self.root = source, head, root
        #: By path, in the file's order.
        self.records = {member.path or "": member for member in root.members}
        self._transposes = segments.transposes_by_segment(root.transposes, root.segments)

    @classmethod
    def of(cls, source: Source) -> BundleReader | None:
        """Return the bundle in `source`, or None if it holds anything else. Only the list of members is read."""
        with errors_in_file(source):
            if not header.may_be_bundle(source.read(0, min(source.size, header.MAX_HEADER_LENGTH))):
                return None
            head = reader.read_header(source)
            root, _ = reader.read_root(source, head)
            if header.BUNDLE not in root.required_features:
                return None
            check_paths([member.path or "" for member in root.members])
            for segment, fault in segments.table_faults(root.segments, head, source.size):
                raise PzkmError(f"the file is damaged: the segment at byte {segment.offset} {fault}")
            for member in root.members:
                if cause := _member_fault(member, root):
                    raise PzkmError(f"the file is damaged: the member {quoted(member.path)} {cause}")
            return cls(source, head, root)

    def duplicate(self) -> BundleReader:
        return BundleReader(self.source.duplicate(), self.head, self.root)

    def close(self) -> None:
        self.source.close()

    @property
    def models(self) -> list[str]:
        return [path for path, member in self.records.items() if member.kind != MemberKind.FILE]

    def name_of(self, path: str) -> str:
        """Return what to call a member in a message."""
        return f"{self.source.path}/{path}" if self.source.path else path

    def _is_compressed(self, indices: Sequence[int]) -> bool:
        return any(self.root.segments[index].codec != Codec.STORED or index in self._transposes for index in indices)

    @property
    def compressed(self) -> bool:
        """Whether it was written with compression. What only unpacking needs is always compressed."""
        return any(
            self._is_compressed([member.rest] if member.graph is None else [member.graph, *member.weights])
            for member in self.root.members
            if member.graph is not None or not member.pieces
        )

    def _record(self, path: str) -> records.Member:
        if path not in self.records:
            with errors_in_file(self.source):
                raise UnknownNameError(f"the bundle has no member {quoted(path)}{suggest(path, self.records)}")
        return self.records[path]

    def _blob(self, index: int, name: segments.Namer) -> Blob:
        return segments.open_segment(self.source, self.root.segments[index], name, self._transposes.get(index))

    def member(self, path: str) -> Member:
        record = self._record(path)

        def blob(index: int) -> Blob:
            return self._blob(index, lambda _: f"the member {quoted(path)}")

        return Member(
            path,
            record.length,
            blob(record.rest),
            [Piece(offset, length, blob(index), varints) for offset, length, index, varints in record.pieces],
            record.executable,
            record.kind,
            None if record.graph is None else blob(record.graph),
            list(map(blob, record.weights)),
            [self.root.members[index].path or "" for index in record.data_files],
        )

    def members(self) -> Iterator[Member]:
        return map(self.member, self.records)

    def spare_blobs(self) -> Iterator[Blob]:
        """Yield the segments that are no member's rest, graph or weight."""
        used = {index for member in self.root.members for index in (member.rest, member.graph, *member.weights)}
        for index in range(len(self.root.segments)):
            if index not in used:
                yield self._blob(index, lambda segment: f"the segment at byte {segment.offset}")

    def contents(self, path: str) -> Contents:
        """Return a member that has a graph, as `reader.read` does a file. No weight is read."""
        record = self._record(path)
        assert record.graph is not None
        with errors_in_file(self.name_of(path)):
            graph = self._blob(record.graph, lambda _: f"the graph of {quoted(path)}")
            contents = read_graph(graph, len(record.weights))
        contents.model.segments = [self.root.segments[index] for index in record.weights]
        owners = reader.Owners(contents.model)
        contents.blobs = [self._blob(i, lambda at: f"{owners(at)} of {quoted(path)}") for i in record.weights]
        contents.path, contents.files = self.name_of(path), []
        contents.compressed = self._is_compressed(record.weights)
        return contents

    def only_model(self) -> str:
        """Return the path of the bundle's model. If it has none or several, raise an error that lists them."""
        models = self.models
        if len(models) == 1:
            return models[0]
        choices = "".join(f"\n  {printable(self.name_of(path))}" for path in models[:_MOST_LISTED])
        if more := len(models[_MOST_LISTED:]):
            choices += f"\n  and {more:,} more, which `pzkm info` lists"
        with errors_in_file(self.source):
            raise PzkmError(
                f"this is a bundle of {len(models):,} models; name one of them:{choices}"
                if models
                else "this bundle has no model"
            )
