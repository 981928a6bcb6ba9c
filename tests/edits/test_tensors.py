"""Operations on weights, inputs, outputs, quantization parameters and metadata."""

import base64

import numpy as np
import onnx
import pytest
from models import CASES, saved, small_cnn, weights_only
from numpy.testing import assert_array_equal
from onnx.numpy_helper import to_array
from surgery import BRANCHES, CHAIN, FUNCTIONS, XX, X, edit, op, op_types, parse, ports, run, unchecked_edit

import pzkm
from pzkm import PzkmError, PzkmWarning


def test_a_weight_takes_values_and_keeps_its_notes():
    source = parse(CHAIN)
    source.graph.initializer[0].doc_string = "kept"
    model = edit(source, op("set_weight", name="w", values=[2, 2, "Infinity"]))
    assert model.graph.initializer[0].doc_string == "kept"
    assert_array_equal(run(model, x=XX)["y"][0], [1, -4, np.inf])


@pytest.mark.parametrize("constant", ["value = float[3] {1, 2, 3}", "value_floats = [1.0, 2.0, 3.0]"])
def test_a_constant_node_is_a_weight_too(constant):
    source = f"() => (float[3] y) {{ w = Constant <{constant}> () y = Neg(w) }}"
    assert_array_equal(run(edit(source, op("set_weight", name="w", values=X)))["y"], -X)


def test_a_sparse_weight_becomes_dense():
    source = onnx.load(CASES / "sparse_initializer" / "model.onnx")
    sparse = source.graph.sparse_initializer[0]
    values = np.ones(sparse.dims, np.float32)
    model = edit(source, op("set_weight", name=sparse.values.name, values=values.tolist()))
    assert not model.graph.sparse_initializer
    assert_array_equal(to_array(model.graph.initializer[0]), values)


@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize("layout", ["<f4", ">f4", "fortran", "<f8"])
def test_a_weight_from_npy(tmp_path, layout, size):
    values = np.arange(size * 200, dtype=np.float32).reshape(size, 200)
    file = tmp_path / "w.npy"
    np.save(file, np.asfortranarray(values) if layout == "fortran" else values.astype(layout))
    source = saved(weights_only(w=values * 0), tmp_path / "model.onnx")
    more = {"dtype": "float32"} if layout == "<f8" else {}
    for given in ({"file": file}, {"npy": base64.b64encode(file.read_bytes()).decode()}):
        pzkm.edit(source, tmp_path / "out.onnx", [op("set_weight", name="w", **given, **more)])
        assert_array_equal(to_array(onnx.load(tmp_path / "out.onnx").graph.initializer[0]), values, strict=True)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: np.save(path, np.ones(4, np.float32)), r"shape \[3\], but the new values have \[4\]"),
        (lambda path: np.save(path, np.ones(3)), "float32, but the new values have float64"),
        (lambda path: np.save(path, np.array([1, None, 2])), "objects"),
        (lambda path: path.write_text("1, 2, 3"), "not a .npy file"),
        (lambda path: path.write_bytes(b"\x93NUMPY\1\0\4\0{'a:"), "damaged"),
        (lambda path: (np.save(path, X), path.write_bytes(path.read_bytes()[:-1])), "truncated"),
        (lambda path: None, "w.npy: no such file"),
    ],
)
def test_a_wrong_npy_is_refused(tmp_path, make, cause):
    make(tmp_path / "w.npy")
    with pytest.raises(PzkmError, match=cause):
        edit(CHAIN, op("set_weight", name="w", file=tmp_path / "w.npy"))


@pytest.mark.parametrize(
    ("dtype", "values"),
    [("int8", [128]), ("uint8", [-1]), ("int64", [0.5]), ("int64", [2**63]), ("float16", [1e6]), ("bool", [2]),
     ("int4", [8]), ("float32", ["one"]), ("string", [1]), ("float32", [[1], [1, 2]]), ("int32", ["NaN"])],
)  # fmt: skip
def test_values_must_fit_the_type(dtype, values):
    with pytest.raises(PzkmError, match=r"fit|must be|ragged"):
        edit(CHAIN, op("add_weight", name="k", values=values, dtype=dtype))


@pytest.mark.parametrize(
    ("dtype", "values"),
    [("uint64", [2**64 - 1]), ("int64", [2**62 + 1]), ("int4", [-8, 7, 1]), ("bfloat16", [1.5]), ("string", ["é"])],
)
def test_values_arrive_exactly(dtype, values):
    model = edit(CHAIN, op("add_weight", name="k", values=values, dtype=dtype))
    assert to_array(model.graph.initializer[-1]).tolist() == values


