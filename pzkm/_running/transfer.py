"""Pickling values for a pipe or a temporary file, with each array read straight into memory from numpy's allocator.

That allocator asks for huge pages, whereas pickle's own buffers would be faulted in page by page.
"""

from __future__ import annotations

import pickle
from typing import IO, Any

import numpy as np


def dump(value: Any, file: IO[bytes]) -> None:
    buffers: list[pickle.PickleBuffer] = []
    data = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    pickle.dump((data, [buffer.raw().nbytes for buffer in buffers]), file)
    for buffer in buffers:
        file.write(buffer.raw())
    file.flush()


def load_file(path: str) -> Any:
    with open(path, "rb") as file:
        return load(file)


class InFile:
    """Stands for a value that was dumped to a file. Whoever unpickles it gets the value."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return load_file, (self._path,)


def load(file: Any) -> Any:
    data, sizes = pickle.load(file)
    buffers = [np.empty(size, np.uint8) for size in sizes]
    if any(file.readinto(buffer) != buffer.size for buffer in buffers):
        raise EOFError
    return pickle.loads(data, buffers=buffers)
