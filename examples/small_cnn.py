"""Write a small convolutional network as ONNX: `python examples/small_cnn.py model.onnx`."""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def small_cnn() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def layer(op: str, name: str, shapes: dict[str, tuple[int, ...]], **attributes: object) -> None:
        for key, shape in shapes.items():
            values = random.uniform(0.5, 1.5, shape) if key == "var" else random.normal(0, 0.2, shape)
            weights.append(numpy_helper.from_array(values.astype(np.float32), f"{name}.{key}"))
        inputs = [nodes[-1].output[0] if nodes else "image", *(f"{name}.{key}" for key in shapes)]
        output = "probs" if op == "Softmax" else f"{name}_out"
        nodes.append(helper.make_node(op, inputs, [output], name, **attributes))

    layer("Conv", "conv1", {"weight": (16, 3, 3, 3), "bias": (16,)}, kernel_shape=[3, 3], pads=[1] * 4)
    layer("BatchNormalization", "bn1", dict.fromkeys(["scale", "bias", "mean", "var"], (16,)))
    layer("Relu", "relu1", {})
    layer("MaxPool", "pool1", {}, kernel_shape=[2, 2], strides=[2, 2])
    layer("Conv", "conv2", {"weight": (32, 16, 3, 3), "bias": (32,)}, kernel_shape=[3, 3], pads=[1] * 4)
    layer("Relu", "relu2", {})
    layer("GlobalAveragePool", "gap", {})
    layer("Flatten", "flatten", {})
    layer("Gemm", "fc", {"weight": (10, 32), "bias": (10,)}, transB=1)
    layer("Softmax", "softmax", {})

    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 32, 32])
    probs = helper.make_tensor_value_info("probs", TensorProto.FLOAT, [1, 10])
    graph = helper.make_graph(nodes, "small_cnn", [image], [probs], weights)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8, producer_name="pzkm examples")


if __name__ == "__main__":
    onnx.save(small_cnn(), sys.argv[1] if sys.argv[1:] else "model.onnx")