def test_a_weight_changes_shape_only_on_request():
    assert run(edit(CHAIN, op("set_weight", name="w", values=[2], shape=[1])), x=XX)["y"][0, 1] == -4
    with pytest.raises(PzkmError, match="shape clash"):
        edit(CHAIN, op("set_weight", name="w", values=[1, 2], shape=[2]))


def test_outputs_come_and_go():
    model = edit(CHAIN, op("add_output", name="a"), op("add_output", name="w"), op("remove_output", name="y"))
    assert ports(model.graph.output) == {"a": "float32[2,3]", "w": "float32[3]"}
    assert_array_equal(run(model, x=XX)["a"][0], [-1, 4, -9])


def test_an_output_of_unknown_type_needs_one():
    source = "(float[3] x) => (float[3] y) { a = local.Mystery(x) y = local.Mystery(a) }"
    with pytest.raises(PzkmError, match="give 'dtype' and 'shape'"):
        edit(source, op("add_output", name="a"))
    model = edit(source, op("add_output", name="a", dtype="INT64", shape=["n", None, 2]))
    assert ports(model.graph.output)["a"] == "int64[n,?,2]"


def test_a_tensor_that_becomes_an_input_sheds_what_made_it():
    model = edit(CHAIN, op("add_input", name="b"), op("remove_input", name="x"))
    assert (ports(model.graph.input), op_types(model.graph)) == ({"b": "float32[2,3]"}, ["Neg"])
    assert not model.graph.initializer and not model.graph.value_info
    assert_array_equal(run(model, b=XX)["y"], -XX)


def test_a_weight_becomes_an_input_and_a_default_a_weight():
    assert_array_equal(run(edit(CHAIN, op("add_input", name="w")), x=XX, w=X)["y"][0], -X * X)
    source = onnx.load(CASES / "overridable_initializer" / "model.onnx")
    name = source.graph.initializer[0].name
    model = edit(source, op("remove_input", name=name))
    assert name not in ports(model.graph.input) and model.graph.initializer == source.graph.initializer


def test_a_new_input():
    model = edit(
        CHAIN, op("add_input", name="k", dtype="float", shape=[]), op("set_input", node="scale", index=1, value="k")
    )
    assert run(model, x=XX, k=np.float32(2))["y"][0, 1] == -4


def test_an_inputs_shape_reaches_the_outputs():
    model = edit(small_cnn(), op("set_shape", name="image", shape=["n", 3, "h", "w"]))
    assert ports(model.graph.output) == {"probs": "float32[n,10]"}
    assert run(model, image=np.ones((2, 3, 20, 24), np.float32))["probs"].shape == (2, 10)
    assert ports(edit(model, op("set_shape", name="image", shape=[5, 3, 8, 8])).graph.output) == {
        "probs": "float32[5,10]"
    }


def test_an_outputs_shape_may_be_loosened_but_not_falsified():
    assert ports(edit(CHAIN, op("set_shape", name="y", shape=["n", 3])).graph.output) == {"y": "float32[n,3]"}
    with pytest.raises(PzkmError, match="shape clash"):
        edit(CHAIN, op("set_shape", name="y", shape=[7, 3]))


def test_an_output_changes_type_only_on_request():
    source = "(float[3] x) => (float[3] y) <float[3] a> { a = Abs(x) y = Neg(a) }"
    retype = op("set_type", name="x", dtype="int32")
    with pytest.raises(PzkmError, match=r"type clash.*set_type"):
        edit(source, retype)
    model = edit(source, retype, op("set_type", name="y", dtype="int32"))
    assert_array_equal(run(model, x=X.astype(np.int32))["y"], [-1, -2, -3])


def parameters(graph):
    weights = {tensor.name: to_array(tensor).tolist() for tensor in graph.initializer}
    return {
        annotation.tensor_name: [weights[entry.value] for entry in annotation.quant_parameter_tensor_names]
        for annotation in graph.quantization_annotation
    }


def test_every_output_gets_parameters_in_one_step(tmp_path):
    edits = [
        op("set_quantization", name="a", scale=[1, 2, 4], zero_point=-3, axis=0),
        op("set_quantization", name="*", scale=0.5, zero_point=128),
    ]
    pzkm.edit(saved(parse(BRANCHES), tmp_path / "model.onnx"), tmp_path / "out.pzkm", edits)
    model = pzkm.to_onnx(tmp_path / "out.pzkm")
    onnx.checker.check_model(model, full_check=True)
    assert parameters(model.graph) == {"a": [[1, 2, 4], [-3, -3, -3], 0], "y": [0.5, 128]}
    assert parameters(model.graph.node[1].attribute[0].g) == dict.fromkeys("tr", [0.5, 128])  # noqa: RUF024
    assert_array_equal(run(model, x=X, c=True)["y"], [0, 8, 0])
    with pzkm.open(tmp_path / "out.pzkm") as opened:
        assert opened.tensors["y"].quantization.scale == 0.5


