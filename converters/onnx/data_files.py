"""Finding an ONNX model's data files, and refusing locations outside the model's folder."""

from __future__ import annotations

import ntpath
import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from pzkm._core.blobs import Blob, Span, digest
from pzkm._core.errors import (
    PzkmError,
    SourceChangedError,
    StrPath,
    errors_in_file,
    file_error,
    is_url,
    printable,
    quoted,
)
from pzkm._core.links import entry
from pzkm._core.source import FileSource, Source, Stamp

# Some models have a file for each tensor, and a process may open only so many.
_MAX_HELD_OPEN = 64
_HUB_STORE_MARKER = ".huggingface-shared-blobs"

Segments = dict[tuple[int, int], Blob]  # by offset and length


def holds_weights(files: Iterable[object], path: StrPath) -> bool:
    """Whether `path` is a data file of the model that has these open `files`."""
    return any(isinstance(item, LocalDataFiles) and item.includes(path) for item in files)


def source_data_error(path: StrPath) -> PzkmError:
    return file_error(path, "refusing to replace it: it holds the source's weights; choose another name")


def in_hub_cache(blobs: str, target: str) -> bool:
    """In a Hugging Face cache, a repository's files are links into its folder `blobs`. Whether `target` is there.

    A file there may be a link in turn, into the store `blobs` that the cache's repositories share.
    """
    store = os.path.join(os.path.dirname(os.path.dirname(blobs)), "blobs")
    folder = os.path.normcase(os.path.dirname(target))
    is_store = os.path.isfile(os.path.join(store, _HUB_STORE_MARKER))
    return folder == blobs or (is_store and os.path.dirname(folder) == store)


def _refused(location: str, cause: str) -> PzkmError:
    return PzkmError(f"the external data location {quoted(location)} is refused: {cause}")


def _check_location(location: str) -> None:
    if not location or "\0" in location:
        raise _refused(location, "it is not a file name")
    if location.startswith(("/", "\\")) or os.path.splitdrive(location)[0] or location[1:3] in (":/", ":\\"):
        raise _refused(location, "it is absolute, and must be inside the model's folder")
    if is_url(location):
        raise _refused(location, "it is a URL, and must be inside the model's folder")
    if ntpath.normpath(location).split("\\")[0] == "..":
        raise _refused(location, "it leaves the model's folder")


def _check_not_lfs_pointer(source: Source, location: str) -> None:
    if source.size < 1024 and source.read(0, source.size).startswith(b"version https://git-lfs"):
        raise PzkmError(f"its data file {quoted(location)} is a Git LFS pointer; run `git lfs pull`")


class DataFiles(ABC):
    """The data files of one model. One that is missing or refused is an error only when a tensor in it is needed."""

    def __init__(self, model: Source | None) -> None:
        self.model = model
        #: For each location, where the last of its weights ends.
        self.locations: dict[str, int] = {}
        #: For each location that is the PzkM file of a link, what lists its weights.
        self.links: dict[str, Callable[[Source], Segments]] = {}
        self._segments: dict[str, Segments] = {}
        self._held: dict[str, Source] = {}
        self._digests: dict[str | None, str] = {}

    @abstractmethod
    def _open(self, location: str) -> Source:
        """Return the file, and put it in `_held` if it is to stay open."""

    def pin(self) -> None:  # noqa: B027
        """Once all locations are known, note the files as they are now, so that no later ones are taken for them."""

    def _check_same_model(self) -> None:
        """Data that is opened after the model was replaced may belong to the new model."""
        if self.model is not None and (path := self.model.changed_file()):
            raise SourceChangedError(path)

    @contextmanager
    def opened(self, location: str) -> Iterator[Source]:
        with errors_in_file(self.model):
            source = self._open(location)
            try:
                yield source
            finally:
                if source not in self._held.values():
                    source.close()

    def changed_file(self) -> str | None:
        return next(filter(None, (source.changed_file() for source in list(self._held.values()))), None)

    def check_readable(self) -> None:
        for source in list(self._held.values()):
            source.check_readable()

    def segment(self, location: str, source: Source, offset: int, size: int) -> Blob | None:
        """Return a weight of a linked PzkM file, which unlike a plain range is checked as it is read."""
        if location not in self.links:
            return None
        if location not in self._segments:
            self._segments[location] = self.links[location](source)
        return self._segments[location].get((offset, size))

    def total_bytes(self) -> int:
        """Return the size of the files. One that is remote or missing counts as far as its weights reach."""
        return sum(self.locations.values())

    def sha1(self, source: Source) -> str:
        if source.path not in self._digests:
            self._digests[source.path] = digest(Span(source, 0, source.size), "sha1").hex()
        return self._digests[source.path]

    def close(self) -> None:
        for source in self._held.values():
            source.close()


