"""The paths that a bundle's members may have: those that are safe to create on any file system."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection

from pzkm._core.errors import PzkmError, quoted
from pzkm.schema.limits import MAX_MEMBERS

MAX_PATH_BYTES, MAX_NAME_BYTES = 1024, 255

_FAULTS = (
    (re.compile(r"^([/\\]|[A-Za-z]:)"), "it is absolute"),
    (re.compile(r"(^|[/\\])\.\.($|[/\\])"), "it climbs out of its folder"),
    (re.compile(r"(^|/)\."), "it is hidden, or in a hidden folder"),
    (re.compile(r"^$|//|/$"), "a part of it is empty"),
    (re.compile(r"[\\\x00-\x1f\x7f]"), "it has a backslash or a control character"),
)
_ANY_FAULT = re.compile("|".join(pattern.pattern for pattern, _ in _FAULTS))


def check_path(path: str) -> None:
    cause = None
    if _ANY_FAULT.search(path):
        cause = next(cause for pattern, cause in _FAULTS if pattern.search(path))
    elif len(data := path.encode("utf-8", "surrogateescape")) > MAX_NAME_BYTES and (
        len(data) > MAX_PATH_BYTES or max(map(len, data.split(b"/"))) > MAX_NAME_BYTES
    ):
        cause = f"it is longer than {MAX_PATH_BYTES:,} bytes, or a part of it than {MAX_NAME_BYTES}"
    if cause:
        raise PzkmError(f"the member {quoted(path)} is refused: {cause}")


def check_count(count: int) -> None:
    if count > MAX_MEMBERS:
        raise PzkmError(f"a bundle may have at most {MAX_MEMBERS:,} members")


def _folded(path: str) -> str:
    """Return the same text for paths that macOS or Windows takes for one."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFD", path.upper().casefold())


def check_paths(paths: Collection[str]) -> None:
    """Refuse members that cannot all be files in one folder."""
    check_count(len(paths))
    files: dict[str, str] = {}
    for path in paths:
        check_path(path)
        if (key := _folded(path)) in files:
            cause = "are one file on a file system that ignores case" if files[key] != path else "have the same path"
            raise PzkmError(f"the members {quoted(files[key])} and {quoted(path)} {cause}")
        files[key] = path
    # In this order, what is in a folder comes right after a file of the folder's name.
    previous = "\0"
    for key in sorted(key.replace("/", "\0") for key in files):
        if key.startswith(previous + "\0"):
            file, inner = (quoted(files[text.replace("\0", "/")]) for text in (previous, key))
            raise PzkmError(f"the member {file} is a file, so it cannot be the folder of {inner}")
        previous = key
