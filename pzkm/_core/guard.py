"""Refusals that keep a command from destroying data, and the `force` that lifts them.

A function that writes runs inside `guarded`. Code at any depth can then refuse, without being handed `force`.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from pzkm._core.errors import StrPath, file_error, option

_forced: ContextVar[bool] = ContextVar("forced", default=False)
_target: ContextVar[StrPath | None] = ContextVar("target", default=None)


@contextmanager
def guarded(dst: StrPath | None, force: bool = False) -> Iterator[None]:
    """Mark the block as one command, which is going to write `dst`. Other threads are not inside it."""
    target, was_forced = _target.set(dst), _forced.set(force)
    try:
        yield
    finally:
        _target.reset(target)
        _forced.reset(was_forced)


def forced() -> bool:
    return _forced.get()


def refuse(path: StrPath, cause: str, remedy: str = "choose another name") -> None:
    """Refuse to replace `path`, unless the command is forced."""
    if not forced():
        raise file_error(path, f"refusing to replace it: {cause}; {remedy}, or give {option('force', True)}")


def protect(path: StrPath, role: str) -> None:
    """Refuse a command that would write over `path`, which it reads as `role`: "inputs", "the edit list".

    Whatever reads a file other than the command's model calls this, as early as it knows the path.
    """
    if (dst := _target.get()) is None:
        return
    for written in (os.fspath(dst), f"{os.fspath(dst)}.data"):
        with suppress(OSError, ValueError):  # one of them is no file
            if os.path.samefile(path, written):
                refuse(written, f"it is also read as {role}")
