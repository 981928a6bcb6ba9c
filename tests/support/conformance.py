"""Running ONNX's node test models, and comparing with the outputs that they expect."""

import contextlib

import numpy as np
import onnx
from onnx import numpy_helper


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None else np.asarray(value)


def agrees(found, expected, case):
    if isinstance(expected, list):
        return len(found) == len(expected) and all(agrees(*pair, case) for pair in zip(found, expected, strict=True))
    if expected is None or expected.dtype == object:
        return np.array_equal(found, expected)
    return (found.dtype, found.shape) == (expected.dtype, expected.shape) and np.allclose(
        found.astype(float), expected.astype(float), case.rtol, max(case.atol, 1e-6), equal_nan=True
    )


def gives_expected(start, model, feeds, case):
    if any(node.op_type.startswith(("Bernoulli", "Random")) for node in case.model.graph.node):
        return False  # it would only by chance
    with contextlib.suppress(Exception):
        return agrees(start(model).run(None, feeds), plain(list(case.data_sets[0][1])), case)
    return False


def node_feeds(case, model, constants):
    """Return the inputs for a copy of the case's model, after making that slice of them its weights."""
    graph, model.ir_version = model.graph, max(model.ir_version, 4)
    feeds = {info.name: plain(value) for info, value in zip(graph.input, case.data_sets[0][0], strict=False)}
    for info in graph.input[constants]:
        if info.type.HasField("tensor_type"):
            graph.initializer.append(numpy_helper.from_array(feeds.pop(info.name), info.name))
            graph.input.remove(info)
    return feeds