def test_parameters_are_replaced_and_removed_without_a_trace():
    first, second = (op("set_quantization", name="a", scale=scale, zero_point=0) for scale in (1, 2))
    model = edit(CHAIN, first, second)
    assert (parameters(model.graph), len(model.graph.initializer)) == ({"a": [2, 0]}, 3)
    assert edit(model, op("remove_quantization", name="*")) == parse(CHAIN)
    assert len(edit(model, op("remove_nodes", names=["scale"])).graph.initializer) == 0


def test_parameters_in_old_models_and_functions():
    everything = op("set_quantization", name="*", scale=0.5, zero_point=0)
    old = edit(parse("(float[3] x) => (float[3] y) { y = Neg(x) }", opset=8, ir=3), everything)
    assert_array_equal(run(old, x=X)["y"], -X)
    with pytest.warns(PzkmWarning, match="3 tensors in functions"):
        assert list(parameters(edit(FUNCTIONS, everything).graph)) == ["a", "y"]


def test_metadata(tmp_path):
    entries = [
        op("set_metadata", key=k, value=v) for k, v in [("a", "1"), ("b", 2), ("a", "é"), ("c", ""), ("c", None)]
    ]
    assert [(e.key, e.value) for e in unchecked_edit(CHAIN, *entries).metadata_props] == [("a", "é"), ("b", "2")]
    path = tmp_path / "model.pzkm"
    pzkm.from_onnx(parse(CHAIN), path)
    pzkm.edit(path, path, [op("set_metadata", key="author", value="李")])
    with pzkm.open(path) as model:
        assert model.author == "李"


@pytest.mark.parametrize("dtype", ["FLOAT16", "tensor(float16)", 10, np.float16, np.dtype("float16")])
def test_spellings_of_an_element_type(dtype):
    assert ports(edit(CHAIN, op("add_input", name="k", dtype=dtype, shape=[])).graph.input)["k"] == "float16[]"


def test_structured_metadata_is_stored_as_json():
    assert edit(CHAIN, op("set_metadata", key="labels", value=["猫", 1])).metadata_props[0].value == '["猫", 1]'


def test_the_parameters_of_each_subgraph_have_names_of_their_own():
    graph = edit(BRANCHES, op("set_quantization", name="*", scale=2)).graph
    graphs = [graph, *(attribute.g for attribute in graph.node[1].attribute)]
    scales = [inner.quantization_annotation[0].quant_parameter_tensor_names[0].value for inner in graphs]
    assert scales == ["quantization_scale", "quantization_scale_1", "quantization_scale_2"]


@pytest.mark.parametrize("shape", [(2, 9000), (9000, 2), (1, 40, 1, 30, 20)])
def test_a_file_in_fortran_order_is_read_in_bands(tmp_path, monkeypatch, shape):
    monkeypatch.setattr("pzkm._edits.literals._BAND", 5000)
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    np.save(tmp_path / "w.npy", np.asfortranarray(values))
    model = edit(CHAIN, op("add_weight", name="new", file=tmp_path / "w.npy"))
    assert_array_equal(to_array(model.graph.initializer[-1]), values, strict=True)


def test_an_input_and_its_default_keep_one_shape():
    source = "(float[3] x, float[3] w) => (float[3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }"
    shorter = op("set_weight", name="w", values=[2], shape=[1])
    with pytest.raises(PzkmError, match=r"its default is float32\[1\]"):
        edit(source, shorter)
    for model in (edit(source, shorter, op("set_shape", name="w", shape=[1])), edit(parse(source, 8, 3), shorter)):
        assert_array_equal(run(model, x=X)["y"], 2 * X)


@pytest.mark.parametrize("shape", [(2**62, 0), (0, 2**40, 2**40)])
def test_an_empty_array_of_an_impossible_shape_is_refused(shape, tmp_path):
    with open(tmp_path / "w.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with pytest.raises(PzkmError, match=r"w\.npy: its shape is impossible"):
        edit(CHAIN, op("add_weight", name="new", file=str(tmp_path / "w.npy")))


def test_a_weight_of_a_newer_type_raises_the_ir_version():
    for dtype, version in (("int8", 8), ("int4", 10)):
        assert edit(small_cnn(), op("add_weight", name="codes", values=[1, 2], dtype=dtype)).ir_version == version
