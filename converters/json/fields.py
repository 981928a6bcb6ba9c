"""Reading JSON values as the schema's fields, with errors that give the JSON path."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from pzkm._core.blobs import Blob
from pzkm._core.elements import Element
from pzkm._core.errors import PzkmError, printable, quoted, suggest
from pzkm.converters.json import values as json_values
from pzkm.converters.json.blobs import Lifted
from pzkm.schema import records

T = TypeVar("T")
Json = dict[str, Any]


class Mistake(PzkmError):
    """Its path grows as it passes up through the readers, so that sound input pays nothing for paths."""

    def __init__(self, cause: str, *path: str | int) -> None:
        super().__init__(cause)
        self.path = list(path)

    def located_error(self) -> PzkmError:
        steps = self.path if len(self.path) < 24 else [*self.path[:8], "..", *self.path[-8:]]
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
        return PzkmError(f"at ${path}: {self}")


def expected(what: str, value: Any) -> Mistake:
    if isinstance(value, dict | list):
        return Mistake(f"expected {what}, not {'a list' if isinstance(value, list) else 'an object'}")
    shown = json.dumps(value, ensure_ascii=False)
    return Mistake(f"expected {what}, not {printable(shown if len(shown) < 60 else shown[:60] + '...')}")


def within(step: str | int, read: Callable[..., T], *arguments: Any) -> T:
    try:
        return read(*arguments)
    except Mistake as mistake:
        mistake.path.insert(0, step)
        raise


def each(items: Any, read: Callable[[Any], T]) -> list[T]:
    if not isinstance(items, list):
        raise expected("a list", items)
    found: list[T] = []
    try:
        for item in items:
            found.append(read(item))
    except Mistake as mistake:
        mistake.path.insert(0, len(found))
        raise
    return found


def members(value: Any) -> Json:
    """Return a copy of an object, without its nulls, which stand for absent fields."""
    if not isinstance(value, dict):
        raise expected("an object", value)
    return {key: item for key, item in value.items() if item is not None}


def unknown_key(key: str, known: Collection[str]) -> Mistake:
    return Mistake(f"unknown field {quoted(key)}{suggest(key, known)}")


def integer(value: Any, code: str) -> int:
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int:
        raise expected("an integer", value)
    bits = 8 * struct.calcsize(f"<{code}")
    low = -(2 ** (bits - 1)) if code.islower() else 0
    if not low <= value < low + 2**bits:
        raise expected(f"an integer from {low} to {low + 2**bits - 1}", value)
    return value


def scalar(value: Any, field: records.Field) -> int:
    if field.type == "bool":
        if not isinstance(value, bool):
            raise expected("true or false", value)
        return value
    names = records.ENUMS.get(field.target, ())
    if names and isinstance(value, str):
        if value.upper() not in names:
            raise Mistake(f"{quoted(value)} is no {field.target}{suggest(value, names) or ': ' + ', '.join(names)}")
        return names.index(value.upper())
    return integer(value, field.code)


def numbers(values: Any, element: Element) -> bytes:
    if not isinstance(values, list):
        raise expected("a flat list of values", values)
    try:
        return json_values.from_list(values, element)
    except json_values.BadValue as bad:
        raise Mistake(str(expected(f"a value that fits {element.name}", values[bad.position])), bad.position) from None


def number(value: Any, element: Element) -> bytes:
    try:
        return numbers([value], element)
    except Mistake as mistake:
        raise Mistake(str(mistake)) from None


def blob(value: Any, lifted: Lifted) -> Blob:
    found = lifted.blob(value) if isinstance(value, str) else None
    if found is None:
        raise Mistake("this is not valid base64", "base64")
    return found


def data(value: Any, lifted: Lifted) -> bytes:
    if not isinstance(value, dict) or value.keys() != {"base64"}:
        raise expected('{"base64": "..."}', value)
    return bytes(blob(value["base64"], lifted).read())


def text(value: Any, lifted: Lifted) -> str:
    if isinstance(value, dict) and "base64" in value:
        return data(value, lifted).decode("utf-8", "surrogateescape")
    if not isinstance(value, str):
        raise expected("a string", value)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise Mistake('a string has half a surrogate pair; give such bytes as {"base64": "..."}') from None
    return value
