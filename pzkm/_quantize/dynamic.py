"""Dynamic quantization: products of 8-bit integers, whose activations get a scale for each row in each run."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from pzkm._graph.index import Node, Scope, Value
from pzkm._quantize.draft import Draft, Step
from pzkm._quantize.products import as_matmul, balanced
from pzkm._quantize.storage import Stored
from pzkm._quantize.uses import Use
from pzkm._quantize.weights import Weight

_AXES_AS_INPUT = 18
_CONSTANTS = {
    "step": np.array(1 / 127, np.float32),
    "zero_point": np.array(128, np.uint8),
    "least_peak": np.array(np.finfo(np.float32).tiny),
    "last_axis": np.array([-1], np.int64),
}


class DynamicProducts:
    """Call `rewrite` in the nodes' order."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._rows: dict[tuple[Value, Scope], tuple[Value, Value]] = {}
        self._constants: dict[tuple[str, Scope], Value] = {}

    def _constant(self, node: Node, name: str) -> Value:
        if (name, node.scope) not in self._constants:
            self._constants[name, node.scope] = self._draft.constant(node, f"row_{name}", _CONSTANTS[name])
        return self._constants[name, node.scope]

    def _quantized(self, value: Value, node: Node) -> tuple[Value, Value]:
        """Return an activation's codes and the scale of each row, which the products that read it share."""
        if (value, node.scope) not in self._rows:
            compute, name = self._draft.compute, value.name
            sizes = compute(node, "Abs", [value], f"{name}_abs")
            if node.scope.opsets[""] < _AXES_AS_INPUT:
                peak = compute(node, "ReduceMax", [sizes], f"{name}_peak", axes=[-1])
            else:
                peak = compute(node, "ReduceMax", [sizes, self._constant(node, "last_axis")], f"{name}_peak")
            peak = compute(node, "Max", [peak, self._constant(node, "least_peak")], f"{name}_nonzero_peak")
            unit, step = compute(node, "Div", [value, peak], f"{name}_unit"), self._constant(node, "step")
            codes = compute(
                node, "QuantizeLinear", [unit, step, self._constant(node, "zero_point")], f"{name}_quantized"
            )
            self._rows[value, node.scope] = codes, compute(node, "Mul", [peak, step], f"{name}_scale")
        return self._rows[value, node.scope]

    def rewrite(self, weight: Weight, use: Use, stored: Stored) -> None:
        draft, node = self._draft, self._draft.nodes[use.node]
        left, steps = as_matmul(draft, node, weight)
        codes, scale = self._quantized(balanced(draft, node, left, stored.factors), node)
        inputs = [
            codes,
            stored.codes((1 - use.axis, use.axis)),
            self._constant(node, "zero_point"),
            stored.zero_point(),
        ]
        draft.graph.set_operator(node, "MatMulInteger")
        draft.released += draft.graph.set_inputs(node, inputs)
        # With the two scales multiplied first, ONNX Runtime fuses all this, and then scales a bias by the rows' too.
        scaling: list[Step] = [
            ("Cast", [], {"to": TensorProto.FLOAT}),
            ("Mul", [stored.scale()], {}),
            ("Mul", [scale], {}),
        ]
        draft.finish_with(node, [*scaling, *steps])
