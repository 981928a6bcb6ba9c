"""Every type, size and folded value that we claim, against ONNX Runtime. `PZKM_DRAWS=500` searches longer."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
import runtime_edge_cases  # noqa: F401
from edge_cases import GENERATORS, Draw
from onnx import AttributeProto, helper, numpy_helper

from pzkm._graph.check import check
from pzkm._graph.document import Document
from pzkm._graph.index import Index
from pzkm._graph.operators import operator
from pzkm._graph.shapes import Shapes, Trust
from pzkm._graph.shapes.rules import RULES
from pzkm.passes._builtin.fold import _FOLDED
from pzkm.passes._pipeline import run_passes

DRAWS = int(os.environ.get("PZKM_DRAWS", 7))
# These have the most edges, and get eight times as many draws.
INTRICATE = "AveragePool Clip ConvTranspose Einsum LpPool MaxPool OneHot Range Reshape Resize Slice Squeeze"
OPSETS = range(7, 25)


def other_attributes(draw):
    """Draw from the schema, so that no attribute is left out because a generator has not thought of it."""
    known = operator(draw.type, draw.domain, 1 if draw.domain else draw.opset)
    choices = {
        AttributeProto.INT: (0, 1),
        AttributeProto.FLOAT: (-1.0, 0.0, 0.5, 2.0),
        AttributeProto.STRING: ("tanh", "CRD", "add", "mul", "max", "min"),
    }
    kinds = {} if draw.domain or draw.random() < 0.5 else dict(sorted(known.attributes.items()))
    return {name: draw.maybe(draw.choice(choices[kind])) for name, kind in kinds.items() if kind in choices}


def drawn(domain, op_type, seed, opset):
    """Return a node and the arrays that it reads, by name."""
    draw = Draw(f"{op_type} {seed}", domain, op_type, opset)
    inputs, attributes = GENERATORS[domain, op_type](draw)
    while inputs[-1] is None:
        inputs.pop()
    arrays = {f"x{i}": draw.array(x) if isinstance(x, tuple) else x for i, x in enumerate(inputs) if x is not None}
    outputs = [1] * draw.outputs if isinstance(draw.outputs, int) else draw.outputs
    node = helper.make_node(op_type, [], [f"y{i}" * given for i, given in enumerate(outputs)], domain=domain)
    node.input.extend(f"x{i}" * (x is not None) for i, x in enumerate(inputs))
    for name, value in (other_attributes(draw) | attributes).items():
        if value is not None:
            value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            kind = AttributeProto.INTS if value == [] else None
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return node, arrays


def model_of(node, opset, arrays, declared):
    """`declared` has the shapes of those arrays that are inputs; the others are weights."""
    graph = helper.make_graph([node], "g", [], [onnx.ValueInfoProto(name=name) for name in node.output if name])
    for name, array in arrays.items():
        if name in declared:
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, element, declared[name]))
        else:
            graph.initializer.append(numpy_helper.from_array(array, name))
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def run(node, opset, arrays):
    """Return what the runtime's kernel gives. It is told no shape, so that its inference has no say."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    model = model_of(node, opset, arrays, dict.fromkeys(arrays))
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, arrays)
    except Exception:
        return None


def false_claims(model, arrays, results, trust):
    shapes = Shapes(Document(model), Index(model), trust=trust)
    pairs = [(value, arrays[value.name]) for value in shapes.index.main.inputs]
    meanings = {}
    for value, array in [*pairs, *zip(shapes.index.main.outputs, results, strict=True)]:
        info = shapes[value]
        claims = [*zip(info.dims or (), array.shape, strict=False), *zip(info.items or (), array.flat, strict=False)]
        if (
            info.element not in (0, helper.np_dtype_to_tensor_dtype(array.dtype))
            or (info.dims is not None and len(info.dims) != array.ndim)
            or any(n != (term if isinstance(term, int) else meanings.setdefault(term, n)) for term, n in claims)
        ):
            yield f"{trust.name}: {value.name} is {array.dtype}{array.shape}, not {info[:3]}"


def is_close(found, expected):
    rounding = 2e-3 if expected.dtype == np.float16 else 1e-5
    return found.shape == expected.shape and np.allclose(found, expected, 10 * rounding, rounding, equal_nan=True)


def false_folds(model, results):
    doc = run_passes(Document(model), ["fold_constants"])
    graph = doc.proto.graph
    folded = {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    for info, expected in zip(graph.output, results, strict=True):
        if info.name in folded:
            found = doc.array(folded[info.name])
            if not is_close(found, expected):
                yield f"{info.name} is {expected.tolist()}, but folds to {found.tolist()}"


def differences(node, opset, arrays, results):
    constant = model_of(node, opset, arrays, {})
    yield from false_claims(constant, arrays, results, Trust.PROOF)
    yield from false_claims(constant, arrays, results, Trust.HINTS)
    if node.op_type in _FOLDED:
        yield from false_folds(constant, results)
    unread = model_of(node, opset, arrays, {name: array.shape for name, array in arrays.items()})
    yield from false_claims(unread, arrays, results, Trust.PROOF)
    data = {name: array for name, array in arrays.items() if name == "x0" or array.ndim > 1}
    for varying in ({0}, {1, 3}, range(6)):
        declared = {name: [None if i in varying else n for i, n in enumerate(a.shape)] for name, a in data.items()}
        yield from false_claims(model_of(node, opset, arrays, declared), arrays, results, Trust.PROOF)
    # A clash that ONNX's inference finds would have stopped the runtime, had it been told the shapes.
    yield from (str(each) for each in check(Document(constant)) if each.signature == "when run")


@pytest.mark.slow  # older runtimes crash on some of these
@pytest.mark.parametrize(("domain", "op_type"), GENERATORS)
def test_what_we_claim_is_what_the_runtime_computes(domain, op_type):
    versions = {operator(op_type, domain, 1 if domain else opset): opset for opset in OPSETS}
    opsets = list({known.schema.since_version: opset for known, opset in versions.items() if known}.values())
    wrong, ran, wanted = [], 0, DRAWS * (8 if op_type in INTRICATE.split() else 1)
    for seed in range(wanted * 20):
        opset = opsets[-seed % len(opsets)]
        node, arrays = drawn(domain, op_type, seed, opset)
        if (results := run(node, opset, arrays)) is not None:
            given = {name: array.tolist() if array.ndim < 2 else array.shape for name, array in arrays.items()}
            where = f"opset {opset}: {onnx.printer.to_text(node).strip()} of {given}"
            wrong += [f"{where}: {text}" for text in differences(node, opset, arrays, results)][:1]
            ran += 1
        if ran == wanted:
            break
    assert ran, "the runtime ran none of the draws"
    assert not wrong, "\n".join([f"{len(wrong)} of {ran} differ", *wrong[:5]])


def test_every_operator_that_is_folded_or_has_a_rule_is_drawn():
    missing = {*_FOLDED, *RULES} - {op_type for _, op_type in GENERATORS}
    assert missing == {"ConvInteger", "GroupNormalization", "Imputer", "Normalizer", "Scaler"}
