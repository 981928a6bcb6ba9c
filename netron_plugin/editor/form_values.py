"""What people type into fields. It is read here because JavaScript would round 64-bit integers."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from pzkm._core.errors import PzkmError, quoted

_TYPED = "$typed"


def _item(text: str) -> Any:
    """Return a number, or else the word, for the operation to take or refuse."""
    text = text.strip()
    if re.fullmatch(r"[+-]?[0-9]{1,30}", text):
        return int(text)
    if re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?", text):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _parse(kind: str, text: str) -> Any:
    text = text.strip()
    if kind == "one":
        return _item(text)
    with suppress(ValueError, RecursionError):
        value = json.loads(text, parse_constant=str)
        if isinstance(value, list) or kind == "any":
            return value
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip()
    if re.search(r"[][{}]", text):
        raise PzkmError(f"{quoted(text[:60])} is neither a list with commas nor valid JSON")
    if kind == "words":
        return [word.strip() for word in text.split(",")] if text else []
    items = [_item(word) for word in re.split(r"[\s,;×]+", text) if word]
    return items[0] if kind == "any" and len(items) == 1 else items


def resolved(members: dict[str, Any]) -> dict[str, Any]:
    """Replace each {"$typed": kind, "text": ...}, where kind is "one", "list", "words" or "any"."""

    def resolve(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return _parse(value[_TYPED], value["text"]) if _TYPED in value else resolved(value)

    return {key: resolve(value) for key, value in members.items()}
