"""Conversion to float16, of all that fits.

Some float32 values do not fit: a mask of -1e30, an epsilon of 1e-12, a sum of squares. Such a value stays
float32, and so does whatever is computed from it, up to the operator that brings it back into range.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from enum import IntEnum

import numpy as np
from onnx import AttributeProto, TensorProto

from pzkm._format.blobs import SMALL, Blob
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.operators import Operator, Port, operator_of
from pzkm.converters.document import Document
from pzkm.passes._engine.nodes import attribute, inherit_notes, operand
from pzkm.passes._engine.randomness import takes_seed
from pzkm.passes._engine.sweep import Rewrite, Sweep

FLOAT, FLOAT16 = TensorProto.FLOAT, TensorProto.FLOAT16
_SMALLEST = 2.0**-14  # below it, float16 loses digits and then flushes to zero
_LARGEST = 2.0**15  # above it, adding two values overflows
_LARGEST_FACTOR = 2.0**8
_WEIGHT_ITEMS = 256


class Range(IntEnum):
    """Whether a value fits float16, and if not, what brings it back."""

    FITS = 0
    #: One over a delicate value: back in range once it has multiplied something.
    INVERSE = 1
    #: An epsilon, a count or a sum of squares: back in range as a divisor, or after a product of matrices.
    DELICATE = 2
    #: Back in range only after an operator whose output is bounded.
    HUGE = 3


_BOUNDED = frozenset({"Softmax", "Hardmax", "Sigmoid", "HardSigmoid", "Tanh", "Erf", "Sin", "Cos", "Atan", "Sign"})
_NORMALISING = frozenset(
    {"LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization"}
    | {"BatchNormalization", "LpNormalization", "MeanVarianceNormalization"}
)
_MIXING = frozenset({"MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN"})
# These leave the range even for modest inputs.
_GROWING = frozenset(
    {"Pow", "Exp", "Sinh", "Cosh", "CumSum", "CumProd", "Det", "DFT", "STFT", "Range"}
    | {"ReduceSum", "ReduceSumSquare", "ReduceProd", "ReduceL1", "ReduceL2"}
)
# These count, take positions or sum internally, or have a type that their attributes decide.
_LEFT_ALONE = frozenset(
    {"Cast", "CastLike", "BitCast", "Constant", "ConstantOfShape", "EyeLike", "Shape", "Size", "OneHot"}
    | {"QuantizeLinear", "DequantizeLinear", "QLinearMatMul", "QLinearConv", "GridSample", "RoiAlign"}
    | {"ReduceLogSum", "ReduceLogSumExp", "MeanVarianceNormalization", "LpNormalization", "LRN"}
    | {"Optional", "OptionalGetElement", "OptionalHasElement", "NegativeLogLikelihoodLoss"}
    | {"SoftmaxCrossEntropyLoss", "ScatterElements", "ScatterND", "Mod", "Floor", "Ceil", "Round"}
)


class _Conversion:
    def __init__(self, work: Sweep) -> None:
        self._work = work
        self._ranges: dict[Value, Range] = {}
        #: The float16 form of a value, for each graph that has one.
        self._halves: dict[tuple[Value, Scope], Value] = {}

    def convert(self, scope: Scope) -> None:
        work = self._work
        nodes: list[Node] = []
        for node in scope.nodes:
            if node in work.gone:
                continue
            worst = max(map(self._range, filter(None, node.inputs)), default=Range.FITS)
            for inner in node.subgraphs:
                self._ranges.update(dict.fromkeys(inner.inputs, worst))
                self.convert(inner)
                worst = max([worst, *map(self._range, inner.outputs)])
            own = self._own_range(node)
            result = self._result(node, max(worst, own))
            self._ranges.update(dict.fromkeys(node.writes, result))
            operator = operator_of(node)
            slots = self._half_slots(node, operator) if operator and not (worst or own or result) else None
            if slots:
                inputs = list(node.inputs)
                for slot in slots[0]:
                    inputs[slot] = self._half(node.inputs[slot], scope)
                work.set_inputs(node, inputs)
            nodes += (*work.inserted, node)
            work.inserted.clear()
            for slot in slots[1] if slots else ():
                self._halve_output(node, slot)
            nodes += work.inserted
            work.inserted.clear()
        scope.nodes = nodes

    def _range(self, value: Value) -> Range:
        if (tensor := value.constant or value.initializer) is not None and value not in self._ranges:
            self._ranges[value] = self._tensor_range(tensor)
        if value.sparse is not None:
            return self._tensor_range(value.sparse.values)
        fact = self._work.facts[value]
        return self._ranges.get(value, Range.FITS) if fact.element in (0, FLOAT) else Range.FITS

    def _tensor_range(self, tensor: TensorProto) -> Range:
        if tensor.data_type != FLOAT:
            return Range.FITS
        least, most = math.inf, 0.0
        for piece in self._work.doc.arrays(tensor):
            sizes = np.abs(piece[np.isfinite(piece) & (piece != 0)])
            least, most = min(least, sizes.min(initial=math.inf)), max(most, sizes.max(initial=0))
        # Any large weight has a few items near zero, which are noise beside the rest.
        return _magnitude(least if math.prod(tensor.dims) <= 16 else most, most)

    def _own_range(self, node: Node) -> Range:
        """Return what the node itself makes of inputs that fit."""
        op = node.proto.op_type
        if node in self._work.protection.malformed or node.domain:
            return Range.FITS
        if op == "Constant" and (constant := node.writes[0].constant) is not None:
            return self._tensor_range(constant)
        if op in _GROWING or (op == "Mul" and node.inputs[0] is node.inputs[-1]):
            return Range.DELICATE
        if op in ("Mul", "Div") and self._magnifies(node):
            return Range.HUGE
        if op in ("Cast", "CastLike"):
            source = self._work.facts[node.inputs[0]].element
            narrow = (TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8, FLOAT16, FLOAT)
            return Range.FITS if source in narrow else Range.DELICATE
        found = Range.FITS
        for entry in node.proto.attribute:
            if entry.type == AttributeProto.TENSOR:
                found = max(found, self._tensor_range(entry.t))
            elif entry.type == AttributeProto.FLOAT and entry.name != "seed" and math.isfinite(entry.f):
                # A Clip's bound is no value of the output, and `stash_type` keeps an epsilon in float32.
                exempt = abs(entry.f) > 1 if op == "Clip" else op in ("LayerNormalization", "RMSNormalization")
                found = found if exempt else max(found, _magnitude(abs(entry.f), abs(entry.f)))
        return found

    def _magnifies(self, node: Node) -> bool:
        """Whether a Mul or Div scales by a constant that fits itself, but makes modest values overflow."""
        is_div = node.proto.op_type == "Div"
        for value in node.inputs[is_div:]:
            if self._work.facts[value].element == FLOAT and (array := self._work.array(value, 64)) is not None:
                sizes = np.abs(array)
                if (sizes < 1 / _LARGEST_FACTOR if is_div else sizes > _LARGEST_FACTOR).any():
                    return True
        return False

    def _result(self, node: Node, worst: Range) -> Range:
        op = self._work.op(node)
        if not worst or op in _BOUNDED or op in _NORMALISING or op == "Log":
            return Range.FITS
        if worst is Range.HUGE:
            return worst
        first, second = (self._range(v) if (v := operand(node, slot)) else Range.FITS for slot in (0, 1))
        if op == "Div" and second:
            if self._work.constant(node.inputs[1]) is not None:
                return Range.HUGE
            return Range.FITS if self._work.constant(node.inputs[0]) is None else Range.INVERSE
        exponent = self._work.array(node.inputs[1], 8) if op == "Pow" else None
        if op == "Reciprocal" or (exponent is not None and (exponent < 0).all()):
            return Range.INVERSE
        if op in _MIXING or (op == "Mul" and (first is Range.INVERSE) != (second is Range.INVERSE)):
            return Range.FITS
        return worst

    def _half_slots(self, node: Node, operator: Operator) -> tuple[list[int], list[int]] | None:
        """Return the inputs and outputs that become float16, or `None` if the node stays as it is."""
        work = self._work
        op = work.op(node)
        if not op or op in _LEFT_ALONE or node.subgraphs or (takes_seed(node) and op != "Dropout"):
            return None
        if any(not work.facts[value].element for value in (*node.reads, *node.writes)):
            return None
        # Only the type of the data changes: not that of a Resize's region, or of a Dropout's ratio.
        first = operator.input(1 if op == "Where" else 0)
        if first is None or "tensor(float16)" not in first.allowed:
            return None

        def slots(values: list[Value | None], ports: list[Port | None]) -> list[int]:
            return [
                slot
                for slot, (value, port) in enumerate(zip(values, ports, strict=True))
                if work.facts[value].element == FLOAT
                and port is not None
                and "tensor(float16)" in port.allowed
                and (port.group == first.group or op in _NORMALISING or op == "Attention")
            ]

        inputs = slots(node.inputs, list(map(operator.input, range(len(node.inputs)))))
        outputs = slots(node.outputs, list(map(operator.output, range(len(node.outputs)))))
        if op in _NORMALISING and (len(node.writes) > 1 or attribute(node, "training_mode")):
            return None
        if len(outputs) < sum(work.facts[value].element == FLOAT for value in node.outputs):
            return None  # the type of the other outputs might follow that of the data, or not
        if any(value in work.protection.values for value in node.reads):
            return None
        return (inputs, outputs) if work.facts[node.inputs[op == "Where"]].element == FLOAT else None

    def _half(self, value: Value | None, scope: Scope) -> Value:
        """Return the value as float16, converting a constant or adding a Cast."""
        assert value is not None
        work = self._work
        for outer in scope.outward():
            if (half := self._halves.get((value, outer))) and half not in work.gone:
                return half
        name = f"{value.name}_float16"
        if (tensor := work.constant(value)) is not None:
            scope = value.scope
            half = work.new_value(scope, name)
            work.store(half, _halved(work.doc, tensor))
        else:
            half = work.new_value(scope, name)
            work.new_node(scope, "Cast", [value], half, to=FLOAT16)
        self._halves[value, scope] = half
        return half

    def _halve_output(self, node: Node, slot: int) -> None:
        """Have the node make a float16 value, and cast it back for whatever still needs float32."""
        value = node.outputs[slot]
        assert value is not None
        half = self._halves[value, node.scope] = self._work.new_value(node.scope, f"{value.name}_float16")
        node.outputs[slot], half.producer = half, node
        self._work.new_node(node.scope, "Cast", [half], value, to=FLOAT)

    def _is_stored_halved(self, value: Value) -> bool:
        """Whether a weight that float32 operators still read is better stored as float16, and cast back."""
        work = self._work
        tensor = work.constant(value)
        if tensor is None or tensor.data_type != FLOAT or math.prod(tensor.dims) < _WEIGHT_ITEMS:
            return False
        if value in work.gone or work.is_kept(value) or value.producer is not None or self._range(value):
            return False
        return (value, value.scope) in self._halves or any(work.op(n) in _MIXING for n in work.readers[value])

    def finish(self) -> None:
        """Store no weight in both types, and give converted tensors the names that have become free."""
        work = self._work
        for scope in work.scopes():
            for value in list(scope.values.values()):
                if self._is_stored_halved(value):
                    wide = work.new_value(scope, f"{value.name}_float32")
                    work.new_node(scope, "Cast", [self._half(value, scope)], wide, to=FLOAT)
                    work.redirect(value, wide)
                    work.collect([value])
            scope.nodes[:0] = work.inserted
            work.inserted.clear()
        for (value, scope), half in self._halves.items():
            if value in work.gone and half not in work.gone and value.scope is scope:
                work.take_name(half, value)
                for info in half.infos:
                    info.type.tensor_type.elem_type = FLOAT16
                if half.initializer is not None and value.producer is not None:
                    inherit_notes(half.initializer, value.producer.proto)


class _Halved(Blob):
    """A float32 weight as float16, converted a piece at a time as it is written."""

    def __init__(self, doc: Document, tensor: TensorProto) -> None:
        self._doc, self._tensor = doc, copy.deepcopy(tensor)
        self.size = 2 * math.prod(tensor.dims)

    def chunks(self) -> Iterator[bytes]:
        return (piece.astype("<f2").tobytes() for piece in self._doc.arrays(self._tensor))


def _halved(doc: Document, tensor: TensorProto) -> TensorProto:
    result, blob = TensorProto(data_type=FLOAT16, dims=tensor.dims), _Halved(doc, tensor)
    inherit_notes(result, tensor)
    if blob.size < SMALL:
        result.raw_data = bytes(blob.read())
    else:
        doc.refer(result, blob)
    return result


def _magnitude(least: float, most: float) -> Range:
    if most > _LARGEST:
        return Range.HUGE
    return Range.DELICATE if 0 < least < _SMALLEST else Range.FITS


def _convert(work: Sweep) -> None:
    if work.opset() < 6:  # Cast named its type in another way
        return
    conversion = _Conversion(work)
    conversion.convert(work.main)
    conversion.finish()


TO_FLOAT16 = Rewrite(
    "Use float16 for weights and operators. Inputs, outputs and what would not fit stay float32.",
    after=_convert,
)
