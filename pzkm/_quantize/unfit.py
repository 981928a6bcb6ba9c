"""The activations that one calibrated scale would not serve, and that static quantization leaves in floats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from pzkm._core.arrays import Array
from pzkm._core.errors import quoted
from pzkm._core.traits import LINEAR_OPS, Trait, ops_with
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._graph.order import reachable
from pzkm._graph.shapes import Shapes
from pzkm._quantize.placement import Placement, moves_data
from pzkm._quantize.uses import Use
from pzkm._quantize.weights import Weight
from pzkm._running.inputs import InputSets
from pzkm._running.ranges import ChannelRanges, Distribution

# A part whose range is this many times narrower than its tensor's is left with about 4 of the 8 bits.
_UNEVEN = 12
# Rounding a layer's input may add this much error to its output, judged as if the channels were independent.
_MOST_NOISE = 0.25
# With fewer values than this in a channel, its variance says nothing.
_LEAST_SAMPLES = 16
_INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)
# What follows these has the same range, whatever that of their input. BatchNormalization has fixed statistics.
_RESCALING = ops_with(Trait.NORMALIZATION | Trait.ATTENTION) - {"BatchNormalization"} | {"Softmax", "GridSample"}


class Cause(Enum):
    """Each value says why a layer stays in floats, and has a place for a tensor's name."""

    NOT_FINITE = "{} holds NaN or infinity"
    UNEXERCISED = "{} never varies in the calibration inputs, so the range of what follows is unknown"
    POSITIONS = "{} holds positions, which outgrow any calibrated range"
    UNEVEN = "{} has parts of very different range"
    COARSE = "one scale is too coarse for the channels of {}"


class Unfit(NamedTuple):
    cause: Cause
    #: The tensor in which the cause lies.
    origin: Value

    def __str__(self) -> str:
        return self.cause.value.format(quoted(self.origin.name))


class Screen:
    """Says what to watch while the model runs on the calibration inputs, and then what must not be rounded."""

    def __init__(
        self,
        doc: Document,
        index: Index,
        shapes: Shapes,
        placement: Placement,
        layers: Mapping[Node, tuple[Weight, Use]],
    ) -> None:
        self._doc, self._main, self._shapes = doc, index.main, shapes
        self._layers = {node: pair for node, pair in layers.items() if node in placement.readers}
        self._tensors = placement.tensors
        # The layers whose results reach an output with no other layer in between, as in a detector's head.
        self.last = reachable(index.main.outputs, _before_output)
        self._heads = {node: placement.results[node][0] for node in self._layers if node in placement.results}
        self._heads = {node: result for node, result in self._heads.items() if result in self.last}
        joined = (value.producer for value in reachable(self._tensors, _moved_from))
        cut = (node for value in reachable(self._tensors, _moved_to) for node in value.consumers)
        #: Tensors that are joined from parts or cut into them, with those parts.
        self._parts = [(node.writes[0], node.reads) for node in joined if node and node.is_op("Concat")]
        self._parts += [(node.reads[0], node.writes) for node in cut if node.is_op("Split", "Slice", "Gather")]

    def watched(self) -> dict[Value, set[int]]:
        """Return the tensors to observe, each with the axes whose channels are needed."""
        axes: dict[Value, set[int]] = defaultdict(set)
        parts = (value for whole, parts in self._parts for value in (whole, *parts))
        for value in (*self._tensors, *parts, *(value for value in self._main.inputs if not value.is_weight)):
            axes[value] = set()
        for node in self._layers:
            axes[node.reads[0]].add(_input_axis(node))
        for node in self._heads:
            axes[node.writes[0]].add(_output_axis(node))
        return axes

    def unfit(self, seen: Mapping[Value, Distribution], sets: InputSets) -> dict[Value, Unfit]:
        """Return each such tensor with the first cause that applies."""
        ranged = {value: each for value, each in seen.items() if each.low <= each.high}
        checks = self._unexercised(ranged), self._positions(sets), self._uneven(ranged), self._coarse(ranged)
        found: dict[Value, Unfit] = {}
        for check in checks:
            found = dict(check) | found
        return found

    def _unexercised(self, seen: Mapping[Value, Distribution]) -> Iterator[tuple[Value, Unfit]]:
        """An input that was always zero, such as a first state, hides how far all that it feeds can go."""
        inputs = [value for value in self._main.inputs if value in seen]
        yield from self._spread([value for value in inputs if not seen[value].extent], Cause.UNEXERCISED)
        some_vary = any(each.varies for each in seen.values())
        for value, each in seen.items():
            if not each.extent or (some_vary and not each.varies):
                yield value, Unfit(Cause.UNEXERCISED, value)

    def _positions(self, sets: InputSets) -> Iterator[tuple[Value, Unfit]]:
        counting = [node for node in self._main.nodes if node.is_op("Range", "CumSum")]
        origins = [node.writes[0] for node in counting if any(value.constant is None for value in node.reads)]
        inputs = [value for value in self._main.inputs if self._shapes[value].element in _INDEX_TYPES]
        for feeds in sets if inputs else ():
            inputs = [value for value in inputs if value.name in feeds and _counts(feeds[value.name])]
        return self._spread([*inputs, *origins], Cause.POSITIONS)

    def _spread(self, origins: Collection[Value], cause: Cause) -> Iterator[tuple[Value, Unfit]]:
        for value, origin in reachable(origins, self._scaled_by).items():
            yield value, Unfit(cause, origin)

    def _scaled_by(self, value: Value) -> Iterator[Value]:
        """Yield the next tensors whose range grows with this one's. An index or a size changes no range."""
        for node in filter(None, map(self._main.holder, value.consumers)):
            if node.proto.op_type in _RESCALING or node.is_op("Shape", "Size") or _divides_by_norm(node):
                continue
            for result in node.writes:
                element = self._shapes[result].element
                is_index = self._shapes[value].element in _INDEX_TYPES and element not in _INDEX_TYPES
                if element != TensorProto.BOOL and (not is_index or node.is_op("Cast", "CastLike")):
                    yield result

    def _uneven(self, seen: Mapping[Value, Distribution]) -> Iterator[tuple[Value, Unfit]]:
        uneven = []
        for whole, parts in self._parts:
            if whole in seen and any(0 < seen[p].extent * _UNEVEN < seen[whole].extent for p in parts if p in seen):
                uneven.append(whole)
        # A whole that is cut was uneven before it was moved there, and one that is joined is so after.
        behind = reachable(uneven, partial(_moved_from, joins=False))
        for value, origin in (behind | reachable(uneven, partial(_moved_to, cuts=False))).items():
            yield value, Unfit(Cause.UNEVEN, origin)
        for node, result in self._heads.items():
            if node.writes[0] in seen and result in seen:
                channels = seen[node.writes[0]].channels[_output_axis(node)]
                extents = np.maximum(channels.high, 0) - np.minimum(channels.low, 0)
                if ((channels.low < channels.high) & (extents * _UNEVEN < seen[result].extent)).any():
                    yield result, Unfit(Cause.UNEVEN, result)

    def _coarse(self, seen: Mapping[Value, Distribution]) -> Iterator[tuple[Value, Unfit]]:
        """A layer may rely on channels that are far smaller than the others, as on a table's unscaled columns."""
        coarse = []
        for node, (weight, use) in self._layers.items():
            if (each := seen.get(node.reads[0])) is not None:
                gains = _input_gains(self._doc.array(weight.tensor), use)
                if _noise(each.channels[_input_axis(node)], gains, each.extent / 255) > _MOST_NOISE:
                    coarse.append(node.reads[0])
        for value, origin in reachable(coarse, partial(_moved_from, joins=False)).items():
            yield value, Unfit(Cause.COARSE, origin)


