"""Models that many tests use."""

import functools
import runpy
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"

small_cnn = runpy.run_path(str(ROOT / "examples" / "small_cnn.py"))["small_cnn"]


@functools.cache
def node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases(None) if case.model is not None]
    assert len(cases) > 1500
    return cases


def model_of(nodes=(), inputs=(), outputs=(), initializers=(), **graph_fields):
    """Return a model; an input or output given as (name, shape) is a float tensor."""

    def declared(items):
        return [
            helper.make_tensor_value_info(item[0], TensorProto.FLOAT, item[1]) if isinstance(item, tuple) else item
            for item in items
        ]

    graph = helper.make_graph(nodes, "test", declared(inputs), declared(outputs), initializers, **graph_fields)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def weights_only(**arrays):
    return model_of(initializers=[numpy_helper.from_array(np.asarray(a), name) for name, a in arrays.items()])


def saved(model, path):
    path.write_bytes(model.SerializeToString())
    return path


def big_model(path, count, mebibytes):
    """Write x + sum(w0) + sum(w1) + ..., whose weights are mostly holes in a sparse data file."""
    length = mebibytes * 2**20
    nodes, weights = [], []
    with open(f"{path}.data", "wb") as data:
        for index in range(count):
            data.seek(index * length)
            data.write(np.float32(index + 1).tobytes())
            weight = TensorProto(name=f"w{index}", data_type=1, dims=[length // 4], data_location=1)
            for key, value in {
                "location": f"{path.name}.data",
                "offset": index * length,
                "length": length,
            }.items():
                weight.external_data.add(key=key, value=str(value))
            weights.append(weight)
            nodes.append(helper.make_node("ReduceSum", [f"w{index}"], [f"s{index}"]))
            nodes.append(helper.make_node("Add", [f"x{index}", f"s{index}"], [f"x{index + 1}"]))
        data.truncate(count * length)
    onnx.save(model_of(nodes, [("x0", [1])], [(f"x{count}", [1])], weights), path)
    return path


def every_type(count):
    """Return an array of each ONNX element type, by its numpy name."""
    arrays = {}
    for name, code in TensorProto.DataType.items():
        if name == "STRING":
            arrays["string"] = np.array([f"词{n}" for n in range(count)], object)
        elif code:
            dtype = helper.tensor_dtype_to_np_dtype(code)
            powers = 2.0 ** (np.arange(count) % 3) if "FLOAT" in name else np.arange(count) % 2
            arrays[dtype.name] = powers.astype(np.float32).astype(dtype)
    return arrays


def with_subgraphs():
    """y = Twice(x + w if c else -x), with an If that captures, a function, and a sparse initializer."""

    def branch(op, inputs, name):
        output = helper.make_tensor_value_info(name, TensorProto.FLOAT, [300])
        return helper.make_graph([helper.make_node(op, inputs, [name], f"{name}_node")], name, [], [output])

    branches = {"then_branch": branch("Add", ["x", "w"], "sum"), "else_branch": branch("Neg", ["x"], "negative")}
    nodes = [
        helper.make_node("If", ["c"], ["chosen"], "if", **branches),
        helper.make_node("Twice", ["chosen"], ["doubled"], "call", domain="local"),
        helper.make_node("Add", ["doubled", "sparse"], ["y"], "add"),
    ]
    parts = numpy_helper.from_array(np.float32([5, 7]), "sparse"), numpy_helper.from_array(np.int64([1, 299]))
    model = model_of(
        nodes,
        [("x", [300]), helper.make_tensor_value_info("c", TensorProto.BOOL, [])],
        [("y", [300])],
        [numpy_helper.from_array(np.arange(300, dtype=np.float32), "w")],
        sparse_initializer=[helper.make_sparse_tensor(*parts, [300])],
    )
    body = [helper.make_node("Add", ["a", "a"], ["b"])]
    model.functions.append(helper.make_function("local", "Twice", ["a"], ["b"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("local", 1))
    return model


def through(source, *suffixes, **options):
    """Convert a file to each format in turn, and return the last file. `options` go to the first step."""
    import pzkm

    for step, suffix in enumerate(suffixes):
        target = source.with_name(f"step{step}{suffix}")
        target.unlink(missing_ok=True)
        pzkm.convert(source, target, **options)
        source, options = target, {}
    return source
