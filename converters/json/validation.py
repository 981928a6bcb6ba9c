"""Checking the values of JSON fields, for dumps and for edit lists."""

from __future__ import annotations

import json
import numbers
import re
import struct
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from pzkm._core.errors import PzkmError, printable, quoted, suggest

T = TypeVar("T")


class FieldError(PzkmError):
    """Its path grows as it passes up through the readers, so that sound input pays nothing for paths."""

    def __init__(self, cause: str, *path: str | int) -> None:
        super().__init__(cause)
        self.path = list(path)

    def at_json_path(self) -> PzkmError:
        steps = self.path if len(self.path) < 24 else [*self.path[:8], "..", *self.path[-8:]]
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
        # "must be" goes on from a field's name, and a path is not read as one.
        return PzkmError(f"at ${path}: {re.sub('^must be', 'expected', str(self))}")


def shown(value: object) -> str:
    """Return a field's value as JSON spells it, shortened and safe to print."""
    try:
        text = json.dumps(value, ensure_ascii=False, default=repr)
    except (ValueError, TypeError, RecursionError):
        text = type(value).__name__
    return printable(text if len(text) <= 60 else text[:60] + "...")


def expected(what: str, value: object, *path: str | int) -> FieldError:
    return FieldError(f"must be {what}, not {shown(value)}", *path)


def unknown_field(key: str, known: Collection[str], otherwise: str = "") -> FieldError:
    """`otherwise` is the hint to give if no known field is near."""
    return FieldError(f"unknown field {quoted(key)}{suggest(key, known) or otherwise}")


def within(step: str | int, read: Callable[..., T], *arguments: Any) -> T:
    try:
        return read(*arguments)
    except FieldError as error:
        error.path.insert(0, step)
        raise


def each(items: Any, read: Callable[[Any], T]) -> list[T]:
    if not isinstance(items, list):
        raise expected("a list", items)
    found: list[T] = []
    try:
        for item in items:
            found.append(read(item))
    except FieldError as error:
        error.path.insert(0, len(found))
        raise
    return found


def mapping(value: object) -> Mapping[Any, Any]:
    if not isinstance(value, dict | Mapping):
        raise expected("an object", value)
    return value


def string(value: object) -> str:
    if not isinstance(value, str):
        raise expected("a string", value)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise expected("valid Unicode, without half a surrogate pair", value) from None
    return value


def integer(value: Any, code: str = "q") -> int:
    """Return a whole number that fits the `struct` letter `code`. Some JSON writers spell 3 as 3.0."""
    if type(value) is not int:
        is_whole = value.is_integer() if isinstance(value, float) else isinstance(value, numbers.Integral)
        if not is_whole or isinstance(value, bool):
            raise expected("an integer", value)
    bits = 8 * struct.calcsize(f"<{code}")
    low = -(2 ** (bits - 1)) if code.islower() else 0
    if not low <= int(value) < low + 2**bits:
        raise expected(f"an integer from {low} to {low + 2**bits - 1}", value)
    return int(value)
