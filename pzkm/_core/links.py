"""Finding the links to a PzkM file, and taking them out of use before it is replaced (docs/deploy.md).

A link holds offsets into one particular file. With any other in its place, a runtime would read wrong weights.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pzkm._core.errors import PzkmError, StrPath, listed, printable, warn_of_file
from pzkm._core.guard import refuse
from pzkm._core.source import FileSource, Source

#: The metadata entry that marks a model as a link. Its value is a fingerprint, a space and a location.
LINK_KEY = b"pzkm.link"
_HEADER_LENGTH = 64
_METADATA_PROPS = b"\x72"
# The key of a protobuf field, and its value or length.
_FIELD = re.compile(rb"([\x80-\xff]?[\x00-\x7f])([\x80-\xff]{0,9}[\x00-\x7f])")
_RECORD = re.compile(rb"(?s)\n\t%s\x12[\x80-\xff]+[\x00-\x7f]([0-9a-f]+) (.+)" % re.escape(LINK_KEY))


class Link(NamedTuple):
    path: str
    #: The PzkM file's path from the link's folder.
    location: str


def fingerprint(source: Source) -> bytes:
    """The header has the file's length and the graph's checksum, which covers the checksums of the weights."""
    return source.read(0, min(source.size, _HEADER_LENGTH)).hex().encode()


def entry(path: StrPath) -> str:
    """Return the one spelling of the name that replacing `path` changes. A final symbolic link is not followed."""
    return os.path.normcase(os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)))


def _record(model: Source) -> re.Match[bytes] | None:
    """Step over the top-level fields of an ONNX file, which takes a few small reads at any size."""
    at = 0
    while at < model.size and (field := _FIELD.match(model.read(at, min(12, model.size - at)))):
        at += field.end()
        if field[1][0] & 7 == 2:
            length = sum((byte & 127) << 7 * place for place, byte in enumerate(field[2]))
            if field[1] == _METADATA_PROPS and length < 2**13 and (found := _RECORD.match(model.read(at, length))):
                return found
            at += length
        elif field[1][0] & 7 or not field[1][0]:  # a ModelProto has no such field
            break
    return None


def _onnx_files(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as files:
            return sorted(f.path for f in files if f.name.lower().endswith(".onnx") and not f.is_symlink())
    except OSError:
        return []


def links_to(path: StrPath) -> list[Link]:
    """Return the .onnx files that take their weights from the PzkM file at `path`, if that is one.

    Runtimes look for weights only inside a link's folder, so a link lies beside the file or in a folder above it.
    """
    try:
        with closing(FileSource(path)) as source:
            wanted = fingerprint(source)
    except PzkmError:
        return []
    if wanted[8:16] != b"PZKM".hex().encode():
        return []
    links, replaced = [], entry(path)
    for file in (file for folder in Path(replaced).parents for file in _onnx_files(folder)):
        with suppress(PzkmError, ValueError), closing(FileSource(file)) as model:
            if (record := _record(model)) and record[1] == wanted:
                target = os.path.join(os.path.dirname(file), location := os.fsdecode(record[2]))
                if replaced in (entry(target), entry(os.path.realpath(target))):
                    links.append(Link(file, location))
    return links


def refuse_to_break(path: StrPath, links: Sequence[Link], cause: str = "") -> None:
    if links:
        names = listed(link.path for link in links)
        whose = "the links {} take their" if links[1:] else "the link {} takes its"
        refuse(path, f"{whose.format(names)} weights from it{cause}", "choose another name, delete the link")


@contextmanager
def set_aside(links: Sequence[Link]) -> Iterator[None]:
    """Rename the links while the block replaces their PzkM file, and put them back if that fails.

    The block may write a new link under an old one's name. Any other link keeps its new name.
    """
    moved = {}
    try:
        for link in links:
            os.rename(link.path, aside := f"{link.path}.{os.urandom(2).hex()}.stale")
            moved[link] = aside
        yield
    finally:
        for link, aside in moved.items():
            if os.path.lexists(link.path):
                os.unlink(aside)
            elif _is_current(aside, link.location):
                os.rename(aside, link.path)
            else:
                name = printable(os.path.basename(aside))
                warn_of_file(link.path, f"the file that it linked to is replaced, so it is now called {name}")


def _is_current(link: str, location: str) -> bool:
    target = os.path.join(os.path.dirname(link), location)
    with suppress(PzkmError), closing(FileSource(link)) as model, closing(FileSource(target)) as source:
        return (record := _record(model)) is not None and record[1] == fingerprint(source)
    return False
