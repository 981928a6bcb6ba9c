"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from pzkm._core.errors import StrPath, file_error
from pzkm._core.source import release_for_replacement


class Draft:
    """An unfinished file beside `path`. Leaving the `with` block without `publish` removes it.

    On Linux the draft has no name until it is published, so even `kill -9` leaves nothing behind.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = os.fspath(path)
        self._folder = os.path.dirname(self.path) or "."
        self._name: str | None = None
        self._mode: int | None = None
        if "\0" in self.path:
            raise file_error(path, "not a usable file name")
        with suppress(OSError):
            mode = os.stat(self.path).st_mode
            if not stat.S_ISREG(mode):
                kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
                raise file_error(path, f"cannot write here: it is {kind}")
            self._mode = stat.S_IMODE(mode)
        if not os.path.isdir(self._folder):
            raise file_error(path, "cannot write: its folder does not exist")
        with writing(path):
            self.file = self._open_unnamed() or self._open_named()

    @property
    def replaces(self) -> bool:
        return self._mode is not None

    def _new_name(self) -> str:
        return os.path.join(self._folder, f".pzkm-{os.urandom(8).hex()}.tmp")

    def _open_unnamed(self) -> BinaryIO | None:
        flag = getattr(os, "O_TMPFILE", 0)
        if flag and os.path.isdir("/proc/self/fd"):
            with suppress(OSError):
                return open(os.open(self._folder, flag | os.O_RDWR, 0o666), "r+b")
        return None

    def _open_named(self) -> BinaryIO:
        self._name = self._new_name()
        return open(self._name, "x+b")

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
                os.fsync(self.file.fileno())  # the slow part, done while the draft has no name
            if self._name is None:
                self._give_name()
                if sync or self.replaces:
                    os.fsync(self.file.fileno())
            self.file.close()

    def publish(self, *, sync: bool = False) -> None:
        """Move the draft to `path`, keeping the permissions of a file that it replaces."""
        self.finish(sync=sync)
        assert self._name is not None
        with writing(self.path):
            if self._mode is not None:
                with suppress(OSError):  # some file systems have no permissions
                    os.chmod(self._name, self._mode | stat.S_IWUSR)
                release_for_replacement(self.path)
            os.replace(self._name, self.path)
        self._name = None
        if sync or self.replaces:
            with suppress(OSError):  # Windows cannot open a folder
                folder = os.open(self._folder, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)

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
