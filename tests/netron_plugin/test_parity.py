"""The plugin's object model beside the one that stock Netron makes of the ONNX file."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from models import CASES, compact_cases, model_of, node_cases, saved
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import pzkm

ELEMENT_TYPES = {name: code for name, code in TensorProto.DataType.items() if code}


def differences(stock, ours, path=""):
    """Yield (path, stock's, ours) for each leaf that differs."""
    if isinstance(stock, dict) and isinstance(ours, dict):
        for key in {**stock, **ours}:
            yield from differences(stock.get(key), ours.get(key), f"{path}/{key}")
    elif isinstance(stock, list) and isinstance(ours, list) and len(stock) == len(ours):
        for index, pair in enumerate(zip(stock, ours, strict=True)):
            yield from differences(*pair, f"{path}/{index}")
    elif stock != ours:
        yield path, stock, ours


# What differs for every model. Each of the other intended differences has a test below.
ALWAYS = {"/format", "/name", "/metadata/author", "/metadata/created", "/metadata/ir_version"}


@pytest.fixture
def compare(describe, tmp_path):
    """A function from ONNX models or files to `{path: (stock's, ours)}` for each."""

    def compare(*models, **options):
        paths = []
        for index, model in enumerate(models):
            source = model if isinstance(model, Path) else saved(model, tmp_path / f"{index}.onnx")
            pzkm.convert(source, tmp_path / f"{index}.pzkm", **options)
            paths += [source, tmp_path / f"{index}.pzkm"]
        shown = describe(*paths)
        assert [one["error"] for one in shown if "error" in one] == []
        return [
            {path: (one, other) for path, one, other in differences(*pair) if path not in ALWAYS}
            for pair in zip(shown[::2], shown[1::2], strict=True)
        ]

    return compare


def reading(*tensors, **fields):
    nodes = [helper.make_node("Identity", [tensor.name], [f"{tensor.name}.out"]) for tensor in tensors]
    return model_of(nodes, initializers=tensors, **fields)


def weights(description):
    nodes = description["graphs"][0]["nodes"]
    return [node["inputs"][0]["value"][0]["initializer"] for node in nodes]


@pytest.mark.slow
def test_node_test_models(compare):
    cases = node_cases()
    found = compare(*[case.model for case in cases])
    assert {case.name: different for case, different in zip(cases, found, strict=True) if different} == {}


@pytest.mark.slow
def test_bundled_models_and_hard_cases(compare):
    paths = sorted((Path(onnx.__file__).parent / "backend/test/data").rglob("*.onnx"))
    cases = ["constant_if", "sparse_initializer", "unsorted_nodes", "duplicate_node_names", "overridable_initializer"]
    paths += [CASES / name / "model.onnx" for name in cases]
    found = compare(*paths)
    assert {path: different for path, different in zip(paths, found, strict=True) if different} == {}


def sample(code, count):
    """Small numbers that every type holds exactly."""
    dtype = helper.tensor_dtype_to_np_dtype(code)
    if code == TensorProto.STRING:
        return np.array([f"text {i}" for i in range(count)], dtype)
    signed = [1, -2, 0, -1] if "int" in dtype.name else [1, -2, 0.5, 4]
    if dtype.name.startswith("uint") or dtype == ml_dtypes.float8_e8m0fnu:
        signed = [1, 2, 2, 1]
    return np.random.default_rng(code).choice(signed, count).astype(dtype)


@pytest.mark.parametrize("compress", [False, True])
def test_values_of_every_element_type(compare, describe, tmp_path, compress):
    # The long ones lie in segments, and the others in the graph.
    arrays = {
        f"{name}.{len(shape)}": sample(code, int(np.prod(shape))).reshape(shape)
        for name, code in ELEMENT_TYPES.items()
        for shape in [(), (3, 5), (2, 3, 800)]
    }
    model = reading(*[numpy_helper.from_array(array, name) for name, array in arrays.items()])
    assert compare(model, compress=compress) == [{}]
    for shown in weights(describe(tmp_path / "0.pzkm")[0]):
        array = arrays[shown["name"]]
        if array.dtype.kind != "c":
            expected = array if array.dtype.kind in "Ob" else array.astype(float)
            assert json.loads(shown["values"]) == expected.tolist(), shown["name"]


def test_format_1_1_shows_what_the_uncompressed_file_does(describe, convert):
    wide = numpy_helper.from_array(np.int64([2**63 - 1, -(2**63) + 5, 0, 2**53 + 1, -7] * 100), "wide")
    lists = {
        "ids": [2**63 - 1, -5, 0] * 99,
        "steps": range(-99, 99),
        "scales": [0.1, -2.0] * 99,
        "words": map(str, range(99)),
    }
    own = model_of(
        [helper.make_node("Own", ["wide"], ["y"], **{k: list(v) for k, v in lists.items()})], initializers=[wide]
    )
    models = [own, *(model for model, _ in compact_cases().values())]
    shown = describe(*(convert(m, f"{n}{c}.pzkm", compress=c) for n, m in enumerate(models) for c in (False, True)))
    for plain, compact in zip(shown[::2], shown[1::2], strict=True):
        assert (plain["format"], compact["format"]) == ("PzkM v1.0", "PzkM v1.1")
        assert compact["graphs"] == plain["graphs"] and "error:" not in json.dumps(compact)


def test_values_in_typed_fields(compare):
    codes = [code for name, code in ELEMENT_TYPES.items() if "COMPLEX" not in name]
    tensors = [helper.make_tensor(f"t{c}.{n}", c, [n], sample(c, n)) for c in codes for n in (5, 5000)]
    assert compare(reading(*tensors)) == [{}]


def sparse(name, indices):
    values = numpy_helper.from_array(np.float32([7, 8]), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])