class LocalDataFiles(DataFiles):
    """Data files in a folder of this machine. A model in memory may have no folder."""

    def __init__(self, folder: str | None, model: FileSource | None = None) -> None:
        super().__init__(model)
        self._folder = None if folder is None else os.path.realpath(folder)
        self._model_path = model and model.absolute_path
        self._paths: dict[str, str] = {}
        self._stamps: dict[str, Stamp | None] = {}

    def _named(self, location: str) -> str:
        assert self._folder is not None
        named = os.path.join(self._folder, location)
        if "\\" in location and not os.path.lexists(named):  # written on Windows
            return os.path.join(self._folder, location.replace("\\", "/"))
        return named

    def _in_same_hub_cache(self, target: str) -> bool:
        if not self._model_path or not os.path.islink(self._model_path):
            return False
        blobs = os.path.dirname(entry(os.path.join(self._folder or "", os.readlink(self._model_path))))
        return os.path.basename(blobs) == "blobs" and in_hub_cache(blobs, target)

    def _resolve(self, location: str) -> str:
        if self._folder is None:
            raise PzkmError(
                f"a tensor's data is in {quoted(location)}, and a model in memory has no folder; "
                "pass the model's path, or load its data, or give from_onnx the folder as base_dir"
            )
        _check_location(location)
        target = os.path.realpath(named := self._named(location))
        self._stamps.setdefault(named, Stamp.at(target))
        if not target.startswith(os.path.join(self._folder, "")) and not self._in_same_hub_cache(target):
            raise _refused(location, "it is a link that leaves the model's folder")
        if not os.path.exists(target):
            raise PzkmError(
                f"its external data file {quoted(location)} is missing; put it in {printable(self._folder)}"
            )
        return target

    def _open(self, location: str) -> Source:
        path = self._paths.get(location) or self._resolve(location)
        if path in self._held:
            self._paths[location] = path
            return self._held[path]
        source, pinned = FileSource(path), self._stamps[self._named(location)]
        if pinned is None:
            self._check_same_model()
        elif not pinned.matches(source.stamp):
            raise SourceChangedError(path)
        _check_not_lfs_pointer(source, location)
        self._paths[location] = path
        if len(self._held) < _MAX_HELD_OPEN or location in self.links:
            self._held[path] = source
        return source

    def pin(self) -> None:
        for location in self.locations:
            with suppress(PzkmError), self.opened(location):
                pass
        self._check_same_model()

    def changed_file(self) -> str | None:
        for path, stamp in list(self._stamps.items()):
            now = Stamp.at(path)
            if not (now is None if stamp is None else stamp.matches(now)):
                return path
        return super().changed_file()

    def total_bytes(self) -> int:
        missing = sum(end for location, end in self.locations.items() if location not in self._paths)
        return missing + sum(stamp.content[0] for stamp in map(Stamp.at, set(self.paths())) if stamp)

    def paths(self) -> list[str]:
        """Return the data files that have been found, with links followed."""
        return list(self._paths.values())

    def includes(self, path: StrPath) -> bool:
        """Whether the model keeps data under the very name `path`, so that replacing it harms the model."""
        if self._folder is None or not os.path.exists(path):
            return False
        named = [self._named(location) for location in self.locations if "\0" not in location]
        return entry(path) in map(entry, {*named, *map(os.path.realpath, named)})


class NeighbourDataFiles(DataFiles):
    """Data files beside a URL or in a bundle. Each is opened when it is first needed, which may take a request."""

    def _open(self, location: str) -> Source:
        if location not in self._held:
            assert self.model is not None
            _check_location(location)
            source = self.model.beside(posixpath.normpath(location.replace("\\", "/")))
            _check_not_lfs_pointer(source, location)
            self._check_same_model()
            self._held[location] = source
        return self._held[location]


def data_files_beside(model: Source) -> DataFiles:
    if isinstance(model, FileSource):
        return LocalDataFiles(os.path.dirname(model.absolute_path), model)
    return NeighbourDataFiles(model) if model.has_neighbours else LocalDataFiles(None)
