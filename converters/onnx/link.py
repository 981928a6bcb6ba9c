"""Links: small ONNX files whose external data is a PzkM file (docs/deploy.md).

A link records which PzkM file it was made for in one metadata entry. The entries of a tensor's
`external_data` cannot hold that, since ONNX Runtime refuses keys that it does not know.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from pzkm._core.atomic import Draft, publish_set, replacing, writing
from pzkm._core.blobs import Blob
from pzkm._core.errors import (
    PzkmError,
    SourceChangedError,
    StrPath,
    errors_in_file,
    file_error,
    listed,
    option,
    printable,
    quoted,
    warn_of_file,
)
from pzkm._core.links import LINK_KEY, Link, entry, fingerprint, links_to, refuse_to_break, set_aside
from pzkm._core.locks import publishing, scratch_folder
from pzkm._core.source import FileSource, Source
from pzkm._format import reader
from pzkm._format.bundle import BundleReader
from pzkm._format.contents import Contents
from pzkm.converters.bundles.paths import MemberSource
from pzkm.converters.onnx import exporter, writer
from pzkm.converters.onnx.data_files import DataFiles
from pzkm.converters.onnx.link_check import with_check, without_check
from pzkm.converters.onnx.messages import ENTRY, MESSAGES, to_bytes, to_text
from pzkm.converters.onnx.protobuf import MAX_MESSAGE, Values, size_of
from pzkm.converters.onnx.skeleton import Reference, Skeleton
from pzkm.schema import records

_MODEL = MESSAGES[records.PModel]
# In a link to a bundle, this entry has the path of the model.
_MEMBER_KEY = b"pzkm.member"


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
    return os.path.relpath(target, folder).replace(os.sep, "/")


def write(model: Contents | Skeleton, files: Sequence[object], dst: StrPath) -> None:
    """Write an ONNX file that points into the PzkM file. Only weights that must be in the graph are read."""
    source, member = next((file for file in files if isinstance(file, Source)), None), None
    if isinstance(source, MemberSource) and source.member.graph is not None:
        member, source = source.member.path, source.bundle.source
    if not isinstance(source, FileSource):
        raise file_error(source, "a link needs a .pzkm file on this machine; convert the model to one first")
    if not isinstance(model, Contents) or not model.graph_length or model.is_2021:
        raise file_error(source, "a link needs a PzkM file of today's format; convert the model to .pzkm first")
    if model.compressed:
        raise file_error(
            source,
            "runtimes cannot read compressed weights; "
            + (
                f"unpack the bundle with {option('link', True)}, which decompresses it"
                if member
                else f"convert it again without {option('compress', True)}, and link to that"
            ),
        )
    location = _location(source, dst)
    with errors_in_file(source), replacing(dst) as file:
        file.write(link := serialized(model, source, location, member))
        if source.changed_file():
            raise SourceChangedError(source.path)
    if LINK_KEY in link and os.fstat(source.descriptor).st_nlink > 1:
        warn_of_file(source, "it has several hard links, and onnx.load refuses such a file as external data")


def _without_records(fields: Values) -> Values:
    notes = fields.get("metadata_props", ())
    kept = [item for item in notes if ENTRY.read(item).get("key") not in (LINK_KEY, _MEMBER_KEY)]
    return without_check(fields) | {"metadata_props": kept}


def serialized(model: Contents, source: Source, location: str, member: str | None = None) -> bytes:
    """Return the link to a model in the PzkM file `source`, which runtimes will find at `location`."""
    if printable(location) != location or "\\" in location or ".." in location:
        raise file_error(source, "runtimes refuse such a path for weights; rename the file")
    linked = []

    def point(reference: Reference, tensor: Values, loadable: bool) -> dict[str, bytes] | None:
        with reference.blob.file_range() as place:
            if place is None or not writer.may_be_external(reference, tensor, loadable):
                return None
        linked.append(reference)
        return writer.place_in(location, place[1], reference.blob.size)

    parts = writer.assemble(exporter.to_skeleton(model), point)
    if size_of(parts) > MAX_MESSAGE:
        raise PzkmError("ONNX cannot hold this model: even without its large weights it is larger than 2 GiB")
    # A model that another tool has loaded through a link and saved still has that link's records and check.
    fields = _without_records(_MODEL.read(writer.joined(parts)))
    if not linked:
        return _MODEL.write(fields)
    values = {LINK_KEY: b"%s %s" % (fingerprint(source), os.fsencode(location)), _MEMBER_KEY: to_bytes(member or "")}
    notes = [ENTRY.write({"key": key, "value": value}) for key, value in values.items() if value]
    return _MODEL.write(with_check(fields, source, location) | {"metadata_props": fields["metadata_props"] + notes})


def _fields(link: Link) -> Values:
    with closing(FileSource(link.path)) as file:
        return _MODEL.read(file.read(0, file.size))


def _renewed(link: Link, path: StrPath) -> bytes | None:
    """Return the link as it would be made for the PzkM file at `path`, unless that lacks the link's model."""
    notes = {note.get("key"): note.get("value") for note in map(ENTRY.read, _fields(link).get("metadata_props", ()))}
    member = to_text(notes.get(_MEMBER_KEY) or b"")
    with errors_in_file(path), closing(FileSource(path)) as source:
        bundle = BundleReader.of(source)
        if bundle is None:
            return None if member else serialized(reader.read(source), source, link.location)
        if member not in bundle.records or bundle.records[member].graph is None:
            return None
        return serialized(bundle.contents(member), source, link.location, member)


