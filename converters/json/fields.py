"""Reading JSON values as the schema's fields, with errors that give the JSON path."""

from __future__ import annotations

from typing import Any

from pzkm._core.blobs import Blob
from pzkm._core.elements import Element
from pzkm._core.errors import quoted, suggest
from pzkm.converters.json import values as json_values
from pzkm.converters.json.blobs import Lifted
from pzkm.converters.json.validation import FieldError, expected, integer, mapping, string
from pzkm.schema import records

Json = dict[str, Any]


def members(value: Any) -> Json:
    """Return a copy of an object, without its nulls, which stand for absent fields."""
    return {key: item for key, item in mapping(value).items() if item is not None}


def scalar(value: Any, field: records.Field) -> int:
    if field.type == "bool":
        if not isinstance(value, bool):
            raise expected("true or false", value)
        return value
    names = records.ENUMS.get(field.target, ())
    if names and isinstance(value, str):
        if value.upper() not in names:
            raise FieldError(f"{quoted(value)} is no {field.target}{suggest(value, names) or ': ' + ', '.join(names)}")
        return names.index(value.upper())
    return integer(value, field.code)


def numbers(values: Any, element: Element) -> bytes:
    if not isinstance(values, list):
        raise expected("a flat list of values", values)
    try:
        return json_values.from_list(values, element)
    except json_values.BadValue as bad:
        raise expected(f"a value that fits {element.name}", values[bad.position], bad.position) from None


def number(value: Any, element: Element) -> bytes:
    try:
        return numbers([value], element)
    except FieldError as error:
        raise FieldError(str(error)) from None


def blob(value: Any, lifted: Lifted) -> Blob:
    found = lifted.blob(value) if isinstance(value, str) else None
    if found is None:
        raise FieldError("this is not valid base64", "base64")
    return found


def data(value: Any, lifted: Lifted) -> bytes:
    if not isinstance(value, dict) or value.keys() != {"base64"}:
        raise expected('{"base64": "..."}', value)
    return bytes(blob(value["base64"], lifted).read())


def text(value: Any, lifted: Lifted) -> str:
    if isinstance(value, dict) and "base64" in value:
        return data(value, lifted).decode("utf-8", "surrogateescape")
    return string(value)
