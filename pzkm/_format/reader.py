"""Reading a PzkM file's graph in full."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import cast

from pzkm._core.errors import PzkmError, errors_in_file, quoted
from pzkm._core.parallel import collector_paused
from pzkm._core.source import Source
from pzkm._format import generation2021, header, segments
from pzkm._format.bulk_unpacker import BulkUnpacker
from pzkm._format.codecs import CODECS
from pzkm._format.contents import Contents, constants, reference_faults
from pzkm.schema import records
from pzkm.schema.lazy import LazyTable
from pzkm.schema.unpacker import Unpacker


def read_header(source: Source) -> header.Header:
    return header.parse(source.read(0, min(source.size, header.MAX_HEADER_LENGTH)), source.size)


def check_generation(head: header.Header, model: records.PModel) -> None:
    """Refuse a model that needs a newer reader, or that does not go with its header."""
    if model.format_version != head.major or (model.graph is None) != (not head.major):
        raise PzkmError("the header is damaged: it does not match the graph's format version")
    if lacking := [name for name in model.required_features if name not in header.FEATURES]:
        names = ", ".join(map(quoted, lacking[:5]))
        raise PzkmError(f"the file needs features that this pzkm lacks ({names}); upgrade pzkm")
    if header.BUNDLE in model.required_features and head.minor < header.FEATURES[header.BUNDLE]:
        raise PzkmError("the header is damaged: its format version is too old for a bundle")


class Owners:
    """Gives the words that name the tensors in a segment. The model is searched once, on the first fault."""

    def __init__(self, model: records.PModel) -> None:
        self._model = model

    @cached_property
    def _names(self) -> dict[records.Segment, list[str]]:
        names: dict[records.Segment, list[str]] = {}
        table = self._model.segments
        for what, tensor in constants(self._model):
            if tensor.weights and tensor.weights.segment is not None and tensor.weights.segment < len(table):
                names.setdefault(table[tensor.weights.segment], []).append(what)
        return names

    def __call__(self, segment: records.Segment) -> str:
        first, *rest = self._names.get(segment, [f"the unused segment at byte {segment.offset}"])[:5]
        return f"{first} (and so {', '.join(rest[:3])}{', ...' * len(rest[3:])})" if rest else first


def _features_used(model: records.PModel, has_packed_lists: bool) -> set[str]:
    codecs = {segment.codec for segment in model.segments}
    used = {codec.feature for number, codec in CODECS.items() if number in codecs and codec.feature}
    used |= {header.PACKED_LISTS} if has_packed_lists else set()
    used |= {header.BUNDLE} if model.members else set()
    return used | ({header.TRANSPOSED_SEGMENTS} if model.transposes else set())


def read_root(source: Source, head: header.Header) -> tuple[records.PModel, set[str]]:
    """Return the root table and the features in use, checking the checksum but not what ids and segments refer to."""
    if not head.major:
        generation2021.check_start(source, head)
    flatbuffer = source.read(0, head.flatbuffer_length)
    header.check_graph(head, flatbuffer)
    if head.major:  # first, so that a newer file is not taken for a damaged one
        root = LazyTable(Unpacker(flatbuffer), records.PModel, head.root, source.path or "")
        check_generation(head, cast(records.PModel, root))
    unpacker = BulkUnpacker(flatbuffer)
    try:
        with collector_paused():
            model = unpacker.checked(unpacker.PModel, head.root, 0)
    except PzkmError as error:
        raise error if head.major else PzkmError(f"{error}; the file may be truncated") from None
    if not head.major:
        check_generation(head, model)
        generation2021.tidy(model)
    features = _features_used(model, unpacker.met_packed)
    for name in sorted(features.difference(model.required_features)):
        raise PzkmError(f"the file is damaged: it uses the feature {quoted(name)} without listing it")
    return model, features


def decode(source: Source, head: header.Header) -> Contents:
    """Return the contents, of which as much is checked as `read_root` does."""
    model, features = read_root(source, head)
    contents = Contents(model, source.path)
    contents.files.append(source)
    contents.graph_length, contents.version = head.flatbuffer_length, head.version
    owners = Owners(model)
    transposes = segments.transposes_by_segment(model.transposes, model.segments)
    contents.blobs = [
        segments.open_segment(source, segment, owners, transposes.get(index))
        for index, segment in enumerate(model.segments)
    ]
    contents.compressed = bool(features) or any(segment.codec != records.Codec.STORED for segment in model.segments)
    # These describe the file, and do not pass to one that is written from it.
    model.required_features = model.transposes = ()
    return contents


def structure_faults(model: records.PModel, head: header.Header, file_size: int) -> Iterator[str]:
    yield from reference_faults(model, len(model.segments))
    owners = Owners(model)
    for segment, fault in segments.table_faults(model.segments, head, file_size):
        yield f"the segment of {owners(segment)} {fault}"


def read(source: Source) -> Contents:
    """Return the file's contents with every reference checked. No weight is read."""
    with errors_in_file(source.path):
        head = read_header(source)
        contents = decode(source, head)
        for fault in structure_faults(contents.model, head, source.size):
            raise PzkmError(f"the file is damaged: {fault}")
        return contents
