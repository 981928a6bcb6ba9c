"""Giving float values to the tensors that pass between quantized operators, so that they can be compared."""

from __future__ import annotations

from onnx import NodeProto, helper

from pzkm._graph.document import Document
from pzkm._graph.mutable import MutableGraph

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
    doc = doc.copy()
    graph = MutableGraph(doc.proto)
    for node in graph.main.nodes:
        if names := parameters(node.proto):
            name = node.first_output
            computed, real = (graph.names.fresh(f"{name}/{kind}") for kind in ("integers", "dequantized"))
            dequantize = helper.make_node("DequantizeLinear", [computed, *names], [real], f"{node.title}/dequantize")
            graph.add_node(graph.main, helper.make_node("QuantizeLinear", [real, *names], [name]), after=node)
            graph.add_node(graph.main, dequantize, after=node)
            graph.set_outputs(node, [computed])
    graph.commit()
    return doc
