"""Following the batch axis through a graph, to the constants that hard-code its size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pzkm._core import elements
from pzkm._core.arrays import Array
from pzkm._core.errors import listed
from pzkm._graph.index import Index, Node, Scope, Value
from pzkm._graph.order import running_order
from pzkm._graph.shapes import Shapes
from pzkm._graph.types import Shape, shape_of

# To see where an operator puts the batch, it is asked about one this many times larger: a prime that no
# real size is a multiple of.
_PROBE = 1_000_003
_TARGET_SLOTS = {"Reshape": 1, "Expand": 1, "Resize": 3}

# By operator, the default of the attribute `axis`, along which it mixes values or joins them.
_ALONG_AXIS = {"Softmax": -1, "LogSoftmax": -1, "Hardmax": -1, "TopK": -1, "LpNormalization": -1, "Split": 0}
_FROM_AXIS = {"LayerNormalization": -1, "RMSNormalization": -1}
_KEEP_ITEMS = ("Identity", "Cast", "Unsqueeze", "Squeeze")


class BatchAxis(NamedTuple):
    """Where a tensor has the batch. An axis may merge it with other sizes, of which `outer` come first."""

    axis: int
    outer: int = 1


class HardcodedBatch(NamedTuple):
    """A constant input of `node` whose item at `place` is a multiple of the batch size."""

    node: Node
    slot: int
    items: Array
    place: int
    #: The Reshape, Expand or Resize that it steers: `node`, or one that `node` concatenates a target for.
    user: Node
    #: That whole target, with `None` for what is computed, and the shapes of the user's input and output.
    whole: list[int | None]
    before: Shape | None
    after: Shape | None
    #: Whether a 0, which copies the input's size, would do.
    can_copy: bool
    #: The axis of the user's input that has the batch, and its size.
    data_axis: int
    data_size: int | str | None


class Repeat(NamedTuple):
    """An input of `node` that holds one sample's worth, such as a class token, and is needed for each of `data`."""

    node: Node
    slot: int
    rank: int
    axis: int
    data: Value
    data_axis: int


class _Piece(NamedTuple):
    node: Node
    slot: int
    items: Array
    place: int


