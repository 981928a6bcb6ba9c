"""Reading a whole graph, with a short way for the tables that most of it consists of."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

from pzkm._format.unpacker import GraphUnpacker
from pzkm.schema import records
from pzkm.schema.limits import MAX_DEPTH, TABLE_SIZE
from pzkm.schema.packer import LAYOUTS
from pzkm.schema.packing import Layout

T = TypeVar("T")

# The layouts of the usual layers, of tensors without a type or values, and of connections.
_LAYER_FIELDS = ("name", "type", "input_id", "output_id", "id", "input_num", "output_num")
LAYER = LAYOUTS[records.Layer].of(*_LAYER_FIELDS)
LAYER_WITH_ATTRIBUTES = LAYOUTS[records.Layer].of(*_LAYER_FIELDS, "attrs", "require_attrs")
_CONSTANT = LAYOUTS[records.Layer].of(*{*_LAYER_FIELDS} - {"input_num"}, "attrs", "require_attrs")
RESULT = LAYOUTS[records.Tensor].of("name", "id", "tesor_type", "data_type", "data_layout")
CONNECT = LAYOUTS[records.Connect].of("tensor_id")
#: Vectors of fewer tables are not worth the short way.
MANY = 16

_i32, _u32 = struct.Struct("<i").unpack_from, struct.Struct("<I").unpack_from
_count_and_first = struct.Struct("<II").unpack_from
# Shorter names are decoded at each use: remembering them costs more, and they are seldom shared.
_SHORT_NAME = 128
_KNOWN = {layout.vtable: layout for layout in (CONNECT, LAYER, LAYER_WITH_ATTRIBUTES, _CONSTANT, RESULT)}


class _LayoutsByPosition(dict[int, Layout | None]):
    """For the position of a vtable, the layout if it is one of the usual ones."""

    def __init__(self, buffer: bytes) -> None:
        self._buffer = buffer

    def __missing__(self, at: int) -> Layout | None:
        known = (layout for vtable, layout in _KNOWN.items() if at >= 0 and self._buffer.startswith(vtable, at))
        layout = self[at] = next(known, None)
        return layout


class BulkUnpacker(GraphUnpacker):
    """Gives the same records as `GraphUnpacker`, to which it leaves whatever is unusual.

    Function calls are most of that one's time, so the loops here make as few as they can.
    """

    buffer: bytes

    def __init__(self, buffer: bytes) -> None:
        super().__init__(buffer)
        self._layouts = _LayoutsByPosition(buffer)
        self._connects: dict[int, records.Connect] = {}  # by position

    def tables(self, at: int, read: Callable[[int, int], T], depth: int) -> list[T]:
        if _u32(self.buffer, at)[0] >= MANY and depth < MAX_DEPTH and read in (self.Layer, self.Tensor):
            self.reach(max(depth + (read == self.Layer), self.deepest))
            read_all = self._layers if read == self.Layer else self._tensors
            return cast(list[T], read_all(self.targets(at), depth))
        return super().tables(at, read, depth)

    def _name(self, at: int) -> str:
        (length,) = _u32(self.buffer, at)
        data = self.buffer[at + 4 : at + 4 + length] if length < _SHORT_NAME else b""
        if len(data) < length:
            return self.string(at)
        text = data.decode("utf-8", "surrogateescape")
        self.expanded += len(text)
        return text

    def _connect(self, at: int, depth: int) -> records.Connect:
        """Read a connection that is new, or unusual. The caller counts one table for it."""
        vtable, id = CONNECT.unpack(self.buffer, at) if at + CONNECT.size <= len(self.buffer) else (0, 0)
        if self._layouts[at - vtable] is CONNECT:
            connect = self._connects[at] = records.Connect(None, False, id)
            return connect
        self.expanded -= TABLE_SIZE
        return self.Connect(at, depth)

    def _ports(self, at: int, depth: int) -> Sequence[records.Connect]:
        count, offset = _count_and_first(self.buffer, at) if at + 8 <= len(self.buffer) else (0, 0)
        if not 0 < count < 3:
            return self.tables(at, self.Connect, depth)
        self.expanded += (4 + TABLE_SIZE) * count
        first = self._connects.get(at + 4 + offset) or self._connect(at + 4 + offset, depth)
        if count == 1:
            return (first,)
        place = at + 8 + _u32(self.buffer, at + 8)[0]
        return first, self._connects.get(place) or self._connect(place, depth)

    def _layers(self, places: list[int], depth: int) -> list[records.Layer]:
        buffer, layouts, ports, inner = self.buffer, self._layouts, self._ports, depth + 1
        layers = []
        for at in places:
            layout = layouts[at - _i32(buffer, at)[0]]
            if layout is LAYER:
                _, name, type, inputs, outputs, id, _, _ = layout.unpack(buffer, at)
                attributes = None
            elif layout is LAYER_WITH_ATTRIBUTES or layout is _CONSTANT:
                _, name, type, inputs, outputs, offset, id = layout.unpack(buffer, at)[:7]
                attributes = self.Attributes(at + 20 + offset, inner)
            else:
                layers.append(self.Layer(at, depth))
                continue
            self.count_table(layout.size)
            inputs, outputs = ports(at + 12 + inputs, inner), ports(at + 16 + outputs, inner)
            layers.append(
                records.Layer(id, self._name(at + 4 + name), self.string(at + 8 + type), inputs, outputs, attributes)
            )
        return layers

    def _tensors(self, places: list[int], depth: int) -> list[records.Tensor]:
        buffer, layouts = self.buffer, self._layouts
        tensors = []
        for at in places:
            if layouts[at - _i32(buffer, at)[0]] is RESULT:
                _, name, id, kind, data_type, data_layout = RESULT.unpack(buffer, at)
                self.count_table(RESULT.size)
                tensors.append(records.Tensor(id, self._name(at + 4 + name), kind, data_type, data_layout))
            else:
                tensors.append(self.Tensor(at, depth))
        return tensors
