"""The bytes of a tensor whose data is external."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from pzkm._core.blobs import Blob, Span, digest
from pzkm._core.errors import PzkmError, quoted
from pzkm._core.source import FileSource, Source
from pzkm.converters.onnx.data_files import DataFiles
from pzkm.converters.onnx.messages import to_bytes


class External(Blob):
    """One tensor's bytes in a data file."""

    def __init__(self, files: DataFiles, entries: dict[str, str], expected: int | None, what: str) -> None:
        self._files, self._what = files, what
        self._location = entries["location"]
        if os.name == "posix":  # where a name is bytes, which the locale may not read as UTF-8
            self._location = os.fsdecode(to_bytes(self._location))
        self._checksum = entries.get("checksum", "").strip().lower()
        self._offset = self._number(entries, "offset")
        # Like ONNX Runtime, take a length of 0 to mean whatever the shape and type call for.
        size = self._number(entries, "length") or expected
        if size is None:
            raise PzkmError(f"{what} is external, and neither a length nor its shape and type give its size")
        self.size = size
        files.locations[self._location] = max(files.locations.get(self._location, 0), self._offset + size)

    def _number(self, entries: dict[str, str], key: str) -> int:
        text = entries.get(key, "").strip() or "0"
        if not (text.isascii() and text.isdigit() and len(text) < 20):
            raise PzkmError(f"{self._what} has an invalid external data {key}, {quoted(text)}")
        return int(text)

    @contextmanager
    def _span(self) -> Iterator[Span]:
        with self._files.opened(self._location) as source:
            self._files.segment(self._location, source, self._offset, self.size)  # checks a link's file
            if self._offset + self.size > source.size:
                raise PzkmError(
                    f"its data file {quoted(self._location)} is truncated: it has {source.size:,} bytes, "
                    f"and {self._what} ends at byte {self._offset + self.size:,}"
                )
            yield Span(source, self._offset, self.size)

    def check(self) -> None:
        with self._span():
            pass

    def chunks(self) -> Iterator[bytes]:
        with self._span() as span:
            # The specification hashes the whole file; some writers hash the tensor.
            if self._checksum not in ("", self._checksum and self._files.sha1(span.source)) and (
                self._checksum != digest(span, "sha1").hex()
            ):
                raise PzkmError(
                    f"its data file {quoted(self._location)} has changed or is damaged: "
                    f"the SHA-1 checksum recorded for {self._what} does not match"
                )
            yield from (self._files.segment(self._location, span.source, self._offset, self.size) or span).chunks()

    def read_range(self, offset: int, length: int) -> bytes:
        with self._span() as span:
            return span.read_range(offset, length)

    def stored_range(self) -> tuple[Source, int, int] | None:
        if self._files.model is None or not self._files.model.has_neighbours:
            return None
        with self._span() as span:
            return span.stored_range()

    @property
    def identity(self) -> Hashable:
        return self._files, self._location, self._offset, self.size, self._checksum

    @contextmanager
    def file_range(self) -> Iterator[tuple[FileSource, int] | None]:
        with self._span() as span, span.file_range() as place:
            yield place

    def sample(self) -> Hashable:
        with self._span() as span:
            return span.sample()
