"""The part of the packer that does not depend on the schema.

FlatBuffers' offsets point forwards, so the buffer is built from its end: a position is a distance from
the end, and always a multiple of four.
"""

from __future__ import annotations

import builtins
import struct
from array import array
from collections.abc import Callable, Sequence
from operator import sub
from typing import Any

from pzkm._core.blobs import batched_parts
from pzkm.schema.limits import TABLE_SIZE

_u32 = struct.Struct("<I").pack
_one_offset, _two_offsets = struct.Struct("<II").pack, struct.Struct("<III").pack
_PADDING = tuple(bytes(count) for count in range(8))


class Layout:
    """Where the fields go in tables that have the same ones present."""

    __slots__ = ("pack", "size", "unpack", "vtable", "wide_at")

    def __init__(self, fields: Sequence[tuple[int, str]]) -> None:
        """Take each field's slot and `struct` letter; an offset has no letter."""
        places, at = {}, 4
        self.wide_at = 0
        for slot, code in fields:
            width = struct.calcsize(f"<{code or 'I'}")
            if width == 8 and not self.wide_at:
                self.wide_at = at
            places[slot] = at
            at += width
        self.size = at + -at % 4
        table = struct.Struct(f"<i{''.join(code or 'I' for _, code in fields)}{-at % 4}x")
        self.pack, self.unpack = table.pack, table.unpack_from
        slots = [places.get(slot, 0) for slot in range(max(places, default=-1) + 1)]
        self.vtable = struct.pack(f"<{len(slots) + 2}H{len(slots) % 2 * 2}x", 4 + 2 * len(slots), at, *slots)


class Layouts(dict[int, Layout]):
    """One table's layouts, by the bit mask of the fields present."""

    def __init__(self, *fields: tuple[str, int, str]) -> None:
        """Take each field's name, slot and `struct` letter, in the order of their bits."""
        self.bits = {name: 1 << bit for bit, (name, _, _) in enumerate(fields)}
        self._fields = [(slot, code) for _, slot, code in fields]

    def of(self, *names: str) -> Layout:
        return self[sum(self.bits[name] for name in names)]

    def __missing__(self, mask: int) -> Layout:
        layout = self[mask] = Layout([field for bit, field in enumerate(self._fields) if mask >> bit & 1])
        return layout


class _Forgetful(dict):  # type: ignore[type-arg]
    def __setitem__(self, key: object, value: object) -> None:
        pass


class Packing:
    def __init__(self, *, share: bool = True) -> None:
        memo = dict if share else _Forgetful
        self._shares = share
        self.size = 0
        self.expanded = 0  # as the reader will count it
        self.records: dict[object, tuple[int, int]] = memo()
        self._strings: dict[str, int] = memo()
        self._equal: dict[object, int] = memo()
        self._vtables: dict[Layout, int] = {}
        self._parts: list[builtins.bytes] = []

    def finish(self) -> builtins.bytes:
        """Return all that was packed. It must be placed at a multiple of eight."""
        return b"".join(self.finished_parts())

    def finished_parts(self) -> list[builtins.bytes]:
        self.add(_PADDING[self.size % 8])
        return batched_parts(self._parts[::-1])

    def pad(self, size: int) -> None:
        """Put zeros in front until there are at least `size` bytes."""
        missing = max(size - self.size, 0)
        self.add(builtins.bytes(missing + -missing % 4))

    def add(self, part: builtins.bytes) -> int:
        self._parts.append(part)
        self.size += len(part)
        return self.size

    def string(self, text: str) -> int:
        self.expanded += len(text)
        position = self._strings.get(text)
        if position is None:
            data = text.encode("utf-8", "surrogateescape")
            part = _u32(len(data)) + data + _PADDING[4 - len(data) % 4]
            self._parts.append(part)
            self._strings[text] = self.size = position = self.size + len(part)
        return position

    def _vector(self, data: builtins.bytes, count: int, alignment: int) -> int:
        padding = _PADDING[-(self.size + len(data)) % alignment]
        self._parts += padding, data, _u32(count)
        self.size += len(padding) + len(data) + 4
        return self.size

    def bytes(self, data: builtins.bytes, width: int, alignment: int = 8) -> int:
        """Pack a vector of scalars. Even bytes are aligned to eight, since they may hold any element."""
        self.expanded += len(data)
        key = data, width, alignment
        position = self._equal.get(key)
        if position is None:
            self._equal[key] = position = self._vector(data, len(data) // width, alignment)
        return position

    def numbers(self, values: Sequence[int], code: str) -> int:
        numbers = values if isinstance(values, array) and values.typecode == code else array(code, values)
        return self.bytes(numbers.tobytes(), numbers.itemsize, numbers.itemsize)

    def strings(self, texts: Sequence[str]) -> int:
        if not self._shares:
            return self.offsets(list(map(self.string, texts)))
        positions = {text: self.string(text) for text in dict.fromkeys(texts)}
        self.expanded += sum(map(len, texts)) - sum(map(len, positions))
        return self.offsets(list(map(positions.__getitem__, texts)))

    def structs(self, values: Sequence[tuple[int, ...]], layout: str) -> int:
        data = b"".join([struct.pack(layout, *value) for value in values])
        self.expanded += len(data)
        return self._vector(data, len(values), 8)

    def offsets(self, children: list[int]) -> int:
        count = len(children)
        self.expanded += 4 * count
        self.size = position = self.size + 4 + 4 * count
        if count == 1:
            self._parts.append(_one_offset(1, position - 4 - children[0]))
        elif count == 2:
            self._parts.append(_two_offsets(2, position - 4 - children[0], position - 8 - children[1]))
        else:
            distances = map(sub, range(position - 4, 0, -4), children)
            self._parts.append(struct.pack(f"<{count + 1}I", count, *distances))
        return position

    def tables(self, write: Callable[[Any], int], records: Sequence[Any]) -> int:
        return self.offsets(list(map(write, records)))

    def vtable(self, layout: Layout) -> int:
        return self._vtables.get(layout) or self._vtables.setdefault(layout, self.add(layout.vtable))

    def table(self, layout: Layout, children: list[int], scalars: list[int | builtins.bytes]) -> int:
        self.expanded += TABLE_SIZE
        vtable = self._vtables.get(layout) or self.vtable(layout)
        if layout.wide_at and (self.size + layout.size - layout.wide_at) % 8:
            self.add(_PADDING[4])
        self.size = at = position = self.size + layout.size
        for index, child in enumerate(children):
            at -= 4
            children[index] = at - child
        self._parts.append(layout.pack(vtable - position, *children, *scalars))
        return position

    def shared_table(
        self,
        record: object,
        expanded_before: int,
        layout: Layout,
        children: list[int],
        scalars: list[int | builtins.bytes],
    ) -> int:
        key = (layout, *children, *scalars)
        position = self._equal.get(key)
        if position is None:
            self._equal[key] = position = self.table(layout, children, scalars)
        else:
            self.expanded += TABLE_SIZE
        self.records[record] = position, self.expanded - expanded_before
        return position
