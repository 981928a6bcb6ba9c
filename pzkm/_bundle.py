"""The public functions for bundles."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from pzkm._core.atomic import check_local
from pzkm._core.errors import StrPath, file_error
from pzkm._core.guard import guarded
from pzkm._core.source import ModelLike
from pzkm.converters.bundles import paths
from pzkm.converters.bundles.summary import summary


def pack(
    folder: StrPath, dst: StrPath, compress: bool = False, *, exclude: str | Sequence[str] = (), force: bool = False
) -> dict[str, Any]:
    """Store a folder's models and other files in one .pzkm file, with each weight once.

    Hidden files, links that leave the folder, and what matches a pattern in `exclude` are left out.
    Returns what `info` says of the bundle, and under "left_out" the path and the reason of each of those.
    """
    from pzkm.converters.bundles import writer

    check_local(dst)
    if not str(dst).lower().endswith(".pzkm"):
        raise file_error(dst, "a bundle's name ends in .pzkm")
    with guarded(dst, force):
        left_out = writer.pack(folder, dst, [exclude] if isinstance(exclude, str) else exclude, compress=compress)
    with closing(paths.open_bundle(dst)) as bundle:
        return {"kind": "pack"} | summary(bundle) | {"left_out": [item._asdict() for item in left_out]}


def unpack(src: ModelLike, folder: StrPath, *, link: bool = False, force: bool = False) -> list[str]:
    """Write a bundle's files into `folder`, byte for byte, and return their relative paths.

    With `link`, each model is a small ONNX file that takes its weights from the bundle, which is put beside it.
    It takes `force` to replace a file that differs. A failure leaves no half-written file.
    """
    from pzkm.converters.bundles import unpacker

    with guarded(None, force), closing(paths.open_bundle(src)) as bundle:
        return unpacker.unpack(bundle, folder, links=link)


class Bundle:
    """An open bundle, at a path or URL. Other functions take its models by path: `f"{bundle.path}/{name}"`."""

    __module__ = "pzkm"

    def __init__(self, path: ModelLike) -> None:
        self._bundle = paths.open_bundle(path)

    @property
    def path(self) -> str:
        """Empty for a bundle that was opened from memory."""
        return self._bundle.source.path or ""

    @property
    def members(self) -> list[str]:
        """The relative path of every file, with "/" between its parts."""
        return list(self._bundle.records)

    @property
    def models(self) -> list[str]:
        """The members that are models."""
        return self._bundle.models

    def read(self, member: str) -> bytes:
        """Return a file's bytes, checked against their checksums."""
        source = paths.MemberSource(self._bundle, member)
        return source.read(0, source.size)

    def close(self) -> None:
        self._bundle.close()

    def __enter__(self) -> Bundle:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<pzkm.Bundle {self.path!r}: {len(self.members):,} members, {len(self.models):,} models>"
