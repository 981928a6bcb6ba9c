"""The folder that a bundle is unpacked into. Files are written aside, and moved into place once all are complete."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import PurePath, PureWindowsPath

from pzkm._core.atomic import check_local, publish_set, writing
from pzkm._core.blobs import Blob, Span, digest
from pzkm._core.errors import StrPath, file_error, listed, option
from pzkm._core.guard import forced
from pzkm._core.locks import scratch_folder
from pzkm._core.source import FileSource, Source


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def _is_link(status: os.stat_result) -> bool:
    return stat.S_ISLNK(status.st_mode) or bool(getattr(status, "st_reparse_tag", 0))  # or a junction, on Windows


def _is_folder(status: os.stat_result) -> bool:
    return stat.S_ISDIR(status.st_mode) and not _is_link(status)


def _has_bytes(path: str, status: os.stat_result, blob: Blob) -> bool:
    if not stat.S_ISREG(status.st_mode) or status.st_size != blob.size:
        return False
    with closing(FileSource(path)) as source:
        return digest(Span(source, 0, source.size), "sha256") == digest(blob, "sha256")


class Target:
    """Files have names, which are relative paths with "/" between the parts. No link in the folder is followed."""

    def __init__(self, folder: StrPath) -> None:
        check_local(folder)
        self.folder = os.fspath(folder)
        if os.path.lexists(folder) and not os.path.isdir(folder):
            raise file_error(folder, "cannot write here: it is a file, not a folder")
        #: By name, whether a folder exists.
        self._folders = {"": os.path.isdir(folder)}

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, *name.split("/"))

    def _has_folder(self, name: str) -> bool:
        if name not in self._folders:
            status = self._status(name)
            if status and not _is_folder(status):
                kind = "a link, which is not followed" if _is_link(status) else "a file"
                raise file_error(self._path(name), f"a folder belongs here, and this is {kind}; move it away")
            self._folders[name] = status is not None
        return self._folders[name]

    def _status(self, name: str) -> os.stat_result | None:
        if not self._has_folder(name.rpartition("/")[0]):
            return None
        with writing(self._path(name)):
            return _status(self._path(name))

    def name_of(self, source: Source) -> str | None:
        """Return the name of an open file, if it lies in the folder."""
        if not isinstance(source, FileSource):
            return None
        path, folder = PurePath(os.path.realpath(source.absolute_path)), os.path.realpath(self.folder)
        return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else None

    def missing(self, files: Mapping[str, Blob]) -> dict[str, Blob]:
        """Return the files that are not there yet. Unless forced, refuse if any is there with other bytes."""
        wanted, differing = {}, []
        for name, blob in files.items():
            if os.name == "nt" and (":" in name or PureWindowsPath(name).is_reserved()):
                raise file_error(self._path(name), "Windows does not allow this name")
            if status := self._status(name):
                if _has_bytes(self._path(name), status, blob):
                    continue
                if _is_folder(status):
                    raise file_error(self._path(name), "a file belongs here, and this is a folder; move it away")
                differing.append(name)
            wanted[name] = blob
        if differing and not forced():
            raise file_error(
                self.folder,
                f"refusing to replace files that differ from the bundle's: {listed(differing)}; "
                f"choose another folder, or give {option('force', True)}",
            )
        return wanted

    @contextmanager
    def staging(self) -> Iterator[str]:
        """Yield a scratch folder, whose files are moved into the folder if the block ends without an error."""
        absolute = PurePath(os.path.abspath(self.folder))
        made = [folder for folder in (absolute, *absolute.parents) if not os.path.lexists(folder)]
        try:
            with writing(self.folder):
                os.makedirs(self.folder, exist_ok=True)
                with scratch_folder(self.folder) as scratch:
                    yield scratch
                    self._publish(scratch)
        except BaseException:
            with suppress(OSError):
                for folder in made:
                    os.rmdir(folder)
            raise

    def _publish(self, scratch: str) -> None:
        """A new subfolder moves in one step. A PzkM file comes before any link that could meet its predecessor."""
        new: list[str] = []
        replaced: list[str] = []
        folders = [""]
        for folder in folders:
            for name in (os.path.join(folder, name) for name in os.listdir(os.path.join(scratch, folder))):
                status = _status(os.path.join(self.folder, name))
                (new if status is None else folders if _is_folder(status) else replaced).append(name)
        if replaced:
            publish_set(scratch, self.folder, sorted(replaced, key=lambda name: name.lower().endswith(".onnx")), [])
        for name in new:
            os.rename(os.path.join(scratch, name), os.path.join(self.folder, name))
