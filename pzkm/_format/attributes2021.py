"""The values of 2021 attributes, whose tags say too little: enums, booleans and lists are all CHAR."""

from __future__ import annotations

import re
import struct
from typing import Any

from pzkm._core import elements
from pzkm.schema.records import AttrMeta, DataType

# Arm NN's enums. `dataLayout` is left a number, because Arm NN and PzkM count its values differently.
ENUMS = {
    "activationFunction": (
        *("Sigmoid", "TanH", "Linear", "ReLu", "BoundedReLu", "SoftReLu", "LeakyReLu"),
        *("Abs", "Sqrt", "Square", "Elu", "HardSwish", "Gelu"),
    ),
    "method": ("NearestNeighbor", "Bilinear"),
    "normChannelType": ("Across", "Within"),
    "normMethodType": ("LocalBrightness", "LocalContrast"),
    "outputShapeRounding": ("Floor", "Ceiling"),
    "paddingMethod": ("IgnoreValue", "Exclude"),
    "poolType": ("Max", "Average", "L2"),
}
BOOLEANS = ("keepDims", "transposeWeightsMatrix", "useRegularNms")
LISTS = (
    "axis",
    "begin",
    "blockShape",
    "crops",
    "dimMappings",
    "end",
    "inputShape",
    "padList",
    "stride",
    "targetShape",
)
_WORD = re.compile(rb"[A-Za-z][A-Za-z0-9]+\0*")
_NUMBERS = re.compile(rb"[\[(]? ?-?\d{1,10}(?:[\[\](), ]+-?\d{1,10})*[\]) ]*\0?")


def _numbers(key: str, tag: int, data: bytes) -> list[Any]:
    element = elements.BY_PZKM.get(tag)
    if tag != DataType.CHAR and element and element.bits:
        code = {DataType.UINT32: "i", DataType.FP16: "e"}.get(tag, element.code)
    elif _NUMBERS.fullmatch(data):
        return [int(number) for number in re.findall(rb"-?\d+", data)]
    else:
        # Four bytes are four axes of a permutation, and otherwise one number.
        code = "B" if key == "dimMappings" and len(data) == 4 else "i"
    if len(data) % struct.calcsize(code):
        code = "B"
    return [value for (value,) in struct.iter_unpack(f"<{code}", data)]


def decode(attribute: AttrMeta) -> Any:
    """Return None if unset; else a number, a list of numbers, a boolean or the name of an enum value."""
    key, data = attribute.key or "", attribute.buffer
    if not data:
        return None
    names = ENUMS.get(key, ())
    if attribute.buffer_data == DataType.CHAR and key not in LISTS and _WORD.fullmatch(data):
        word = data.rstrip(b"\0").decode()
        return ({name.lower(): name for name in names} | {"true": True, "false": False}).get(word.lower(), word)
    numbers = _numbers(key, attribute.buffer_data, data)
    if key in LISTS or len(numbers) != 1:
        return numbers
    if key in BOOLEANS or key.endswith("Enabled"):
        return bool(numbers[0])
    return dict(enumerate(names)).get(numbers[0], numbers[0])


def encode(attribute: AttrMeta, value: Any) -> None:
    """Make `decode` give `value`. Raises `struct.error` or `OverflowError` if it cannot."""
    if isinstance(value, str):
        attribute.buffer_data, attribute.buffer = DataType.CHAR, value.encode("ascii", "replace")
        return
    numbers = value if isinstance(value, list) else [value]
    real = any(isinstance(number, float) for number in numbers)
    attribute.buffer_data = DataType.FP32 if real else DataType.UINT32
    attribute.buffer = struct.pack(f"<{len(numbers)}{'f' if real else 'i'}", *numbers)
