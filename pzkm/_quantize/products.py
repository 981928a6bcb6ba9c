"""Rewriting MatMul and Gemm as products of 8-bit integers."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from pzkm._graph.index import Node, Scope, Value
from pzkm._quantize.draft import Draft, Step
from pzkm._quantize.storage import Stored
from pzkm._quantize.weights import Use, Weight


def as_matmul(draft: Draft, node: Node, weight: Weight) -> tuple[Value, list[Step]]:
    """Strip a Gemm down to its product. Return the left factor, and the steps that make up for the rest."""
    left, bias, stem = node.inputs[0], node.input(2), node.writes[0].name
    assert left is not None
    steps: list[Step] = []

    def factor(name: str) -> Value:
        return draft.constant(node, f"{stem}_{name}", np.array(node.attribute(name), weight.element.dtype()))

    if node.attribute("transA"):
        left = draft.compute(node, "Transpose", [left], f"{left.name}_transposed", perm=(1, 0))
    if node.attribute("alpha", 1) != 1:
        steps.append(("Mul", [factor("alpha")], {}))
    if bias is not None and node.attribute("beta") != 0:
        if node.attribute("beta", 1) != 1:
            bias = draft.compute(node, "Mul", [bias, factor("beta")], f"{stem}_bias")
        steps.append(("Add", [bias], {}))
    draft.graph.set_attributes(node, [], remove=[entry.name for entry in node.proto.attribute])
    return left, steps


class DynamicProducts:
    """Makes products of integers, in the pattern that ONNX Runtime fuses. Call it in the nodes' order."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._quantized: dict[tuple[Value, Scope], list[Value]] = {}

    def _activation(self, value: Value, node: Node) -> list[Value]:
        """Return an activation's codes, scale and zero point, which the products that read it share."""
        graph = self._draft.graph
        if (value, node.scope) not in self._quantized:
            names = [graph.names.fresh(f"{value.name}_{part}") for part in ("quantized", "scale", "zero_point")]
            added = graph.add_node(node.scope, helper.make_node("DynamicQuantizeLinear", [value.name], names), node)
            self._quantized[value, node.scope] = added.writes
        return self._quantized[value, node.scope]

    def rewrite(self, weight: Weight, use: Use, stored: Stored) -> None:
        draft, node = self._draft, self._draft.nodes[use.node]
        left, steps = as_matmul(draft, node, weight)
        codes, scale, zero_point = self._activation(left, node)
        inputs = [codes, stored.codes((1 - use.axis, use.axis)), zero_point, stored.zero_point()]
        scales = draft.compute(node, "Mul", [scale, stored.scale()], f"{node.writes[0].name}_scale")
        draft.graph.set_operator(node, "MatMulInteger")
        draft.released += draft.graph.set_inputs(node, inputs)
        draft.finish_with(node, [("Cast", [], {"to": TensorProto.FLOAT}), ("Mul", [scales], {}), *steps])
