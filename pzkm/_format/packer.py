"""Records to FlatBuffer bytes, with a short way for the tables that most of a graph consists of."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pzkm.schema import limits, records
from pzkm.schema.limits import TABLE_SIZE
from pzkm.schema.packer import LAYOUTS, Packer

if TYPE_CHECKING:
    from pzkm._format.compression import PackedList

_LAYER_FIELDS = ("name", "type", "input_id", "output_id", "id", "input_num", "output_num")
LAYER = LAYOUTS[records.Layer].of(*_LAYER_FIELDS)
LAYER_WITH_ATTRIBUTES = LAYOUTS[records.Layer].of(*_LAYER_FIELDS, "attrs", "require_attrs")
RESULT = LAYOUTS[records.Tensor].of("name", "id", "tesor_type", "data_type", "data_layout")
CONNECT = LAYOUTS[records.Connect].of("tensor_id")
#: Vectors of fewer tables are not worth the short way.
MANY = 16

_one_port = struct.Struct("<II").pack


class GraphPacker(Packer):
    """Writes the same bytes as the generated `Packer`, to which it leaves whatever is unusual.

    Function calls are most of that one's time, so the loops here make as few as they can.
    """

    def __init__(self) -> None:
        super().__init__()
        self._connects: dict[int, int] = {}  # positions, by tensor id

    def tables(self, write: Callable[[Any], int], items: Sequence[Any]) -> int:
        if len(items) >= MANY and isinstance(items[0], records.Layer):
            return self.offsets(self._layers(items))
        if len(items) >= MANY and isinstance(items[0], records.Tensor):
            return self.offsets(self._tensors(items))
        return self.offsets(list(map(write, items)))

    def Connect(self, r: records.Connect) -> int:
        id = r.tensor_id
        if not id or r.name is not None or r.necessary:
            return super().Connect(r)
        self.expanded += TABLE_SIZE
        at = self._connects.get(id)
        if at is None:
            vtable = self._vtables.get(CONNECT) or self.vtable(CONNECT)
            self.size = self._connects[id] = at = self.size + CONNECT.size
            self._parts.append(CONNECT.pack(vtable - at, id))
        return at

    def _ports(self, connects: Sequence[records.Connect]) -> int:
        if len(connects) > 1:
            return self.offsets(list(map(self.Connect, connects)))
        only = self.Connect(connects[0])
        self.size = at = self.size + 8
        self.expanded += 4
        self._parts.append(_one_port(1, at - 4 - only))
        return at

    def _layers(self, layers: Sequence[records.Layer]) -> list[int]:
        positions, string, ports, vtables = [], self.string, self._ports, self._vtables
        for r in layers:
            input_num, output_num = len(r.input_id), len(r.output_id)
            layout = LAYER if r.attrs is None else LAYER_WITH_ATTRIBUTES
            if (
                not (r.id and 0 < input_num < 256 and 0 < output_num < 256 and layout in vtables)
                or (r.name is None or r.type is None)
                or (r.domain is not None or r.overload is not None or r.doc_string is not None)
                or (r.metadata_props or r.device_configurations or r.unknown)
            ):
                positions.append(self.Layer(r))
                continue
            name, type, inputs, outputs = string(r.name), string(r.type), ports(r.input_id), ports(r.output_id)
            attributes = None if r.attrs is None else self.Attributes(r.attrs)
            self.size = at = self.size + layout.size
            start = vtables[layout] - at, at - 4 - name, at - 8 - type, at - 12 - inputs, at - 16 - outputs
            if attributes is None:
                self._parts.append(layout.pack(*start, r.id, input_num, output_num))
            else:
                self._parts.append(layout.pack(*start, at - 20 - attributes, r.id, input_num, output_num, True))
            self.expanded += TABLE_SIZE
            positions.append(at)
        return positions

    def _tensors(self, tensors: Sequence[records.Tensor]) -> list[int]:
        positions, vtables = [], self._vtables
        for r in tensors:
            if (
                (r.shape or r.weights or r.sparse or r.part or r.metadata_props or r.unknown)
                or (r.name is None or r.doc_string is not None or r.onnx_data_type is not None)
                or not (r.id and r.tesor_type and r.data_type and r.data_layout and RESULT in vtables)
            ):
                positions.append(self.Tensor(r))
                continue
            name = self.string(r.name)
            self.size = at = self.size + RESULT.size
            self._parts.append(
                RESULT.pack(vtables[RESULT] - at, at - 4 - name, r.id, r.tesor_type, r.data_type, r.data_layout)
            )
            self.expanded += TABLE_SIZE
            positions.append(at)
        return positions


class ListPacker(GraphPacker):
    """Writes the packed form of each attribute or `Weights` that has one."""

    def __init__(self, lists: Mapping[object, PackedList]) -> None:
        super().__init__()
        self._holders: dict[object, Any] = {holder: packed.record for holder, packed in lists.items()}
        self._sizes = {packed.record.packed: packed.expanded for packed in lists.values()}

    def AttrMeta(self, r: records.AttrMeta) -> int:
        return super().AttrMeta(self._holders.get(r, r))

    def Weights(self, r: records.Weights) -> int:
        return super().Weights(self._holders.get(r, r))

    def Packed(self, r: records.Packed) -> int:
        self.expanded += self._sizes[r]
        return super().Packed(r)

    def PModel(self, r: records.PModel) -> int:
        """Lists that shrink so far that readers would refuse them are made up for with zeros."""
        root = super().PModel(r)
        self.pad(limits.least_length(self.expanded))
        return root
