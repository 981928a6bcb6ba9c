"""The part of the unpacker that does not depend on the schema, with its checks.

Python's FlatBuffers has no verifier. Here `struct` checks each read against the end of the buffer, what
is shared is decoded once, and three counts bound the work: depth, bytes decoded and size when expanded.
"""

from __future__ import annotations

import builtins
import struct
from array import array
from collections.abc import Callable, Sequence
from functools import wraps
from operator import add
from typing import Any, TypeVar

from pzkm._core.errors import PzkmError
from pzkm.schema import limits
from pzkm.schema.records import FIELDS

T = TypeVar("T")
U = TypeVar("U", bound="Unpacking")

_u32 = struct.Struct("<I").unpack_from
_i32 = struct.Struct("<i").unpack_from
_u16 = struct.Struct("<H").unpack_from
_MAX_SLOTS = max(map(len, FIELDS.values()))
_LONG = 256
_MAX_DEPTH, _TABLE_SIZE = limits.MAX_DEPTH, limits.TABLE_SIZE

OUT_OF_RANGE = "the graph is damaged: an offset points outside it"
_TOO_DEEP = f"the graph is nested more than {_MAX_DEPTH} tables deep"
_EXPANDS = "the graph is refused: its shared tables or packed lists expand to far more than its size"
_OVERLAP = "the graph is damaged: its tables or strings overlap"


class ExpansionError(PzkmError):
    pass


