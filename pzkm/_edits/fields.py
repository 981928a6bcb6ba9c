"""The kinds of field that operations have. An operation's signature is its specification."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np
from onnx import TensorProto

from pzkm._core import elements
from pzkm._core.elements import Element
from pzkm._core.errors import PzkmError, quoted, suggest
from pzkm._graph import types
from pzkm.converters.json.validation import expected as expected
from pzkm.converters.json.validation import integer as integer
from pzkm.converters.json.validation import mapping, string, unknown_field
from pzkm.converters.json.validation import shown as shown

text = string

_ELEMENTS = elements.BY_NAME | {
    name.lower(): elements.BY_ONNX[code] for name, code in TensorProto.DataType.items() if code in elements.BY_ONNX
}
_ELEMENTS["boolean"] = _ELEMENTS["bool"]  # as Netron shows it
# Such as "8,3", "1.5" and "1x3x64x64", which nobody means as a symbol.
_NUMBERS = re.compile(r"[-+\[(]?[0-9][-0-9\s.,;x×\])]*")


def name(value: object) -> str:
    if value == "":
        raise PzkmError("must not be empty")
    return text(value)


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise expected("true or false", value)
    return value


def _names(value: object) -> list[str]:
    return [name(item) for item in _ports(value)]


def _ports(value: object) -> list[str]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise expected("a list of names", value)
    return list(map(text, items))


def _size(value: object) -> int | str | None:
    if isinstance(value, str):
        stripped = name(value.strip())
        if not (stripped.isascii() and stripped.removeprefix("-").isdigit() and len(stripped) < 30):
            if _NUMBERS.fullmatch(stripped):
                raise expected("one whole number or a symbol", value)
            return None if stripped == "?" else stripped
        value = int(stripped)
    size = None if value is None else integer(value)
    if size is not None and size < -1:
        raise expected("a size from 0, or a symbol", value)
    return None if size == -1 else size


def _batch(value: object) -> int | str:
    size = _size(value)
    if not size:
        raise expected('a number from 1, or a symbol such as "batch"', value)
    return size


def shape(value: object) -> types.Shape:
    if not isinstance(value, list | tuple):
        raise expected('a list of numbers and symbols, such as ["batch", 3]', value)
    return list(map(_size, value))


def element(value: object) -> Element:
    """Take a name, as ONNX Runtime's "tensor(float)" too, ONNX's number, or a numpy type."""
    if type(value) is int and value in elements.BY_ONNX:
        return elements.BY_ONNX[value]
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        value = value.name if isinstance(value, np.dtype) else value.__name__
    word = value.strip().lower() if isinstance(value, str) else ""
    if found := _ELEMENTS.get(word[7:-1] if word.startswith("tensor(") and word.endswith(")") else word):
        return found
    hint = suggest(word, elements.BY_NAME)
    raise PzkmError(f"must be an element type such as float32 or int64, not {shown(value)}{hint}")


def _members(value: object) -> dict[str, Any]:
    return {name(key): item for key, item in mapping(value).items()}


def _path(value: object) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else name(value)


def _place(value: object) -> str | list[str]:
    return name(value) if isinstance(value, str) else _names(value)


def one_of(*choices: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if (word := text(value).lower()) not in choices:
            raise PzkmError(f"must be one of {', '.join(choices)}, not {shown(value)}{suggest(word, choices)}")
        return word

    return read


Text = Annotated[str, text]
Name = Annotated[str, name]
NameList = Annotated[list[str], _names]
#: Names of a node's inputs or outputs, with "" for one that is omitted.
Ports = Annotated[list[str], _ports]
Integer = Annotated[int, integer]
Flag = Annotated[bool, _flag]
Batch = Annotated[int | str, _batch]
Shape = Annotated[types.Shape, shape]
Dtype = Annotated[Element, element]
Members = Annotated[dict[str, Any], _members]
Path = Annotated[str, _path]
#: A subgraph or function: its name, or the nodes and attributes that lead to it.
Place = Annotated[str | list[str], _place]
#: Any JSON value, null included; the operation makes sense of it.
Json = Annotated[Any, None]


class _Field(NamedTuple):
    read: Callable[[object], object] | None
    required: bool


@cache
def _fields(operation: Callable[..., None]) -> dict[str, _Field]:
    hints = get_type_hints(operation, include_extras=True)
    fields = {}
    for key, parameter in list(inspect.signature(operation).parameters.items())[1:]:
        hint = hints[key] if get_origin(hints[key]) is Annotated else get_args(hints[key])[0]
        fields[key] = _Field(hint.__metadata__[0], parameter.default is parameter.empty)
    return fields


def read_field(key: str, read: Callable[[Any], Any], value: object) -> Any:
    try:
        return read(value)
    except PzkmError as error:
        raise PzkmError(f"{quoted(key)} {error}") from None


def arguments(operation: Callable[..., None], given: Mapping[str, object]) -> dict[str, Any]:
    """Return the checked arguments for an operation, from its members other than "op"."""
    fields = _fields(operation)
    found = {}
    for key, value in given.items():
        if key not in fields:
            raise unknown_field(str(key), fields, f"; its fields are {', '.join(fields)}")
        read, required = fields[key]
        if read is None:
            found[key] = value
        elif value is not None or required:
            found[key] = read_field(key, read, value)
    if missing := [key for key, field in fields.items() if field.required and key not in found]:
        raise PzkmError(f"it lacks the {'fields' if missing[1:] else 'field'} {', '.join(map(quoted, missing))}")
    return found