def test_every_kind_of_attribute_and_type(compare):
    tensor = numpy_helper.from_array(np.arange(3))
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, ["batch", None, 0, 3], ["DATA_BATCH", "", "", ""])
    floats.denotation = "IMAGE"
    types = [
        floats,
        helper.make_tensor_type_proto(TensorProto.BOOL, None),
        helper.make_sparse_tensor_type_proto(TensorProto.INT8, [4]),
        helper.make_optional_type_proto(helper.make_sequence_type_proto(floats)),
        helper.make_map_type_proto(TensorProto.STRING, floats),
        onnx.TypeProto(opaque_type={"domain": "org", "name": "Thing"}),
    ]
    body = model_of([helper.make_node("Add", ["x0", "outer"], ["z"])], outputs=[("z", [1])]).graph
    single = {"f": 0.1, "i": -(2**62), "s": "文", "t": tensor, "g": body, "st": sparse("s", [1, 4]), "tp": floats}
    lists = {f"{name}s": [value, value] for name, value in single.items()}
    nodes = [
        helper.make_node("Constant", [], ["c"], sparse_value=sparse("c", [[0, 1], [1, 2]])),
        helper.make_node("Own", ["x0", "", "c", "s"], ["y"], "n", "Doc.", "org", **single, **lists),
        helper.make_node("FusedConv", ["y", "outer"], ["v"], domain="com.microsoft", activation="Relu"),
        helper.make_node("add.Tensor", ["y", "v"], ["u"], domain="pkg.torch.ops"),
    ]
    nodes[1].attribute[0].doc_string = "About f."
    nodes[1].metadata_props.add(key="source", value="net.py:3")
    nodes[3].metadata_props.add(key="input_names", value="['self', 'other']")
    inputs = [helper.make_value_info(f"x{i}", type, "An input.") for i, type in enumerate(types)]
    inputs[0].metadata_props.add(key="unit", value="lux")
    outer = numpy_helper.from_array(np.float32([5]), "outer")
    model = model_of(nodes, inputs, [("u", [1])], [outer], sparse_initializer=[sparse("s", [0, 5])], doc_string="G.")
    model.graph.metadata_props.add(key="a", value="b")
    model.MergeFrom(onnx.ModelProto(producer_name="tool", producer_version="2", domain="org", model_version=7))
    helper.set_model_props(model, {"author": "彭志康", "license": "MIT", "converted_from": "Keras"})
    assert compare(model) == [{}]


def with_function(inputs, initializers=()):
    inner = helper.make_node("LeakyRelu", ["w"], ["b"])
    inner.attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
    default = helper.make_attribute("gain", 2.0)
    function = helper.make_function("org", "Leak", ["w"], ["b"], [inner], [], ["slope"], [default], "Doc.", "v1")
    call = helper.make_node("Leak", ["w"], ["y"], domain="org", overload="v1", slope=0.5)
    model = model_of([call], inputs, [("y", [1])], initializers)
    model.functions.append(function)
    return model


def test_functions(compare):
    assert compare(with_function([("w", [1])])) == [{}]


def test_differs_in_leaving_a_weight_at_the_only_call_of_a_function(compare):
    (found,) = compare(with_function([], [numpy_helper.from_array(np.float32([1]), "w")]))
    stock, ours = found["/graphs/0/nodes/0/inputs"]
    assert (stock, ours[0]["value"][0]["initializer"]["values"]) == ([], "[1]")


