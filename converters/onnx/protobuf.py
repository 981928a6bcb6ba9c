"""Protobuf's wire format.

The protobuf package is no use here: it copies every weight while parsing, refuses to write names that
are not UTF-8, and its ONNX classes cannot be had without importing onnx.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pzkm._core.blobs import Blob
from pzkm._core.errors import PzkmError
from pzkm.converters.onnx import runs

VARINT, FIXED64, LENGTH, GROUP, END_GROUP, FIXED32 = range(6)
FIXED_WIDTHS = {FIXED64: 8, FIXED32: 4}
# Protobuf's own parsers stop at these.
MAX_DEPTH = 100
MAX_MESSAGE = 2**31 - 1

Part = bytes | Blob
Values = dict[str, Any]

_ONE_BYTE = [bytes([value]) for value in range(128)]
_MASK = 2**64 - 1


def damaged(cause: str) -> PzkmError:
    return PzkmError(f"this is not a readable ONNX model: {cause}")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise damaged(f"its messages are nested more than {MAX_DEPTH} deep")


def varint(value: int) -> bytes:
    if 0 <= value < 128:
        return _ONE_BYTE[value]
    value &= _MASK
    data = bytearray()
    while value > 127:
        data.append(value & 127 | 128)
        value >>= 7
    data.append(value)
    return bytes(data)


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Return the unsigned value at `at` and the position after it. `IndexError` if it is cut off."""
    value = shift = 0
    while True:
        byte = data[at]
        at += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value & _MASK, at
        shift += 7
        if shift == 70:
            raise damaged("a number is longer than ten bytes")


def read_varints(data: bytes) -> list[int]:
    values, at = [], 0
    if data and data[-1] > 127:
        raise damaged("a list of numbers is cut off")
    while at < len(data):
        value, at = read_varint(data, at)
        values.append(value)
    return values


def signed(value: int, bits: int = 64) -> int:
    value &= (1 << bits) - 1
    return value - (1 << bits) if value >> bits - 1 else value


def size_of(parts: Iterable[Part]) -> int:
    return sum([len(part) if isinstance(part, bytes) else part.size for part in parts])


def skip_value(data: bytes, at: int, key: int, depth: int = 0) -> int:
    """Return the position after the value of the field whose `key` ends at `at`."""
    wire = key & 7
    if not 8 <= key < 2**32 or wire > FIXED32 or wire == END_GROUP:
        raise damaged("it has an invalid field tag")
    if wire == GROUP:
        check_depth(depth)
        while True:
            inner, at = read_varint(data, at)
            if inner == key + 1:
                return at
            at = skip_value(data, at, inner, depth + 1)
    if wire in FIXED_WIDTHS:
        return at + FIXED_WIDTHS[wire]
    value, at = read_varint(data, at)
    return at + value if wire == LENGTH else at


class Rule(NamedTuple):
    """One field of a message."""

    name: str
    number: int
    wire: int  # of one element
    repeated: bool = False
    packed: bool = False
    message: bool = False
    limit: int = 0  # an enum's number of values; protobuf takes any other for an unknown field
    rivals: tuple[str, ...] = ()  # the other members of its oneof
    read_run: Callable[..., tuple[Any, int]] | None = None  # one of runs.py, for a list that may be long


class Written(bytes):
    """All the items of a repeated field, already in the wire format, with their keys."""


_LAST, _APPEND, _IRREGULAR = range(3)


