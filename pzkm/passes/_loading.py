"""Finding the passes in a user's file, or behind an installed package's entry point."""

from __future__ import annotations

import inspect
import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import EntryPoint
from pathlib import Path
from types import ModuleType
from typing import Any

from pzkm._core.errors import StrPath, file_error, quoted
from pzkm._core.guard import protect
from pzkm._core.text import encoding_of
from pzkm.passes._blame import blamed, definition, failure
from pzkm.passes._custom import custom_step
from pzkm.passes._registry import REGISTERED, Pass, collecting
from pzkm.passes._step import Group, Step

_numbers = itertools.count()
#: The modules that passes have imported from beside their files, by folder and name.
_NEIGHBOURS: dict[str, dict[str, ModuleType]] = {}


@dataclass(frozen=True)
class PassFile:
    #: What the file runs, in order.
    steps: list[Step]
    #: Those, and whatever else it registers, by name.
    named: dict[str, Step]


def load_file(path: StrPath) -> PassFile:
    """Run a Python file, and return its passes. It may import the modules beside it."""
    file = os.fspath(path)
    protect(file, "a custom pass")
    try:
        source = Path(file).read_bytes()
    except OSError as error:
        raise file_error(file, error) from None
    module = ModuleType(f"pzkm_pass_file_{next(_numbers)}")
    module.__file__ = os.path.abspath(file)
    sys.modules[module.__name__] = module  # dataclasses and pickle look for it there
    context = partial(_importing_from, os.path.dirname(module.__file__))
    with context(), collecting() as registered:
        with blamed("loading the file", file):
            exec(compile(_text(source), file, "exec", dont_inherit=True), vars(module))
        chosen = _passes_of(module, registered, file)
    steps = [custom_step(name, code, context=context) for name, code in chosen]
    named = {name: custom_step(name, cls, context=context) for name, cls in registered.items()}
    return PassFile(steps, named | {step.name: step for step in steps})


def _text(source: bytes) -> bytes | str:
    """Python reads every encoding of a source file itself, except the UTF-16 of PowerShell's `>`."""
    encoding = encoding_of(source)
    return source if encoding.startswith("utf-8") else source.decode(encoding)


@contextmanager
def _importing_from(folder: str) -> Iterator[None]:
    """Show the folder's modules to the block alone, since another pass may have its own `utils.py`."""
    own = _NEIGHBOURS.setdefault(folder, {})
    before, is_searched = set(sys.modules), folder in map(os.path.abspath, sys.path)
    sys.modules.update({name: module for name, module in own.items() if name not in before})
    sys.path.append(folder)  # last, so that nothing there hides an installed package
    try:
        with chdir(os.curdir):  # a pass that changes the working folder must not move the target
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


def name_of(code: Any, registered: Mapping[str, type[Pass]] = REGISTERED) -> str:
    """Return the name under which a pass or its class is registered, or else that of its class."""
    owner = code if inspect.isclass(code) or inspect.isroutine(code) else type(code)
    return next((name for name, cls in registered.items() if cls is owner), owner.__name__)


def _passes_of(module: ModuleType, registered: Mapping[str, type[Pass]], file: str) -> list[tuple[str, Any]]:
    """Return what the module's `get_pass` gives, or else the passes that it has registered."""
    if hasattr(module, "get_pass"):
        return [(name_of(code, registered), code) for code in _call_factory(module.get_pass, file)]
    own = [(name, cls) for name, cls in registered.items() if cls.__module__ == module.__name__]
    if not (own or registered):
        raise failure(file, 'it has no pass; mark a Pass with @register("name"), or define get_pass()')
    return own or list(registered.items())


def _call_factory(factory: Any, file: str) -> list[Any]:
    written = definition(factory)
    place = f"{written[0]}:{written[1]}" if written else file
    with blamed("get_pass", written[0] if written else None, place):
        result = factory()
    passes = list(result) if isinstance(result, list | tuple) else [result]
    for code in passes:
        if not callable(code):
            given = "nothing" if code is None else f"a {type(code).__name__}"
            raise failure(place, f"get_pass returned {given}; it must return a Pass, or a list of them")
    return passes


def installed_step(entry: EntryPoint) -> Step | Group:
    """Import an entry point: a `Pass`, its class, a function that returns one, or a module of passes."""
    place = f"entry point {quoted(entry.name)} ({entry.value})"
    with blamed("loading it", None, place):
        target = entry.load()
    if isinstance(target, ModuleType):
        inside = {
            name: cls for name, cls in REGISTERED.items() if f"{cls.__module__}.".startswith(f"{target.__name__}.")
        }
        chosen = [(entry.name, inside[entry.name])] if entry.name in inside else _passes_of(target, inside, place)
    elif inspect.isclass(target) or isinstance(target, Pass):
        chosen = [(entry.name, target)]
    else:
        chosen = [(name_of(code), code) for code in _call_factory(target, place)]
    if len(chosen) == 1:
        return custom_step(entry.name, chosen[0][1])
    parts = tuple(custom_step(name, code) for name, code in chosen)
    return Group(entry.name, f"Run {', '.join(part.name for part in parts) or 'nothing'}.", parts)