def test_differs_in_the_format_name_author_and_time(describe, convert, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    (shown,) = describe(convert(model_of(), author="彭志康"))
    assert (shown["format"], shown["name"]) == ("PzkM v1.0", "test")
    assert shown["metadata"] == {"author": "彭志康", "created": "2023-11-14 22:13:20 UTC", "ir_version": "10"}


def test_differs_in_having_no_location_for_external_data(compare):
    (found,) = compare(CASES / "ext_moved_folder" / "model.onnx")
    assert {path.rsplit("/", 1)[1] for path in found} == {"location"}


def test_differs_in_showing_what_stock_leaves_out(compare):
    tensor = helper.make_tensor("t", TensorProto.COMPLEX64, [1], [1 + 2j])
    tensor.doc_string = "About t."
    tensor.metadata_props.add(key="a", value="b")
    inner = helper.make_tensor_value_info("t.out", TensorProto.COMPLEX64, [1])
    inner.metadata_props.add(key="c", value="d")
    model = reading(tensor, value_info=[inner])
    helper.set_model_props(model, {"license": "MIT", "license_url": "LICENSE"})
    weight = "/graphs/0/nodes/0/inputs/0/value/0/initializer"
    assert compare(model)[0] == {
        f"{weight}/values": (None, "[1 + 2i]"),
        f"{weight}/description": (None, "About t."),
        f"{weight}/metadata/a": (None, "b"),
        "/graphs/0/nodes/0/outputs/0/value/0/metadata/c": (None, "d"),
        "/metadata/license": ("<a href='LICENSE'>MIT</a>", "MIT"),
        "/metadata/license_url": (None, "LICENSE"),
    }


def test_differs_in_giving_quantization_parameters_as_numbers(compare):
    parameters = {"SCALE_TENSOR": np.float32([0.5, 0.25] * 200), "ZERO_POINT_TENSOR": np.int8([3, -4] * 200)}
    model = reading(numpy_helper.from_array(np.int8(1), "q"))
    annotation = model.graph.quantization_annotation.add(tensor_name="q")
    for key, array in {**parameters, "AXIS_TENSOR": np.int64(1)}.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), key.lower()))
        annotation.quant_parameter_tensor_names.add(key=key, value=key.lower())
    found = {path.rsplit("/", 1)[1]: pair for path, pair in compare(model)[0].items()}
    stock, ours = found.pop("quantization")
    assert stock.startswith("SCALE_TENSOR = scale_tensor\n")
    assert ours.startswith("  0: 0.5 * (q - 3)\n  1: 0.25 * (q + 4)\n")
    assert found == {"description": (None, "Quantized along axis 1.")}


def test_differs_in_opening_what_stock_refuses(describe, convert, tmp_path):
    models = [model_of(doc_string=word) for word in ("fugg", "algg", "EV_ENCRYPTED")] + [model_of(), model_of()]
    models[3].producer_name, models[4].producer_name = "飞桨", "Łódź"
    stock = describe(*[saved(model, tmp_path / f"{i}.onnx") for i, model in enumerate(models)])
    ours = describe(*[convert(model, f"{i}.PZKM") for i, model in enumerate(models)])
    assert all("error" in shown for shown in stock)
    assert [shown["graphs"][0]["description"] for shown in ours[:3]] == ["fugg", "algg", "EV_ENCRYPTED"]
    assert [shown["metadata"]["producer"] for shown in ours[3:]] == ["飞桨", "Łódź"]


def test_differs_in_giving_an_empty_weight_its_length(compare):
    (found,) = compare(reading(numpy_helper.from_array(np.zeros((0, 3), np.float32), "t")))
    assert set(found.values()) == {("float32[?,3]", "float32[0,3]")}


def test_differs_in_decoding_string_tensors(compare):
    (found,) = compare(reading(helper.make_tensor("t", TensorProto.STRING, [1], ["文"])))
    assert list(found.values()) == [(r'["\xe6\x96\x87"]', '["文"]')]


def test_differs_in_escaping_bytes_that_are_not_utf8(describe, tmp_path):
    data = model_of([helper.make_node("Add", ["a?", "a!"], ["b"])]).SerializeToString()
    (tmp_path / "m.onnx").write_bytes(data.replace(b"a?", b"a\xff").replace(b"a!", b"a\xfe"))
    pzkm.convert(tmp_path / "m.onnx", tmp_path / "m.pzkm")
    (node,) = describe(tmp_path / "m.pzkm")[0]["graphs"][0]["nodes"]
    assert [port["value"][0]["name"] for port in node["inputs"]] == [r"a\xff", r"a\xfe"]
