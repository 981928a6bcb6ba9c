"""Tables and vectors that decode a part only when it is asked for."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from pzkm._core.errors import PzkmError, errors_in_file
from pzkm.schema import records
from pzkm.schema.unpacker import Unpacker
from pzkm.schema.unpacking import OUT_OF_RANGE

T = TypeVar("T")

_FIELDS = {kind: {field.name: field for field in fields} for kind, fields in records.FIELDS.items()}
_u32 = struct.Struct("<I").unpack_from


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
            with errors_in_file(self._path):
                self._items[index] = self._read(index)
        return self._items[index]


class LazyTable:
    """Stands in for a record of `kind`, with vectors of tables and numbers as `LazyVector`s."""

    def __init__(self, unpacker: Unpacker, kind: type, at: int, path: str | None) -> None:
        self._unpacker, self._kind, self._at, self._path = unpacker, kind, at, path
        self._slots = unpacker.checked(unpacker.slots, at)

    def __getattr__(self, name: str) -> Any:
        field = _FIELDS[self._kind].get(name)
        if field is None:
            raise AttributeError(name)
        value = field.default
        if self._slots[field.slot]:
            with errors_in_file(self._path):
                value = self._unpacker.checked(self._read, field, self._at + self._slots[field.slot])
        setattr(self, name, value)
        return value

    def strings_in_order(self, tables: str, string: str, order: str) -> Callable[[int], bytes]:
        """Return a function from `n` to the bytes of `self.tables[self.order[n]].string`.

        It decodes nothing else, and must be called inside the unpacker's `checked`.
        """
        unpacker, fields = self._unpacker, _FIELDS[self._kind]
        buffer, length = unpacker.buffer, len(getattr(self, tables))
        slot = _FIELDS[records.TABLES[fields[tables].target]][string].slot
        tables_at, order_at = (self._at + self._slots[fields[name].slot] for name in (tables, order))

        def read(place: int) -> bytes:
            position = _u32(buffer, order_at + _u32(buffer, order_at)[0] + 4 + 4 * place)[0]
            if position >= length:
                raise PzkmError(OUT_OF_RANGE)
            at = tables_at + _u32(buffer, tables_at)[0] + 4 + 4 * position
            at += _u32(buffer, at)[0]
            if not (offset := unpacker.slots(at)[slot]):
                return b""
            at += offset + _u32(buffer, at + offset)[0]
            return bytes(buffer[at + 4 : at + 4 + _u32(buffer, at)[0]])

        return read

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
        make, format = records.STRUCTS.get(field.target, (int, f"<{field.code}"))
        layout = struct.Struct(format)
        return LazyVector(
            unpacker.count(at, layout.size),
            lambda index: make(*unpacker.checked(layout.unpack_from, buffer, at + 4 + layout.size * index)),
            self._path,
        )
