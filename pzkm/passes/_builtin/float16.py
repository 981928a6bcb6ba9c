"""Conversion to float16, of all that fits."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from pzkm._core.blobs import SMALL, Blob
from pzkm._graph.document import Document
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.operators import Operator, Port, operator_of
from pzkm._graph.protos import inherit_notes
from pzkm.passes._builtin.float16_ranges import FLOAT, FLOAT16, MIXING, NORMALISING, Ranges
from pzkm.passes._engine.randomness import takes_seed
from pzkm.passes._engine.sweep import Rewrite, RewriteContext

_WEIGHT_ITEMS = 256


# These count, take positions or sum internally, or have a type that their attributes decide.
_LEFT_ALONE = frozenset(
    {"Cast", "CastLike", "BitCast", "Constant", "ConstantOfShape", "EyeLike", "Shape", "Size", "OneHot"}
    | {"QuantizeLinear", "DequantizeLinear", "QLinearMatMul", "QLinearConv", "GridSample", "RoiAlign"}
    | {"ReduceLogSum", "ReduceLogSumExp", "MeanVarianceNormalization", "LpNormalization", "LRN"}
    | {"Optional", "OptionalGetElement", "OptionalHasElement", "NegativeLogLikelihoodLoss"}
    | {"SoftmaxCrossEntropyLoss", "ScatterElements", "ScatterND", "Mod", "Floor", "Ceil", "Round"}
)


class _Conversion:
    def __init__(self, work: RewriteContext) -> None:
        self._work = work
        self._ranges = Ranges(work)
        #: The float16 form of a value, for each graph that has one.
        self._halves: dict[tuple[Value, Scope], Value] = {}
        #: The declaration and the node of each such value, which outlive it.
        self._notes: dict[Value, tuple[tuple[ValueInfoProto, ...], Node | None]] = {}

    def convert(self, scope: Scope) -> None:
        work = self._work
        for node in scope.nodes:
            if node.removed:
                continue
            self._ranges.enter(node)
            for inner in node.subgraphs:
                self.convert(inner)
            fits, operator = self._ranges.leave(node), operator_of(node)
            if operator and fits and (slots := self._half_slots(node, operator)):
                inputs = list(node.inputs)
                for slot in slots[0]:
                    inputs[slot] = self._half(node.inputs[slot], node)
                work.rewire(node, inputs)
                for slot in reversed(slots[1]):
                    self._halve_output(node, slot)

    def _half_slots(self, node: Node, operator: Operator) -> tuple[list[int], list[int]] | None:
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

        def slots(values: list[Value | None], ports: list[Port | None]) -> list[int]:
            return [
                slot
                for slot, (value, port) in enumerate(zip(values, ports, strict=True))
                if work.shapes[value].element == FLOAT
                and port is not None
                and "tensor(float16)" in port.allowed
                and (port.group == first.group or op in NORMALISING or op == "Attention")
            ]

        inputs = slots(node.inputs, list(map(operator.input, range(len(node.inputs)))))
        outputs = slots(node.outputs, list(map(operator.output, range(len(node.outputs)))))
        if op in NORMALISING and (len(node.writes) > 1 or node.attribute("training_mode")):
            return None
        if len(outputs) < sum(work.shapes[value].element == FLOAT for value in node.outputs):
            return None  # the type of the other outputs might follow that of the data, or not
        if any(value in work.protection.values for value in node.reads):
            return None
        return (inputs, outputs) if work.shapes[node.inputs[op == "Where"]].element == FLOAT else None

    def _half(self, value: Value | None, reader: Node) -> Value:
        """Return the value as float16, converting a constant or adding a Cast."""
        assert value is not None
        work, scope = self._work, reader.scope
        for outer in scope.outward():
            if (half := self._halves.get((value, outer))) and not half.removed:
                return half
        name = f"{value.name}_float16"
        if (tensor := work.constant(value)) is not None:
            scope = value.scope
            half = work.set_weight(scope, _halved(work.doc, tensor, work.names.fresh(name)))
        else:
            half = work.compute(reader, "Cast", [value], name, to=FLOAT16)
        self._remember(value, scope, half)
        return half

    def _remember(self, value: Value, scope: Scope, half: Value) -> None:
        self._halves[value, scope] = half
        self._notes[value] = value.infos[:1], value.producer

    def _halve_output(self, node: Node, slot: int) -> None:
        """Have the node make a float16 value, and cast it back for whatever still needs float32."""
        work, value = self._work, node.outputs[slot]
        assert value is not None
        name = work.names.fresh(f"{value.name}_float16")
        work.add_node(node.scope, helper.make_node("Cast", [name], [value.name], to=FLOAT), after=node)
        work.set_outputs(node, [name if output is value else output for output in node.outputs])
        self._remember(value, node.scope, node.scope.values[name])

    def _is_stored_halved(self, value: Value) -> bool:
        """Whether a weight that float32 operators still read is better stored as float16, and cast back."""
        work = self._work
        tensor = work.constant(value)
        if tensor is None or tensor.data_type != FLOAT or math.prod(tensor.dims) < _WEIGHT_ITEMS:
            return False
        if value.removed or work.is_kept(value) or value.producer is not None or self._ranges.of(value):
            return False
        return (value, value.scope) in self._halves or any(work.op(n) in MIXING for n in value.consumers)

    def finish(self) -> None:
        """Store no weight in both types, and give converted tensors the names that have become free."""
        work = self._work
        for scope in work.main.inward():
            nodes = scope.nodes
            for value in list(scope.values.values()):
                if self._is_stored_halved(value):
                    wide = work.compute(
                        nodes[0], "Cast", [self._half(value, nodes[0])], f"{value.name}_float32", to=FLOAT
                    )
                    work.redirect(value, wide)
                    work.remove_unused([value])
        for (value, scope), half in self._halves.items():
            if value.removed and not half.removed and value.scope is scope:
                infos, producer = self._notes[value]
                work.rename(half, value.name)
                for info in infos:
                    work.declare(scope, info).type.tensor_type.elem_type = FLOAT16
                if half.initializer is not None and producer is not None:
                    inherit_notes(half.initializer, producer.proto)


class _Halved(Blob):
    """A float32 weight as float16, converted a piece at a time as it is written."""

    def __init__(self, doc: Document, tensor: TensorProto) -> None:
        self._doc, self._tensor = doc, copy.deepcopy(tensor)
        self.size = 2 * math.prod(tensor.dims)

    def chunks(self) -> Iterator[bytes]:
        return (piece.astype("<f2").tobytes() for piece in self._doc.arrays(self._tensor))

    def read_range(self, offset: int, length: int) -> bytes:
        reference = self._doc.reference(self._tensor)
        if reference is None:
            return super().read_range(offset, length)
        first, last = offset // 2, -(-(offset + length) // 2)
        values = np.frombuffer(reference.blob.read_range(4 * first, 4 * (last - first)), "<f4")
        return values.astype("<f2").tobytes()[offset % 2 :][:length]


def _halved(doc: Document, tensor: TensorProto, name: str) -> TensorProto:
    result, blob = TensorProto(name=name, data_type=FLOAT16, dims=tensor.dims), _Halved(doc, tensor)
    inherit_notes(result, tensor)
    if blob.size < SMALL:
        result.raw_data = bytes(blob.read())
    else:
        doc.refer(result, blob)
    return result


def _convert(work: RewriteContext) -> None:
    if work.opset() < 6:  # Cast named its type in another way
        return
    conversion = _Conversion(work)
    conversion.convert(work.main)
    conversion.finish()


TO_FLOAT16 = Rewrite(
    "Use float16 for weights and operators. Inputs, outputs and what would not fit stay float32.",
    after=_convert,
)
