"""Which values fit float16.

Some float32 values do not fit: a mask of -1e30, an epsilon of 1e-12, a sum of squares. Such a value stays
float32, and so does whatever is computed from it, up to the operator that brings it back into range.
That much can be told from the graph. Activations that merely grow too large show only in a run.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from enum import IntEnum

import numpy as np
from onnx import AttributeProto, TensorProto

from pzkm._core.traits import LINEAR_OPS, Trait, ops_with
from pzkm._graph.index import Node, Value
from pzkm._running.ranges import TensorRange
from pzkm.passes._engine.sweep import RewriteContext

FLOAT, FLOAT16 = TensorProto.FLOAT, TensorProto.FLOAT16
_SMALLEST = 2.0**-14  # below it, float16 loses digits and then flushes to zero
_LARGEST = 2.0**15  # above it, adding two values overflows
_LARGEST_FACTOR = 2.0**8
_LARGEST_MEASURED = 2.0**14  # other inputs may give four times as much


class Range(IntEnum):
    """Whether a value fits float16, and if not, what brings it back."""

    FITS = 0
    #: One over a value that needs float32: back in range once it has multiplied something.
    INVERSE = 1
    #: An epsilon, a count or a sum of squares: back in range as a divisor, or after a product of matrices.
    NEEDS_FLOAT32 = 2
    #: Back in range only after an operator whose output is bounded.
    HUGE = 3


# After these, a mask or an epsilon no longer shows.
_RESTORING = ops_with(Trait.BOUNDED | Trait.NORMALIZATION | Trait.ATTENTION) | {"Log", "Log1p"}
# The input in which a value near zero decides the result.
_DIVISORS = {"Div": 1, "Reciprocal": 0, "Log": 0}
# These leave the range even for modest inputs.
_GROWING = frozenset(
    {"Pow", "Exp", "Expm1", "Sinh", "Cosh", "CumSum", "CumProd", "Det", "DFT", "STFT", "Range"}
    | {"ReduceSum", "ReduceSumSquare", "ReduceProd", "ReduceL1", "ReduceL2"}
)


class Ranges:
    """Call `enter` and then `leave` on each node in running order, and visit its subgraphs in between."""

    def __init__(self, work: RewriteContext) -> None:
        self._work = work
        self._ranges: dict[Value, Range] = {}

    def enter(self, node: Node) -> None:
        for inner in node.subgraphs:
            self._ranges.update(dict.fromkeys(inner.inputs, self._worst(node.inputs)))

    def leave(self, node: Node) -> bool:
        """Return whether all that the node reads, computes and writes fits."""
        returned = (value for inner in node.subgraphs for value in inner.outputs)
        worst = max(self._worst([*node.inputs, *returned]), self._own_range(node))
        self._ranges.update(dict.fromkeys(node.writes, self._result(node, worst)))
        return worst is Range.FITS

    def _worst(self, values: list[Value | None]) -> Range:
        return max(map(self.of, filter(None, values)), default=Range.FITS)

    def of(self, value: Value) -> Range:
        if (tensor := value.constant or value.initializer) is not None and value not in self._ranges:
            self._ranges[value] = self._tensor_range(tensor)
        if value.sparse is not None:
            return self._tensor_range(value.sparse.values)
        fact = self._work.shapes[value]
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
            return Range.NEEDS_FLOAT32
        if op in ("Mul", "Div") and self._magnifies(node):
            return Range.HUGE
        if op in ("Cast", "CastLike"):
            source = self._work.shapes[node.inputs[0]].element
            narrow = (TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8, FLOAT16, FLOAT)
            return Range.FITS if source in narrow else Range.NEEDS_FLOAT32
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
            if self._work.shapes[value].element == FLOAT and (array := self._work.array(value, 64)) is not None:
                sizes = np.abs(array)
                if (sizes < 1 / _LARGEST_FACTOR if is_div else sizes > _LARGEST_FACTOR).any():
                    return True
        return False

    def _result(self, node: Node, worst: Range) -> Range:
        op = node.proto.op_type if node.domain in ("", "com.microsoft") else ""
        if not worst or op in _RESTORING:
            return Range.FITS
        if worst is Range.HUGE:
            return worst
        first, second = (self.of(v) if (v := node.input(slot)) else Range.FITS for slot in (0, 1))
        if op == "Div" and second:
            if self._work.constant(node.input(1)) is not None:
                return Range.HUGE
            return Range.FITS if self._work.constant(node.inputs[0]) is None else Range.INVERSE
        exponent = self._work.array(node.input(1), 8) if op == "Pow" else None
        if op == "Reciprocal" or (exponent is not None and (exponent < 0).all()):
            return Range.INVERSE
        if op in LINEAR_OPS:
            return Range.FITS
        if op == "Mul" and (first is Range.INVERSE) != (second is Range.INVERSE):
            return Range.FITS
        return worst


def fits_as_measured(node: Node, measured: Mapping[str, TensorRange]) -> bool:
    """Whether no tensor that the node reads or writes came near overflow, or vanished, in the measured runs."""
    for value in (*node.reads, *node.writes):
        if (found := measured.get(value.name)) is None:
            continue
        readers = (reader for reader in value.consumers if reader.proto.op_type in _DIVISORS)
        divides = any(reader.input(_DIVISORS[reader.proto.op_type]) is value for reader in readers)
        if found.largest > _LARGEST_MEASURED or (found.least if divides else found.least_rms) < _SMALLEST:
            return False
    return True


def _magnitude(least: float, most: float) -> Range:
    if most > _LARGEST:
        return Range.HUGE
    return Range.NEEDS_FLOAT32 if 0 < least < _SMALLEST else Range.FITS
