"""Running a user's Python file, and turning what goes wrong in it into one line that says where."""

from __future__ import annotations

import itertools
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType

from pzkm._core.errors import PzkmError, Terminated, file_error, printable
from pzkm._core.text import encoding_of

_numbers = itertools.count()
#: The modules that have been imported from beside such files, by folder and name.
_NEIGHBOURS: dict[str, dict[str, ModuleType]] = {}


def run_file(file: str) -> tuple[ModuleType, Callable[[], AbstractContextManager[None]]]:
    """Return the file's module, and the context in which its code can import the modules beside it."""
    try:
        source = Path(file).read_bytes()
    except OSError as error:
        raise file_error(file, error) from None
    module = ModuleType(f"pzkm_user_file_{next(_numbers)}")
    module.__file__ = os.path.abspath(file)
    sys.modules[module.__name__] = module  # dataclasses and pickle look for it there
    context = partial(_importing_from, os.path.dirname(module.__file__))
    with context(), blamed("loading the file", file):
        exec(compile(_text(source), file, "exec", dont_inherit=True), vars(module))
    return module, context


def _text(source: bytes) -> bytes | str:
    """Python reads every encoding of a source file itself, except the UTF-16 of PowerShell's `>`."""
    encoding = encoding_of(source)
    return source if encoding.startswith("utf-8") else source.decode(encoding)


@contextmanager
def _importing_from(folder: str) -> Iterator[None]:
    """Show the folder's modules to the block alone, since another file may have its own `utils.py`."""
    own = _NEIGHBOURS.setdefault(folder, {})
    before, is_searched = set(sys.modules), folder in map(os.path.abspath, sys.path)
    sys.modules.update({name: module for name, module in own.items() if name not in before})
    sys.path.append(folder)  # last, so that nothing there hides an installed package
    try:
        with chdir(os.curdir):  # code that changes the working folder must not move the target
            yield
    finally:
        names = set() if is_searched else sys.modules.keys() - before
        beside = {name for name in names if name in own or _lies_in(folder, name, sys.modules[name])}
        own |= {name: sys.modules.pop(name) for name in names if name.partition(".")[0] in beside}
        with suppress(ValueError):
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]


def _lies_in(folder: str, name: str, module: object) -> bool:
    """Whether it is a module or package directly in `folder`."""
    spec = getattr(module, "__spec__", None) if "." not in name else None
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    return any(os.path.dirname(place) == folder for place in places or ())


def failure(place: str | None, cause: str) -> PzkmError:
    """Return an error at `place`, or without one an error that will name the model."""
    return PzkmError(cause) if place is None else file_error(place, cause)


@contextmanager
def blamed(what: str, file: str | None, place: str | None = None, hint: str = "") -> Iterator[None]:
    """Report an exception as raised by `what`, at the last line of `file` that it passed, else at `place`."""
    try:
        yield
    except Terminated:
        raise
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
            cause = f"{what} raised {type(error).__name__}{': ' + text if text else ''}{hint}"
        raise failure(f"{file}:{lines[-1]}" if lines else place or file, cause) from error