def _is_unedited(link: Link, path: StrPath) -> bool:
    with suppress(PzkmError):
        return without_check(_fields(link)) == without_check(_MODEL.read(_renewed(link, path) or b""))
    return False


@contextmanager
def renewing(dst: StrPath, *, compress: bool) -> Iterator[StrPath]:
    """Yield where to write the PzkM file that replaces `dst`. The links to `dst` are then made anew.

    They are out of the way from before the file is replaced, so none ever meets a file that it was not made for.
    """
    if not (links := links_to(dst)):
        yield dst
        return
    if compress:
        refuse_to_break(dst, links, ", and runtimes cannot read compressed weights")
    renewed = [] if compress else [link for link in links if _is_unedited(link, dst)]
    edited = [link for link in links if link not in renewed]
    refuse_to_break(dst, edited, ", and a new link would lose the changes made to that one")
    folder, name = os.path.split(os.path.abspath(dst))
    with writing(dst), scratch_folder(folder) as scratch, ExitStack() as stack:
        yield (new := os.path.join(scratch, name))
        drafts = []
        for link in renewed:
            if (data := _renewed(link, new)) is None:
                refuse_to_break(dst, [link], ", and the new file does not have that link's model")
                continue
            drafts.append(draft := stack.enter_context(Draft(link.path)))
            draft.file.write(data)
            draft.finish()
        with publishing(os.fspath(dst)), set_aside(links):
            publish_set(scratch, folder, [name], [])
            for draft in drafts:
                draft.publish()
    if drafts:
        warn_of_file(dst, f"its links now give the new model: {listed(draft.path for draft in drafts)}")


def follow(fields: Values, files: DataFiles) -> bytes | None:
    """If a model with these fields is a link, check its PzkM file, and return it without the link's additions."""
    for item in fields.get("metadata_props", ()):
        record = ENTRY.read(item)
        recorded, _, name = record.get("value", b"").partition(b" ")
        if record.get("key") == LINK_KEY and (location := os.fsdecode(name)) in files.locations:
            files.links[location] = partial(_segments, recorded, location)
            _check_if_present(files, recorded, location)
            return _MODEL.write(_without_records(fields))
    return None


def _check(source: Source, recorded: bytes, location: str) -> None:
    if fingerprint(source) != recorded:
        raise PzkmError(
            f"it is a link to {quoted(location)}, which has been replaced since; "
            f"make the link again: convert that file with {option('link', True)}"
        )


def _check_if_present(files: DataFiles, recorded: bytes, location: str) -> None:
    """As with any data file, the graph can be shown without it."""
    with ExitStack() as stack:
        try:
            source = stack.enter_context(files.opened(location))
        except PzkmError:
            return
        _check(source, recorded, location)


def _segments(recorded: bytes, location: str, source: Source) -> dict[tuple[int, int], Blob]:
    """Return the file's weights by offset and length. Read through these, they are checked against their checksums."""
    _check(source, recorded, location)
    contents = reader.read(source)
    pairs = zip(contents.model.segments, contents.blobs, strict=False)
    return {(segment.offset, segment.raw_length): blob for segment, blob in pairs}
