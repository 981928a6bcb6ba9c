"""What a model is read from: a file, bytes in memory or a URL, all read by position."""

from __future__ import annotations

import os
import stat
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard, Union

from pzkm._core.errors import PzkmError, SourceChangedError, StrPath, file_error, is_url

if TYPE_CHECKING:
    import onnx

#: What a function takes for a model to read. A string may be a URL.
ModelLike: TypeAlias = Union[StrPath, bytes, bytearray, memoryview, "onnx.ModelProto", "OpenModel", "Source"]

CHUNK = 2**20
_SAMPLE = 128

_open_files: weakref.WeakSet[FileSource] = weakref.WeakSet()


class Source:
    """Bytes in memory, with the interface of a file."""

    is_remote = False
    #: How much is worth reading at a time by a parser that may skip ahead.
    window = 2**14

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.size = len(data)
        #: The name for messages. That of a URL lacks its credentials and query.
        self.path: str | None = None

    def read(self, offset: int, length: int) -> bytes:
        """Return exactly `length` bytes, as they were when it was opened. Safe to call from several threads."""
        return self._data[offset : offset + length]

    def chunks(self, offset: int, length: int) -> Iterator[bytes]:
        for start in range(0, length, CHUNK):
            yield self.read(offset + start, min(CHUNK, length - start))

    def sample(self, offset: int, length: int) -> Hashable:
        """Return something cheap that tells most unequal ranges of one length apart."""
        count = min(_SAMPLE, length)
        last = length - count
        return b"".join(self.read(offset + start, count) for start in (0, last // 2, last))

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Take note of the offsets and lengths that are about to be read."""

    @property
    def has_neighbours(self) -> bool:
        """Whether `beside` opens other files. Those beside a local file are opened by their paths."""
        return self.is_remote

    def beside(self, location: str) -> Source:
        """Open the file at a relative path from this one's folder."""
        raise NotImplementedError

    def check_readable(self) -> None:
        """Raise `SourceChangedError` if the bytes that were opened have been overwritten."""

    def changed_file(self) -> str | None:
        """Return the path if it no longer gives the bytes that were opened: overwritten, replaced or removed."""
        return None

    def duplicate(self) -> Source:
        """Return a source of the same bytes, which is closed separately."""
        return Source(self._data)

    def close(self) -> None:
        pass


class OpenModel(ABC):
    """A model that was opened earlier, such as a `pzkm.Model`, and can be read anew."""

    @abstractmethod
    def _duplicate_source(self) -> Source: ...


class Stamp(NamedTuple):
    """What tells one state of a file from another."""

    file: tuple[int, int]
    content: tuple[int, int]
    changed_at: int
    attributes: tuple[int, ...]

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        attributes = status.st_nlink, status.st_mode, status.st_uid, status.st_gid
        # On Windows this time is the file's creation, or not, depending on the call.
        changed_at = 0 if os.name == "nt" else status.st_ctime_ns
        return cls((status.st_dev, status.st_ino), (status.st_size, status.st_mtime_ns), changed_at, attributes)

    @classmethod
    def at(cls, path: str) -> Stamp | None:
        try:
            return cls.of(os.stat(path))
        except (OSError, ValueError):
            return None

    def matches(self, later: Stamp | None) -> bool:
        """Whether `later` is the same file with the same bytes.

        `cp -p` restores the modification time, but cannot restore the inode's change time. A new mode or
        link moves that time as well, and is harmless.
        """
        if later is None or (later.file, later.content) != (self.file, self.content):
            return False
        return later.changed_at == self.changed_at or later.attributes != self.attributes


class FileSource(Source):
    """A file, held open so that it can still be read after its name is given to another.

    It is read rather than mapped, because pages of a mapping count as the process's memory. Each read
    checks afterwards that nobody has written to the file, so no byte of a later state is ever returned.
    """

    path: str

    def __init__(self, path: StrPath) -> None:
        self.descriptor = -1
        self.path = os.fspath(path)
        self.descriptor, status = open_regular(self.path)
        self.size, self.stamp = status.st_size, Stamp.of(status)
        self.absolute_path = self.path if os.path.isabs(self.path) else os.path.join(os.getcwd(), self.path)
        self._lock = threading.Lock()
        if os.name == "nt":
            _open_files.add(self)

    def read(self, offset: int, length: int) -> bytes:
        self._check_open()
        try:
            data = self._read_some(offset, length)
            while len(data) < length and (more := self._read_some(offset + len(data), length - len(data))):
                data += more
        except OSError as error:
            raise file_error(self.path, error) from error
        self.check_readable()
        if len(data) < length:
            raise file_error(self.path, "the file is truncated")
        return data

    def _check_open(self) -> None:
        if self.descriptor < 0:
            raise file_error(self.path, "the model is closed")

    def _read_some(self, offset: int, length: int) -> bytes:
        if hasattr(os, "pread"):
            return os.pread(self.descriptor, length, offset)
        with self._lock:
            os.lseek(self.descriptor, offset, os.SEEK_SET)
            return os.read(self.descriptor, length)

    def _is_overwritten(self) -> bool:
        if self.descriptor < 0:
            return False
        try:
            now = Stamp.of(os.fstat(self.descriptor))
        except OSError:  # a network file system has lost the file
            return True
        if now == self.stamp:
            return False
        if not self.stamp.matches(now):
            named = Stamp.at(self.absolute_path)
            # Renaming a file moves its change time too.
            if now.content != self.stamp.content or (named is not None and named.file == now.file):
                return True
        self.stamp = now
        return False

    def check_readable(self) -> None:
        if self._is_overwritten():
            raise SourceChangedError(self.path)

    def changed_file(self) -> str | None:
        return self.path if self._is_overwritten() or not self.stamp.matches(Stamp.at(self.absolute_path)) else None

    def duplicate(self) -> FileSource:
        self._check_open()
        other = object.__new__(FileSource)
        vars(other).update(vars(self), descriptor=os.dup(self.descriptor))
        if os.name == "nt":
            _open_files.add(other)
        return other

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def __del__(self) -> None:
        self.close()


def is_model_proto(model: object) -> TypeGuard[onnx.ModelProto]:
    module = sys.modules.get("onnx")  # whoever has a ModelProto has imported it
    return module is not None and isinstance(model, module.ModelProto)


def open_source(model: ModelLike) -> Source:
    """Return the bytes of whatever stands for a model. The caller closes the result, and `model` stays open."""
    if is_url(model):
        from pzkm._core.remote.source import open_url

        return open_url(model)
    if isinstance(model, str | os.PathLike):
        return FileSource(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return Source(bytes(model))
    if is_model_proto(model):
        return Source(_serialized(model))
    if isinstance(model, Source):
        return model.duplicate()
    if isinstance(model, OpenModel):
        return model._duplicate_source()
    raise PzkmError(
        "expected a model as a path, a URL, an onnx.ModelProto, bytes or an open pzkm.Model, "
        f"not {type(model).__name__}"
    )


def _serialized(proto: Any) -> bytes:
    from google.protobuf.message import EncodeError

    try:
        return bytes(proto.SerializeToString())
    except (EncodeError, ValueError):
        raise PzkmError("protobuf cannot serialize more than 2 GiB; save the model with pzkm.convert first") from None


def open_regular(path: str) -> tuple[int, os.stat_result]:
    """Open a regular file for reading; return its descriptor and status."""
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
    return descriptor, status


def release_for_replacement(path: str) -> None:
    """Close this process's readers of `path` on Windows, which cannot replace an open file."""
    for source in list(_open_files):
        if source.descriptor >= 0 and os.path.samestat(os.fstat(source.descriptor), os.stat(path)):
            source.close()