class Unpacking:
    def __init__(self, buffer: builtins.bytes | memoryview) -> None:
        self.buffer = buffer
        self.expanded = 0
        self.deepest = 0
        self.records: dict[object, dict[int, tuple[Any, int, int]]] = {}
        self._allowance = limits.max_decoded(len(buffer))
        self._vtables: dict[int, tuple[int, ...]] = {}
        self._strings: dict[int, str] = {}
        self._vectors: dict[tuple[int, object], Any] = {}

    def checked(self, read: Callable[..., T], *arguments: Any) -> T:
        """Call a reading method. This is the way in: it turns every fault into a `PzkmError`."""
        try:
            result = read(*arguments)
        except struct.error:
            raise PzkmError(OUT_OF_RANGE) from None
        except ValueError:  # the buffer is a view that was released
            raise PzkmError("the model is closed") from None
        self.expand(0)
        return result

    def expand(self, size: int) -> None:
        """Count `size` more bytes against the limit on expansion."""
        self.expanded += size
        if self.expanded > limits.max_expanded(len(self.buffer)):
            raise ExpansionError(_EXPANDS)

    def slots(self, at: int) -> tuple[int, ...]:
        """Return each field's offset in the table at `at`, or 0 where it is absent."""
        vtable = at - _i32(self.buffer, at)[0]
        offsets = self._vtables.get(vtable)
        if offsets is None:
            if vtable < 0 or _u16(self.buffer, vtable)[0] < 4:
                raise PzkmError(OUT_OF_RANGE)
            count = min(_u16(self.buffer, vtable)[0] // 2 - 2, _MAX_SLOTS)
            offsets = struct.unpack_from(f"<{count}H", self.buffer, vtable + 4) + (0,) * (_MAX_SLOTS - count)
            self._vtables[vtable] = offsets
        return offsets

    def enter(self, at: int, depth: int) -> tuple[int, ...]:
        """Count the table at `at` against the limits, and return its `slots`."""
        self.expanded += _TABLE_SIZE
        self._allowance -= 4
        if self._allowance < 0:
            raise PzkmError(_OVERLAP)
        if depth > self.deepest:
            self.reach(depth)
        return self._vtables.get(at - _i32(self.buffer, at)[0]) or self.slots(at)

    def count_tables(self, count: int, size: int) -> None:
        """Count tables of `size` bytes that are read without `enter`. Their depth is for the caller to `reach`."""
        self.expanded += count * _TABLE_SIZE
        self._allowance -= count * size
        if self._allowance < 0:
            raise PzkmError(_OVERLAP)

    def reach(self, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise PzkmError(_TOO_DEEP)
        self.deepest = depth

    def follow(self, at: int) -> int:
        """Return the position that the offset at `at` points to."""
        offset: int = _u32(self.buffer, at)[0]
        return at + offset

    def count(self, at: int, width: int) -> int:
        """Return the length of the vector at `at`, which must fit in the buffer."""
        count: int = _u32(self.buffer, at)[0]
        if at + 4 + count * width > len(self.buffer):
            raise PzkmError(OUT_OF_RANGE)
        return count

    def _take(self, at: int, width: int) -> int:
        count: int = _u32(self.buffer, at)[0]
        self._allowance -= count * width
        if at + 4 + count * width > len(self.buffer):
            raise PzkmError(OUT_OF_RANGE)
        if self._allowance < 0:
            raise PzkmError(_OVERLAP)
        return count

    def string(self, at: int) -> str:
        text = self._strings.get(at)
        if text is None:
            buffer = self.buffer
            (length,) = _u32(buffer, at)
            data = buffer[at + 4 : at + 4 + length]
            self._allowance -= length
            if len(data) < length or self._allowance < 0:
                raise PzkmError(OUT_OF_RANGE if len(data) < length else _OVERLAP)
            text = self._strings[at] = str(data, "utf-8", "surrogateescape")
        self.expanded += len(text)
        return text

    def bytes(self, at: int, width: int) -> builtins.bytes:
        data: builtins.bytes | None = self._vectors.get((at, width))
        if data is None:
            data = builtins.bytes(self.buffer[at + 4 : at + 4 + self._take(at, width) * width])
            self._vectors[at, width] = data
        self.expanded += len(data)
        return data

    def numbers(self, at: int, code: str) -> Sequence[int]:
        """Return a tuple, or for a long vector an array, which is not to be changed."""
        width = struct.calcsize(f"<{code}")
        values: Sequence[int] | None = self._vectors.get((at, code))
        if values is None:
            if (count := self._take(at, width)) < _LONG:
                values = struct.unpack_from(f"<{count}{code}", self.buffer, at + 4)
            else:
                values = numbers = array(code)
                numbers.frombytes(memoryview(self.buffer)[at + 4 : at + 4 + count * width])
            self._vectors[at, code] = values
        self.expanded += len(values) * width
        return values

    def structs(self, at: int, kind: Callable[..., T], layout: str) -> list[T]:
        return [kind(*values) for values in struct.iter_unpack(layout, self.bytes(at, struct.calcsize(layout)))]

    def targets(self, at: int) -> list[int]:
        """Return the positions that the vector of offsets at `at` points to."""
        count = self._take(at, 4)
        self.expanded += 4 * count
        offsets = struct.unpack_from(f"<{count}I", self.buffer, at + 4)
        return list(map(add, range(at + 4, at + 4 + 4 * count, 4), offsets))

    def strings(self, at: int) -> list[str]:
        places = self.targets(at)
        distinct = {place: self.string(place) for place in set(places)}
        texts = list(map(distinct.__getitem__, places))
        self.expanded += sum(map(len, texts)) - sum(map(len, distinct.values()))
        return texts

    def tables(self, at: int, read: Callable[[int, int], T], depth: int) -> list[T]:
        count = self._take(at, 4)
        self.expanded += 4 * count
        buffer = self.buffer
        items = []
        for place in range(at + 4, at + 4 + 4 * count, 4):
            items.append(read(place + _u32(buffer, place)[0], depth))
        return items


def shared(read: Callable[[U, int, int], T]) -> Callable[[U, int, int], T]:
    """Decode a table once, but count its size and depth each time that it is referred to."""

    @wraps(read)
    def read_once(self: U, at: int, depth: int) -> T:
        records = self.records.get(read)
        if records is None:
            records = self.records[read] = {}
        known = records.get(at)
        if known is None:
            expanded, deepest = self.expanded, self.deepest
            self.deepest = depth - 1
            record = read(self, at, depth)
            records[at] = record, self.expanded - expanded, self.deepest - depth
            if deepest > self.deepest:
                self.deepest = deepest
            return record
        record, expanded, height = known
        self.expanded += expanded
        if depth + height > self.deepest:
            self.reach(depth + height)
        return record

    return read_once
