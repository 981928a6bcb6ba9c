import random
from pathlib import Path

import generated
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from models import every_type, model_of, node_cases, saved, small_cnn, through, weights_only
from onnx import TensorProto, helper, numpy_helper

import pzkm
from pzkm._core import elements
from pzkm.converters.onnx.messages import MESSAGES
from pzkm.converters.onnx.protobuf import varint
from pzkm.schema import records

ROUTES = [(".pzkm", ".onnx"), (".json", ".pzkm", ".onnx")]
# The record for each ONNX message whose name, without "Proto", is not the record's.
RECORDS = {
    "Attribute": "AttrMeta",
    "IntIntListEntry": "DeviceGroup",
    "Model": "PModel",
    "Node": "Layer",
    "NodeDeviceConfiguration": "LayerDevices",
    "OperatorSetId": "OperatorSet",
    "StringStringEntry": "Entry",
    "Tensor.Segment": "TensorPart",
    "TensorAnnotation": "Quantization",
    "TensorShape.Dimension": "Dimension",
    "Type.Map": "MapOf",
    "Type.Opaque": "Opaque",
    "Type.Optional": "ContainerOf",
    "Type.Sequence": "ContainerOf",
    "Type.SparseTensor": "TensorOf",
    "Type.Tensor": "TensorOf",
}


def returns(data, folder, routes=ROUTES, **options):
    (folder / "source.onnx").write_bytes(data)
    return all(through(folder / "source.onnx", *route, **options).read_bytes() == data for route in routes)


def test_every_field_of_the_installed_onnx_is_modelled():
    for field in generated.all_fields().values():
        name = field.containing_type.full_name.removeprefix("onnx.").replace("Proto", "")
        rules = MESSAGES[records.TABLES[RECORDS.get(name, name)]].rules.values()
        assert [rule.repeated for rule in rules if rule.number == field.number] == [generated.is_repeated(field)], field


def test_every_element_and_attribute_type_of_the_installed_onnx_is_modelled():
    for code in set(TensorProto.DataType.values()) - {0, TensorProto.STRING}:
        assert elements.BY_ONNX[code].dtype() == helper.tensor_dtype_to_np_dtype(code)
        assert elements.BY_ONNX[code].field == helper.tensor_dtype_to_field(code)
    for name, code in onnx.AttributeProto.AttributeType.items():
        assert getattr(records.AttributeType, name) == code


@pytest.mark.slow
def test_node_test_models(tmp_path):
    for number, case in enumerate(node_cases()):
        assert returns(case.model.SerializeToString(), tmp_path, ROUTES[: 1 if number % 4 else 2]), case.name


def test_bundled_models(tmp_path):
    paths = sorted((Path(onnx.__file__).parent / "backend/test/data").rglob("*.onnx"))
    assert len(paths) >= 32
    assert [path for path in paths if "node" not in path.parts and not returns(path.read_bytes(), tmp_path)] == []


@pytest.mark.slow
@settings(max_examples=120)
@given(model=generated.models)
def test_generated_models(tmp_path, model):
    assert returns(model.SerializeToString(), tmp_path)
    assert returns(model.SerializeToString(), tmp_path, ROUTES[:1], compress=True)


def test_the_generator_reaches_every_field():
    reached = set().union(*(generated.fields_set(generated.random_model(random.Random(seed))) for seed in range(40)))
    assert reached == generated.all_fields().keys()


@pytest.mark.parametrize("count", [0, 3, 5001, 40_001])
def test_every_element_type_raw_and_typed(tmp_path, count):
    arrays = every_type(count)
    model = weights_only(**arrays)
    for name, array in arrays.items():
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.initializer.append(helper.make_tensor(f"typed {name}", code, [count], array))
    assert returns(model.SerializeToString(), tmp_path)


def test_an_invalid_model_passes_through(tmp_path):
    nodes = [
        helper.make_node("Late", ["b"], ["c"], "same", domain="my.own"),
        helper.make_node("?", ["c"], ["b"], "same"),
    ]
    twins = [numpy_helper.from_array(np.float32([n]), "NAME") for n in (1, 2)]
    data = model_of(nodes, [], [("nowhere", None)], twins).SerializeToString()
    assert returns(data.replace(b"NAME", b"\xff\xc0\x80!").replace(b"same", b"s\xe9\xe9s"), tmp_path)


def test_unknown_fields_return(tmp_path):
    model = small_cnn()
    for message in (model, model.graph, model.graph.node[0], model.graph.initializer[0], model.graph.input[0].type):
        message.MergeFromString(varint(999 << 3 | 2) + b"\x03new")
    assert returns(model.SerializeToString(), tmp_path)


def test_a_file_in_another_field_order_returns_as_an_equal_message(tmp_path):
    model = small_cnn()
    rest = small_cnn()
    rest.ClearField("graph")
    (tmp_path / "m.onnx").write_bytes(onnx.ModelProto(graph=model.graph).SerializeToString() + rest.SerializeToString())
    with pytest.warns(pzkm.PzkmWarning, match="canonical"):
        assert onnx.load(through(tmp_path / "m.onnx", ".pzkm", ".onnx")) == model


def test_equal_weights_are_stored_once(tmp_path):
    values = np.arange(50_000, dtype=np.float32)
    source = saved(weights_only(a=values, b=values.reshape(2, -1), c=values + 1), tmp_path / "m.onnx")
    assert through(source, ".pzkm").stat().st_size < 2 * values.nbytes + 1024
    assert through(source, ".pzkm", ".onnx").read_bytes() == source.read_bytes()


def test_from_onnx_and_to_onnx(tmp_path):
    model = small_cnn()
    pzkm.from_onnx(model, tmp_path / "m.PZKM", author="彭")
    assert model == small_cnn() == pzkm.to_onnx(tmp_path / "m.PZKM")
    assert pzkm.info(tmp_path / "m.PZKM")["author"] == "彭"


def test_source_date_epoch_makes_output_reproducible(cnn_onnx, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    assert through(cnn_onnx, ".pzkm").read_bytes() == through(cnn_onnx, ".pzkm", ".pzkm").read_bytes()
    assert pzkm.info(through(cnn_onnx, ".pzkm"))["created"] == "1970-01-02T00:00:00+00:00"


def test_the_source_may_be_the_target(cnn_pzkm, cnn_onnx):
    pzkm.convert(cnn_pzkm, cnn_pzkm, compress=True)
    assert through(cnn_pzkm, ".onnx").read_bytes() == cnn_onnx.read_bytes()
