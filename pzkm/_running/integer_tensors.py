"""Giving float values to the tensors that pass between quantized operators, so that they can be compared."""

from __future__ import annotations

import copy

from onnx import NodeProto, helper

from pzkm._graph.document import Document

# Which input of each operator is the scale of its output. The zero point follows it.
_OUTPUT_SCALES = (
    dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6)
    | dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearReduceMean"), 3)
    | dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"), 3)
    | {"QGemm": 7, "QLinearConcat": 0, "QLinearWhere": 7}
)


def with_float_tensors(doc: Document, other: Document) -> Document:
    """Return the model with each quantized operator's output dequantized and quantized again, which changes nothing.

    Outputs that `other` computes in the same way are left, since those can be compared as integers.
    """
    shared = {(node.op_type, *node.output) for node in other.proto.graph.node if node.op_type in _OUTPUT_SCALES}

    def parameters(node: NodeProto) -> list[str]:
        slot = _OUTPUT_SCALES.get(node.op_type)
        names = [] if slot is None or (node.op_type, *node.output) in shared else node.input[slot : slot + 2]
        return names if len(names) == 2 and all(names) and node.output else []

    if not any(map(parameters, doc.proto.graph.node)):
        return doc
    model = copy.deepcopy(doc.proto)
    for position, node in reversed(list(enumerate(model.graph.node))):
        if names := parameters(node):
            name, computed, real = node.output[0], f"{node.output[0]}/integers", f"{node.output[0]}/dequantized"
            node.output[0] = computed
            dequantize = helper.make_node("DequantizeLinear", [computed, *names], [real], f"{node.name}/dequantize")
            model.graph.node.insert(position + 1, dequantize)
            model.graph.node.insert(position + 2, helper.make_node("QuantizeLinear", [real, *names], [name]))
    return doc.with_proto(model)
