"""Where an open model's records and bytes come from: a mapped file, or a graph that was read in full."""

from __future__ import annotations

import mmap
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, SourceChangedError, errors_in_file, file_error
from pzkm._core.source import FileSource, ModelLike, Source
from pzkm._format import header, reader, segments, values
from pzkm._format.contents import Contents
from pzkm._format.unpacker import PlacingUnpacker
from pzkm.converters.bundles.paths import model_in, open_file
from pzkm.schema import records
from pzkm.schema.lazy import LazyTable

T = TypeVar("T")


def _map(source: FileSource) -> memoryview:
    """Map a file. The mapping lasts until this view, and every array cut from it, is gone."""
    try:
        return memoryview(mmap.mmap(source.descriptor, source.size, access=mmap.ACCESS_READ))
    except (OSError, ValueError) as error:
        raise file_error(source.path, f"cannot map the file: {error}") from error


class Storage(ABC):
    path: str
    model: records.PModel
    _source: Source
    closed = False
    is_2021 = False

    @abstractmethod
    def _bytes(self, weights: records.Weights, what: str) -> Any: ...

    @abstractmethod
    def close(self) -> None: ...

    def changed_data_file(self) -> str | None:
        return None

    def duplicate_source(self) -> Source:
        """Return the bytes that the model was opened from, for a function that reads it anew."""
        self._check_open()
        if path := self.changed_data_file():
            raise SourceChangedError(path)
        return self._source.duplicate()

    def search(self, name: str) -> list[int] | None:
        """Return the ids of the main graph's tensors of that name, or None if there is no index."""
        return None

    def _check_open(self) -> None:
        if self.closed:
            raise file_error(self.path, "the model is closed")

    def record(self, items: Sequence[T], position: int) -> T:
        """Return an item of one of the model's lists, which may not be decoded yet."""
        self._check_open()
        return items[position]

    def array(self, constant: records.Tensor | records.SparseTensor, what: str) -> Array:
        self._check_open()
        self._source.check_readable()
        with errors_in_file(self.path):
            return values.array_of(constant, self._bytes, what)


class Mapped(Storage):
    """A PzkM file, of which only what is asked for is decoded."""

    def __init__(self, source: FileSource, head: header.Header) -> None:
        self.path, self._source, self._head = source.path, source, head
        self._file = _map(source)
        self._view = self._file[: head.flatbuffer_length]
        self._unpacker = PlacingUnpacker(self._view)
        self._root = LazyTable(self._unpacker, records.PModel, head.root, self.path)
        self.model = cast(records.PModel, self._root)
        reader.check_generation(head, self.model)
        self._transposes = segments.transposes_by_segment(self.model.transposes, self.model.segments)

    def search(self, name: str) -> list[int] | None:
        index = self.model.name_index
        if len(index) != len(self.model.tensor_buffer):
            return None
        try:
            wanted = name.encode("utf-8", "surrogateescape")
        except UnicodeEncodeError:
            return []
        name_at = self._root.strings_in_order("tensor_buffer", "name", "name_index")

        def equal_ones() -> list[int]:
            first = last = bisect_left(range(len(index)), wanted, key=name_at)
            while last < len(index) and name_at(last) == wanted:
                last += 1
            return [index[place] for place in range(first, last)]

        with errors_in_file(self.path):
            return self._unpacker.checked(equal_ones)

    def _bytes(self, weights: records.Weights, what: str) -> Any:
        if weights.segment is None:
            at = self._unpacker.places.get(id(weights.buffer))
            return weights.buffer if at is None else self._view[at : at + len(weights.buffer)]
        if weights.segment >= len(self.model.segments):
            raise PzkmError(f"the file is damaged: {what} refers to a segment that does not exist")
        segment = self.model.segments[weights.segment]
        if fault := segments.bounds_fault(segment, self._head, self._source.size):
            raise PzkmError(f"the file is damaged: the segment of {what} {fault}")
        transpose = self._transposes.get(weights.segment)
        if segment.codec == records.Codec.STORED and transpose is None:
            return self._file[segment.offset : segment.offset + segment.raw_length]
        return memoryview(segments.open_segment(self._source, segment, lambda _: what, transpose).read()).toreadonly()

    def close(self) -> None:
        self.closed = True
        self._view.release()
        self._file.release()
        self._source.close()


class Loaded(Storage):
    """A model whose graph was read in full. Weights that lie in a file as they are, are still mapped."""

    def __init__(self, contents: Contents, source: Source) -> None:
        self.path, self.model, self.is_2021 = contents.path or "", contents.model, contents.is_2021
        self._contents, self._source = contents, source
        self._mappings: dict[str, memoryview] = {}

    def _bytes(self, weights: records.Weights, what: str) -> Any:
        blob = self._contents.blob(weights)
        with blob.file_range() as place:
            if place is None or not blob.size:
                return memoryview(blob.read()).toreadonly()
            source, offset = place
            if source.path not in self._mappings:
                if len(self._mappings) > 64:  # each holds a file open
                    self._mappings.clear()
                self._mappings[source.path] = _map(source)
        return self._mappings[source.path][offset : offset + blob.size]

    def changed_data_file(self) -> str | None:
        from pzkm.converters.formats import changed_file

        return changed_file(file for file in self._contents.files if file is not self._source)

    def close(self) -> None:
        self.closed = True
        self._mappings.clear()
        self._contents.close()


def _check_all(contents: Contents) -> None:
    for blob in {blob.identity: blob for blob in contents.blobs}.values():
        blob.verify()


def open_storage(model: ModelLike, verify: bool) -> Storage:
    source = model_in(open_file(model))
    try:
        with errors_in_file(source):
            start = source.read(0, min(source.size, header.MAX_HEADER_LENGTH))
            if isinstance(source, FileSource) and start[4:12] == header.IDENTIFIER + header.MAGIC:
                if verify:
                    _check_all(reader.read(source))
                return Mapped(source, header.parse(start, source.size))
            from pzkm.converters.formats import read_source

            opened = read_source(source)
            contents = opened.contents(read_weights=False)
            if opened.format == "onnx":
                contents.model.create_time = None
            if verify:
                _check_all(contents)
            return Loaded(contents, source)
    except BaseException:
        source.close()
        raise
