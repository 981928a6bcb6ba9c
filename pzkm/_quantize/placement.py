"""Choosing the nodes that compute in integers under static quantization, and the tensors rounded around them.

A runtime fuses by pattern: a node between DequantizeLinear and QuantizeLinear becomes an integer kernel, whether or
not that was meant. So a node is put there only where that kernel is right and spares a conversion, and a node that
must stay in floats is kept out of the pattern.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container
from dataclasses import dataclass, field

from pzkm._core.traits import Trait, ops_with
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._graph.order import reachable, running_order

#: These have integer kernels. They are worth it only between other integer nodes.
INTEGER_OPS = frozenset({"Add", "Mul", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Concat"})
#: These move or pick values, so their outputs keep the parameters of their first input.
DATA_MOVEMENT_OPS = ops_with(Trait.RESHAPING) | {"Transpose", "MaxPool", "Slice", "Split", "Resize"}
# ONNX Runtime quantizes the weights of these by itself, with one scale, if their input is dequantized.
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# It removes these or moves DequantizeLinear past them, so they do not part a node from its pattern.
_TRANSPARENT_OPS = DATA_MOVEMENT_OPS | {"Cast", "Dropout", "Expand", "Pad"}


@dataclass
class Placement:
    #: The nodes that read rounded activations, in running order, each with the inputs that it reads so.
    readers: dict[Node, list[Value]] = field(default_factory=dict)
    #: The integer nodes whose results are rounded for everything that reads them, each with those tensors.
    results: dict[Node, list[Value]] = field(default_factory=dict)
    #: The tensors that are rounded for everything that reads them because the user gave them parameters.
    pinned: Collection[Value] = ()
    #: Tensors that take the parameters of another.
    inherited: dict[Value, Value] = field(default_factory=dict)
    #: The layers that stay in floats, each with the tensor that could not be rounded for it.
    refused: dict[Node, Value] = field(default_factory=dict)
    #: The nodes that the runtime must not fuse, each with the input before which the pattern is broken.
    barriers: dict[Node, int] = field(default_factory=dict)

    @property
    def rounded_for_all(self) -> list[Value]:
        return [*(value for values in self.results.values() for value in values), *self.pinned]

    @property
    def tensors(self) -> list[Value]:
        inputs = (value for values in self.readers.values() for value in values)
        return list(dict.fromkeys((*inputs, *self.rounded_for_all)))


def moves_data(node: Node) -> bool:
    if node.is_op("Resize"):
        crops = node.attribute("coordinate_transformation_mode") == b"tf_crop_and_resize"
        return node.attribute("mode", b"nearest") == b"nearest" and not crops
    return node.is_op(*DATA_MOVEMENT_OPS) and (len(node.writes) == 1 or node.is_op("Split"))


def bias_of(layer: Node) -> Value | None:
    """Return a layer's bias. That of a MatMul is in the Add after it, with which the runtime may make it a Gemm."""
    if not layer.is_op("MatMul"):
        return layer.input(2)
    result = layer.writes[0]
    others = [value for node in result.consumers if node.is_op("Add") for value in node.reads if value is not result]
    is_alone = len(others) == len(result.consumers) == 1 and not result.output_of
    return others[0] if is_alone and next(iter(result.consumers)).scope is layer.scope else None


def _has_faulty_kernel(node: Node) -> bool:
    """Whether ONNX Runtime would fuse the node into an integer kernel that fails to load or computes otherwise."""
    if node.is_op("AveragePool"):
        return node.attribute_proto("dilations") is not None or bool(node.attribute("ceil_mode"))
    return node.is_op("Softmax")


