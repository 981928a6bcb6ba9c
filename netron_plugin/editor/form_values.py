"""What people type into fields. It is read here because JavaScript would round 64-bit integers."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pzkm._core.errors import PzkmError, quoted

_TYPED = "$typed"
# Sizes with an x between them, as in 1x3xHxW and Nx3x64x64. The symbol "max3" is none.
_CROSSED = re.compile(r"[0-9?]+(x[^x]+)+|\w+?(x[0-9?]+){2,}|[A-Z](x([A-Z]|[0-9?]+))+")
# A quoted symbol, or whatever stands between separators. An expression's brackets may hold commas.
_SIZE = re.compile(r'\s*("(?:[^"\\]|\\.)*")\s*|((?:\((?:[^()]|\([^()]*\))*\)|[^,;×])+)')
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|“[^”]*”""")
_EXPRESSION = re.compile(r"[+*/%()]|\w\s*-\s*[^\W\d]|[^\W\d]\w*(-|\s+-\s)")


def _unquoted(text: str) -> str:
    """Return a string without the quotes around it, if it has any. Between double quotes, JSON's escapes hold."""
    if not _QUOTED.fullmatch(bare := text.strip()):
        return text
    with suppress(ValueError):
        return str(json.loads(bare, strict=False))
    return bare[1:-1]


def string_text(value: str) -> str:
    """Return a string as it would be typed. One that is itself in quotes needs another pair."""
    return value if _unquoted(value) == value else json.dumps(value, ensure_ascii=False)


def _pieces(text: str, separators: str) -> list[str]:
    """Split a text at those of the `separators`, a regular expression's set, that are outside quotes."""
    return re.findall(rf"\s*((?:{_QUOTED.pattern})(?=\s*(?:[{separators}]|$))|[^\s{separators}][^{separators}]*)", text)


def _item(text: str) -> Any:
    """Return a number, or else the word, for the operation to take or refuse."""
    text = text.strip()
    if _QUOTED.fullmatch(text):
        return _unquoted(text)
    if re.fullmatch(r"[+-]?[0-9]{1,30}", text):
        return int(text)
    if re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?", text):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _sizes(text: str) -> list[Any]:
    """Read a shape. Exporters write symbols such as "past + 1", whose spaces part nothing."""
    sizes: list[Any] = []
    for symbol, piece in _SIZE.findall(text):
        if symbol:
            sizes.append(json.loads(symbol, strict=False))
        elif _EXPRESSION.search(piece) and re.search(r"[^\W\dx]", piece):
            sizes.append(piece.strip())
        else:
            for word in re.split(r"\s+x\s+|[\s*]+", piece.strip()):
                sizes += map(_item, filter(None, word.split("x") if _CROSSED.fullmatch(word) else [word]))
    return sizes


def shape_text(shape: Iterable[int | str | None]) -> str:
    """Return a shape as it would be typed. A symbol that would be read as something else is quoted."""

    def spelled(size: int | str | None) -> str:
        if not isinstance(size, str):
            return "?" if size is None else str(size)
        is_plain = not re.search(r'[]["{}]|^\(', size) and _sizes(size) == [size]
        return size if is_plain else json.dumps(size, ensure_ascii=False)

    return ", ".join(map(spelled, shape))


def operator_text(op_type: str, domain: str) -> str:
    """Return an operator with its domain in front, as ONNX's text syntax has it, or after "::" if it has dots."""
    return f"{domain}::{op_type}" if re.search("[.]|::", op_type) else f"{domain}.{op_type}".removeprefix(".")


def split_operator(text: str) -> tuple[str, str | None]:
    """Return the operator, and its domain if the text gives one."""
    text = text.strip()
    domain, separator, op_type = text.partition("::") if "::" in text else text.rpartition(".")
    return op_type, ("" if domain == "ai.onnx" else domain) if separator else None


def _parse(kind: str, text: str) -> Any:
    if kind == "text":
        return _unquoted(text)
    if kind == "shape_of":
        shape, value = [], _parse("any", text)
        while isinstance(value, list):
            shape.append(len(value))
            value = value[0] if value else None
        return shape
    text = text.strip()
    if kind == "one":
        return _item(text)
    if kind == "size":
        if len(sizes := _parse("shape", text)) != 1:
            raise PzkmError(f"give one number or one name{f', not {quoted(text[:60])}' if text else ''}")
        return sizes[0]
    with suppress(ValueError, RecursionError):
        value = json.loads(text, parse_constant=str)
        if isinstance(value, list) or kind == "any":
            return value
    if is_list := text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip()
    if re.search(r"[][{}]", _QUOTED.sub("", text)):
        raise PzkmError(f"{quoted(text[:60])} is neither a list with commas nor valid JSON")
    if kind == "shape":
        return _sizes(text)
    if kind == "words":
        return [_unquoted(word.strip()) for word in _pieces(text, ",")]
    if kind == "list":
        text = re.sub("(?<=[0-9]) *x *(?=[0-9])", ",", text)
    items = [_item(word) for word in _pieces(text, r"\s,;×")]
    return items[0] if kind == "any" and len(items) == 1 and not is_list else items


def resolved(members: dict[str, Any]) -> dict[str, Any]:
    """Replace each {"$typed": kind, "text": ...} by what the text means.

    The kinds are "one" number, a "list" of numbers, a "text", "words", a "shape", one "size" of a shape, "any" value,
    and the "shape_of" any value.
    """

    def resolve(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return _parse(value[_TYPED], value["text"]) if _TYPED in value else resolved(value)

    return {key: resolve(value) for key, value in members.items()}
