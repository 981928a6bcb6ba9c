"""Deciding which tensor of a new checkpoint each reader of a weight is to get."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from pzkm._core import elements
from pzkm._core.errors import quoted
from pzkm._core.guard import forced
from pzkm._edits.checkpoints.names import same_names
from pzkm._edits.checkpoints.resemblance import orientations
from pzkm._edits.checkpoints.tensors import Comparer, layouts
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._graph.types import shape_text
from pzkm.converters.weights.checkpoint import Checkpoint, StoredTensor


class Origin(NamedTuple):
    """A checkpoint's tensor, and how it becomes a weight."""

    name: str
    transposed: bool = False


class Use(NamedTuple):
    """A node that reads a weight; or with `None`, the graph that returns it."""

    weight: Value
    reader: Node | None

    @property
    def alias(self) -> str | None:
        """The TorchScript exporter stores equal parameters once, and gives the others their names by Identity."""
        return self.reader.proto.output[0] if self.reader and self.reader.is_op("Identity") else None


@dataclass
class Placement:
    #: The uses that get a tensor of the new checkpoint.
    uses: dict[Use, Origin] = field(default_factory=dict)
    #: Why a tensor cannot be loaded, or not everywhere that it may be needed.
    unplaced: dict[str, str] = field(default_factory=dict)


def uses_of(weight: Value) -> list[Use]:
    return [Use(weight, reader) for reader in (*weight.consumers, *([None] if weight.output_of else []))]


class Weights:
    """A model's initializers and Constants, in all its graphs, to look up by their values."""

    def __init__(self, doc: Document, index: Index) -> None:
        self.compare = Comparer()
        self.tensors: dict[Value, StoredTensor] = {}
        self._by_count: dict[int | None, list[Value]] = defaultdict(list)
        for value in index.values():
            tensor = value.initializer or value.constant
            element = None if tensor is None else elements.BY_ONNX.get(tensor.data_type)
            if tensor is not None and element and element.bits and doc.nbytes(tensor) and uses_of(value):
                blob = doc.blob(tensor)
                self.tensors[value] = StoredTensor(element, tuple(tensor.dims), blob)
                self._by_count[elements.count(tensor.dims)].append(value)
        self.uses = [use for weight in self.tensors for use in uses_of(weight)]
        self.names = {name for use in self.uses for name in (use.weight.name, use.alias) if name}

    def made_from(self, tensor: StoredTensor) -> list[tuple[Value, bool]]:
        """Return the weights that have the tensor's values, each with whether it has them transposed."""
        return [
            (weight, transposed)
            for weight in self._by_count[elements.count(tensor.shape)]
            for transposed in layouts(tensor, self.tensors[weight])
            if self.compare.gives(tensor, self.tensors[weight], transposed)
        ]


def described(tensor: StoredTensor) -> str:
    return f"{tensor.element.name}{shape_text(tensor.shape)}"


def _as_weight(name: str, tensor: StoredTensor, weight: StoredTensor) -> Origin | str:
    """Return how the tensor becomes the weight that has its name, or why it cannot."""
    ways = orientations(tensor, weight)
    transposed = True in ways and (ways[True].beats(ways.get(False)) or (False not in ways and forced()))
    if transposed not in ways:
        return f"is {described(tensor)}, but the weight is {described(weight)}"
    return (not forced() and ways[transposed].objection()) or Origin(name, transposed)


def by_names(weights: Weights, new: Checkpoint) -> Placement:
    """Go by name and resemblance. A tensor that finds no place counts as unchanged if the model has its values."""
    placement, named = Placement(), same_names(weights.names, new)
    refused: dict[Node | None, str] = {}
    for use in weights.uses:
        if name := named.get(use.alias or "") or named.get(use.weight.name):
            if ways := [way for weight, way in weights.made_from(new[name]) if weight is use.weight]:
                placement.uses[use] = Origin(name, ways[0])
            elif isinstance(found := _as_weight(name, new[name], weights.tensors[use.weight]), Origin):
                placement.uses[use] = found
            else:
                placement.unplaced[name], refused[use.reader] = found, name
    # What is folded into a layer's kernel is folded into its bias too.
    for use in [use for use in placement.uses if use.reader and use.reader in refused]:
        if not weights.compare.gives(new[name := placement.uses.pop(use).name], weights.tensors[use.weight]):
            placement.unplaced[name] = f"belongs to the layer of {quoted(refused[use.reader])}"
    placed = {origin.name for origin in placement.uses.values()}
    changing = {
        use.weight
        for use, origin in placement.uses.items()
        if not weights.compare.gives(new[origin.name], weights.tensors[use.weight], origin.transposed)
    }
    for name in new:
        if name not in placed and not any(weight not in changing for weight, _ in weights.made_from(new[name])):
            placement.unplaced.setdefault(name, "has no weight of its name")
    return placement
