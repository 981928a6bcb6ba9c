"""A remote file as a source: small reads are cached and read ahead, and weights come in parallel ranges."""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from pzkm._core.errors import SourceChangedError, file_error
from pzkm._core.remote.files import RemoteFile, open_remote
from pzkm._core.source import CHUNK, FileSource, Source

_PAGE = 512
_LEAST_REQUEST = 2048
_LARGEST_CACHED_READ = 2**16
_MOST_CACHED_PAGES = 2**25 // _PAGE

_BLOCK = 4 * 2**20
_CONNECTIONS = 6
# Ranges this close are fetched as one: ONNX aligns weights to pages, and writes their names between them.
_WIDEST_GAP = 4096

_pool = ThreadPoolExecutor(_CONNECTIONS, thread_name_prefix="pzkm-fetch")
# A store that takes one request at a time gets them in order, as a compressed archive cannot step back.
_queue = ThreadPoolExecutor(1, thread_name_prefix="pzkm-fetch")


class _Pages:
    """The bytes of the graph, which in an ONNX file lie scattered between the weights."""

    def __init__(self, file: RemoteFile) -> None:
        self._file = file
        self._pages: dict[int, bytes] = {}
        self._run = 0, 0  # the start and the end of the latest requests that followed one another
        self._lock = threading.Lock()
        self._keep(0, file.start)

    def _keep(self, offset: int, data: bytes) -> None:
        for at in range(0, len(data), _PAGE):
            if at + _PAGE <= len(data) or offset + len(data) == self._file.size:
                self._pages[(offset + at) // _PAGE] = data[at : at + _PAGE]
        self._run = offset if abs(offset - self._run[1]) > _LEAST_REQUEST else self._run[0], offset + len(data)

    def _worth_fetching(self, offset: int) -> int:
        """A long run is likely to go on, and after a skipped weight a sixteenth of its size is cheap."""
        run_start, run_end = self._run
        if abs(offset - run_end) <= _LEAST_REQUEST:
            return min((run_end - run_start) // 2, CHUNK)
        return min((offset - run_end) // 16, 2**15)

    def cached(self, offset: int, length: int) -> bytes | None:
        pages = [self._pages.get(page) for page in range(offset // _PAGE, (offset + length - 1) // _PAGE + 1)]
        return None if None in pages else b"".join(filter(None, pages))[offset % _PAGE :][:length]

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            while (data := self.cached(offset, length)) is None:
                if len(self._pages) > _MOST_CACHED_PAGES:
                    self._pages.clear()
                first = offset // _PAGE
                while first in self._pages:
                    first += 1
                start = first * _PAGE
                end = max(offset + length, start + _LEAST_REQUEST, start + self._worth_fetching(start))
                end = min(end + -end % _PAGE, self._file.size)
                self._keep(start, self._file.fetch(start, end - start))
            return data


class _Blocks:
    """Ranges that will be read in about this order. Each is fetched once, a few blocks ahead of the reader."""

    def __init__(self, file: RemoteFile, ranges: Iterable[tuple[int, int]]) -> None:
        self._file, self._threads = file, _pool if file.is_concurrent else _queue
        runs: list[list[int]] = []
        for offset, length in dict.fromkeys(ranges):
            if runs and 0 <= offset - runs[-1][1] <= _WIDEST_GAP:
                runs[-1][1] = offset + length
            elif length:
                runs.append([offset, offset + length])
        self._blocks = [
            (start, min(start + _BLOCK, end, file.size))
            for first, end in runs
            for start in range(first, min(end, file.size), _BLOCK)
        ]
        self._by_offset = sorted(range(len(self._blocks)), key=self._blocks.__getitem__)
        self._requested: set[int] = set()
        self._in_hand: dict[int, Future[bytes]] = {}
        self._lock = threading.Lock()

    def index_at(self, offset: int) -> int | None:
        """Return the block that holds `offset`, unless there is none or it has been used up."""
        place = bisect_right(self._by_offset, offset, key=lambda index: self._blocks[index][0]) - 1
        if place < 0 or offset >= self._blocks[index := self._by_offset[place]][1]:
            return None
        return index if index in self._in_hand or index not in self._requested else None

    def read_some(self, offset: int, length: int) -> bytes:
        """Return as much of the range as the block at `offset` has, which may be nothing."""
        with self._lock:
            if (index := self.index_at(offset)) is None:
                return b""
            for ahead in range(index, min(index + _CONNECTIONS + 1, len(self._blocks))):
                if ahead not in self._requested:
                    start, end = self._blocks[ahead]
                    self._requested.add(ahead)
                    self._in_hand[ahead] = self._threads.submit(self._file.fetch, start, end - start)
            (start, end), block = self._blocks[index], self._in_hand.pop(index)
            if offset + length < end:
                self._in_hand[index] = block
            while len(self._in_hand) > _CONNECTIONS + 3:  # the reader has passed these by
                del self._in_hand[next(iter(self._in_hand))]
        return block.result()[offset - start : offset - start + length]

    def cancel(self) -> None:
        with self._lock:
            while self._in_hand:
                self._in_hand.popitem()[1].cancel()


class RemoteSource(Source):
    path: str
    is_remote = True
    window = _LEAST_REQUEST - _PAGE

    def __init__(self, file: RemoteFile) -> None:
        self.file, self.path, self.size = file, file.name, file.size
        self._pages = _Pages(file)
        self._expected = _Blocks(file, ())
        self._is_closed = False

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        self._expected.cancel()
        self._expected = _Blocks(self.file, ranges)

    def _read(self, blocks: _Blocks, offset: int, length: int) -> bytes:
        if self._is_closed:
            raise file_error(self.path, "the model is closed")
        if offset + length > self.size:
            raise file_error(self.path, "the file is truncated")
        data = b""
        while length and (part := blocks.read_some(offset, length)):
            data, offset, length = data + part, offset + len(part), length - len(part)
        if not length:
            return data
        return data + (self._pages.read if length <= _LARGEST_CACHED_READ else self.file.fetch)(offset, length)

    def read(self, offset: int, length: int) -> bytes:
        return self._read(self._expected, offset, length)

    def chunks(self, offset: int, length: int) -> Iterator[bytes]:
        if length <= _LARGEST_CACHED_READ or self._expected.index_at(offset) is not None:
            yield from super().chunks(offset, length)
            return
        blocks = _Blocks(self.file, [(offset, length)])
        try:
            for start in range(0, length, CHUNK):
                yield self._read(blocks, offset + start, min(CHUNK, length - start))
        finally:
            blocks.cancel()

    def sample(self, offset: int, length: int) -> Hashable:
        """Finding equal weights is not worth a request for each, so only bytes that are at hand are compared."""
        return self._pages.cached(offset, min(length, 128)) or (self, offset)

    def changed_file(self) -> str | None:
        try:
            self.file.fetch(0, 1)
        except SourceChangedError:
            return self.path
        return None

    def beside(self, location: str) -> RemoteSource:
        return RemoteSource(self.file.beside(location))

    def duplicate(self) -> RemoteSource:
        other = RemoteSource(self.file)
        other._pages = self._pages
        return other

    def close(self) -> None:
        self._is_closed = True
        self._expected.cancel()


def open_url(url: str) -> Source:
    if url.lower().startswith("file://"):
        from urllib.request import url2pathname

        return FileSource(url2pathname(url[len("file://") :].removeprefix("localhost")))
    return RemoteSource(open_remote(url))
