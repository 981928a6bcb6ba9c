"""The steps that every rewrite of a MatMul or Gemm shares."""

from __future__ import annotations

import numpy as np

from pzkm._core.arrays import Array
from pzkm._graph.index import Node, Value
from pzkm._graph.shapes import Shapes
from pzkm._quantize.draft import Draft, Step
from pzkm._quantize.weights import Weight


def as_matmul(draft: Draft, node: Node, weight: Weight) -> tuple[Value, list[Step]]:
    """Strip a Gemm down to its product. Return the left factor, and the steps that make up for the rest."""
    left, bias, stem = node.inputs[0], node.input(2), node.writes[0].name
    assert left is not None
    steps: list[Step] = []

    def factor(name: str) -> Value:
        return draft.constant(node, f"{stem}_{name}", np.array(node.attribute(name), weight.element.dtype()))

    if node.attribute("transA"):
        left = _transposed(draft, node, left)
    if node.attribute("alpha", 1) != 1:
        steps.append(("Mul", [factor("alpha")], {}))
    if bias is not None and node.attribute("beta") != 0:
        if node.attribute("beta", 1) != 1:
            bias = draft.compute(node, "Mul", [bias, factor("beta")], f"{stem}_bias")
        steps.append(("Add", [bias], {}))
    draft.graph.set_attributes(node, [], remove=[entry.name for entry in node.proto.attribute])
    return left, steps


def _transposed(draft: Draft, gemm: Node, left: Value) -> Value:
    """Swap the last two axes. From opset 29 the left factor may have any rank, and a vector stays as it is."""
    name, rank = f"{left.name}_transposed", 2
    if gemm.scope.opsets[""] >= 29:
        if (dims := Shapes(draft.doc, draft.graph)[left].dims) is None:
            return draft.compute(gemm, "Einsum", [left], name, equation="...ij->...ji")
        rank = len(dims)
    return (
        draft.compute(gemm, "Transpose", [left], name, perm=(*range(rank - 2), rank - 1, rank - 2))
        if rank > 1
        else left
    )


def balanced(draft: Draft, node: Node, left: Value, factors: Array | None) -> Value:
    """Return a product's activation divided by the factors that its weight was multiplied by."""
    if factors is None:
        return left
    key = "balanced", left, node.scope, factors.tobytes()
    if key not in draft.shared:
        inverse = draft.constant(node, f"{left.name}_balance", 1 / factors)
        draft.shared[key] = draft.compute(node, "Mul", [left, inverse], f"{left.name}_balanced")
    return draft.shared[key]
