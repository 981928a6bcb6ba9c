"""Small models to compare and profile, and ways to change them as other tools do."""

import copy

import numpy as np
from onnx import numpy_helper
from rewriting import parse


def layers(count=4, width=48):
    """Residual blocks. Block `n` has the nodes /block.n/MatMul, Add, Tanh and Sum, and the weights `wn` and `bn`."""
    body = " ".join(
        f"m{n} = MatMul(x{n}, w{n}) a{n} = Add(m{n}, b{n}) t{n} = Tanh(a{n}) x{n + 1} = Add(t{n}, x{n})"
        for n in range(count)
    )
    random = np.random.default_rng(0)
    weights = {f"w{n}": random.standard_normal((width, width), np.float32) / width**0.5 for n in range(count)}
    weights |= {f"b{n}": random.standard_normal(width, np.float32) for n in range(count)}
    model = parse(f"(float[n,{width}] x0) => (float[n,{width}] x{count}) {{{body}}}", **weights)
    for position, node in enumerate(model.graph.node):
        node.name = f"/block.{position // 4}/{('MatMul', 'Add', 'Tanh', 'Sum')[position % 4]}"
    return model


def negated(model, name, columns=8):
    model = copy.deepcopy(model)
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    array = numpy_helper.to_array(tensor).copy()
    array[:, :columns] *= -1
    tensor.CopyFrom(numpy_helper.from_array(array, name))
    return model


def renamed(model):
    """Give each tensor but the weights another tensor's name, and take the nodes' names away."""
    model = copy.deepcopy(model)
    graph = model.graph
    old = [info.name for info in graph.input] + [name for node in graph.node for name in node.output]
    names = dict(zip(old[1:-1], old[2:-1] + old[1:2], strict=True)) | {old[0]: "source", old[-1]: "result"}
    for info in (*graph.input, *graph.output):
        info.name = names[info.name]
    for node in graph.node:
        node.ClearField("name")
        node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    del graph.value_info[:]
    return model


def in_onnx_runtime(model, feeds):
    import onnxruntime

    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
