"""A file at a URL, and the object stores and hubs that fsspec reaches with their own credentials and retries."""

from __future__ import annotations

import posixpath
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from pzkm._core.errors import PzkmError, SourceChangedError, file_error, name_of, printable

# One lock for all stores, since those of chained URLs, such as an archive on an FTP server, share the inner one.
_ONE_AT_A_TIME = threading.RLock()
_ACCESS_TIME = re.compile("^a?time$|access", re.IGNORECASE)


class RemoteFile(ABC):
    """One version of a file. `name` is its URL without credentials or query."""

    name: str
    size: int
    #: The first bytes, if opening the file has brought them.
    start = b""
    #: Whether several ranges can be on their way at once.
    is_concurrent = True

    @abstractmethod
    def fetch(self, offset: int, length: int) -> bytes:
        """Return exactly this range, or raise `SourceChangedError`. Safe to call from several threads."""

    @abstractmethod
    def beside(self, location: str) -> RemoteFile:
        """Open the file at a relative path, which the caller has checked to stay inside this file's folder."""


def failure(name: str, error: BaseException) -> PzkmError:
    """Word a library's error, without the queries and credentials of any URL in it."""
    if isinstance(error, FileNotFoundError):
        return file_error(name, "no such file: it does not exist, or your credentials do not show it")
    cause = re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", " ".join(str(error).split())) or type(error).__name__
    doing = "access is denied; check your credentials" if isinstance(error, PermissionError) else "cannot read it"
    return file_error(name, f"{doing}: {printable(cause[:300])}")


@contextmanager
def _library_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (PzkmError, MemoryError):
        raise
    except Exception as error:  # each store's library has errors of its own
        if type(error).__name__ == "FileExpired":  # of s3fs
            raise SourceChangedError(name) from None
        raise failure(name, error) from None


class StoreFile(RemoteFile):
    """A file of any of fsspec's file systems. Its version is looked up again after each range."""

    def __init__(self, store: Any, path: str, name: str) -> None:
        self._store, self._path, self.name = store, path, name
        # fsspec's asynchronous stores are thread-safe. Others, such as tar and FTP, share a position or a socket.
        self.is_concurrent = bool(store.async_impl) or isinstance(self, _VersionedFile)
        with _library_errors(name), self._turn():
            details = self._open()
        if details["type"] == "directory":
            raise file_error(name, "this is a folder, not a file")
        if details["size"] is None:
            raise file_error(name, "its size is unknown, so it cannot be read by ranges; download it first")
        self.size = details["size"]

    def _open(self) -> Any:
        self._version = self._details()
        return self._version

    def _details(self) -> dict[str, Any]:
        """Return what the store says of the file now, less the time of the last access, which our reads change."""
        for path in (self._path, posixpath.dirname(self._path)):
            self._store.invalidate_cache(path)
        return {key: value for key, value in self._store.info(self._path).items() if not _ACCESS_TIME.search(key)}

    def _turn(self) -> AbstractContextManager[object]:
        return nullcontext() if self.is_concurrent else _ONE_AT_A_TIME

    def _fetch(self, start: int, end: int) -> Any:
        data = self._store.cat_file(self._path, start, end)
        if self._details() != self._version:
            raise SourceChangedError(self.name)
        return data

    def fetch(self, offset: int, length: int) -> bytes:
        with _library_errors(self.name), self._turn():
            data = bytes(self._fetch(offset, offset + length))
        if len(data) != length:
            raise file_error(self.name, f"the server sent {len(data):,} bytes for a range of {length:,}")
        return data

    def beside(self, location: str) -> RemoteFile:
        path, name = (posixpath.join(posixpath.dirname(own), location) for own in (self._path, self.name))
        return type(self)(self._store, path, name)


class _VersionedFile(StoreFile):
    """A file whose every request names its version: by ETag on S3, and by commit on the Hugging Face hub."""

    def _open(self) -> Any:
        self._store.invalidate_cache(self._path)
        self._file = self._store.open(self._path, "rb", cache_type="none")
        return self._file.details

    def _fetch(self, start: int, end: int) -> Any:
        # Unlike seek and read, this may be called from several threads, and unlike cat_file it keeps the version.
        return self._file._fetch_range(start, end)


def _at_commit(hub: Any, path: str) -> str | None:
    """Return a path on the hub with its branch replaced by the commit, or None if it is in no repository."""
    from huggingface_hub import HfApi

    place = hub.resolve_path(path)
    if not hasattr(place, "repo_id"):
        return None
    api = HfApi(endpoint=hub.endpoint, token=hub.token)
    commit = api.repo_info(place.repo_id, repo_type=place.repo_type, revision=place.revision).sha
    return str(type(place)(place.repo_type, place.repo_id, commit, place.path_in_repo).unresolve())


def open_remote(url: str) -> RemoteFile:
    scheme, _, rest = url.partition("://")
    scheme, name = scheme.lower(), name_of(url) or ""
    with _library_errors(name):
        try:
            if scheme in ("http", "https"):
                from pzkm._core.remote.http import HttpFile

                return HttpFile(url)
            import fsspec

            store, path = fsspec.url_to_fs(f"{scheme}://{rest}")
        except ImportError as error:
            extra = "s3" if scheme in ("s3", "s3a") else "remote"
            raise file_error(
                name,
                f"reading this URL needs a package that is missing ({printable(str(error))}); "
                f'run `pip install ".[{extra}]"` in the pzkm checkout',
            ) from None
        if scheme == "hf" and (pinned := _at_commit(store, path)):
            return _VersionedFile(store, pinned, name)
        return (_VersionedFile if scheme in ("s3", "s3a") else StoreFile)(store, path, name)
