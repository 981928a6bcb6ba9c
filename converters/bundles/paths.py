"""Naming a member as if its bundle were a folder, as in `t5.pzkm/onnx/encoder_model.onnx`, and opening it."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import PurePath
from urllib.parse import unquote

from pzkm._core.errors import PzkmError, StrPath, file_error, is_url
from pzkm._core.source import FileSource, ModelLike, Source, open_source
from pzkm._format.bundle import BundleReader
from pzkm._format.header import IDENTIFIER, LENGTH, may_be_bundle
from pzkm.converters.bundles.member_file import file_of
from pzkm.schema.records import MemberKind

_SNIFFED = 4096


class MemberSource(Source):
    """A file in a bundle. Closing it closes the bundle only if it `owns` that."""

    path: str
    has_neighbours = True

    def __init__(self, bundle: BundleReader, path: str, *, owns: bool = False) -> None:
        self.bundle, self.member, self._owns = bundle, bundle.member(path), owns
        self.path, self.size, self.is_remote = bundle.name_of(path), self.member.size, bundle.source.is_remote
        self._file = file_of(self.member)
        # A model has checksums of its own, or is read through its graph.
        self._is_checked = self.member.kind != MemberKind.FILE

    def read(self, offset: int, length: int) -> bytes:
        if offset + length > self.size:
            raise file_error(self.path, "the file is truncated")
        if length == self.size:
            return b"".join(self._file.chunks())
        if not self._is_checked and offset + length > _SNIFFED:
            self._file.verify()
            self._is_checked = True
        return self._file.read_range(offset, length)

    def chunks(self, offset: int, length: int) -> Iterator[bytes]:
        return self._file.chunks() if length == self.size else super().chunks(offset, length)

    def beside(self, location: str) -> MemberSource:
        return MemberSource(self.bundle, posixpath.normpath(posixpath.join(self.member.path, "..", location)))

    def check_readable(self) -> None:
        self.bundle.source.check_readable()

    def changed_file(self) -> str | None:
        return self.bundle.source.changed_file()

    def duplicate(self) -> MemberSource:
        return MemberSource(self.bundle.duplicate(), self.member.path, owns=True)

    def close(self) -> None:
        if self._owns:
            self.bundle.close()


def member_among(files: Iterable[object]) -> MemberSource | None:
    """Return the member that a model with these open `files` was read from, if it is one."""
    return next((file for file in files if isinstance(file, MemberSource)), None)


def split_query(url: str) -> tuple[str, str]:
    address = re.split("[?#]", url)[0]
    return address, url[len(address) :]


def split_path(path: StrPath) -> tuple[str, str] | None:
    """Return the bundle and the member that a local path names, if it leads through a file or a missing .pzkm."""
    if is_url(path) or os.path.lexists(path):
        return None
    for parent in PurePath(path).parents:
        if os.path.isdir(parent):
            break
        if os.path.isfile(parent) or (parent.suffix.lower() == ".pzkm" and os.path.isdir(parent.parent)):
            return str(parent), PurePath(path).relative_to(parent).as_posix()
    return None


@contextmanager
def _closed_on_error(source: Source) -> Iterator[Source]:
    try:
        yield source
    except BaseException:
        source.close()
        raise


def _member_of(source: Source, path: str) -> MemberSource:
    with _closed_on_error(source):
        if (bundle := BundleReader.of(source)) is None:
            raise file_error(source, "this is neither a folder nor a bundle, so it has no members")
        return MemberSource(bundle, path, owns=True)


def _open_in_url(url: str) -> MemberSource | None:
    """Try each part of the path that ends in .pzkm, which may as well be a folder on the server."""
    address, query = split_query(url)
    for match in re.finditer(r"(?i)\.pzkm(?=/.)", address):
        try:
            source = open_source(address[: match.end()] + query)
        except PzkmError:
            continue
        if source.size >= 8 and source.read(4, 4) == IDENTIFIER:
            path = address[match.end() + 1 :]
            is_escaped = url.lower().startswith(("http:", "https:", "file:"))
            return _member_of(source, unquote(path, errors="surrogateescape") if is_escaped else path)
        source.close()
    return None


def open_file(model: ModelLike) -> Source:
    """As `open_source`, but a path or URL may also name a member of a bundle."""
    if is_url(model):
        return _open_in_url(model) or open_source(model)
    if isinstance(model, str | os.PathLike) and (named := split_path(model)):
        return _member_of(open_source(named[0]), named[1])
    return open_source(model)


def as_bundle(source: Source) -> BundleReader | None:
    """Return the bundle that `source` holds, if it holds one. An error closes `source`."""
    if isinstance(source, MemberSource) and source.member.kind != MemberKind.FILE:
        return None
    with _closed_on_error(source):
        return BundleReader.of(source)


def open_bundle(model: ModelLike) -> BundleReader:
    source = open_file(model)
    if (bundle := as_bundle(source)) is None:
        source.close()
        raise file_error(source, "this is not a bundle; `pzkm pack` makes one of a folder")
    return bundle


def holds_bundle(path: StrPath) -> bool:
    """Whether there is a bundle at `path`, even a damaged one."""
    with suppress(PzkmError), closing(FileSource(path)) as source:
        return may_be_bundle(source.read(0, min(source.size, LENGTH)))
    return False


def model_in(source: Source) -> Source:
    """Return `source`, or if that is a bundle its only model. An error closes `source`."""
    if (bundle := as_bundle(source)) is None:
        return source
    with _closed_on_error(source):
        return MemberSource(bundle, bundle.only_model(), owns=True)
