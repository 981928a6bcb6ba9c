"""A file on a web server.

It uses the session and the settings of fsspec's HTTP file system, but makes the requests itself: fsspec's
own reads look at neither the status nor the ETag of an answer, so they would pass wrong bytes on.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
import fsspec
from fsspec.asyn import sync
from yarl import URL

from pzkm._core import progress
from pzkm._core.errors import PzkmError, SourceChangedError, file_error, name_of, warn_of_file
from pzkm._core.remote.files import RemoteFile, failure
from pzkm._core.source import CHUNK
from pzkm._core.spool import Spool

T = TypeVar("T")

_SECONDS_OF_SILENCE = 20.0
_PAUSES_BEFORE_RETRIES = (0.2, 1.0, 3.0)
_BUSY = (429, 500, 502, 503, 504)
# Enough to tell any format, and to hold a PzkM file's header.
_FIRST_REQUEST = 4096
_CONTENT_RANGE = re.compile(r"bytes ([0-9]{1,19})-([0-9]{1,19})/([0-9]{1,19})")


class _PassingError(PzkmError):
    """A failure that the same request may not meet again."""


def _check_status(status: int) -> None:
    if status in (401, 403):
        raise PzkmError(f"access is denied (HTTP {status}); check your credentials, or whether the URL has expired")
    if status in (404, 410):
        raise PzkmError(f"no such file: it does not exist (HTTP {status})")
    if status not in (200, 206, 416):
        raise (_PassingError if status in _BUSY else PzkmError)(f"the server answered with HTTP {status}")


def _version(answer: aiohttp.ClientResponse) -> str | None:
    return answer.headers.get("ETag", "").removeprefix("W/") or answer.headers.get("Last-Modified")


class HttpFile(RemoteFile):
    def __init__(self, url: str) -> None:
        self.name = name_of(url) or ""
        # What is escaped already stays as it is, or a signature would no longer fit.
        self._url = URL(quote(url.partition("#")[0], "%/:=&?~+!$,;'@()*[]", errors="surrogateescape"), encoded=True)
        settings = fsspec.config.conf.get("http", {}) | fsspec.config.conf.get("https", {})
        client = {"trust_env": True, "requote_redirect_url": False} | settings.get("client_kwargs", {})
        self._store = fsspec.filesystem("http", **settings | {"client_kwargs": client})
        self._whole: Spool | None = None
        self._retrying(self._open)

    def _retrying(self, attempt: Callable[[], T]) -> T:
        pauses = list(_PAUSES_BEFORE_RETRIES)
        while True:
            try:
                return attempt()
            except (TimeoutError, fsspec.FSTimeoutError):
                cause = f"the server has sent nothing for {_SECONDS_OF_SILENCE:g} seconds"
            except (aiohttp.ClientConnectorError, aiohttp.InvalidURL) as error:
                raise failure(self.name, error) from None
            except (aiohttp.ClientPayloadError, aiohttp.ClientConnectionError, _PassingError) as error:
                if pauses:
                    time.sleep(pauses.pop(0))
                    continue
                cause = str(error) if isinstance(error, _PassingError) else "the connection was dropped, repeatedly"
            except aiohttp.TooManyRedirects:
                cause = "the server redirects without end"
            except aiohttp.ClientError as error:
                raise failure(self.name, error) from None
            except PzkmError as error:
                raise error if error.located else file_error(self.name, str(error)) from None
            raise file_error(self.name, cause)

    @contextmanager
    def _request(self, offset: int, length: int) -> Iterator[aiohttp.ClientResponse]:
        options: dict[str, Any] = dict(self._store.kwargs)
        headers = {"Range": f"bytes={offset}-{offset + length - 1}", "Accept-Encoding": "identity"}
        options["headers"] = options.get("headers", {}) | headers
        options["timeout"] = aiohttp.ClientTimeout(sock_connect=_SECONDS_OF_SILENCE, sock_read=_SECONDS_OF_SILENCE)

        async def get() -> Any:
            return await (await self._store.set_session()).get(self._url, **options)

        answer = sync(self._store.loop, get)
        try:
            _check_status(answer.status)
            yield answer
        finally:
            self._store.loop.call_soon_threadsafe(answer.release)

    def _range(self, answer: aiohttp.ClientResponse, offset: int, length: int) -> tuple[bytes, int]:
        """Return the bytes of a partial answer, which may be fewer than `length`, and the size of the file."""
        match = _CONTENT_RANGE.fullmatch(answer.headers.get("Content-Range", "").strip())
        if not match or int(match[1]) != offset or not offset <= int(match[2]) < offset + length:
            raise PzkmError("the server answered with another range than was asked for; download the file first")
        try:
            return sync(self._store.loop, answer.content.readexactly, int(match[2]) - offset + 1), int(match[3])
        except EOFError:
            raise _PassingError("the connection was dropped, repeatedly") from None

    def _open(self) -> None:
        with self._request(0, _FIRST_REQUEST) as answer:
            self._version, self.size = _version(answer), 0  # an empty file has no range, and gets a 416
            if answer.status == 206:
                self.start, self.size = self._range(answer, 0, _FIRST_REQUEST)
            elif answer.status == 200:
                self._download(answer)

    def _download(self, answer: aiohttp.ClientResponse) -> None:
        if answer.content_length is None or answer.content_length > _FIRST_REQUEST:
            warn_of_file(self.name, "the server does not serve ranges, so the whole file is fetched")
        whole = Spool()
        with progress.task("Fetching", answer.content_length or 0) as advance:
            while chunk := sync(self._store.loop, answer.content.read, CHUNK):
                advance(whole.add([chunk]).size)
        self._whole, self.size = whole, whole.size

    def _fetch_some(self, offset: int, length: int) -> bytes:
        with self._request(offset, length) as answer:
            if answer.status == 416 or _version(answer) != self._version:
                raise SourceChangedError(self.name)
            if answer.status == 200 and (offset, length, answer.content_length) == (0, self.size, self.size):
                return bytes(sync(self._store.loop, answer.read))
            data, size = self._range(answer, offset, length)
        if size != self.size:
            raise SourceChangedError(self.name)
        return data

    def fetch(self, offset: int, length: int) -> bytes:
        if self._whole is not None:
            return self._whole.read(offset, length)
        data = b""
        while len(data) < length:  # a server may send less than it is asked for
            data += self._retrying(partial(self._fetch_some, offset + len(data), length - len(data)))
        return data

    def beside(self, location: str) -> RemoteFile:
        """The query goes along, since a token may be for the whole folder."""
        address, mark, query = str(self._url).partition("?")
        return HttpFile(f"{address.rpartition('/')[0]}/{quote(location, errors='surrogateescape')}{mark}{query}")
