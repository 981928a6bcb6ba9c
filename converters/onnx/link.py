"""Links: small ONNX files whose external data is a PzkM file (docs/deploy.md).

A link records which PzkM file it was made for in one metadata entry. The entries of a tensor's
`external_data` cannot hold that, since ONNX Runtime refuses keys that it does not know.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from pzkm._core.atomic import replacing
from pzkm._core.blobs import Blob
from pzkm._core.errors import (
    PzkmError,
    SourceChangedError,
    StrPath,
    errors_in_file,
    file_error,
    printable,
    quoted,
    warn_of_file,
)
from pzkm._core.source import FileSource, Source
from pzkm._format import header, reader
from pzkm._format.contents import Contents
from pzkm.converters.onnx import exporter, writer
from pzkm.converters.onnx.data_files import DataFiles, entry
from pzkm.converters.onnx.messages import ENTRY, MESSAGES
from pzkm.converters.onnx.protobuf import MAX_MESSAGE, Values, size_of
from pzkm.converters.onnx.skeleton import LINK_KEY, Reference, Skeleton
from pzkm.schema import records

_MODEL = MESSAGES[records.PModel]


def _fingerprint(source: Source) -> bytes:
    """The header has the file's length and the graph's checksum, which covers the checksums of the weights."""
    return source.read(0, min(source.size, header.LENGTH)).hex().encode()


def _location(source: FileSource, dst: StrPath) -> str:
    """Return the path from the link's folder to the PzkM file, if runtimes will follow it."""
    target, folder = os.path.realpath(source.absolute_path), os.path.realpath(os.path.dirname(dst))
    if entry(dst) in (entry(target), entry(source.absolute_path)):
        raise file_error(dst, "a link cannot replace the file that it links to; choose another name")
    if not target.startswith(os.path.join(folder, "")):
        raise file_error(
            dst,
            f"runtimes look for weights only inside a link's folder, and {printable(target)} is outside it; "
            "write the link beside that file or in a folder above it, or copy the file here",
        )
    location = os.path.relpath(target, folder).replace(os.sep, "/")
    if printable(location) != location or "\\" in location or ".." in location:
        raise file_error(source, "runtimes refuse such a path for weights; rename the file")
    return location


def write(model: Contents | Skeleton, files: Sequence[object], dst: StrPath) -> None:
    """Write an ONNX file that points into the PzkM file. Only weights that must be in the graph are read."""
    source = next((file for file in files if isinstance(file, Source)), None)
    if not isinstance(source, FileSource):
        raise file_error(source, "a link needs a .pzkm file on this machine; convert the model to one first")
    if not isinstance(model, Contents) or not model.graph_length or model.is_2021:
        raise file_error(source, "a link needs a PzkM file of today's format; convert the model to .pzkm first")
    if model.compressed:
        raise file_error(
            source,
            "runtimes cannot read compressed weights; convert it again without --compress, and link to that",
        )
    location, linked = _location(source, dst), []

    def point(reference: Reference, tensor: Values, loadable: bool) -> dict[str, bytes] | None:
        with reference.blob.file_range() as place:
            if place is None or not writer.may_be_external(reference, tensor, loadable):
                return None
        linked.append(reference)
        return writer.place_in(location, place[1], reference.blob.size)

    with errors_in_file(source), replacing(dst) as file:
        parts = writer.assemble(exporter.to_skeleton(model), point)
        if size_of(parts) > MAX_MESSAGE:
            raise PzkmError("ONNX cannot hold this model: even without its large weights it is larger than 2 GiB")
        fields = _MODEL.read(writer.joined(parts))
        # A model that another tool has loaded through a link and saved still has that link's record.
        notes = [item for item in fields.get("metadata_props", ()) if ENTRY.read(item).get("key") != LINK_KEY]
        record = ENTRY.write({"key": LINK_KEY, "value": b"%s %s" % (_fingerprint(source), os.fsencode(location))})
        file.write(_MODEL.write(fields | {"metadata_props": [*notes, record] if linked else notes}))
        if source.changed_file():
            raise SourceChangedError(source.path)
    if linked and os.fstat(source.descriptor).st_nlink > 1:
        warn_of_file(source, "it has several hard links, and onnx.load refuses such a file as external data")


def follow(fields: Values, files: DataFiles) -> bytes | None:
    """If a model with these fields is a link, check its PzkM file, and return the model without the link's record."""
    notes = fields.get("metadata_props", ())
    for item in notes:
        record = ENTRY.read(item)
        fingerprint, _, name = record.get("value", b"").partition(b" ")
        if record.get("key") == LINK_KEY and (location := os.fsdecode(name)) in files.locations:
            files.links[location] = partial(_segments, fingerprint, location)
            _check_if_present(files, fingerprint, location)
            return _MODEL.write(fields | {"metadata_props": [note for note in notes if note != item]})
    return None


def _check(source: Source, fingerprint: bytes, location: str) -> None:
    if _fingerprint(source) != fingerprint:
        raise PzkmError(
            f"it is a link to {quoted(location)}, which has been replaced since; "
            "make the link again with `pzkm convert --link`"
        )


def _check_if_present(files: DataFiles, fingerprint: bytes, location: str) -> None:
    """As with any data file, the graph can be shown without it."""
    with ExitStack() as stack:
        try:
            source = stack.enter_context(files.opened(location))
        except PzkmError:
            return
        _check(source, fingerprint, location)


def _segments(fingerprint: bytes, location: str, source: Source) -> dict[tuple[int, int], Blob]:
    """Return the file's weights by offset and length. Read through these, they are checked against their checksums."""
    _check(source, fingerprint, location)
    contents = reader.read(source)
    pairs = zip(contents.model.segments, contents.blobs, strict=False)
    return {(segment.offset, segment.raw_length): blob for segment, blob in pairs}
