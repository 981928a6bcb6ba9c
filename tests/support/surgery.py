"""Small models in ONNX's text syntax, and editing and running them."""

from contextlib import suppress

import numpy as np
import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from random_graphs import random_model, session

from pzkm._edits.edit import edited
from pzkm._graph.document import Document, all_tensors
from pzkm._graph.index import Index
from pzkm._graph.order import downstream, upstream
from pzkm._graph.types import describe, shapes_differ, tensor_type

CHAIN = """
(float[2,3] x) => (float[2,3] y) <float[3] w = {1, 2, 3}, float[2,3] a, float[2,3] b> {
    [scale] a = Mul(x, w)
    [act] b = LeakyRelu <alpha = 0.5> (a)
    [neg] y = Neg(b)
}"""
BRANCHES = """
(float[3] x, bool c) => (float[3] y) <float[3] w = {1, 2, 3}> {
    [act] a = Relu(x)
    [pick] y = If(c) <
        then_branch = yes () => (float[3] r) { [square] t = Mul(a, a) [scale] r = Mul(t, w) },
        else_branch = no () => (float[3] r) { [flip] t = Neg(a) [shift] r = Add(t, w) }
    >
}"""
FUNCTIONS = """
(float[3] x) => (float[3] y) { [first] a = local.Leak <slope = 0.5> (x) [second] y = local.Twice(a) }
<domain: "local", opset_import: ["": 21]>
Leak <slope> (x) => (y) { [leak] y = LeakyRelu <alpha: float = @slope> (x) }
<domain: "local", opset_import: ["": 21]>
Twice (x) => (y) { [copy] inner = Abs(x) [sum] y = Add(inner, inner) }
"""
X = np.array([-1, 2, -3], np.float32)
XX = np.stack([X, -X])


def parse(text, opset=21, ir=10):
    imports = f'"": {opset}' + "".join(f', "{d}": 1' for d in ("local", "com.microsoft") if f"{d}." in text)
    return onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> main {text}")


def edit(model, *operations):
    """Return the edited model, which ONNX's checker has to pass."""
    result = unchecked_edit(model, *operations)
    onnx.checker.check_model(result, full_check=True)
    return result


def unchecked_edit(model, *operations):
    doc = edited(Document.from_proto(parse(model) if isinstance(model, str) else model), operations)
    for tensor in list(all_tensors(doc.proto)):
        doc.materialize(tensor)
    return doc.proto


def op(name, /, **fields):
    return {"op": name, **fields}


def run(model, **feeds):
    """Return the outputs by name. Feeds that the model does not take are left out."""
    runner = session(model)
    taken = {entry.name for entry in runner.get_inputs()}
    results = runner.run(None, {name: np.asarray(array) for name, array in feeds.items() if name in taken})
    return {entry.name: result for entry, result in zip(runner.get_outputs(), results, strict=True)}


def every_tensor(model, feeds):
    """Return the values of the main graph's inputs and node outputs."""
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    known = {info.name for info in model.graph.output}
    for name in (name for node in model.graph.node for name in node.output if name and name not in known):
        exposed.graph.output.add(name=name)
    return feeds | run(exposed, **feeds)


def ports(infos):
    return {info.name: describe(info.type) for info in infos}


def op_types(graph):
    return [node.op_type for node in graph.node]


def chain(count):
    nodes = [onnx.helper.make_node("Neg", [f"t{i}"], [f"t{i + 1}"], f"n{i}") for i in range(count)]
    model = parse(f"(float[1,2] t0) => (float[1,2] t{count}) {{}}")
    model.graph.node.extend(nodes)
    return model


def generated(number):
    """Return a random model of some depth, on whose shapes ONNX and ONNX Runtime agree, and inputs for it."""
    for seed in range(number, 100_000, 1000):
        model, (feeds, *_) = random_model(seed, steps=40)
        main = Index(model).main
        if len(downstream(main.inputs) & upstream(main.outputs)[0]) < 8:
            continue
        with suppress(Fail):
            values = every_tensor(model, feeds)
            inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
            if not any(shapes_differ(info.type, tensor_type(1, values[info.name].shape)) for info in inferred):
                return model, feeds
    raise AssertionError("no generated model will do")
