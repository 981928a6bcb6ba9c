"""A temporary file for weights that have no file of their own, so that they need not stay in memory."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Iterable

from pzkm._core.atomic import writing
from pzkm._core.blobs import Span
from pzkm._core.source import Source

_IN_MEMORY = 8 * 2**20


class Spool(Source):
    def __init__(self) -> None:
        super().__init__(b"")
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()

    def add(self, chunks: Iterable[bytes]) -> Span:
        """Append bytes and return their place. Only one thread may add at a time."""
        start = self.size
        for chunk in chunks:
            with self._lock, writing(tempfile.gettempdir()):
                self._file.seek(self.size)
                self.size += self._file.write(chunk)
        return Span(self, start, self.size - start)

    def read(self, offset: int, length: int) -> bytes:
        with self._lock, writing(tempfile.gettempdir()):
            self._file.seek(offset)
            return self._file.read(length)

    def close(self) -> None:
        self._file.close()

    def __del__(self) -> None:
        self.close()
