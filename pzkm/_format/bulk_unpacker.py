"""Reading a whole graph, with a short way for the tables that most of it consists of."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from operator import mul
from typing import TypeVar, cast

from pzkm._core.errors import PzkmError
from pzkm._format.unpacker import GraphUnpacker
from pzkm.schema import records
from pzkm.schema.limits import MAX_DEPTH, TABLE_SIZE
from pzkm.schema.packer import LAYOUTS
from pzkm.schema.packing import Layout
from pzkm.schema.unpacking import OUT_OF_RANGE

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
_MANY_STRINGS = 5000
# The tables of a block are counted against the limits at once, and stay in the processor's cache until then.
_BLOCK = 1024

_i32, _u32 = struct.Struct("<i").unpack_from, struct.Struct("<I").unpack_from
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
        whole_words = memoryview(buffer)[: len(buffer) & ~3]
        self._words, self._signed_words = whole_words.cast("I"), whole_words.cast("i")
        self._layouts = _LayoutsByPosition(buffer)
        self._connects: dict[int, records.Connect] = {}  # by position

    def tables(self, at: int, read: Callable[[int, int], T], depth: int) -> list[T]:
        if _u32(self.buffer, at)[0] >= MANY and depth < MAX_DEPTH and read in (self.Layer, self.Tensor):
            self.reach(max(depth + (read == self.Layer), self.deepest))
            read_all = self._layers if read == self.Layer else self._tensors
            places, found = self.targets(at), list[object]()
            try:
                for start in range(0, len(places), _BLOCK):
                    found += read_all(places[start : start + _BLOCK], depth)
            except IndexError:
                raise PzkmError(OUT_OF_RANGE) from None
            return cast(list[T], found)
        return super().tables(at, read, depth)

    def strings(self, at: int) -> list[str]:
        """A long vector has few distinct strings, such as the modes of a forest's nodes."""
        if _u32(self.buffer, at)[0] < _MANY_STRINGS:
            return super().strings(at)
        import numpy as np

        count = self._take(at, 4)
        places = np.frombuffer(self.buffer, "<u4", count, at + 4) + np.arange(at + 4, at + 4 + 4 * count, 4)
        distinct, uses = np.unique(places, return_counts=True)
        texts = np.array(list(map(self.string, distinct.tolist())), object)
        self.expanded += 4 * count + sum(map(mul, map(len, texts), (uses - 1).tolist()))
        return list(texts.take(distinct.searchsorted(places)).tolist())

    def _names(self, places: list[int]) -> list[str]:
        """Decode strings that are seldom shared, so that remembering the short ones would cost more than it saves."""
        buffer, words = self.buffer, self._words
        names = [
            buffer[at + 4 : end].decode("utf-8", "surrogateescape")
            if not at & 3 and (end := at + 4 + words[at >> 2]) < at + _SHORT_NAME and end <= len(buffer)
            else None
            for at in places
        ]
        self.expanded += sum(map(len, filter(None, names)))
        if None in names:
            return [self.string(at) if name is None else name for at, name in zip(places, names, strict=True)]
        return cast(list[str], names)

    def _ports(self, at: int, depth: int) -> Sequence[records.Connect]:
        words, connects, first = self._words, self._connects, at >> 2
        if at & 3 or not 0 < (count := words[first]) < 3:
            return self.tables(at, self.Connect, depth)
        self.expanded += (4 + TABLE_SIZE) * count
        one = connects.get(place := at + 4 + words[first + 1]) or self._connect(place, depth)
        if count == 1:
            return (one,)
        return one, connects.get(place := at + 8 + words[first + 2]) or self._connect(place, depth)

    def _connect(self, at: int, depth: int) -> records.Connect:
        """Read a connection that is new, or unusual. The caller counts one table for it."""
        if not at & 3 and self._layouts[at - self._signed_words[at >> 2]] is CONNECT:
            connect = self._connects[at] = records.Connect(None, False, self._words[(at >> 2) + 1])
            return connect
        self.expanded -= TABLE_SIZE
        return self.Connect(at, depth)

    def _layers(self, places: list[int], depth: int) -> list[records.Layer]:
        buffer, layouts, ports, inner = self.buffer, self._layouts, self._ports, depth + 1
        layers, usual, names = [], [], []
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
            inputs, outputs = ports(at + 12 + inputs, inner), ports(at + 16 + outputs, inner)
            layers.append(layer := records.Layer(id, None, self.string(at + 8 + type), inputs, outputs, attributes))
            usual.append(layer)
            names.append(at + 4 + name)
        self._finish(usual, names, LAYER)
        return layers

    def _tensors(self, places: list[int], depth: int) -> list[records.Tensor]:
        buffer, layouts = self.buffer, self._layouts
        tensors, usual, names = [], [], []
        for at in places:
            if layouts[at - _i32(buffer, at)[0]] is RESULT:
                _, name, id, kind, data_type, data_layout = RESULT.unpack(buffer, at)
                tensors.append(tensor := records.Tensor(id, None, kind, data_type, data_layout))
                usual.append(tensor)
                names.append(at + 4 + name)
            else:
                tensors.append(self.Tensor(at, depth))
        self._finish(usual, names, RESULT)
        return tensors

    def _finish(self, usual: Sequence[records.Layer | records.Tensor], names: list[int], layout: Layout) -> None:
        """Count the tables that took the short way, and give them their names."""
        self.count_tables(len(usual), layout.size)
        for record, name in zip(usual, self._names(names), strict=True):
            record.name = name
