"""Tables and vectors that decode a part only when it is asked for."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from pzkm._errors import about
from pzkm.schema import records
from pzkm.schema.unpacker import Unpacker

T = TypeVar("T")

_FIELDS = {kind: {field.name: field for field in fields} for kind, fields in records.FIELDS.items()}


class LazyVector(Sequence[T]):
    def __init__(self, length: int, read: Callable[[int], T], path: str | None = None) -> None:
        self._length = length
        self._read = read
        self._path = path
        self._items: dict[int, T] = {}

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self[position] for position in range(self._length)[index]]
        index = range(self._length)[index]
        if index not in self._items:
            with about(self._path):
                self._items[index] = self._read(index)
        return self._items[index]


class LazyTable:
    """Stands in for a record of `kind`, with vectors of tables and numbers as `LazyVector`s."""

    def __init__(self, unpacker: Unpacker, kind: type, at: int, path: str) -> None:
        self._unpacker, self._kind, self._at, self._path = unpacker, kind, at, path
        self._slots = unpacker.checked(unpacker.slots, at)

    def __getattr__(self, name: str) -> Any:
        field = _FIELDS[self._kind].get(name)
        if field is None:
            raise AttributeError(name)
        value = field.default
        if self._slots[field.slot]:
            with about(self._path):
                value = self._unpacker.checked(self._read, field, self._at + self._slots[field.slot])
        setattr(self, name, value)
        return value

    def position(self, name: str) -> int:
        """Return where the vector `name` starts, or 0 if it is absent."""
        offset = self._slots[_FIELDS[self._kind][name].slot]
        return offset and self._unpacker.checked(self._unpacker.follow, self._at + offset)

    def _read(self, field: records.Field, at: int) -> Any:
        unpacker = self._unpacker
        buffer = unpacker.buffer
        if field.code and not field.vector:
            return struct.unpack_from(f"<{field.code}", buffer, at)[0]
        at = unpacker.follow(at)
        if field.type == "string":
            return unpacker.strings(at) if field.vector else unpacker.string(at)
        if not field.vector:
            return LazyTable(unpacker, records.TABLES[field.target], at, self._path)
        if field.type == "table":
            read = getattr(unpacker, field.target)
            return LazyVector(
                unpacker.count(at, 4),
                lambda index: unpacker.checked(read, unpacker.follow(at + 4 + 4 * index), 1),
                self._path,
            )
        layout = struct.Struct(records.SEGMENT_FORMAT if field.type == "struct" else f"<{field.code}")
        make = records.Segment if field.type == "struct" else int
        return LazyVector(
            unpacker.count(at, layout.size),
            lambda index: make(*layout.unpack_from(buffer, at + 4 + layout.size * index)),
        )
