"""Which nodes compute in float16, and which other weights are only stored in it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pzkm._core.traits import LINEAR_OPS, Trait, ops_with
from pzkm._graph.deciders import choice_deciders, size_deciders
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.operators import FormalParameter, Operator, operator_of
from pzkm._graph.randomness import takes_seed
from pzkm._running.ranges import TensorRange
from pzkm.passes._builtin.float16_ranges import FLOAT, Ranges, fits_as_measured
from pzkm.passes._engine.sweep import RewriteContext

_WEIGHT_ITEMS = 256
_CAST_BYTES = 64

# These count, take positions or sum internally, or have a type that their attributes decide.
_LEFT_ALONE = frozenset(
    {"Cast", "CastLike", "BitCast", "Constant", "ConstantOfShape", "EyeLike", "Shape", "Size", "OneHot"}
    | {"QuantizeLinear", "DequantizeLinear", "QLinearMatMul", "QLinearConv", "GridSample", "RoiAlign"}
    | {"ReduceLogSum", "ReduceLogSumExp", "MeanVarianceNormalization", "LpNormalization", "LRN"}
    | {"Optional", "OptionalGetElement", "OptionalHasElement", "NegativeLogLikelihoodLoss"}
    | {"SoftmaxCrossEntropyLoss", "ScatterElements", "ScatterND", "Mod", "Floor", "Ceil", "Round"}
)
_QUANTIZING, _NORMALIZATIONS = ops_with(Trait.QUANTIZING), ops_with(Trait.NORMALIZATION)


class Slots(NamedTuple):
    """The inputs and outputs of a node that become float16."""

    inputs: list[int]
    outputs: list[int]


class Float16Plan:
    """`measured` has the ranges of the main graph's tensors on real inputs, if there are any.

    Without `arithmetic`, every node computes in float32.
    """

    def __init__(self, work: RewriteContext, measured: Mapping[str, TensorRange] | None, arithmetic: bool) -> None:
        self._work, self._measured = work, measured
        self._ranges = Ranges(work)
        self.size_deciders = size_deciders(work)
        self._exact = self.size_deciders | choice_deciders(work)
        #: In running order, with the nodes of a subgraph before the node that holds it.
        self.nodes: dict[Node, Slots] = {}
        self._choose(work.main)
        for region in list(self._regions()):
            if not self._gains(region):
                for node in region:
                    del self.nodes[node]
        #: Weights that are stored as float16, and cast back for the float32 operators that read them.
        self.stored = [v for scope in work.main.inward() for v in scope.values.values() if self._is_stored_halved(v)]
        if not arithmetic:
            self.nodes = {}

    def _choose(self, scope: Scope) -> None:
        for node in scope.nodes:
            self._ranges.enter(node)
            for inner in node.subgraphs:
                self._choose(inner)
            fits, operator = self._ranges.leave(node), operator_of(node)
            if operator and fits and self._may_round(node) and (slots := self._half_slots(node, operator)):
                self.nodes[node] = slots

    def _may_round(self, node: Node) -> bool:
        if not self._exact.isdisjoint(node.writes) or _is_in_quantized_unit(node) or self._crashes_runtime(node):
            return False
        # A run shows nothing of the tensors in a subgraph.
        return self._measured is None or (node.scope is self._work.main and fits_as_measured(node, self._measured))

    def _crashes_runtime(self, node: Node) -> bool:
        """ONNX Runtime's optimiser crashes where a float16 Transpose moves the batch for a MatMul of unequal ranks."""
        perm = list(node.attribute("perm") or ()) if node.is_op("Transpose") else []
        middle, last = list(range(1, len(perm) - 1)), len(perm) - 1
        if len(perm) < 3 or perm not in ([*middle, 0, last], [*middle, last, 0]):
            return False
        products = (reader for value in node.writes for reader in value.consumers if reader.is_op("MatMul"))
        return any(len(self._work.shapes[v].dims or ()) != len(perm) for product in products for v in product.inputs)

    def _half_slots(self, node: Node, operator: Operator) -> Slots | None:
        """Return the inputs and outputs that become float16, or `None` if the node stays as it is."""
        work = self._work
        op = work.op(node)
        if not op or op in _LEFT_ALONE or node.subgraphs or (takes_seed(node) and op != "Dropout"):
            return None
        if any(not work.shapes[value].element for value in (*node.reads, *node.writes)):
            return None
        # Only the type of the data changes: not that of a Resize's region, or of a Dropout's ratio.
        first = operator.input(1 if op == "Where" else 0)
        if first is None or "tensor(float16)" not in first.allowed:
            return None

        def slots(values: list[Value | None], ports: list[FormalParameter | None]) -> list[int]:
            return [
                slot
                for slot, (value, port) in enumerate(zip(values, ports, strict=True))
                if work.shapes[value].element == FLOAT
                and port is not None
                and "tensor(float16)" in port.allowed
                and (port.group == first.group or op in _NORMALIZATIONS or op == "Attention")
            ]

        inputs = slots(node.inputs, list(map(operator.input, range(len(node.inputs)))))
        outputs = slots(node.outputs, list(map(operator.output, range(len(node.outputs)))))
        if op in _NORMALIZATIONS and (len(node.writes) > 1 or node.attribute("training_mode")):
            return None
        if len(outputs) < sum(work.shapes[value].element == FLOAT for value in node.outputs):
            return None  # the type of the other outputs might follow that of the data, or not
        if any(value in work.protection.values for value in node.reads):
            return None
        return Slots(inputs, outputs) if work.shapes[node.inputs[op == "Where"]].element == FLOAT else None

    def _halved(self, node: Node) -> tuple[list[Value], list[Value]]:
        inputs, outputs = self.nodes[node]
        return [v for slot in inputs if (v := node.inputs[slot])], [v for slot in outputs if (v := node.outputs[slot])]

    def _regions(self) -> Iterator[list[Node]]:
        """Yield the groups of chosen nodes that pass float16 tensors to each other."""
        seen: set[Node] = set()
        for start in (node for node in self.nodes if node not in seen):
            region = [start]
            seen.add(start)
            for node in region:
                reads, writes = self._halved(node)
                for other in (*(value.producer for value in reads), *(r for v in writes for r in v.consumers)):
                    if other is not None and other in self.nodes and other not in seen:
                        seen.add(other)
                        region.append(other)
            yield region

    def _gains(self, region: list[Node]) -> bool:
        """Whether a region has a layer that 16 bits speed up, or weights that save more than its Casts take."""
        if any(node.proto.op_type in LINEAR_OPS or node.is_op("Einsum", "Attention") for node in region):
            return True
        reads, writes = ({value for node in region for value in self._halved(node)[side]} for side in (0, 1))
        weights = [tensor for value in reads if (tensor := self._work.constant(value)) is not None]
        leaving = [value for value in writes if value.output_of or any(n not in self.nodes for n in value.consumers)]
        casts = len(reads - writes) - len(weights) + len(leaving)
        return sum(2 * math.prod(tensor.dims) for tensor in weights) > casts * _CAST_BYTES

    def _is_stored_halved(self, value: Value) -> bool:
        work = self._work
        tensor = work.constant(value)
        if tensor is None or tensor.data_type != FLOAT or math.prod(tensor.dims) < _WEIGHT_ITEMS:
            return False
        if work.is_kept(value) or value in self._exact or self._ranges.of(value):
            return False
        if any(map(_is_in_quantized_unit, value.consumers)):
            return False
        # A weight that some nodes read as float16 is not stored in both types.
        return any(node in self.nodes or work.op(node) in (*LINEAR_OPS, "Gather") for node in value.consumers)


def _is_in_quantized_unit(node: Node) -> bool:
    """Whether runtimes may fuse the node with its QuantizeLinear or DequantizeLinear, which a Cast would prevent."""
    writers = (value.producer for value in node.reads)
    # A layer with only float inputs is in no unit, whereas the activation after a quantized one is.
    readers = (
        () if node.proto.op_type in LINEAR_OPS else (reader for value in node.writes for reader in value.consumers)
    )
    return any(other is not None and other.proto.op_type in _QUANTIZING for other in (node, *writers, *readers))
