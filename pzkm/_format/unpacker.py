"""The FlatBuffer's tables as records, with packed lists back in their usual fields."""

from __future__ import annotations

import builtins
from array import array

from pzkm._core.errors import PzkmError, quoted
from pzkm.schema import records
from pzkm.schema.records import AttributeType
from pzkm.schema.unpacker import Unpacker
from pzkm.schema.unpacking import ExpansionError, shared


class GraphUnpacker(Unpacker):
    #: Whether a packed list has been met.
    met_packed = False

    @shared
    def AttrMeta(self, at: int, depth: int) -> records.AttrMeta:
        attribute: records.AttrMeta = Unpacker.AttrMeta.__wrapped__(self, at, depth)  # type: ignore[attr-defined]
        if attribute.packed is not None:
            self._unpack(attribute, f"attribute {quoted(attribute.key)}")
        return attribute

    @shared
    def Weights(self, at: int, depth: int) -> records.Weights:
        weights: records.Weights = Unpacker.Weights.__wrapped__(self, at, depth)  # type: ignore[attr-defined]
        if weights.packed is not None:
            self._unpack(weights, "a tensor")
        return weights

    def _unpack(self, holder: records.AttrMeta | records.Weights, what: str) -> None:
        from pzkm._format.packed import unpack_numbers, unpack_strings

        packed, holder.packed, self.met_packed = holder.packed, None, True
        assert packed is not None
        try:
            if isinstance(holder, records.Weights):
                if packed.lengths and not holder.string_data:
                    holder.string_data = unpack_strings(packed, self)
                elif not (holder.buffer or packed.indices) and holder.segment is None:
                    holder.buffer = unpack_numbers(packed, 1, self)
                else:
                    raise PzkmError("it does not fit the tensor's other fields")
            elif holder.type == AttributeType.INTS and not holder.ints:
                holder.ints = array("q", unpack_numbers(packed, 8, self))
            elif holder.type == AttributeType.FLOATS and not holder.floats:
                holder.floats = unpack_numbers(packed, 4, self)
            elif holder.type == AttributeType.STRINGS and not holder.strings:
                holder.strings = unpack_strings(packed, self)
            else:
                raise PzkmError("it does not fit the attribute's other fields")
        except ExpansionError:
            raise
        except PzkmError as error:
            raise PzkmError(f"the packed list of {what} is damaged: {error}") from None


class PlacingUnpacker(GraphUnpacker):
    """Notes where each vector of bytes lies, so that an array can be a view of the buffer."""

    def __init__(self, buffer: memoryview) -> None:
        super().__init__(buffer)
        self.places: dict[int, int] = {}  # by the `id` of the bytes, which the unpacker keeps alive

    def bytes(self, at: int, width: int) -> builtins.bytes:
        data = super().bytes(at, width)
        self.places[id(data)] = at + 4
        return data