@dataclass
class Placer:
    doc: Document
    index: Index
    #: What the user has asked to be left in floats.
    excluded: Container[Node | Value]
    pinned: Collection[Value]
    can_round: Callable[[Value], bool]
    #: Whether the result of a matrix product is rounded even where floats are read next.
    matmul_outputs: bool = False

    def place(self, layers: Collection[Node]) -> Placement:
        """Return where to round so that the `layers`, and the nodes that lie between them, run in integers."""
        placement = Placement(pinned=self.pinned)
        nodes = [node for scope in self.index.scopes for node in running_order(scope)]
        produced, read = set(self.pinned), set[Value]()
        for node in nodes:
            if node in layers:
                self._place_layer(node, placement)
                read.update(placement.readers.get(node, ()))
            elif node not in self.excluded:
                self._place_between(node, placement, produced, read)
            produced.update(placement.results.get(node, ()))
        self._prune(layers, placement)
        self._add_barriers(nodes, placement)
        return placement

    def _place_layer(self, node: Node, placement: Placement) -> None:
        """A matrix product can give floats, but a convolution runs in integers only if its result is rounded."""
        source, result = node.reads[0], self._result(node)
        needed = [source, result] if node.is_op("Conv") else [source]
        if unfit := [value for value in needed if not self.can_round(value)]:
            placement.refused[node] = unfit[0]
            return
        placement.readers[node] = [source]
        if node.is_op("Conv") or result in self.pinned or (self.matmul_outputs and self.can_round(result)):
            placement.results[node] = [result]

    def _place_between(self, node: Node, placement: Placement, produced: set[Value], read: set[Value]) -> None:
        """Make a node integer if integer nodes have `produced` its inputs, or some, and `read` the others."""
        if moves_data(node):
            inputs, results = node.reads[:1], node.writes
        elif node.is_op(*INTEGER_OPS) and len(node.writes) == 1 and not _has_faulty_kernel(node):
            inputs, results = node.reads, [self._result(node)]
        else:
            return
        is_fed = not produced.isdisjoint(inputs) and all(value in produced or value in read for value in inputs)
        if is_fed and all(map(self.can_round, results)):
            placement.readers[node], placement.results[node] = inputs, results
            if moves_data(node):
                origin = placement.inherited.get(inputs[0], inputs[0])
                placement.inherited |= {result: origin for result in results if result not in self.pinned}

    def _result(self, node: Node) -> Value:
        """Return the tensor to round for a node: that after a Relu or Clip, which the rounding then does for free."""
        value = node.writes[0]
        if len(value.consumers) == 1 and not value.output_of and value not in self.pinned:
            (reader,) = value.consumers
            clips = reader.is_op("Relu", "Clip") and reader.inputs[0] is value and reader.scope is node.scope
            if clips and reader not in self.excluded and self._starts_at_zero(reader):
                return reader.writes[0]
        return value

    def _starts_at_zero(self, node: Node) -> bool:
        """Whether it clips from 0 up to a constant. Other bounds fall between two codes, and the node would stay."""
        low, high = node.input(1), node.input(2)
        is_zero = low is not None and low.constant is not None and not self.doc.array(low.constant).any()
        return node.is_op("Relu") or (is_zero and (high is None or high.constant is not None))

    def _prune(self, layers: Container[Node], placement: Placement) -> None:
        """Leave in floats what no integer node reads, such as a detector's head: rounding it would gain nothing."""
        needed = set(self.pinned)
        for node in reversed(list(placement.readers)):
            if node in layers or not needed.isdisjoint(placement.results[node]):
                needed.update(placement.readers[node])
            else:
                del placement.readers[node]
                for value in placement.results.pop(node):
                    placement.inherited.pop(value, None)

    def _add_barriers(self, nodes: list[Node], placement: Placement) -> None:
        def passed_on(value: Value) -> list[Value]:
            readers = (node for node in value.consumers if node.is_op(*_TRANSPARENT_OPS) and node.inputs[0] is value)
            return [result for node in readers for result in node.writes]

        dequantized = reachable(placement.rounded_for_all, passed_on)
        for node in nodes:
            slots = [slot for slot, value in enumerate(node.inputs) if value in dequantized]
            if not slots or node in placement.readers:
                continue
            # A product of two dequantized activations is exact in integers, and has no weight to lose.
            has_weight = node.is_op(*_LAYERS) and len(slots) < len(node.reads)
            is_excluded = node in self.excluded and node.is_op(*INTEGER_OPS, *_LAYERS, "Where")
            if has_weight or is_excluded or _has_faulty_kernel(node):
                placement.barriers[node] = slots[0]
