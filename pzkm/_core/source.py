"""Files that are read by position."""

from __future__ import annotations

import os
import stat
import threading
import weakref

from pzkm._core.errors import StrPath, file_error

#: What a function takes for a model to read.
ModelLike = StrPath

_open_files: weakref.WeakSet[FileSource] = weakref.WeakSet()


class Source:
    """Bytes in memory, with the interface of a file."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.size = len(data)
        self.path: str | None = None

    def read(self, offset: int, length: int) -> bytes:
        """Return exactly `length` bytes. Safe to call from several threads."""
        return self._data[offset : offset + length]

    def close(self) -> None:
        pass


class FileSource(Source):
    """A file, held open so that it can still be read after its name is given to another.

    It is read rather than mapped, because pages of a mapping count as the process's memory.
    """

    path: str

    def __init__(self, path: StrPath) -> None:
        self.descriptor = -1
        self.path = os.fspath(path)
        self.descriptor, self.size = open_regular(self.path)
        self._lock = threading.Lock()
        if os.name == "nt":
            _open_files.add(self)

    def read(self, offset: int, length: int) -> bytes:
        if self.descriptor < 0:
            raise file_error(self.path, "the model is closed")
        try:
            data = self._read_some(offset, length)
            while len(data) < length and (more := self._read_some(offset + len(data), length - len(data))):
                data += more
        except OSError as error:
            raise file_error(self.path, error) from error
        if len(data) < length:
            raise file_error(self.path, "the file became shorter while it was being read")
        return data

    def _read_some(self, offset: int, length: int) -> bytes:
        if hasattr(os, "pread"):
            return os.pread(self.descriptor, length, offset)
        with self._lock:
            os.lseek(self.descriptor, offset, os.SEEK_SET)
            return os.read(self.descriptor, length)

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def __del__(self) -> None:
        self.close()


def open_regular(path: str) -> tuple[int, int]:
    """Open a regular file for reading; return its descriptor and size."""
    try:
        # Without O_NONBLOCK, opening a pipe would wait for a writer.
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0))
    except FileNotFoundError:
        raise file_error(path, "no such file: it does not exist") from None
    except OSError as error:
        raise file_error(path, "this is a folder, not a file" if os.path.isdir(path) else error) from None
    except ValueError as error:
        raise file_error(path, f"not a usable file name: {error}") from None
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        folder = stat.S_ISDIR(status.st_mode)
        raise file_error(path, "this is a folder, not a file" if folder else "this is not a regular file")
    return descriptor, status.st_size


def release_for_replacement(path: str) -> None:
    """Close this process's readers of `path` on Windows, which cannot replace an open file."""
    for source in list(_open_files):
        if source.descriptor >= 0 and os.path.samestat(os.fstat(source.descriptor), os.stat(path)):
            source.close()
