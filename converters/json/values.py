"""Stored values as strict JSON and back, bit for bit. Only the rare element types need numpy."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pzkm._core.elements import Element

# For each float type: its `struct` letter, and the bits of its usual NaN.
_FLOATS = {
    "float16": ("e", 0x7E00),
    "bfloat16": ("f", 0x7FC0),
    "float32": ("f", 0x7FC00000),
    "float64": ("d", 0x7FF8 << 48),
}
_PARTS = {"complex64": "float32", "complex128": "float64"}
_WORDS = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_ODD_NAN = re.compile(r"NaN\((0x[0-9a-fA-F]{1,16})\)")


class BadValue(ValueError):
    def __init__(self, position: int) -> None:
        self.position = position


def strict(number: float) -> float | str:
    return number if math.isfinite(number) else "NaN" if number != number else "-Infinity" if number < 0 else "Infinity"


def _pack_float(number: float, name: str) -> bytes:
    if number != number:
        return _FLOATS[name][1].to_bytes(2 if "16" in name else int(name[5:]) // 8, "little")
    data = struct.pack(f"<{_FLOATS[name][0]}", number)
    if name != "bfloat16":
        return data
    bits = int.from_bytes(data, "little")
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    if rounded & 0x7FFF == 0x7F80 and math.isfinite(number):
        raise OverflowError
    return rounded.to_bytes(2, "little")


def _float(data: bytes, name: str) -> float | str:
    """Return the shortest number that reads back as these bytes."""
    code, usual_nan = _FLOATS[name]
    number: float = struct.unpack(f"<{code}", data.rjust(struct.calcsize(code), b"\0"))[0]
    if number != number and (bits := int.from_bytes(data, "little")) != usual_nan:
        return f"NaN({bits:#x})"
    if math.isfinite(number) and name != "float64":
        for digits in (6, 7, 8) if name == "float32" else (3, 4, 5):
            with suppress(OverflowError):
                if _pack_float(short := float(f"{number:.{digits}g}"), name) == data:
                    return short
        return float(f"{number:.9g}")
    return strict(number)


def to_list(data: bytes, element: Element, count: int) -> list[Any] | None:
    """Return the `count` values in `data`, or None if `from_list` would not give `data` back.

    A complex value is two numbers.
    """
    if not element.bits or len(data) != element.nbytes(count):
        return None
    name = _PARTS.get(element.name, element.name)
    if name in _FLOATS:
        width = element.bits // (16 if element.name in _PARTS else 8)
        return [_float(data[at : at + width], name) for at in range(0, len(data), width)]
    if name == "bool":
        return [bool(byte) for byte in data] if max(data, default=0) < 2 else None
    if element.in_numpy:
        return list(struct.unpack(f"<{count}{element.code}", data))
    from pzkm._core import arrays

    array = arrays.from_bytes(data, element, [count], "")
    values = [strict(float(value)) if element.is_float else int(value) for value in array]
    return values if from_list(values, element) == data else None


def _number(value: Any, element: Element) -> Any:
    if element.name == "bool" and value in (0, 1):
        return int(value)
    if element.is_float and (type(value) in (int, float) or value in _WORDS):
        return float(_WORDS.get(value, value))
    if element.name != "bool" and (type(value) is int or (type(value) is float and value.is_integer())):
        return int(value)
    raise ValueError


def _pack(value: Any, element: Element) -> bytes:
    name = _PARTS.get(element.name, element.name)
    if name not in _FLOATS:
        return struct.pack(f"<{element.code}", _number(value, element))
    if isinstance(value, str) and (match := _ODD_NAN.fullmatch(value)):
        return int(match[1], 16).to_bytes(len(_pack_float(0, name)), "little")
    return _pack_float(_number(value, element), name)


def _rare(value: Any, element: Element) -> Any:
    """Return a value of one of ml_dtypes' small types, which would otherwise wrap or saturate in silence."""
    import ml_dtypes

    number, dtype = _number(value, element), element.dtype()
    limits = getattr(ml_dtypes, "finfo" if element.is_float else "iinfo")(dtype)
    if float(limits.min) <= number <= float(limits.max):
        return dtype.type(number)
    if isinstance(value, str) and strict(float(dtype.type(number))) == value:
        return dtype.type(number)
    raise ValueError


def from_list(values: Sequence[Any], element: Element) -> bytes:
    """Return the stored form of values. Floats are rounded; what does not fit raises `BadValue`."""
    common = element.in_numpy or element.name in _FLOATS
    items = []
    for position, value in enumerate(values):
        try:
            items.append(_pack(value, element) if common else _rare(value, element))
        except (ValueError, TypeError, OverflowError, struct.error):
            raise BadValue(position) from None
    if common:
        return b"".join(items)
    import numpy as np

    from pzkm._core import arrays

    return arrays.to_bytes(np.array(items, element.dtype()))
