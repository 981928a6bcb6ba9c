"""External data that we write must load in every ONNX Runtime that we allow."""

import numpy as np
import onnx
import onnxruntime
import pytest
from models import model_of, node_cases, saved
from onnx import TensorProto, helper, numpy_helper

import pzkm
from pzkm.converters.onnx.shape_inputs import READ_INPUTS

X = np.arange(300, dtype=np.float32)
TABLE = numpy_helper.from_array(X[::-1].copy(), "table")


def split_sizes(as_node):
    sizes, outputs = numpy_helper.from_array(np.ones(300, np.int64), "sizes"), [f"y{n or ''}" for n in range(300)]
    nodes = [helper.make_node("Split", ["x", "sizes"], outputs)]
    return ([helper.make_node("Constant", [], ["sizes"], value=sizes), *nodes], []) if as_node else (nodes, [sizes])


def one_hot():
    arrays = {"indices": np.ones((20, 20), np.int64), "depth": np.int64([3]), "values": np.float32([0, 1])}
    return [helper.make_node("OneHot", list(arrays), ["y"])], list(
        map(numpy_helper.from_array, arrays.values(), arrays)
    )


def label_encoder():
    tables = {"keys_tensor": numpy_helper.from_array(X), "values_tensor": TABLE}
    default = numpy_helper.from_array(np.float32([-1]))
    return [helper.make_node("LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", default_tensor=default, **tables)], []


def in_branches(as_node):
    nodes = [helper.make_node("Constant", [], ["table"], value=TABLE)] * as_node
    nodes.append(helper.make_node("Add", ["x", "table"], ["sum"]))
    output = helper.make_tensor_value_info("sum", TensorProto.FLOAT, None)
    branch = helper.make_graph(nodes, "branch", [], [output], [TABLE] * (not as_node))
    condition = [helper.make_node("ReduceMax", ["x"], ["top"]), helper.make_node("Cast", ["top"], ["c"], to=9)]
    return [*condition, helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)], []


CONSTANT = [helper.make_node("Constant", [], ["table"], value=TABLE), helper.make_node("Add", ["x", "table"], ["y"])]
# The nodes, the initializers, and whether anything belongs in a data file.
GRAPHS = {
    "sizes": (*split_sizes(False), False),
    "sizes in a Constant": (*split_sizes(True), False),
    "sizes of a function": (
        [helper.make_node("Cut", ["x", "sizes"], split_sizes(False)[0][0].output, domain="local")],
        split_sizes(False)[1],
        False,
    ),
    "indices of OneHot": (*one_hot(), False),
    "indices of Gather": ([helper.make_node("Gather", ["x", "sizes"], ["y"])], split_sizes(False)[1], True),
    "attribute": (*label_encoder(), False),
    "Constant": (CONSTANT, [], True),
    "initializer of a branch": (*in_branches(False), True),
    "Constant of a branch": (*in_branches(True), True),
    "Constant of a function": ([helper.make_node("Shift", ["x"], ["y"], domain="local")], [], True),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_only_what_the_runtime_can_find_there_goes_to_a_data_file(tmp_path, name):
    nodes, weights, has_data = GRAPHS[name]
    model = model_of(nodes, [("x", [300])], [("y", None)], weights)
    if "OneHot" in name:
        model.opset_import[0].version = 10
    if name == "sizes of a function":
        body = split_sizes(False)[0]
        body[0].input[1] = "lengths"
        model.functions.append(
            helper.make_function("local", "Cut", ["x", "lengths"], body[0].output, body, model.opset_import)
        )
    if name == "Constant of a function":
        model.functions.append(helper.make_function("local", "Shift", ["x"], ["y"], CONSTANT, model.opset_import))
    model.opset_import.extend([helper.make_opsetid("ai.onnx.ml", 4), helper.make_opsetid("local", 1)])
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    pzkm.convert(model, tmp_path / "m.pzkm")
    pzkm.convert(tmp_path / "m.pzkm", tmp_path / "m.onnx", external_data=True)
    assert (tmp_path / "m.onnx.data").exists() == has_data
    for session in (onnxruntime.InferenceSession(tmp_path / "m.onnx"), pzkm.session(tmp_path / "m.pzkm")):
        np.testing.assert_equal(session.run(None, {"x": X}), expected)


@pytest.mark.slow
def test_every_input_that_inference_reads_is_listed():
    """Of each of ONNX's own test cases, each input in turn is made external."""
    found, tried = set(), set()
    for case in node_cases():
        (node, *others), arrays = case.model.graph.node, case.data_sets[0][0]
        if others or (key := (node.op_type, *map(bool, node.input))) in tried:
            continue
        if not all(isinstance(array, np.ndarray | np.generic) for array in arrays):
            continue
        tried.add(key)
        tensors = [
            numpy_helper.from_array(np.asarray(a), i.name) for a, i in zip(arrays, case.model.graph.input, strict=True)
        ]
        for position, tensor in enumerate(tensors):
            graph = helper.make_graph([node], "g", [], case.model.graph.output, tensors)
            graph.initializer[position].data_location = TensorProto.EXTERNAL
            try:
                onnx.shape_inference.infer_shapes(
                    helper.make_model(graph, opset_imports=case.model.opset_import), strict_mode=True
                )
            except onnx.shape_inference.InferenceError as error:
                if "external" in str(error):
                    found.add((node.op_type.encode(), list(node.input).index(tensor.name)))
    assert len(found) > 30 and found <= {(name, slot) for name, slots in READ_INPUTS.items() for slot in slots}


def test_prepacked_offsets_do_not_outlive_their_data_file(tmp_path):
    weights = np.random.default_rng(0).random((2, 300, 300), np.float32)
    nodes = [helper.make_node("MatMul", ["x", "a"], ["h"]), helper.make_node("MatMul", ["h", "b"], ["y"])]
    model = model_of(nodes, [("x", [1, 300])], [("y", [1, 300])], list(map(numpy_helper.from_array, weights, "ab")))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "packed.onnx")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "packed.bin")
    options.add_session_config_entry("session.save_external_prepacked_constant_initializers", "1")
    expected = onnxruntime.InferenceSession(saved(model, tmp_path / "m.onnx"), options).run(None, {"x": X[None]})
    assert b"prepacked_0" in (tmp_path / "packed.onnx").read_bytes()
    pzkm.convert(tmp_path / "packed.onnx", tmp_path / "m.pzkm")
    assert b"prepacked_0" in (tmp_path / "m.pzkm").read_bytes()  # as in the files of release 1.0
    pzkm.convert(tmp_path / "m.pzkm", tmp_path / "back.onnx")
    assert b"prepacked" not in (tmp_path / "back.onnx").read_bytes()
    onnx.checker.check_model(tmp_path / "back.onnx")
    for session in (onnxruntime.InferenceSession(tmp_path / "back.onnx"), pzkm.session(tmp_path / "m.pzkm")):
        np.testing.assert_allclose(session.run(None, {"x": X[None]}), expected, rtol=1e-6)
