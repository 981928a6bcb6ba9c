"""Dynamic quantization: products of 8-bit integers, whose activations get a scale for each row in each run."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from pzkm._core.arrays import Array
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.order import reachable
from pzkm._quantize.draft import Draft, Step
from pzkm._quantize.products import as_matmul, balanced
from pzkm._quantize.storage import Stored
from pzkm._quantize.uses import Use, producer_before
from pzkm._quantize.weights import Weight

_AXES_AS_INPUT = 18
# The zero points for rows that are about symmetric, and for those that GELU and its like leave barely negative.
_CENTERED, _LOW = 128, 32
_RECTIFIERS = ("Relu", "Gelu", "FastGelu", "BiasGelu", "QuickGelu", "HardSwish", "Swish", "Mish")
_PASSING = ops_with(Trait.RESHAPING) | {"Transpose", "Dropout"}
_GATES = ("Erf", "Tanh", "Sigmoid")
_MOST_IN_A_GATE = 16


def _is_rectified(value: Value) -> bool:
    """Whether it comes from Relu, GELU or the like, also where that is written out as an input times its own gate."""
    node = producer_before(value, _PASSING)
    if node is None or not node.is_op("Mul"):
        return node is not None and node.proto.op_type in _RECTIFIERS
    nodes: list[Node] = []

    def preceding(value: Value) -> list[Value]:
        node = value.producer
        if node is None or not node.is_op("Add", "Mul", "Div", "Pow", *_GATES) or len(nodes) > _MOST_IN_A_GATE:
            return []
        nodes.append(node)
        return [read for read in node.reads if read.constant is None]

    sources = [found for found in reachable(node.writes, preceding) if found.producer not in nodes]
    is_gated = any(node.is_op("Mul") and all(read.constant is None for read in node.reads) for node in nodes)
    return len(sources) == 1 and is_gated and any(node.is_op(*_GATES) for node in nodes)


class _Rows(NamedTuple):
    codes: Value
    scale: Value
    zero_point: Value
    #: The number 1, computed as the model runs. ONNX Runtime fuses a product with its scales only if one is so.
    one: Value


class DynamicProducts:
    """Call `rewrite` in the nodes' order."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._rows: dict[tuple[Value, Scope], _Rows] = {}

    def _constant(self, node: Node, name: str, array: Array) -> Value:
        key, draft = (name, node.scope, array.tobytes()), self._draft
        if key not in draft.shared:
            draft.shared[key] = draft.constant(node, f"row_{name}", array)
        return draft.shared[key]

    def _quantize(self, value: Value, node: Node, zero_point: int) -> _Rows:
        """The zero point is fixed, as ONNX Runtime takes none for each row. The scale makes both ends of a row fit."""
        compute, name = self._draft.compute, value.name

        def scale_for(reduction: str, steps: int) -> Value:
            if node.scope.opsets[""] < _AXES_AS_INPUT:
                end = compute(node, reduction, [value], f"{name}_end", axes=[-1])
            else:
                axes = self._constant(node, "axis", np.array([-1], np.int64))
                end = compute(node, reduction, [value, axes], f"{name}_end")
            return compute(
                node, "Div", [end, self._constant(node, "steps", np.array(steps, np.float32))], f"{name}_step"
            )

        least = self._constant(node, "least_scale", np.array(np.finfo(np.float32).tiny))
        ends = scale_for("ReduceMax", 255 - zero_point), scale_for("ReduceMin", -zero_point)
        scale = compute(node, "Max", [*ends, least], f"{name}_largest_step")
        # Given no rows, ONNX Runtime 1.24 does not reduce an axis that is counted from the end.
        bounds = [self._constant(node, "bound", np.array([bound], np.int64)) for bound in (0, 1, -1)]
        scale = compute(node, "Slice", [scale, *bounds], f"{name}_scale")
        unit = self._constant(node, "unit", np.ones((), np.float32))
        offset = self._constant(node, "zero_point", np.array(zero_point, np.uint8))
        steps = compute(node, "Div", [value, scale], f"{name}_steps")
        codes = compute(node, "QuantizeLinear", [steps, unit, offset], f"{name}_quantized")
        size = compute(node, "Size", [scale], f"{name}_rows")
        size = compute(node, "Cast", [size], f"{name}_rows_float", to=TensorProto.FLOAT)
        return _Rows(codes, scale, offset, compute(node, "Sign", [size], f"{name}_one"))

    def rewrite(self, weight: Weight, use: Use, stored: Stored) -> None:
        draft, node = self._draft, self._draft.nodes[use.node]
        left, steps = as_matmul(draft, node, weight)
        left = balanced(draft, node, left, stored.factors)
        if (left, node.scope) not in self._rows:  # the products that read one tensor share its codes
            zero_point = _LOW if _is_rectified(use.node.reads[0]) else _CENTERED
            self._rows[left, node.scope] = self._quantize(left, node, zero_point)
        rows = self._rows[left, node.scope]
        inputs = [rows.codes, stored.codes((1 - use.axis, use.axis)), rows.zero_point, stored.zero_point()]
        draft.graph.set_operator(node, "MatMulInteger")
        draft.released += draft.graph.set_inputs(node, inputs)
        # The rows' scales stay out of what is fused, since ONNX Runtime would then scale a bias by them too.
        columns = draft.compute(node, "Mul", [rows.one, stored.scale()], f"{node.writes[0].name}_scale")
        scaling: list[Step] = [("Mul", [columns], {}), ("Mul", [rows.scale], {})]
        draft.finish_with(node, [("Cast", [], {"to": TensorProto.FLOAT}), *scaling, *steps])
