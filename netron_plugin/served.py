"""The model as the server hands it out: one PzkM file, read by ranges."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pzkm._convert import open_virtual_file
from pzkm._core.blobs import Span
from pzkm._core.errors import file_error
from pzkm._core.source import FileSource
from pzkm._format import reader
from pzkm._format.writer import VirtualFile
from pzkm.converters.sniff import input_format


@dataclass(frozen=True)
class Served:
    """One state of the model. `tag` differs between states, and `checksums` is what the page can check."""

    size: int
    read: Callable[[int, int], Iterator[bytes]]
    checksums: str
    tag: str = field(default_factory=lambda: os.urandom(8).hex())


def _from_image(image: VirtualFile) -> Served:
    return Served(image.size, image.read, "graph")


def _from_file(path: str) -> Served:
    if input_format(path) != "pzkm":
        return _from_image(open_virtual_file(path))
    source = FileSource(path)
    reader.read(source)  # so that a damaged graph is reported where the command was typed
    return Served(source.size, lambda offset, length: Span(source, offset, length).chunks(), "all")


def follow_file(path: str) -> Callable[[], Served]:
    """Return a function that gives the model at `path`, and opens it again whenever the file has changed."""
    lock = threading.Lock()
    state, served = None, _from_file(path)
    absolute = os.path.abspath(path)  # a notebook may change its folder

    def status() -> tuple[int, ...]:
        try:
            found = os.stat(absolute)
        except OSError as error:
            raise file_error(path, error) from None
        return found.st_ino, found.st_size, found.st_mtime_ns

    def current() -> Served:
        nonlocal state, served
        with lock:
            if (now := status()) != state:
                state, served = now, _from_file(absolute)
            return served

    state = status()
    return current


def follow_images(image: Callable[[], VirtualFile]) -> Callable[[], Served]:
    """Return a function that gives the editor's model, with one tag for each image."""
    lock = threading.Lock()
    last: tuple[VirtualFile, Served] | None = None

    def current() -> Served:
        nonlocal last
        with lock:
            now = image()
            if last is None or last[0] is not now:
                last = now, _from_image(now)
            return last[1]

    return current
