"""Rewriting MatMul and Gemm as products with 4-bit weights, or of 8-bit integers."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from pzkm._core import arrays
from pzkm._graph.index import Node, Scope, Value
from pzkm._quantize.draft import Draft, Step
from pzkm._quantize.int4 import BLOCK, Blocks
from pzkm._quantize.storage import Stored
from pzkm._quantize.weights import Use, Weight

RUNTIME_DOMAIN = "com.microsoft"
# The accuracy_level at which MatMulNBits rounds each block of its activations to int8 as it runs.
_INT8_ACTIVATIONS = 4
_LAYOUT = "Each byte holds two codes, each with a zero point of 8."


def _as_matmul(draft: Draft, node: Node, weight: Weight) -> tuple[Value, list[Step]]:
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


def multiply_in_blocks(draft: Draft, weight: Weight, blocks: Blocks, integer: bool) -> None:
    """Store a weight in 4 bits, and make each node that reads it a MatMulNBits."""
    value, graph = draft.values[weight.value], draft.graph
    before, name, dims = draft.first_reader(weight.value), value.name, [blocks.outputs, blocks.count]
    codes = draft.lazy_constant(
        before, f"{name}_quantized", TensorProto.UINT8, [*dims, BLOCK // 2], blocks.field("codes"), _LAYOUT
    )
    scale_type = arrays.element_of(np.empty(0, blocks.scale_type)).onnx
    scales = draft.lazy_constant(before, f"{name}_scale", scale_type, dims, blocks.field("scale"))
    draft.annotate(codes, scales)
    if scale_type != weight.tensor.data_type:
        scales = draft.compute(before, "Cast", [scales], f"{name}_scale_float32", to=weight.tensor.data_type)
    attributes = {"K": blocks.inputs, "N": blocks.outputs, "bits": 4, "block_size": BLOCK}
    if integer:
        attributes["accuracy_level"] = _INT8_ACTIVATIONS
    for use in weight.uses:
        node = draft.nodes[use.node]
        left, steps = _as_matmul(draft, node, weight)
        graph.import_domain(node.scope, RUNTIME_DOMAIN, 1)
        graph.set_operator(node, "MatMulNBits", RUNTIME_DOMAIN)
        graph.set_attributes(node, [helper.make_attribute(*item) for item in attributes.items()])
        draft.released += graph.set_inputs(node, [left, codes, scales])
        draft.finish_with(node, steps)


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
        left, steps = _as_matmul(draft, node, weight)
        codes, scale, zero_point = self._activation(left, node)
        inputs = [codes, stored.codes((1 - use.axis, use.axis)), zero_point, stored.zero_point()]
        scales = draft.compute(node, "Mul", [scale, stored.scale()], f"{node.writes[0].name}_scale")
        draft.graph.set_operator(node, "MatMulInteger")
        draft.released += draft.graph.set_inputs(node, inputs)
        draft.finish_with(node, [("Cast", [], {"to": TensorProto.FLOAT}), ("Mul", [scales], {}), *steps])
