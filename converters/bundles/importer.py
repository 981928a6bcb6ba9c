"""From a folder's files to members: each model gets a graph, and its weights are cut out of the files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from pzkm._core.blobs import CHUNK, Blob, Span, digest
from pzkm._core.errors import PzkmError, SourceChangedError, printable, warn_of_file
from pzkm._core.source import Source
from pzkm._core.spool import Spool
from pzkm._format import reader
from pzkm._format.bundle import BundleReader, Member, Piece
from pzkm._format.bundle_writer import graph_file
from pzkm._format.contents import Contents
from pzkm.converters.bundles.folder import Folder, FolderFile
from pzkm.converters.bundles.member_file import Varints
from pzkm.converters.onnx import reader as onnx_read
from pzkm.converters.onnx.importer import Importer
from pzkm.converters.onnx.varints import Decoded
from pzkm.converters.sniff import source_format
from pzkm.schema.records import MemberKind

_MODEL_ENDINGS = (".onnx", ".pzkm", ".pmodelmeta")


class _Rest(Blob):
    """A file without its pieces."""

    def __init__(self, file: Source, pieces: Sequence[Piece]) -> None:
        self._file, self._pieces = file, pieces
        self.size = file.size - sum(piece.length for piece in pieces)

    def chunks(self) -> Iterator[bytes]:
        at, held = 0, bytearray()
        for offset, length in (*(piece[:2] for piece in self._pieces), (self._file.size, 0)):
            for chunk in self._file.chunks(at, offset - at):
                held += chunk
                if len(held) >= CHUNK:
                    yield bytes(held)
                    held.clear()
            at = offset + length
        if held:
            yield bytes(held)


def _apart(pieces: Sequence[Piece]) -> list[Piece]:
    """Return the pieces in order, without those that overlap an earlier one."""
    kept: list[Piece] = []
    for piece in sorted(pieces, key=lambda piece: (piece.offset, -piece.length)):
        if not kept or piece.offset >= kept[-1].offset + kept[-1].length:
            kept.append(piece)
    return kept


def _read_model(file: FolderFile) -> tuple[int, Contents | None]:
    """Return the kind of a file that is named like a model, and its contents unless it is to be stored whole."""
    format = source_format(file)
    if format == "onnx":
        kind, contents = MemberKind.ONNX, Importer(onnx_read.read(file), read_weights=True).run()
        contents.model.create_time = None  # so that equal folders give equal bundles
    elif format != "pzkm":
        raise PzkmError("it is text, not a binary model")
    elif BundleReader.of(file):
        raise PzkmError("it is a bundle itself")
    else:
        kind, contents = MemberKind.PZKM, reader.read(file)
    for blob in contents.blobs:
        blob.check()
    return kind, None if contents.compressed or contents.is_2021 else contents


class FolderImporter:
    """The members' bytes stay in the folder's files, apart from the graphs, which go to a temporary file."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._pieces: dict[Source, dict[tuple[int, int, int], Piece]] = defaultdict(dict)

    @cached_property
    def _graphs(self) -> Spool:
        return Spool()

    def members(self) -> list[Member]:
        files = self._folder.files
        members = {
            name: Member(name, file.size, Span(file, 0, file.size), executable=file.executable)
            for name, file in sorted(files.items())
        }
        for name, member in members.items():
            if name.lower().endswith(_MODEL_ENDINGS):
                self._add_model(member, files[name])
        for name, member in members.items():
            if found := self._pieces.get(files[name]):
                member.pieces = _apart(list(found.values()))
                member.rest = _Rest(files[name], member.pieces)
        return list(members.values())

    def _add_model(self, member: Member, file: FolderFile) -> None:
        try:
            member.kind, contents = _read_model(file)
        except SourceChangedError:
            raise
        except PzkmError as error:
            cause = str(error).removeprefix(f"{printable(file.path)}: ")
            warn_of_file(file, f"it is kept as a plain file, not as a model: {cause}")
            return
        if contents is not None:
            member.graph = self._graphs.add([graph_file(contents.model)])
            member.weights = list(map(self._cut_out, contents.blobs))
            member.data_files = sorted(set(file.neighbours))

    def _cut_out(self, weight: Blob) -> Blob:
        """Make a weight a piece of its file. Return it, or an earlier one of the very same bytes."""
        if not weight.size or (place := weight.stored_range()) is None:
            return weight
        source, offset, length = place
        piece = Piece(offset, length, weight, weight.element.onnx if isinstance(weight, Decoded) else 0)
        if piece.varint_type and not _has_shortest_varints(piece, source):
            return weight
        return self._pieces[source].setdefault((offset, length, piece.varint_type), piece).blob


def _has_shortest_varints(piece: Piece, file: Source) -> bool:
    try:
        return digest(Varints(piece, ""), "sha256") == digest(Span(file, piece.offset, piece.length), "sha256")
    except PzkmError:  # not even as long
        return False