def _counts(array: Array) -> bool:
    """Whether integers look like positions: most go up by one, or there is one for each row, as in a decoding step."""
    steps = np.diff(np.atleast_1d(array))
    return bool(2 * np.count_nonzero(steps == 1) >= steps.size)


def _divides_by_norm(node: Node) -> bool:
    """Whether it is the step that rescales, in a normalization that is spelled out."""
    if node.is_op("Div"):
        factors = node.reads[1:]
    else:
        inverses = (value.producer for value in node.reads) if node.is_op("Mul") else ()
        factors = [each.reads[-1] for each in inverses if each and each.is_op("Reciprocal", "Div")]
    roots = (value.producer for value in factors if value.producer and value.producer.is_op("Sqrt"))
    return any(root.reads[0].producer and root.reads[0].producer.is_op("Add", "ReduceMean") for root in roots)


def _keeps_values(node: Node) -> bool:
    return moves_data(node) or node.is_op("Relu", "Cast", "Dropout")


def _moved_from(value: Value, joins: bool = True) -> list[Value]:
    node = value.producer
    if node and joins and node.is_op("Concat"):
        return node.reads
    return node.reads[:1] if node and _keeps_values(node) and not node.is_op("Split", "Slice") else []


def _moved_to(value: Value, cuts: bool = True) -> Iterator[Value]:
    for node in value.consumers:
        is_moved = _keeps_values(node) and node.inputs[0] is value and (cuts or not node.is_op("Split", "Slice"))
        if is_moved or node.is_op("Concat"):
            yield from node.writes


def _before_output(value: Value) -> list[Value]:
    """Return what a tensor is computed from, unless that is by a layer or by a residual sum, which mix channels."""
    node = value.producer
    if node is None or node.proto.op_type in LINEAR_OPS or node.is_op("Shape", "Size"):
        return []
    is_residual = node.is_op("Add") and all(read.producer and read.constant is None for read in node.reads)
    return [] if is_residual else node.reads


def _input_axis(node: Node) -> int:
    return 1 if node.is_op("Conv") else 0 if node.attribute("transA") else -1


def _output_axis(node: Node) -> int:
    return 1 if node.is_op("Conv") else -1


def _input_gains(array: Array, use: Use) -> Array:
    """Return, for each input channel of a layer, the sum of the squares of the weights that read it."""
    if use.node.is_op("Conv"):
        filters, groups = array.transpose(use.order), use.node.attribute("group", 1)
        grouped = filters.reshape(groups, len(filters) // groups, filters.shape[1], -1)
    else:
        grouped = (array.T if use.axis else array)[None, :, :, None]
    gains: Array = np.einsum("goik,goik->gi", grouped, grouped, dtype=np.float64).reshape(-1)
    return gains


def _noise(channels: ChannelRanges, gains: Array, step: float) -> float:
    """Return the error that rounding to `step` adds to a layer's output, against how much that output varies."""
    squares = channels.mean_square
    variances = np.maximum(squares - channels.mean**2, 0)
    varies = channels.count >= _LEAST_SAMPLES and (channels.low < channels.high).any()
    signal = float((gains * (variances if varies else squares)).sum())
    noise = float((gains * np.minimum(step**2 / 12, squares)).sum())  # no value moves further than to zero
    return (noise / signal) ** 0.5 if signal else 0.0
