"""Turning what goes wrong in a user's code into one line that says where."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from pzkm._core.errors import PzkmError, file_error, printable
from pzkm.passes._rules.definition import RuleDefinition


def definition(code: object) -> tuple[str, int] | None:
    """Return the file and line at which a function, a rule's `pattern` or a pass's `__call__` is written."""
    if not inspect.isroutine(code):
        code = inspect.getattr_static(code, "pattern" if _is_rule(code) else "__call__", None)
    compiled = getattr(inspect.unwrap(code), "__code__", None) if callable(code) else None
    return None if compiled is None else (compiled.co_filename, compiled.co_firstlineno)


def _is_rule(code: object) -> bool:
    return issubclass(code if isinstance(code, type) else type(code), RuleDefinition)


def failure(place: str | None, cause: str) -> PzkmError:
    """Return an error at `place`, or without one an error that will name the model."""
    return PzkmError(cause) if place is None else file_error(place, cause)


@contextmanager
def blamed(what: str, file: str | None, place: str | None = None, hint: str = "") -> Iterator[None]:
    """Report an exception as raised by `what`, at the last line of `file` that it passed, else at `place`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == file]
        text = str(error)
        if isinstance(error, SyntaxError) and error.filename == file and error.lineno:
            lines, text = [error.lineno], error.msg
        text = printable(" ".join(text.split())[:500])
        if isinstance(error, PzkmError):
            cause = f"{what} failed: {text}"
        else:
            cause = f"{what} raised {type(error).__name__}{': ' * bool(text)}{text}{hint}"
        raise failure(f"{file}:{lines[-1]}" if lines else place or file, cause) from error
