"""The files of a folder that is to be packed, and what is left out of it."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import NamedTuple

from pzkm._core.errors import PzkmError, SourceChangedError, StrPath, errors_in_file, file_error, quoted
from pzkm._core.source import FileSource, Source, Stamp
from pzkm._format.member_paths import check_count
from pzkm.converters.onnx.data_files import in_hub_cache

HIDDEN, EXCLUDED = "hidden", "excluded"
_MOST_OPEN = 16


class LeftOut(NamedTuple):
    path: str
    reason: str


class FolderFile(Source):
    """A file as it was when its folder was listed. It is open only while in use, as there may be very many."""

    path: str
    has_neighbours = True

    def __init__(self, folder: Folder, name: str, path: str, status: os.stat_result) -> None:
        self._folder, self.name, self.path, self.size = folder, name, path, status.st_size
        self.stamp, self.executable = Stamp.of(status), bool(status.st_mode & stat.S_IXUSR) and os.name != "nt"
        #: The names of the files that were opened beside it.
        self.neighbours: list[str] = []

    def read(self, offset: int, length: int) -> bytes:
        return self._folder.opened(self).read(offset, length)

    def beside(self, location: str) -> FolderFile:
        name = posixpath.normpath(posixpath.join(self.name, "..", location))
        self.neighbours.append(name)
        if name not in self._folder.files:
            raise PzkmError(f"its data file {quoted(location)} is missing or left out")
        return self._folder.files[name]


def _hub_blobs(folder: str) -> str | None:
    """Return where the files are, if `folder` is in a snapshot of the Hugging Face cache, which holds only links."""
    for parent in PurePath(folder).parents:
        if parent.name == "snapshots" and os.path.isdir(blobs := parent.with_name("blobs")):
            return os.path.normcase(blobs)
    return None


class Folder:
    """`files` are by their names: relative paths with "/" between the parts. Only one thread may read them."""

    def __init__(self, path: StrPath, exclude: Sequence[str] = ()) -> None:
        self.files: dict[str, FolderFile] = {}
        self.left_out: list[LeftOut] = []
        self._patterns = [PurePath(pattern).as_posix() for pattern in exclude]
        self.unused_patterns = set(self._patterns)
        self._open: dict[FolderFile, FileSource] = {}
        if not os.path.isdir(path):
            raise file_error(path, "this is a file, not a folder" if os.path.exists(path) else "no such folder")
        self._real = os.path.realpath(path)
        self._blobs = _hub_blobs(self._real)
        # Each folder, the start of the names in it, and the real paths of it and of those that led to it.
        pending: list[tuple[str, str, tuple[str, ...]]] = [(os.fspath(path), "", (self._real,))]
        try:
            for listed, (folder, prefix, ancestors) in enumerate(pending):
                with os.scandir(folder) as entries, errors_in_file(path):
                    for entry in entries:
                        if real := self._add(entry, prefix + entry.name, ancestors):
                            pending.append((entry.path, f"{prefix}{entry.name}/", (*ancestors, real)))
                        check_count(max(len(self.files), listed))
        except OSError as error:
            raise file_error(error.filename or path, error) from None
        self.left_out.sort()

    def _add(self, entry: os.DirEntry[str], name: str, ancestors: tuple[str, ...]) -> str | None:
        """Take a file, or leave it out. If it is a folder to enter, return its real path."""
        reason = self._unwanted(name)
        if reason is None and entry.is_symlink():
            reason = self._link_fault(os.path.realpath(entry.path), ancestors)
        if reason is None and entry.is_dir():
            return os.path.realpath(entry.path)
        if reason is None and entry.is_file():
            # On Windows, an entry's own status lacks the file's identity.
            self.files[name] = FolderFile(self, name, entry.path, os.stat(entry.path))
        else:
            self.left_out.append(LeftOut(name, reason or "not a regular file"))
        return None

    def _unwanted(self, name: str) -> str | None:
        last = name.rpartition("/")[2]
        matching = [pattern for pattern in self._patterns if fnmatchcase(name, pattern) or fnmatchcase(last, pattern)]
        self.unused_patterns.difference_update(matching)
        return HIDDEN if last.startswith(".") else EXCLUDED if matching else None

    def _link_fault(self, target: str, ancestors: tuple[str, ...]) -> str | None:
        if not os.path.exists(target):
            return "a broken link"
        if target in ancestors:
            return "a link to a folder that it is in"
        if self._blobs and os.path.isfile(target) and in_hub_cache(self._blobs, target):
            return None
        if not PurePath(target).is_relative_to(self._real):
            return "a link that leaves the folder"
        inner = PurePath(target).relative_to(self._real)
        if any(self._unwanted(part.as_posix()) for part in (inner, *inner.parents[:-1])):
            return "a link to what is hidden or excluded"
        return None

    def opened(self, file: FolderFile) -> FileSource:
        source = self._open.get(file)
        if source is None:
            if len(self._open) >= _MOST_OPEN:
                self._open.pop(next(iter(self._open))).close()
            source = FileSource(file.path)
            if not file.stamp.matches(source.stamp):
                raise SourceChangedError(file.path)
            self._open[file] = source
        return source

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