class Message:
    """Reads a message into a dictionary of wire values, and writes one in protobuf's canonical form.

    A varint is an unsigned int; every other value is bytes. A repeated field is a list of those, but a
    packed one is its bytes. A long list of varints comes as an array, and an item of a list of fixed-width
    numbers may hold several. Fields without a rule are kept, as bytes, under "unknown". The key
    "rearranged" is set if writing would not give back what was read.
    """

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = {rule.name: rule for rule in sorted(rules, key=lambda rule: rule.number)}
        self._by_key: dict[int, tuple[str, int, Rule]] = {}
        self._writing = []
        for rule in self.rules.values():
            key = rule.number << 3 | (LENGTH if rule.packed else rule.wire)
            if rule.repeated and rule.wire != LENGTH:
                for wire in (LENGTH, rule.wire):
                    self._by_key[rule.number << 3 | wire] = rule.name, _IRREGULAR, rule
            if not (rule.packed or rule.limit or rule.rivals):
                self._by_key[key] = rule.name, _APPEND if rule.repeated else _LAST, rule
            else:
                self._by_key[key] = rule.name, _IRREGULAR, rule
            self._writing.append((rule.name, varint(key), key & 7, rule.repeated and not rule.packed))

    def read(self, data: bytes) -> Values:
        found: Values = {}
        unknown = []
        by_key, at, end, last_key = self._by_key, 0, len(data), 0
        value: int | bytes
        try:
            while at < end:
                start = at
                key = data[at]
                at += 1
                if key > 127:
                    key, at = read_varint(data, start)
                entry = by_key.get(key)
                if entry is None:
                    at = skip_value(data, at, key)
                    unknown.append(data[start:at])
                    last_key = _MASK
                    continue
                if key & 5:  # FIXED64 or FIXED32
                    width = FIXED_WIDTHS[key & 7]
                    value = data[at : (at := at + width)]
                else:
                    value = data[at]
                    at += 1
                    if value > 127:
                        value, at = read_varint(data, at - 1)
                        if not data[at - 1]:
                            found["rearranged"] = True
                    if key & LENGTH:
                        value = data[at : (at := at + value)]
                name, action, rule = entry
                if action == _APPEND:
                    if name in found:
                        found[name].append(value)
                    elif end - at > runs.LONG and key < 128 and rule.read_run:
                        found[name], at = rule.read_run(data, at, key, value)
                    else:
                        found[name] = [value]
                elif action == _LAST and name not in found:
                    found[name] = value
                elif not _add_irregular(found, rule, key & 7, value):
                    unknown.append(data[start:at])
                    key = _MASK
                if key < last_key:
                    found["rearranged"] = True
                last_key = key
        except IndexError:
            at = end + 1
        if at > end:
            raise damaged("a field runs past the end of its message")
        if "joining" in found:
            for name in found.pop("joining") & found.keys():
                found[name] = bytes(found[name])
        if unknown:
            found["unknown"] = b"".join(unknown)
        return found

    def parts(self, values: Values) -> list[Part]:
        """Return the message in pieces. The value of a length-delimited field may be a `Blob`."""
        parts: list[Part] = []
        for name, tag, wire, repeated in self._writing:
            if name in values:
                if type(values[name]) is Written:
                    parts.append(values[name])
                    continue
                for value in values[name] if repeated else (values[name],):
                    if wire == LENGTH:
                        parts += tag + varint(len(value) if isinstance(value, bytes) else value.size), value
                    else:
                        parts.append(tag + (varint(value) if wire == VARINT else value))
        if "unknown" in values:
            parts.append(values["unknown"])
        return parts

    def write(self, values: Values) -> bytes:
        return b"".join(self.parts(values))  # type: ignore[arg-type]


def _add_irregular(found: Values, rule: Rule, wire: int, value: Any) -> bool:
    """Add a value by protobuf's less common rules. Return False if it counts as an unknown field."""
    name = rule.name
    if rule.limit and value & 0xFFFFFFFF >= rule.limit:
        return False
    width = FIXED_WIDTHS.get(rule.wire)
    if rule.repeated and wire == LENGTH and (len(value) % width if width else value[-1:] > b"\x7f"):
        raise damaged("a list of numbers is cut off")
    displaced = [found.pop(rival) for rival in rule.rivals if rival in found]
    if displaced or name in found or (rule.repeated and rule.packed != (wire == LENGTH)):
        found["rearranged"] = True
    if rule.repeated and not rule.packed:
        items = [value[at : at + width] for at in range(0, len(value), width)] if width else read_varints(value)
        found.setdefault(name, []).extend(items)
        return True
    if rule.packed and wire == VARINT:
        value = varint(value)
    if name in found and (rule.packed or rule.message):  # merging messages is joining their bytes
        if not isinstance(found[name], bytearray):
            found[name] = bytearray(found[name])
            found.setdefault("joining", set()).add(name)
        found[name] += value
    else:
        found[name] = value
    return True
