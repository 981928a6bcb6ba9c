"""Running passes on small models written in ONNX's text syntax, and checking that their outputs stay."""

import copy

import numpy as np
import onnx
from onnx import numpy_helper
from random_graphs import session

from pzkm._graph.document import Document, all_tensors
from pzkm._graph.index import bodies
from pzkm._graph.types import elements_differ, shape_of, shapes_differ
from pzkm._running.samples import samples
from pzkm.passes._catalog import sections
from pzkm.passes._pipeline import run_passes


def parse(text, opset=21, ir=10, **weights):
    """Return the model `g<text>`. A weight given as a shape is filled with random positive floats."""
    model = onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["": {opset}, "my": 1]> g {text}')
    random = np.random.default_rng(0)
    for name, value in weights.items():
        array = random.uniform(0.5, 1.5, value).astype(np.float32) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def rewritten(model, *names):
    """Return the model after the passes (by default, the default pipeline), with its weights."""
    with Document.from_proto(model) as doc:
        result = run_passes(doc, names or ["default"])
        for tensor in all_tensors(result.proto):
            result.materialize(tensor)
    return result.proto


def operators(model):
    """Return the operators other than Constant, those of subgraphs and functions last."""
    return " ".join(node.op_type for body in bodies(model) for node in body.node if node.op_type != "Constant")


def assert_same_outputs(before, after, feeds=None, tolerance=1e-5):
    """Run both models on each set of `feeds`, or on all the made-up inputs that `before` accepts."""
    one, other = session(before), session(after)
    assert [port.name for port in one.get_inputs()] == [port.name for port in other.get_inputs()]
    assert [port.name for port in one.get_outputs()] == [port.name for port in other.get_outputs()]
    required = {port.name for port in one.get_inputs()}
    compared = 0
    for feed in feeds or samples([info for info in before.graph.input if info.name in required]):
        try:
            expected = one.run(None, feed)
        except Exception:
            continue
        compared += 1
        for old, new in zip(expected, other.run(None, feed), strict=True):
            allowed = 1e-2 if old.dtype == np.float16 else tolerance
            np.testing.assert_allclose(new, old, rtol=allowed, atol=allowed, strict=True)
    assert compared


def assert_true_shapes(model, feeds):
    """Check what `infer_shapes` declares of each tensor of the main graph against what a run gives."""
    exposed = copy.deepcopy(model)
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for node in model.graph.node for name in node.output)
    declared, started = rewritten(exposed, "infer_shapes").graph.output, session(exposed)
    for feed in feeds:
        sizes = {s: n for i in model.graph.input for s, n in zip(shape_of(i.type), feed[i.name].shape, strict=True)}
        for info, array in zip(declared, started.run(None, feed), strict=True):
            found = onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            assert not (elements_differ(info.type, found) or shapes_differ(info.type, found)), (info, array.shape)
            for name, size in zip(shape_of(info.type) or (), array.shape, strict=False):
                assert not isinstance(name, str) or sizes[name] == size, (info, array.shape)


def simplified(model, *names, feeds=None):
    """Return `rewritten`, having checked that it computes the same and that a second run changes nothing."""
    result = rewritten(model, *names)
    assert_same_outputs(model, result, feeds)
    assert rewritten(result, *names) == result
    return result


def available():
    return {step.name: step.description for steps in sections().values() for step in steps}
