"""Reading ONNX's external data, and refusing locations outside the model's folder."""

from __future__ import annotations

import ntpath
import os
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing, contextmanager

from pzkm._core.blobs import Blob, Span, digest
from pzkm._core.errors import PzkmError, StrPath, errors_in_file, file_error, printable, quoted
from pzkm._core.source import FileSource
from pzkm.converters.onnx.messages import to_bytes

# Some models have a file for each tensor, and a process may open only so many.
_MAX_HELD_OPEN = 64


def entry(path: StrPath) -> str:
    """Return the one spelling of the name that replacing `path` changes. A final link is not followed."""
    return os.path.normcase(os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)))


def holds_weights(files: Iterable[object], path: StrPath) -> bool:
    """Whether `path` is a data file of the model that has these open `files`."""
    return any(isinstance(item, DataFiles) and item.includes(path) for item in files)


def source_data_error(path: StrPath) -> PzkmError:
    return file_error(path, "refusing to replace it: it holds the source's weights; choose another name")


class DataFiles:
    """The data files of one model. Each is looked for only when a tensor in it is needed."""

    def __init__(self, folder: str | None, model_path: str | None) -> None:
        self._folder = None if folder is None else os.path.realpath(folder)
        self.model_path = model_path
        self._model_target = model_path and os.path.realpath(model_path)
        self._paths: dict[str, str] = {}
        self._held: dict[str, FileSource] = {}
        self._digests: dict[str, str] = {}
        self.locations: set[str] = set()

    def _shares_blobs_folder(self, target: str) -> bool:
        """In a Hugging Face cache, the model and its data are links into one folder named blobs."""
        home = os.path.dirname(self._model_target or "")
        linked = self.model_path is not None and os.path.islink(self.model_path)
        return linked and os.path.basename(home) == "blobs" and os.path.dirname(target) == home

    def path(self, location: str) -> str:
        if location in self._paths:
            return self._paths[location]
        refused = f"the external data location {quoted(location)} is refused"
        if self._folder is None:
            raise PzkmError(f"a tensor's data is in {quoted(location)}; pass its folder as base_dir")
        if not location or "\0" in location:
            raise PzkmError(f"{refused}: it is not a file name")
        if location.startswith(("/", "\\")) or (os.path.splitdrive(location)[0] or location[1:3] in (":/", ":\\")):
            raise PzkmError(f"{refused}: it is absolute, and must be inside the model's folder")
        if ntpath.normpath(location).split("\\")[0] == "..":
            raise PzkmError(f"{refused}: it leaves the model's folder")
        named = os.path.join(self._folder, location)
        if "\\" in location and not os.path.lexists(named):  # written on Windows
            named = os.path.join(self._folder, location.replace("\\", "/"))
        target = os.path.realpath(named)
        if not target.startswith(os.path.join(self._folder, "")) and not self._shares_blobs_folder(target):
            raise PzkmError(f"{refused}: it is a link that leaves the model's folder")
        if not os.path.exists(target):
            raise PzkmError(
                f"its external data file {quoted(location)} is missing; put it in {printable(self._folder)}"
            )
        if os.path.getsize(target) < 1024 and os.path.isfile(target):
            with closing(FileSource(target)) as source:
                if source.read(0, source.size).startswith(b"version https://git-lfs"):
                    raise PzkmError(f"its data file {quoted(location)} is a Git LFS pointer; run `git lfs pull`")
        self._paths[location] = target
        return target

    def includes(self, path: StrPath) -> bool:
        """Whether the model keeps data under the very name `path`, so that replacing it harms the model."""
        if self._folder is None or not os.path.exists(path):
            return False
        named = [
            os.path.join(self._folder, location.replace("\\", "/"))
            for location in self.locations
            if "\0" not in location
        ]
        return entry(path) in map(entry, {*named, *map(os.path.realpath, named)})

    @contextmanager
    def opened(self, location: str) -> Iterator[FileSource]:
        with errors_in_file(self.model_path):
            path = self.path(location)
            source = self._held.get(path) or FileSource(path)
            if len(self._held) < _MAX_HELD_OPEN:
                self._held[path] = source
            try:
                yield source
            finally:
                if self._held.get(path) is not source:
                    source.close()

    def sha1(self, source: FileSource) -> str:
        if source.path not in self._digests:
            self._digests[source.path] = digest(Span(source, 0, source.size), "sha1").hex()
        return self._digests[source.path]

    def close(self) -> None:
        for source in self._held.values():
            source.close()


class External(Blob):
    """One tensor's bytes in a data file."""

    def __init__(self, files: DataFiles, entries: dict[str, str], expected: int | None, what: str) -> None:
        self._files, self._what = files, what
        self._location = entries["location"]
        if os.name == "posix":  # where a name is bytes, which the locale may not read as UTF-8
            self._location = os.fsdecode(to_bytes(self._location))
        files.locations.add(self._location)
        self._checksum = entries.get("checksum", "").strip().lower()
        self._offset = self._number(entries, "offset")
        # Like ONNX Runtime, take a length of 0 to mean whatever the shape and type call for.
        size = self._number(entries, "length") or expected
        if size is None:
            raise PzkmError(f"{what} is external, and neither a length nor its shape and type give its size")
        self.size = size

    def _number(self, entries: dict[str, str], key: str) -> int:
        text = entries.get(key, "").strip() or "0"
        if not (text.isascii() and text.isdigit() and len(text) < 20):
            raise PzkmError(f"{self._what} has an invalid external data {key}, {quoted(text)}")
        return int(text)

    @contextmanager
    def _span(self) -> Iterator[Span]:
        with self._files.opened(self._location) as source:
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
            assert isinstance(span.source, FileSource)
            # The specification hashes the whole file; some writers hash the tensor.
            if self._checksum not in ("", self._checksum and self._files.sha1(span.source)) and (
                self._checksum != digest(span, "sha1").hex()
            ):
                raise PzkmError(
                    f"its data file {quoted(self._location)} has changed or is damaged: "
                    f"the SHA-1 checksum recorded for {self._what} does not match"
                )
            yield from span.chunks()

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
