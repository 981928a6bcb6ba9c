"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from pzkm._core.errors import StrPath, file_error, is_url
from pzkm._core.links import links_to, refuse_to_break, set_aside
from pzkm._core.source import release_for_replacement


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def _sync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def _sync_folder(folder: str) -> None:
    with suppress(OSError):  # Windows cannot open a folder
        _sync_path(folder)


def mode_of(path: StrPath) -> int | None:
    """Return a file's permissions, or None if there is no such file."""
    try:
        return stat.S_IMODE(os.stat(path).st_mode)
    except OSError:
        return None


def _set_mode(path: str, mode: int | None) -> None:
    if mode is not None and os.name != "nt":  # which has only a read-only flag, and that stops renaming
        with suppress(OSError):  # some file systems have no permissions
            os.chmod(path, mode)


def _replace(new: str, path: str) -> None:
    if os.path.exists(path):
        release_for_replacement(path)
    os.replace(new, path)


def check_local(path: StrPath) -> None:
    if is_url(path):
        raise file_error(path, "cannot write to a URL; write a local file, and upload that")


class Draft:
    """An unfinished file beside `path`. Leaving the `with` block without `publish` removes it.

    It gets the permissions of the file that it replaces, or else `mode`. On Linux the draft has no name
    until it is published, so even `kill -9` leaves nothing behind. A PzkM file that has links is replaced only by
    force; `converters.onnx.link.renewing` replaces it along with them.
    """

    def __init__(self, path: StrPath, mode: int | None = None) -> None:
        self.path = os.fspath(path)
        self._folder = os.path.dirname(self.path) or "."
        self._name: str | None = None
        check_local(path)
        if "\0" in self.path:
            raise file_error(path, "not a usable file name")
        #: Whether a file was at `path` when the draft was begun.
        self.replaces = os.path.exists(self.path)
        if self.replaces and not os.path.isfile(self.path):
            kind = "a folder" if os.path.isdir(self.path) else "not a regular file"
            raise file_error(path, f"cannot write here: it is {kind}")
        self._links = links_to(path) if self.replaces else []
        refuse_to_break(path, self._links)
        self.mode = mode_of(path) if self.replaces else mode
        if not os.path.isdir(self._folder):
            raise file_error(path, "cannot write: its folder does not exist")
        with writing(path):
            self.file = self._open_unnamed() or self._open_named()

    def _create(self, path: str, flags: int) -> int:
        # With a mode to come, nobody else may read the draft until it has that.
        return os.open(path, flags, 0o666 if self.mode is None else 0o600)

    def _new_name(self) -> str:
        return os.path.join(self._folder, f".pzkm-{os.urandom(8).hex()}.tmp")

    def _open_unnamed(self) -> BinaryIO | None:
        flag = getattr(os, "O_TMPFILE", 0)
        if flag and os.path.isdir("/proc/self/fd"):
            with suppress(OSError):
                return open(self._create(self._folder, flag | os.O_RDWR), "r+b")
        return None

    def _open_named(self) -> BinaryIO:
        self._name = self._new_name()
        return open(self._name, "x+b", opener=self._create)

    def _give_name(self) -> None:
        self._name = self._new_name()
        descriptor = self.file.fileno()
        try:
            # A dir_fd makes Python call linkat, which follows the link in /proc.
            os.link(f"/proc/self/fd/{descriptor}", self._name, src_dir_fd=descriptor)
        except OSError:
            import shutil

            with self.file as unnamed:
                self.file = self._open_named()
                unnamed.seek(0)
                shutil.copyfileobj(unnamed, self.file)
                self.file.flush()

    def finish(self, *, sync: bool = False) -> None:
        """Do every step of `publish` that needs disk space. Syncs if asked, or if a file is replaced."""
        if self.file.closed:
            return
        with writing(self.path):
            self.file.flush()
            if sync or self.replaces:
                _sync(self.file.fileno())  # the slow part, done while the draft has no name
            if self._name is None:
                self._give_name()
                if sync or self.replaces:
                    _sync(self.file.fileno())
            self.file.close()

    def publish(self, *, sync: bool = False) -> None:
        """Move the draft to `path`."""
        self.finish(sync=sync)
        assert self._name is not None
        with writing(self.path), set_aside(self._links):
            _set_mode(self._name, self.mode)
            _replace(self._name, self.path)
        self._name = None
        if sync or self.replaces:
            _sync_folder(self._folder)

    def __enter__(self) -> Draft:
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(OSError):
            self.file.close()
        if self._name is not None:
            with suppress(OSError):
                os.unlink(self._name)


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Report an `OSError` from the block as a failure to write `path`."""
    try:
        yield
    except OSError as error:
        raise file_error(path, f"cannot write: {error.strerror or error}") from error


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a seekable file that becomes `path` if the block ends without an error."""
    with Draft(path) as draft, writing(path):
        yield draft.file
        draft.publish()


def publish_set(scratch: str, folder: str, names: Iterable[str], earlier: Iterable[str]) -> None:
    """Replace a set of files in `folder` by those in `scratch`. The first name is the set's index.

    Many files cannot be replaced in one step. So the `earlier` ones go first, and then come the new ones
    in order: a crash can leave a set incomplete, but never a mix of old and new.
    """
    names, earlier, links = list(names), list(earlier), []
    for name in dict.fromkeys([*names, *earlier]):
        refuse_to_break(path := os.path.join(folder, name), found := links_to(path))
        links += found
    for name in names:
        _sync_path(os.path.join(scratch, name))
        _set_mode(os.path.join(scratch, name), mode_of(os.path.join(folder, name)))
    with set_aside(links):
        for name in earlier:
            os.unlink(os.path.join(folder, name))
        for position, name in enumerate(names):
            if position < 2:  # the removals reach the disk before the index, and that before the rest
                _sync_folder(folder)
            _replace(os.path.join(scratch, name), os.path.join(folder, name))
    _sync_folder(folder)
