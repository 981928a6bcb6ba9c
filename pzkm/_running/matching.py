"""Finding, for each tensor of a changed model, the tensor of the original that it stands for.

No one sign is enough. Tools rename tensors, and give an old name to a new meaning: a quantizer that drops a
Relu gives its name to the Conv's output. After a fault, values no longer agree. So names and the graph's
structure propose partners, and samples of the values choose among them, or find a better one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pzkm._core.arrays import Array
from pzkm._graph.index import Node, Value
from pzkm._running.sketches import Sketch, Sketches, distances

#: Partners by name: for a tensor of the second model, one of the first. Several may have the same partner.
Partners = dict[str, str]

# Distances between samples: the same tensor for sure; the most for a partner found by value; unrelated.
_SAME, _SIMILAR, _UNRELATED = 1e-4, 0.5, 0.9
_FEWEST_TELLING_SAMPLES = 32
_WINDOW = 128
_PASSING = ("Cast", "CastLike", "Identity", "QuantizeLinear", "DequantizeLinear")


def twins(one: Sequence[Node], other: Sequence[Node]) -> Partners | None:
    """Return each tensor as its own partner, if the nodes differ in nothing but their constants."""

    def outline(nodes: Sequence[Node]) -> dict[str, object]:
        written = {value for node in nodes for value in node.writes}
        return {
            value.name: (
                node.proto.op_type,
                slot,
                [read.name for read in node.reads if read in written or read.is_input],
                [entry.i for entry in node.proto.attribute if entry.name == "to"],
            )
            for node in nodes
            for slot, value in enumerate(node.writes)
        }

    found = outline(one)
    return {name: name for name in found} if found == outline(other) else None


class Matcher:
    """Matches the tensors of the second model in running order, from the pairs of inputs that it is given."""

    def __init__(self, values: Mapping[str, Value], one: Sketches, other: Sketches, inputs: Partners) -> None:
        self._values, self._one, self._other = values, one, other
        self._partners = dict(inputs)
        #: For a tensor of the second model, the position in the first that its partner must come after.
        self._floors: dict[str, int] = {}
        #: Whether shapes that depend on values have come apart, so that later partners differ in shape too.
        self._diverged = False

    def match(self, nodes: Sequence[Node], outputs: Partners) -> Partners:
        """Return the partners of what the nodes compute. Paired outputs are partners, however much they differ."""
        found: Partners = {}
        for node in nodes:
            floor = max((self._floors.get(value.name, -1) for value in node.reads), default=-1)
            for slot, value in enumerate(node.outputs):
                if value is None:
                    continue
                self._floors[value.name] = floor
                if value.name in self._other.by_name and (partner := self._partner(node, slot, value.name, floor)):
                    found[value.name] = self._partners[value.name] = partner
                    self._floors[value.name] = self._one.position[partner]
        for name, partner in outputs.items():
            sketch, original = self._other.by_name.get(name), self._one.by_name.get(partner)
            if sketch is not None and original is not None and sketch.kind == original.kind:
                found[name] = partner
        return found

    def _partner(self, node: Node, slot: int, name: str, floor: int) -> str | None:
        sketch, originals = self._other.by_name[name], self._one.by_name
        counterparts = self._counterparts(node, slot)
        if name in originals and originals[name].kind == sketch.kind:
            shape = originals[name].shape
            if name in counterparts or (self._diverged and shape != sketch.shape and len(shape) == len(sketch.shape)):
                self._diverged |= shape != sketch.shape
                return name
        source = _passed_on(node)
        passed = [] if source is None else [self._partners.get(source.name, ""), source.name]
        proposed = {
            candidate: originals[candidate].distance(sketch)
            for candidate in (name, *counterparts, *passed)
            if candidate in originals
        }
        nearest = min(proposed, key=proposed.__getitem__, default=None)
        if nearest is not None and proposed[nearest] <= (_SAME if sketch.is_float else 0):
            return nearest
        if not sketch.is_float:
            return None

        def is_credible(candidate: str) -> bool:
            distance = proposed[candidate]
            if distance == math.inf or candidate in passed[:1]:
                return distance < math.inf
            if candidate in counterparts:
                return not self._has_rival(name, candidate, distance)
            return distance < _UNRELATED or self._has_same_operator(node, candidate)

        best = min(filter(is_credible, proposed), key=proposed.__getitem__, default=None)
        limit = math.inf if best is None else proposed[best] / 2
        return self._by_value(name, sketch, floor, limit) or best

    def _has_same_operator(self, node: Node, name: str) -> bool:
        producer = self._values[name].producer
        return producer is not None and producer.proto.op_type == node.proto.op_type

    def _counterparts(self, node: Node, slot: int) -> list[str]:
        """Return the outputs of the original's nodes that apply this operator to the partners of its inputs."""
        known = {self._values[self._partners[v.name]] for v in node.inputs if v and v.name in self._partners}
        if not known:
            return []
        readers = min((value.consumers for value in known), key=len)
        outputs = (
            reader.outputs[slot]
            for reader in readers
            if reader.proto.op_type == node.proto.op_type and known <= set(reader.inputs) and reader.outputs[slot:]
        )
        return [value.name for value in outputs if value is not None and value.scope.owner is None]

    def _by_value(self, name: str, sketch: Sketch, floor: int, limit: float) -> str | None:
        """Return the original's tensor that is most like this one, if it is nearer than `limit`."""
        names, samples = self._one.around(sketch.shape, floor, 0, _WINDOW)
        if not names or not sketch.sample.size or np.ptp(sketch.sample) == 0:
            return None
        gaps = distances(samples, sketch.sample[None])
        best = int(np.argmin(gaps))
        if sketch.sample.size < _FEWEST_TELLING_SAMPLES:
            limit = min(limit, _SAME)
        elif gaps[best] < _SIMILAR or (partly_equal := _mostly_equal(samples, sketch.sample)) is None:
            limit = min(limit, _SIMILAR)
        else:
            best = partly_equal
        return names[best] if gaps[best] < limit and not self._has_rival(name, names[best], gaps[best]) else None

    def _has_rival(self, name: str, partner: str, distance: float) -> bool:
        """Whether another tensor of the second model is much more like `partner` than `name` is."""
        sketch = self._one.by_name[partner]
        _, samples = self._other.around(sketch.shape, self._other.position[name], _WINDOW // 2, _WINDOW // 2)
        return bool(distances(sketch.sample[None], samples).min() < distance / 2 - _SAME)


def _mostly_equal(samples: Array, sample: Array) -> int | None:
    """Return the row that has most of the sample's distinct values, as after a fault in a few channels."""
    _, places = np.unique(sample, return_index=True)
    counts = np.isclose(samples[:, places], sample[places], rtol=1e-3, atol=0).sum(axis=1)
    best = int(np.argmax(counts))
    return best if counts[best] > max(len(places), _FEWEST_TELLING_SAMPLES) / 2 else None


def _passed_on(node: Node) -> Value | None:
    """Return the tensor of which the node gives the same values, at most rounded; across a quantized one too."""
    source = node.inputs[0] if node.proto.op_type in _PASSING and node.inputs else None
    if source and source.producer and source.producer.proto.op_type == "QuantizeLinear":
        return source.producer.inputs[0]
    return source
