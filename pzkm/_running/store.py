"""Holding tensors between the stages of a run, in memory while they fit and on disk beyond that."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

from pzkm._core.atomic import writing
from pzkm._core.locks import scratch_folder
from pzkm._running import transfer

MEMORY_BUDGET = 32 * 2**20
_LEAST_TO_SPILL = 2**12


@contextmanager
def temporary_folder() -> Iterator[str]:
    with ExitStack() as stack:
        with writing(tempfile.gettempdir()):
            folder = stack.enter_context(scratch_folder(tempfile.gettempdir()))
        yield folder


def size_of(value: Any) -> int:
    return sum(map(size_of, value)) if isinstance(value, list) else getattr(value, "nbytes", 0)


class TensorStore:
    """A mapping that moves what exceeds its budget to a private temporary folder, until it is closed."""

    def __init__(self) -> None:
        self._held: dict[Hashable, Any] = {}
        self._bytes = 0
        self._spilled: dict[Hashable, str] = {}
        self._folder: str | None = None
        self._stack = ExitStack()
        self._numbers = count()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._held or key in self._spilled

    def __setitem__(self, key: Hashable, value: Any) -> None:
        self.discard(key)
        size = size_of(value)
        if self._bytes + size <= MEMORY_BUDGET or size < _LEAST_TO_SPILL:
            self._held[key] = value
            self._bytes += size
            return
        self._folder = self._folder or self._stack.enter_context(temporary_folder())
        path = self._spilled[key] = os.path.join(self._folder, str(next(self._numbers)))
        with writing(self._folder), open(path, "wb") as file:
            transfer.dump(value, file)

    def __getitem__(self, key: Hashable) -> Any:
        return self._held[key] if key in self._held else transfer.load_file(self._spilled[key])

    def to_send(self, key: Hashable) -> Any:
        """Return the value for a worker process, which reads a spilled one from its file."""
        return self._held[key] if key in self._held else transfer.InFile(os.path.abspath(self._spilled[key]))

    def discard(self, key: Hashable) -> None:
        self._bytes -= size_of(self._held.pop(key, None))
        if path := self._spilled.pop(key, None):
            os.unlink(path)

    def __enter__(self) -> TensorStore:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._held.clear()
        self._stack.close()
