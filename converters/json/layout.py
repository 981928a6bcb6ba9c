"""Laying out JSON for people to read, a piece at a time."""

from __future__ import annotations

import binascii
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from pzkm._core.blobs import Blob, whole_units

_WIDTH = 160
_NUMBERS_A_LINE = 12
# What JSON allows raw but could steer a terminal.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class _Streamed(Exception):
    """The value holds an iterator or a blob."""


def _refuse(value: object) -> None:
    raise _Streamed


class Layout:
    """Writes what fits on one line so, and the rest indented. An iterator is a list; a blob is base64."""

    def __init__(self, write: Callable[[str], object], advance: Callable[[int], None], *, ascii: bool) -> None:
        self._write, self._advance = write, advance
        self._encode = json.JSONEncoder(
            ensure_ascii=ascii, allow_nan=False, check_circular=False, default=_refuse
        ).encode
        self._parts: list[str] = []

    def document(self, value: Any) -> None:
        self._value(value, "\n")
        self._parts.append("\n")
        self._flush()

    def _flush(self) -> None:
        self._write(_UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", "".join(self._parts)))
        self._parts.clear()

    def _value(self, value: Any, margin: str) -> None:
        add = self._parts.append
        try:
            line = self._encode(value)
        except _Streamed:
            pass
        else:
            if len(line) + len(margin) <= _WIDTH or not isinstance(value, dict | list):
                add(line)
                return
        inner = margin + "  "
        if isinstance(value, dict):
            for position, (key, item) in enumerate(value.items()):
                add(f'{"," if position else "{"}{inner}"{key}": ')
                self._value(item, inner)
            add(margin + "}" if value else "{}")
        elif isinstance(value, Blob):
            self._base64(value)
        elif isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
            rows = (self._encode(value[at : at + _NUMBERS_A_LINE]) for at in range(0, len(value), _NUMBERS_A_LINE))
            add(f"[{','.join(inner + row[1:-1] for row in rows)}{margin}]")
        else:
            self._items(iter(value), margin)

    def _items(self, items: Iterator[Any], margin: str) -> None:
        inner, separator = margin + "  ", "["
        for item in items:
            self._parts.append(separator + inner)
            self._value(item, inner)
            separator = ","
            if len(self._parts) > 4096:
                self._flush()
        self._parts.append("[]" if separator == "[" else margin + "]")

    def _base64(self, blob: Blob) -> None:
        self._parts.append('"')
        self._flush()
        for chunk in whole_units(blob.chunks(), 3):
            self._write(binascii.b2a_base64(chunk, newline=False).decode())
            self._advance(len(chunk))
        self._parts.append('"')
