"""Finding the passes in a user's file, or behind an installed package's entry point."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from types import ModuleType
from typing import Any

from pzkm._core.errors import StrPath, quoted
from pzkm._core.guard import protect
from pzkm._core.user_code import blamed, failure, run_file
from pzkm.passes._blame import definition
from pzkm.passes._custom import custom_step
from pzkm.passes._registry import REGISTERED, Pass, collecting
from pzkm.passes._step import Group, Step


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
    with collecting() as registered:
        module, context = run_file(file)
        with context():
            chosen = _passes_of(module, registered, file)
    steps = [custom_step(name, code, context=context) for name, code in chosen]
    named = {name: custom_step(name, cls, context=context) for name, cls in registered.items()}
    return PassFile(steps, named | {step.name: step for step in steps})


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
