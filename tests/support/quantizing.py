"""Small models to quantize, and the checks that every result must pass."""

from collections import Counter

import numpy as np
import onnx
import pytest
from models import model_of
from onnx import helper, numpy_helper

import pzkm

runtime = pytest.importorskip("onnxruntime")


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def node(op, inputs, output, **attributes):
    """A node named after its output. `inputs` are separated by spaces."""
    return helper.make_node(op, inputs.split(), output.split(), f"/{output}", **attributes)


def build(nodes, feeds, weights, outputs=("y",), opset=17):
    """Return a model that takes `feeds`, with its outputs' types inferred."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()]
    model = model_of(nodes, inputs, [onnx.ValueInfoProto(name=name) for name in outputs], tensors)
    model.opset_import[0].version = opset
    model = onnx.shape_inference.infer_shapes(model)
    del model.graph.value_info[:]
    return model


def mlp(layers, width=64, opset=17):
    """Return residual layers, their inputs and their weights. Layer n is node /m{n} with weight w{n}."""
    nodes, weights, feeds = [], {}, {"x0": normal(16, width)}
    for n in range(layers):
        weights[f"w{n}"] = normal(width, width, seed=n + 1) / width**0.5 / 2
        output = "y" if n == layers - 1 else f"x{n + 1}"
        nodes += [node("MatMul", f"x{n} w{n}", f"m{n}"), node("Tanh", f"m{n}", f"t{n}")]
        nodes.append(node("Add", f"x{n} t{n}", output))
    return build(nodes, feeds, weights, opset=opset), feeds, weights


def replace_weight(model, name, array):
    next(tensor for tensor in model.graph.initializer if tensor.name == name).CopyFrom(
        numpy_helper.from_array(array, name)
    )


def outputs_of(model, feeds):
    """Run in ONNX Runtime with its default options, and without pzkm."""
    return runtime.InferenceSession(model.SerializeToString()).run(None, feeds)


def true_error(model, result, feeds):
    pairs = zip(outputs_of(model, feeds), outputs_of(result, feeds), strict=True)
    return max(np.linalg.norm(np.float64(a) - b) / np.linalg.norm(np.float64(a)) for a, b in pairs)


def quantized(model, folder, *modes, **options):
    """Return the result and the report, having checked that it is sound and converts both ways unchanged."""
    path, there, back = folder / "result.onnx", folder / "there.pzkm", folder / "back.onnx"
    report = pzkm.quantize(model, path, *modes, **{"measure": False} | options)
    assert [finding for finding in pzkm.verify(path) if finding.severity == "error"] == []
    pzkm.convert(path, there)
    pzkm.convert(there, back)
    assert back.read_bytes() == path.read_bytes()
    result = onnx.load(path)
    onnx.checker.check_model(result, full_check=True)
    return result, report


def operators(model):
    return Counter(item.op_type for item in model.graph.node)


def fused_operators(model, folder):
    options = runtime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "fused.onnx"), 3
    runtime.InferenceSession(model.SerializeToString(), options)
    return operators(onnx.load(folder / "fused.onnx"))


def arrays(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def precisions(report):
    return {row["name"]: row["precision"] for row in report["weights"]}