class BatchFlow:
    """One sweep over the model as it is, with a batch of `old`."""

    def __init__(self, index: Index, shapes: Shapes, inputs: Mapping[Value, int], old: int) -> None:
        self._index, self._shapes, self._old = index, shapes, old
        self.axes = {value: BatchAxis(axis) for value, axis in inputs.items()}
        self.hardcoded: dict[tuple[Node, int], HardcodedBatch] = {}
        #: The outputs of nodes that cannot take another batch size.
        self.rigid: list[str] = []
        #: Slices that span the batch with a constant end: the ends, and the place of that one.
        self.spans: list[tuple[Node, Array, int]] = []
        self.repeats: list[Repeat] = []
        #: Recurrent layers' initial states that are all zeros, as an omitted one is for any batch.
        self.zero_states: list[tuple[Node, int]] = []
        #: Nodes that combine the samples, or after which it is not known where they are.
        self._lost: dict[Node, None] = {}
        self._measured: set[Value] = set()  # computed from the batch size at run time
        self._swept: set[Scope] = set()
        self._sweep(index.main)

    def doubts(self, repaired: bool) -> list[str]:
        """Return, in words, where another batch size may go wrong.

        A model that is not repaired had a free batch already, so only its constants are held against it.
        """
        if not repaired:
            return [f"{each.user.label} may hard-code a batch of 1" for each in self.hardcoded.values()][:1]
        rigid = dict.fromkeys(self.rigid)
        found = [f"what makes {listed(rigid)} works only with the old batch size"] if rigid else []
        if lost := [node for node in self._lost if not any(value.name in rigid for value in node.writes)]:
            others = f" and {len(lost) - 1} more" if lost[1:] else ""
            found.append(f"the samples are mixed, or the batch axis is lost from sight, at {lost[0].label}{others}")
        return found

    def is_plain(self, value: Value) -> bool:
        """Whether the tensor has an axis that is the batch and nothing else."""
        batch, shape = self.axes.get(value), self._shape(value)
        return bool(batch and shape and shape[batch.axis :][:1] == [self._old])

    def _shape(self, value: Value | None) -> Shape | None:
        return shape_of(self._shapes.type_proto(value)) if value else None

    def _array(self, value: Value | None) -> Array | None:
        return self._shapes.array(value) if value and value.constant is not None else None

    def _pass(self, sources: list[Value | None] | list[Value], targets: list[Value | None] | list[Value]) -> None:
        for source, target in zip(sources, targets, strict=False):
            if target is not None and source in self.axes:
                self.axes[target] = self.axes[source]

    def _sweep(self, scope: Scope) -> None:
        self._swept.add(scope)
        for node in running_order(scope):
            carriers = [value for value in node.inputs if value in self.axes]
            if node.subgraphs:
                for inner in node.subgraphs:
                    self._pass(node.inputs, inner.inputs)
                    self._sweep(inner)
                    self._pass(inner.outputs[node.is_op("Loop") :], node.outputs)
            elif (callee := self._index.callee(node)) and carriers:
                if callee not in self._swept:
                    self._pass(node.inputs, callee.inputs)
                    self._sweep(callee)
                self._pass(callee.outputs, node.outputs)
            elif carriers and not node.is_op("Shape", "Size"):
                self._visit(node, carriers[0])
            elif carriers or (self._measured.intersection(node.inputs) and not self._picks_other_size(node)):
                self._measured.update(node.writes)

    def _picks_other_size(self, node: Node) -> bool:
        source = node.reads[0].producer
        if not node.is_op("Gather") or source is None or not source.is_op("Shape") or source.proto.attribute:
            return False
        picked = self._array(node.inputs[-1])
        batch = self.axes.get(source.reads[0])
        return batch is not None and picked is not None and batch.axis not in picked.reshape(-1).tolist()

    def _visit(self, node: Node, data: Value) -> None:
        batch = self.axes[data]
        slot = _TARGET_SLOTS.get(node.proto.op_type, 0) if not node.domain else 0
        if slot and node.inputs[0] is data and node.inputs[slot:][:1] not in ([], [None]) and node.writes:
            self.axes[node.writes[0]] = self._steered(node, slot, data)
            return
        if node.is_op("Reshape") and len(node.inputs) == 1:  # before opset 5, the target was an attribute
            self.rigid += [value.name for value in node.writes]
        if self._mixes(node, data):
            self._lost[node] = None
        if node.is_op("LSTM", "GRU", "RNN") and node.inputs[0] is data:
            self._recurrent(node, data)
            return
        if self._spans(node, data) or self._joins(node, data):
            self.axes[node.writes[0]] = batch
            return
        before = self._shape(data)
        probed = self._probe(node) or [None] * len(node.outputs)
        for output, shape in zip(node.outputs, probed, strict=True):
            if output is None:
                continue
            scaled = [
                a
                for a, size in enumerate(shape or ())
                if isinstance(size, int) and size >= _PROBE and not size % _PROBE
            ]
            after = self._shape(output)
            if scaled[1:]:  # each sample meets each other one
                self._lost[node] = None
            if scaled:
                same = before and after and before[batch.axis :][:1] == after[scaled[0] :][:1]
                self.axes[output] = BatchAxis(scaled[0], batch.outer if same else 1)
                continue
            # Where ONNX cannot tell, the batch most likely stays where it was.
            unknown = shape is None or (batch.axis < len(shape) and not isinstance(shape[batch.axis], int))
            if unknown and (batch.axis == 0 or not before or not after or len(before) == len(after)):
                self.axes[output] = batch
            if self._is_read(output):
                self._lost[node] = None
        picks = node.is_op("Gather", "Slice") and all(value.constant for value in node.reads[1:])
        if picks and self.axes.keys().isdisjoint(node.writes):
            self.rigid += [value.name for value in node.writes]

    @staticmethod
    def _is_read(value: Value) -> bool:
        return bool(value.consumers or value.output_of)

    def _mixes(self, node: Node, data: Value) -> bool:
        """Whether an operator that keeps the batch's size computes across it."""
        op, rank, axis = node.proto.op_type, len(self._shape(data) or ()), self.axes[data].axis
        if node.domain or not rank:
            return False
        if op.endswith("max") and op in _ALONG_AXIS and node.scope.opsets.get("", 0) < 13:
            return bool(node.attribute("axis", 1) % rank <= axis)  # these flattened from `axis` on
        if op in _FROM_AXIS:
            return bool(node.attribute("axis", _FROM_AXIS[op]) % rank <= axis)
        if op in _ALONG_AXIS or (op == "Concat" and len(node.inputs) > 1):
            return bool(node.attribute("axis", _ALONG_AXIS.get(op, 0)) % rank == axis)
        if op == "CumSum":
            along = self._array(node.input(1))
            return along is None or int(along.flat[0]) % rank == axis
        return op in ("MeanVarianceNormalization", "DynamicQuantizeLinear") or bool(node.attribute("training_mode"))

    def _recurrent(self, node: Node, data: Value) -> None:
        """The lengths and initial states have the batch too."""
        state_axis = 0 if node.attribute("layout") else 1
        if self.axes[data].axis != state_axis:
            self._lost[node] = None
        for slot, rank, axis in ((4, 1, 0), (5, 3, state_axis), (6, 3, state_axis)):
            value = node.input(slot)
            if value is None or value in self.axes or value in self._measured:
                continue
            if slot > 4 and value.constant is not None and not self._shapes.doc.array(value.constant).any():
                self.zero_states.append((node, slot))
            elif self._old == 1 and node.scope.opsets.get("", 0) >= 8:
                self.repeats.append(Repeat(node, slot, rank, axis, data, state_axis))
            else:
                self.rigid += [output.name for output in node.writes[:1]]
        for slot, output in enumerate(node.outputs):
            if output is not None:
                self.axes[output] = BatchAxis(state_axis if slot else 2 * state_axis)

    def _spans(self, node: Node, data: Value) -> bool:
        if not node.is_op("Slice") or node.inputs[0] is not data or not node.writes:
            return False
        ports = [*node.inputs, None, None, None, None][1:5]
        starts, ends, axes, steps = lists = [self._array(value) for value in ports]
        if starts is None or ends is None or not (shape := self._shape(data)):
            return False
        if any(
            port and (items is None or items.shape != (ends.size,)) for port, items in zip(ports, lists, strict=True)
        ):
            return False
        for place, axis in enumerate(range(ends.size) if axes is None else axes.tolist()):
            size = shape[axis % len(shape)]
            whole = not starts[place] and ends[place] == size and (steps is None or steps[place] == 1)
            if whole and axis % len(shape) == self.axes[data].axis:
                self.spans.append((node, ends, place))
                return True
        return False

    def _joins(self, node: Node, data: Value) -> bool:
        if not node.is_op("Concat") or not node.writes or node.scope.opsets.get("", 0) < 8:
            return False
        shape, axis = self._shape(data), self.axes[data].axis
        along = node.attribute("axis", 0)
        if not shape or shape[axis:][:1] != [1] or along % len(shape) == axis:
            return False
        slots = [s for s, v in enumerate(node.inputs) if v and v not in self.axes and v not in self._measured]
        self.repeats += [Repeat(node, slot, len(shape), axis, data, axis) for slot in slots]
        return bool(slots)

    def _probe(self, node: Node) -> list[Shape | None] | None:
        """Return the shapes that the node's outputs would have with a larger batch, if ONNX can tell."""
        op, inputs = self._shapes.operation(node), []
        for value, info in zip(node.inputs, op.inputs, strict=True):
            if value is not None and (info.dims is None or op.signature.operator is None):
                return None
            if value and info.dims and (batch := self.axes.get(value)) and batch.axis < len(info.dims):
                dims, size = list(info.dims), info.dims[batch.axis]
                dims[batch.axis] = (size if isinstance(size, int) and size < 2**40 else 1) * _PROBE
                info = info._replace(dims=tuple(dims))
            inputs.append(info if value and value.constant is not None else info._replace(items=None, data=None))
        probe = op.inference.operation(op.signature, tuple(inputs))
        if probe.error and sum(value.constant is None for value in node.reads) == 1:
            self.rigid += [value.name for value in node.writes[:1]]
        shapes = (info.dims and [self._shapes.name(size) for size in info.dims] for info in probe.outputs)
        return None if probe.error else [None if shape is None else list(shape) for shape in shapes]

    def _pieces(self, node: Node, slot: int) -> Iterator[_Piece | None]:
        """Yield where each item of a target comes from; `None` for one that is computed."""
        value = node.inputs[slot]
        maker = value.producer if value else None
        if (items := self._items(value)) is not None:
            yield from (_Piece(node, slot, items, place) for place in range(items.size))
        elif maker and maker.is_op("Concat") and not node.is_op("Concat") and value not in self._measured:
            for inner in range(len(maker.inputs)):
                yield from self._pieces(maker, inner)
        elif maker and maker.is_op("Cast") and node.is_op(*_TARGET_SLOTS) and maker.inputs:
            yield from self._pieces(maker, 0)
        else:
            yield from [None] * min(elements.count(self._shape(value) or [1]) or 1, 64)

    def _items(self, value: Value | None) -> Array | None:
        """Return the items of a constant list, which may be wrapped in Casts and the like."""
        wrappers: list[Node] = []
        while value and (maker := value.producer) and maker.is_op(*_KEEP_ITEMS) and maker.inputs and len(wrappers) < 8:
            wrappers.append(maker)
            value = maker.inputs[0]
        if (items := self._array(value)) is None:
            return None
        for attribute in (a for node in reversed(wrappers) for a in node.proto.attribute if a.name == "to"):
            if attribute.i not in elements.BY_ONNX:
                return None
            items = items.astype(elements.BY_ONNX[attribute.i].dtype())
        return items.reshape(-1)

    def _steered(self, node: Node, slot: int, data: Value) -> BatchAxis:
        """Return where a Reshape, Expand or Resize puts the batch, and note a constant that hard-codes it."""
        batch, before, after = self.axes[data], self._shape(data), self._shape(node.writes[0])
        pieces = list(self._pieces(node, slot))
        whole = [piece and int(piece.items.flat[piece.place]) for piece in pieces]
        result: BatchAxis | None = batch
        if node.is_op("Reshape"):
            stated: Shape = [size if size and size > 0 else None for size in whole]
            sizes = after if after and len(after) == len(whole) else stated
            result = self._reshaped(batch, before, sizes)
        elif node.is_op("Expand") and before is not None:
            result = batch._replace(axis=batch.axis + len(whole) - len(before))
        place = result.axis if result else -1
        if axes := node.attribute("axes"):  # a Resize that lists sizes for some axes only
            if not before or batch.axis not in (axes := [axis % len(before) for axis in axes]):
                return batch
            place = axes.index(batch.axis)
        if result is None or not 0 <= place < len(whole):
            self._lost[node] = None
            return batch
        piece, size = pieces[place], whole[place]
        if piece is None or size is None or size <= 0 or size % self._old or (node.is_op("Expand") and size == 1):
            return result
        if size == self._old or (before is not None and piece.node is node):
            allows_zero = node.attribute("allowzero")
            same = before[result.axis :][:1] == [size] if before else size == self._old
            can_copy = result.axis == batch.axis and same and not allows_zero
            data_size = before[batch.axis] if before and batch.axis < len(before) else None
            found = HardcodedBatch(*piece, node, whole, before, after, can_copy, batch.axis, data_size)
            self.hardcoded.setdefault((piece.node, piece.slot), found)
        return result

    def _reshaped(self, batch: BatchAxis, before: Shape | None, sizes: Shape) -> BatchAxis | None:
        """A Reshape keeps the order of the elements, so the batch keeps the number of steps around it."""
        outside = elements.count(before[: batch.axis]) if before else 1 if batch.axis == 0 else None
        if not outside:
            return batch if sizes[batch.axis :][:1] == [self._old] else None
        outside *= batch.outer
        choices = []
        for axis, size in enumerate(sizes):
            steps = elements.count(sizes[:axis])
            if not steps or outside % steps:
                break
            span = steps * size if isinstance(size, int) else math.inf
            if span >= outside * self._old:
                # With a batch of 1 several axes fit: prefer its size, its old place, and not the last.
                merit = size != self._old, axis != batch.axis, axis == len(sizes) - 1, steps != outside
                choices.append((merit, BatchAxis(axis, outside // steps)))
        return min(choices)[1] if choices else None
