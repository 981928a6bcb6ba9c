"""The model as the server hands it out: one PzkM file, read by ranges."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pzkm._core.errors import errors_in_file, is_url
from pzkm._core.source import ModelLike, Source
from pzkm._format.writer import VirtualFile
from pzkm.converters.bundles.paths import as_bundle, model_in, open_file
from pzkm.converters.formats import ModelFile, read_source


@dataclass(frozen=True)
class Served:
    """One state of the model. `tag` differs between states, and `checksums` is what the page can check."""

    size: int
    read: Callable[[int, int], Iterator[bytes]]
    checksums: str
    tag: str = field(default_factory=lambda: os.urandom(8).hex())


def _from_image(image: VirtualFile) -> Served:
    return Served(image.size, image.read, "graph")


def _opened(model: ModelLike, lowered: bool) -> tuple[ModelFile | Source, Served]:
    source = open_file(model)
    if not lowered and as_bundle(source):
        return source, Served(source.size, source.chunks, "all")
    source = model_in(source)
    opened = read_source(source)  # so that a damaged graph is reported where the command was typed
    if opened.format == "pzkm" and not (lowered and opened.contents().is_2021):
        return opened, Served(source.size, source.chunks, "all")
    with errors_in_file(source):
        return opened, _from_image(VirtualFile(opened.current().contents(read_weights=False)))


def follow_file(model: ModelLike, *, lowered: bool = False) -> Callable[[], Served]:
    """Return a function that gives the model, and opens it again whenever its file or a data file has changed.

    With `lowered`, a 2021 file has the ONNX nodes that the other commands see, and not its own layers;
    and a bundle stands for its only model, as it does for those commands.
    """
    lock = threading.Lock()
    opened, served = _opened(model, lowered)
    # A notebook may change its folder.
    location = model if is_url(model) else opened.path and os.path.abspath(opened.path)

    def current() -> Served:
        nonlocal opened, served
        with lock:
            if location and opened.changed_file():
                opened, served = _opened(location, lowered)
            return served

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
