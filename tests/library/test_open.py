import gc
import mmap
import os
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pytest
from crafted import altered
from models import CASES, every_type, model_of, saved, small_cnn, through, weights_only, with_subgraphs
from onnx import TensorProto, helper, numpy_helper

import pzkm


def opened(model, folder):
    return pzkm.open(through(saved(model, folder / "m.onnx"), ".pzkm"))


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", array), mmap.mmap)


def test_header_and_graph(cnn_onnx, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    with pzkm.open(through(cnn_onnx, ".pzkm", author="彭")) as model:
        assert (model.name, model.author, model.version, model.opsets) == ("small_cnn", "彭", "0", {"": 17})
        assert model.created == datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)
        (image,), conv = model.inputs, model.layers["conv1"]
        assert (image.name, image.dtype, image.shape, image.producer) == ("image", np.float32, (1, 3, 32, 32), None)
        assert image.consumers == (conv,) and conv is model.layers[0] and conv.inputs[0] is image
        assert (conv.type, conv.attributes) == ("Conv", {"kernel_shape": [3, 3], "pads": [1] * 4})
        assert model.outputs["probs"].producer is model.layers[-1]
        assert list(model.weights) == [tensor.name for tensor in small_cnn().graph.initializer]
        assert "image" in model.tensors and "image" not in model.weights and model.weights.get("image") is None
        assert repr(image) == "<pzkm.Tensor 'image' float32[1,3,32,32]>"
        assert repr(model.weights).startswith("<10 weights: 'conv1.weight', ")
        assert repr(model).endswith(": 10 layers, 21 tensors>")


@pytest.mark.parametrize("count", [0, 7, 5001])
@pytest.mark.parametrize("suffix", [".pzkm", ".onnx", ".json"])
def test_weights_of_every_type(tmp_path, count, suffix):
    arrays = every_type(count)
    model = weights_only(**arrays)
    for name, array in arrays.items():
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.initializer.append(helper.make_tensor(f"typed {name}", code, [count], array))
    weights = pzkm.open(through(saved(model, tmp_path / "m.onnx"), suffix)).weights
    for tensor in model.graph.initializer:
        array, expected = weights[tensor.name], numpy_helper.to_array(tensor)
        assert (array.dtype, array.tolist(), array.flags.writeable) == (expected.dtype, expected.tolist(), False)
        if suffix == ".pzkm" and count and not any(word in tensor.name for word in ("string", "t2", "t4", "t6_")):
            assert is_mapped(array) and array.flags.aligned, tensor.name


def test_external_data_is_mapped_too():
    with pzkm.open(CASES / "ext_moved_folder" / "model.onnx") as model:
        assert model.created is None and all(map(is_mapped, model.weights.values()))


@pytest.mark.skipif(sys.platform != "linux", reason="counts open files in /proc")
def test_arrays_outlive_the_model_and_the_file_is_released(cnn_pzkm):
    gc.collect()
    files = len(os.listdir("/proc/self/fd"))
    with pzkm.open(cnn_pzkm) as model:
        arrays = [model.weights[name] for name in ("conv1.weight", "conv1.bias")]
    cnn_pzkm.unlink()
    assert [array.tobytes() for array in arrays] == [tensor.raw_data for tensor in small_cnn().graph.initializer[:2]]
    for use in (lambda: model.weights["conv1.bias"], lambda: model.layers[3], lambda: model.weights["fc.bias"]):
        with pytest.raises(pzkm.PzkmError, match="closed"):
            use()
    del arrays
    model.close()
    assert len(os.listdir("/proc/self/fd")) == files and "closed" in repr(model)


def test_only_what_is_asked_for_is_decoded(tmp_path):
    model = opened(weights_only(**{f"w{n}": [n] for n in range(3000)}), tmp_path)
    assert model.weights["w1234"] == 1234 and "w" not in model.weights
    assert model._storage._unpacker.expanded < 1000


def test_a_file_without_a_name_index_still_works(cnn_pzkm):
    assert pzkm.open(altered(cnn_pzkm, lambda model: setattr(model, "name_index", []))).weights["fc.bias"].size == 10


def test_an_unknown_name_suggests_the_nearest(cnn_pzkm):
    model = pzkm.open(cnn_pzkm)
    look_ups = {"conv1.weight": model.weights, "relu1_out": model.tensors, "softmax": model.layers}
    for name, collection in {**look_ups, "kernel_shape": model.layers[0].attributes}.items():
        with pytest.raises(pzkm.PzkmError, match=f"cnn.pzkm: .*did you mean '{name}'") as caught:
            collection[name[1:]]
        assert isinstance(caught.value, KeyError)


def test_subgraphs_share_the_tensors_that_they_capture(tmp_path):
    model = opened(with_subgraphs(), tmp_path)
    branch = model.layers["if"].attributes["then_branch"]
    assert branch.layers[0].inputs == (model.tensors["x"], model.tensors["w"])
    assert model.tensors["w"].consumers == (branch.layers[0],)
    assert branch.outputs[0].producer.name == "sum_node"
    assert model.weights["sparse"].nonzero()[0].tolist() == [1, 299]


def test_attributes_of_every_kind_and_types_other_than_tensors(tmp_path):
    plain = {"f": 0.5, "i": -3, "s": "名", "floats": [1.5], "ints": [1, 2], "strings": ["a", "b"]}
    kind, tensor = helper.make_tensor_type_proto(TensorProto.INT8, ["n", None]), numpy_helper.from_array(np.eye(20))
    node = helper.make_node("Own", ["", "items"], ["y"], domain="own", t=tensor, tensors=[tensor], tp=kind, **plain)
    model = opened(
        model_of([node], [helper.make_tensor_sequence_value_info("items", TensorProto.INT64, None)]), tmp_path
    )
    attributes = dict(model.layers[0].attributes)
    np.testing.assert_equal([attributes.pop("t"), *attributes.pop("tensors")], [np.eye(20)] * 2)
    assert attributes == plain | {"tp": "int8[n,?]"}
    omitted, items = model.layers[0].inputs
    assert (omitted, items.type, items.dtype, model.tensors["y"].shape) == (None, "sequence<int64>", None, None)


def test_reading_imports_neither_onnx_nor_ml_dtypes(cnn_pzkm):
    code = """
import os, sys, pzkm, pzkm._cli
path = sys.argv[1]
pzkm.convert(path, path + ".onnx"), pzkm.convert(path + ".onnx", path), pzkm.info(path), pzkm.dump(path, path + ".json")
assert "numpy" not in sys.modules
pzkm.open(path).weights["fc.weight"]
assert not {"onnx", "ml_dtypes"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code, cnn_pzkm], check=True)


def test_a_list_that_was_read_in_part_says_that_the_model_is_closed(cnn_pzkm):
    with pzkm.open(cnn_pzkm) as model:
        first = model.layers[0]
        assert model.tensors[0].name == "image"
        with pytest.raises(IndexError, match="no layer 10: the graph has 10"):
            model.layers[10]
    for use in (lambda: model.layers[1], lambda: first.outputs, lambda: list(model.tensors)):
        with pytest.raises(pzkm.PzkmError, match="closed"):
            use()
