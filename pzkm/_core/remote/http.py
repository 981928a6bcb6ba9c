"""A file on a web server.

It uses the session and the settings of fsspec's HTTP file system, but makes the requests itself: fsspec's
own reads look at neither the status nor the ETag of an answer, so they would pass wrong bytes on.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import TypeVar
from urllib.parse import quote

import aiohttp
import fsspec
from fsspec.asyn import sync
from yarl import URL

from pzkm._core import progress
from pzkm._core.errors import PzkmError, SourceChangedError, file_error, name_of, warn_of_file
from pzkm._core.remote.client import Client
from pzkm._core.remote.files import RemoteFile, failure
from pzkm._core.source import CHUNK
from pzkm._core.spool import Spool

T = TypeVar("T")

_SECONDS_OF_SILENCE = 20.0
_PAUSES_BEFORE_RETRIES = (0.2, 1.0, 3.0)
_LONGEST_PAUSE = 60
_BUSY = (429, 500, 502, 503, 504)
# Enough to tell any format, and to hold a PzkM file's header.
_FIRST_REQUEST = 4096
_CONTENT_RANGE = re.compile(r"bytes ([0-9]{1,19})-([0-9]{1,19})/([0-9]{1,19}|\*)")


class _PassingError(PzkmError):
    """A failure that the same request may not meet again, after a pause of so many seconds."""

    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause


def _retry_after(answer: aiohttp.ClientResponse) -> float:
    """Return the seconds that the server asks us to wait, which it gives as a number or as a date."""
    text = answer.headers.get("Retry-After", "").strip()
    with suppress(ValueError):
        return float(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
    return 0


def _check_status(answer: aiohttp.ClientResponse) -> None:
    status = answer.status
    if status in (401, 403):
        raise PzkmError(f"access is denied (HTTP {status}); check your credentials, or whether the URL has expired")
    if status in (404, 410):
        raise PzkmError(f"no such file: it does not exist (HTTP {status})")
    cause = f"the server answered with HTTP {status}"
    if status in _BUSY:
        if (pause := _retry_after(answer)) > _LONGEST_PAUSE:
            raise PzkmError(f"{cause}, and asks to try again in {pause:,.0f} seconds")
        raise _PassingError(cause, pause)
    if status not in (200, 206, 416):
        raise PzkmError(cause)


def _is_encoded(answer: aiohttp.ClientResponse) -> bool:
    return answer.headers.get("Content-Encoding", "").lower() not in ("", "identity")


def _version(answer: aiohttp.ClientResponse) -> str | None:
    return answer.headers.get("ETag", "").removeprefix("W/") or answer.headers.get("Last-Modified")


class HttpFile(RemoteFile):
    def __init__(self, url: str) -> None:
        self.name = name_of(url) or ""
        # What is escaped already stays as it is, or a signature would no longer fit.
        self._url = URL(quote(url.partition("#")[0], "%/:=&?~+!$,;'@()*[]", errors="surrogateescape"), encoded=True)
        self._client = Client(self._url)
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
                    time.sleep(max(pauses.pop(0), error.pause if isinstance(error, _PassingError) else 0))
                    continue
                cause = str(error) if isinstance(error, _PassingError) else "the connection was dropped, repeatedly"
            except aiohttp.ClientError as error:
                raise failure(self.name, error) from None
            except PzkmError as error:
                raise error if error.located else file_error(self.name, str(error)) from None
            raise file_error(self.name, cause)

    @contextmanager
    def _request(self, offset: int = 0, length: int | None = None) -> Iterator[aiohttp.ClientResponse]:
        """Ask for a range, or without `length` for the whole file."""
        headers = {"accept-encoding": "identity"}
        if length is not None:
            headers["range"] = f"bytes={offset}-{offset + length - 1}"
        timeout = aiohttp.ClientTimeout(sock_connect=_SECONDS_OF_SILENCE, sock_read=_SECONDS_OF_SILENCE)
        answer = self._client.get(headers, timeout)
        try:
            _check_status(answer)
            yield answer
        finally:
            self._client.loop.call_soon_threadsafe(answer.release)

    def _range(self, answer: aiohttp.ClientResponse, offset: int, length: int) -> tuple[bytes, int | None]:
        """Return the bytes of a partial answer, which may be fewer than `length`, and the file's size if it is told."""
        match = _CONTENT_RANGE.fullmatch(answer.headers.get("Content-Range", "").strip())
        if not match or int(match[1]) != offset or not offset <= int(match[2]) < offset + length:
            raise PzkmError("the server answered with another range than was asked for; download the file first")
        try:
            data = sync(self._client.loop, answer.content.readexactly, int(match[2]) - offset + 1)
        except EOFError:
            raise _PassingError("the connection was dropped, repeatedly") from None
        return data, None if match[3] == "*" else int(match[3])

    def _open(self) -> None:
        with self._request(0, _FIRST_REQUEST) as answer:
            self._version, self.size = _version(answer), 0  # an empty file has no range, and gets a 416
            if answer.status == 200:
                self._download(answer, "the server does not serve ranges")
            if answer.status != 206:
                return
            # The ranges of an encoded file count its encoded bytes, and cannot be decoded one by one.
            if not (is_encoded := _is_encoded(answer)):
                self.start, size = self._range(answer, 0, _FIRST_REQUEST)
                if size is not None:
                    self.size = size
                    return
        with self._request() as answer:
            if answer.status != 200:
                raise PzkmError(f"the server answered with HTTP {answer.status} when asked for the whole file")
            if is_encoded or _is_encoded(answer) or answer.content_length is None:
                self._download(
                    answer, "the server compresses it" if is_encoded else "the server does not tell its size"
                )
            elif _version(answer) != self._version:
                raise SourceChangedError(self.name)
            else:
                self.size = answer.content_length

    def _download(self, answer: aiohttp.ClientResponse, cause: str) -> None:
        if answer.content_length is None or answer.content_length > _FIRST_REQUEST:
            warn_of_file(self.name, f"{cause}, so the whole file is fetched")
        whole = Spool()
        with progress.task("Fetching", answer.content_length or 0) as advance:
            while chunk := sync(self._client.loop, answer.content.read, CHUNK):
                advance(whole.add([chunk]).size)
        self._whole, self.size, self.start = whole, whole.size, b""

    def _fetch_some(self, offset: int, length: int) -> bytes:
        with self._request(offset, length) as answer:
            if answer.status == 416 or _version(answer) != self._version:
                raise SourceChangedError(self.name)
            if answer.status == 200 and (offset, length, answer.content_length) == (0, self.size, self.size):
                return bytes(sync(self._client.loop, answer.read))
            data, size = self._range(answer, offset, length)
        if size not in (None, self.size):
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
