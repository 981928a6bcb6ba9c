"""Reading the files that go with a model, such as its tokenizer: in a folder, at a URL or in a bundle."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from pzkm._core.errors import PzkmError, StrPath, is_url
from pzkm._core.source import FileSource, ModelLike, Source, is_model_proto
from pzkm.converters.bundles.paths import MemberSource, model_in, open_file, split_query

_FOLDERS_ABOVE = 2


class Nearby(NamedTuple):
    path: str
    data: bytes


def _whole(source: Source) -> Nearby:
    with closing(source):
        return Nearby(source.path or "", b"".join(source.chunks(0, source.size)))


def read_file(path: StrPath) -> bytes:
    """Return the bytes at a path or URL, either of which may name a member of a bundle."""
    return _whole(open_file(path)).data


def _in_bundle(model: MemberSource, name: str) -> Iterator[Source]:
    folders = model.member.path.split("/")[:-1]
    for depth in range(len(folders), -1, -1):
        if (path := posixpath.join(*folders[:depth], name)) in model.bundle.records:
            yield MemberSource(model.bundle, path)


def _in_folders(model: FileSource, name: str) -> Iterator[Source]:
    folder = os.path.abspath(model.absolute_path)
    for _ in range(_FOLDERS_ABOVE + 1):
        if os.path.isfile(path := os.path.join(folder := os.path.dirname(folder), name)):
            yield FileSource(path)


def _at_url(url: str, name: str) -> Iterator[Source]:
    """The query goes along, since a token may be for the whole folder."""
    address, query = split_query(url)
    scheme, _, folder = address.partition("://")
    for _ in range(min(folder.count("/"), _FOLDERS_ABOVE + 1)):
        folder = folder.rpartition("/")[0]
        with suppress(PzkmError):  # stores differ in what they answer for a file that is not there
            yield open_file(f"{scheme}://{folder}/{name}{query}")


def read_nearby(model: ModelLike, name: str) -> Nearby | None:
    """Return the nearest file called `name` that is beside a model or above it, if there is one.

    In a bundle the search goes up to its top, and elsewhere two folders up.
    """
    if is_model_proto(model) or isinstance(model, bytes | bytearray | memoryview):
        return None
    with closing(model_in(open_file(model))) as source:
        if isinstance(source, MemberSource):
            found = _in_bundle(source, name)
        elif isinstance(source, FileSource):
            found = _in_folders(source, name)
        else:
            url = model if is_url(model) else source.path
            found = _at_url(url, name) if is_url(url) else iter(())
        return next(map(_whole, found), None)
