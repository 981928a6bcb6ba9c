"""Records to FlatBuffer bytes: what the writer adds to the generated packer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pzkm.schema import limits, records
from pzkm.schema.packer import Packer

if TYPE_CHECKING:
    from pzkm._format.compression import PackedList

#: From this many layers, tensors or strings on, packing them by columns is worth importing numpy for.
MANY = 5000


class GraphPacker(Packer):
    def tables(self, write: Callable[[Any], int], items: Sequence[Any]) -> int:
        if len(items) < MANY or not isinstance(items[0], records.Layer | records.Tensor):
            return self.offsets(list(map(write, items)))
        from pzkm._format import columns

        return columns.write_all(self, items)

    def strings(self, texts: Sequence[str]) -> int:
        if len(texts) < MANY or not self._shares:
            return super().strings(texts)
        from pzkm._format import columns

        return columns.write_strings(self, texts)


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
