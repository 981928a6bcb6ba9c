"""Errors and warnings, and the wording that they share."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable
from importlib import import_module
from typing import Any, TypeGuard

StrPath = str | os.PathLike[str]

_URL = re.compile("[a-z][a-z0-9+.-]+(::[a-z0-9+.-]+)*://", re.IGNORECASE)
# Control characters, line separators, bidirectional overrides and undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class PzkmError(Exception):
    """Base of every error that input can cause. The message names the file and the cause."""

    __module__ = "pzkm"
    located = False


class PzkmWarning(UserWarning):
    """The work was done, but on an assumption or with a consequence worth knowing."""

    __module__ = "pzkm"


class Terminated(SystemExit):
    """A signal has asked the command to end."""


class SourceChangedError(PzkmError):
    """A model's file, or one of its data files, is no longer what it was when the model was opened."""

    located = True

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{printable(self.path)}: the file has changed since it was opened; open it again"


class UnknownNameError(PzkmError, KeyError):
    """A look-up by name failed. Also a `KeyError`, so that mappings behave."""

    def __str__(self) -> str:
        return str(self.args[0])


def printable(text: str) -> str:
    """Return `text` on one line, with whatever could steer a terminal written as an escape."""
    return text if text.isprintable() else _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def quoted(name: str | bytes | None) -> str:
    """Return a name from a model, quoted, shortened and safe to print."""
    text = name.decode("utf-8", "surrogateescape") if isinstance(name, bytes) else name or ""
    return f"'{printable(text if len(text) <= 200 else text[:200] + '...')}'"


def listed(names: Iterable[str], most: int = 8) -> str:
    """Return names for a message: the first few, and how many more there are."""
    names = list(names)
    return ", ".join(map(quoted, names[:most])) + (f" and {len(names) - most:,} more" if names[most:] else "")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def suggest(name: str, known: Iterable[str]) -> str:
    """Return "; did you mean ...?" with the nearest of `known`, or nothing if none is near."""
    import difflib
    import heapq

    def pairs(text: str) -> set[str]:
        return {text[i : i + 2] for i in range(len(text) - 1)}

    by_lower = {text[:200].lower(): text for text in known if isinstance(text, str) and text}
    lower = name[:200].lower()
    wanted = pairs(lower)
    # difflib is too slow for a million names, so a cheap measure picks its candidates.
    candidates = heapq.nsmallest(200, by_lower, key=lambda text: len(wanted ^ pairs(text)))
    near = difflib.get_close_matches(lower, candidates, n=3)
    near = near or [text for text in by_lower if len(lower) > 2 and lower in text][:3]
    return f"; did you mean {' or '.join(quoted(by_lower[text]) for text in near)}?" if near else ""


class Caller:
    """Who reads the messages. The command line sets this while a command runs."""

    is_command_line = False


def option(name: str, value: object = None) -> str:
    """Return an option as its caller spells it: `--max-error 0.1` for a command, and `max_error=0.1` in Python.

    A switch has the value True, and None leaves the value open.
    """
    if not Caller.is_command_line:
        return f"`{name}`" if value is None else f"`{name}={value!r}`"
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag}" if value is None else f"--{flag} {value}"


def warn(message: str) -> None:
    warnings.warn(message, PzkmWarning, stacklevel=3)


def is_url(model: object) -> TypeGuard[str]:
    return isinstance(model, str) and _URL.match(model) is not None


def name_of(model: object) -> str | None:
    """Return what to call a path, a URL or an open model in a message, or None for a model in memory.

    A URL loses its credentials and its query, which may be a signature.
    """
    if is_url(model):
        return re.sub("(?<=://)[^/]*@", "", re.split("[?#]", model)[0])
    path = os.fspath(model) if isinstance(model, os.PathLike) else getattr(model, "path", model)
    return path if isinstance(path, str) and path else None


def _in_file(file: object, message: object) -> str:
    name = name_of(file)
    return f"{printable(name)}: {message}" if name else str(message)


def file_error(file: object, cause: str | OSError) -> PzkmError:
    """Return an error that names a path or model, and that `errors_in_file` will leave as it is."""
    if isinstance(cause, OSError):
        reason = cause.strerror or str(cause)
        cause = reason[:1].lower() + reason[1:]
    error = PzkmError(_in_file(file, cause))
    error.located = True
    return error


def warn_of_file(file: object, message: str) -> None:
    warnings.warn(_in_file(file, message), PzkmWarning, stacklevel=3)


class errors_in_file:
    """Name a path or model in every error from the `with` block that does not name a file yet."""

    def __init__(self, file: object) -> None:
        self._file = file

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, PzkmError) and not error.located and name_of(self._file):
            error.args = (_in_file(self._file, error),)
            error.located = True


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise PzkmError(
            f"this needs {extra}, which could not be imported ({error}); "
            f'run `pip install {extra}`, or `pip install ".[{extra}]"` in the pzkm checkout'
        ) from error
