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


def forest(trees):
    """Random decision trees in one operator, numbered depth first as scikit-learn's exporter does."""
    random, rows = np.random.default_rng(0), []

    def grow(tree, first, depth):
        position = len(rows)
        rows.append((tree, position - first, "LEAF", 0, 0.0, 0, 0))
        if random.random() < 1.3 - depth / 7:
            test = "BRANCH_LEQ", int(random.integers(8)), round(random.normal(), 3)
            rows[position] = (*rows[position][:2], *test, grow(tree, first, depth + 1), grow(tree, first, depth + 1))
        return position - first

    for tree in range(trees):
        grow(tree, len(rows), 0)
    names = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
    lists = {f"nodes_{name}": column for name, column in zip(names, zip(*rows, strict=True), strict=True)}
    leaves = [(*row[:2], 0, random.random()) for row in rows if row[2] == "LEAF"]
    names = ("treeids", "nodeids", "ids", "weights")
    lists |= {f"target_{name}": column for name, column in zip(names, zip(*leaves, strict=True), strict=True)}
    node = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, **lists)
    model = model_of([node], [("x", [1, 8])], [("y", [1, 1])])
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    return model


def compact_cases():
    """Small models that need format 1.1 once compressed, by name, each with the features that it needs."""

    def passed_on(**arrays):
        nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in arrays]
        tensors = weights_only(**arrays).graph.initializer
        outputs = [helper.make_tensor_value_info(f"{t.name}_out", t.data_type, t.dims) for t in tensors]
        return model_of(nodes, [], outputs, tensors)

    random = np.random.default_rng(0)
    matrix, steps = random.standard_normal((60, 25), np.float32), random.integers(-5, 6, 600)
    small = {"ids": np.arange(120), "signs": steps[:120], "words": np.array(["是", "", "no"] * 200, object)}
    large = {
        f"{kind}{bits}": values.astype(f"int{bits}")
        for bits in (16, 32, 64)
        for kind, values in (("signs", steps), ("walk", np.cumsum(steps * 9) * (steps != 2)))
    }
    return {
        "forest": (forest(3), ["packed_lists"]),
        "small_tensors": (passed_on(**small), ["packed_lists"]),
        "integers": (passed_on(**large), ["integers_codec"]),
        "transposed": (passed_on(embedding=matrix, head=matrix.T, again=matrix.T), ["transposed_segments"]),
    }


def through(source, *suffixes, **options):
    """Convert a file to each format in turn, and return the last file. `options` go to the first step."""
    import pzkm

    for step, suffix in enumerate(suffixes):
        target = source.with_name(f"step{step}{suffix}")
        target.unlink(missing_ok=True)
        pzkm.convert(source, target, **options)
        source, options = target, {}
    return source
