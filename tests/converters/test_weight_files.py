import numpy as np
import pytest
import safetensors
from models import every_type, model_of, saved, through, weights_only, with_subgraphs
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

import pzkm
from pzkm.converters.weights import npz


@pytest.mark.parametrize(("suffix", "load"), [(".safetensors", load_file), (".NPZ", np.load)])
def test_weights_are_written(tmp_path, suffix, load):
    arrays = {
        "file": np.int8([1, 2, 3]),
        "/层/w:0": np.arange(6e5).reshape(3, -1),
        "s": np.float32(2),
        "e": np.ones((0, 2)),
    }
    loaded = load(through(saved(weights_only(**arrays), tmp_path / "m.onnx"), ".pzkm", suffix, compress=True))
    assert set(loaded) == set(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)
    assert load(through(saved(with_subgraphs(), tmp_path / "m.onnx"), suffix))["sparse"][[0, 1, 299]].tolist() == [
        0,
        5,
        7,
    ]


def test_types_that_numpy_lacks_are_widened_with_a_warning(tmp_path):
    arrays = every_type(2001)
    with pytest.warns(pzkm.PzkmWarning, match="written as"):
        loaded = np.load(through(saved(weights_only(**arrays), tmp_path / "m.onnx"), ".npz"))
    assert {name: loaded[name].tolist() for name in loaded} == {name: a.tolist() for name, a in arrays.items()}


def test_safetensors_keeps_bfloat16_and_refuses_strings(tmp_path):
    arrays = every_type(4)
    path = through(saved(weights_only(w=arrays["bfloat16"]), tmp_path / "m.onnx"), ".safetensors")
    assert safetensors.deserialize(path.read_bytes()) == [
        ("w", {"dtype": "BF16", "shape": [4], "data": arrays["bfloat16"].tobytes()})
    ]
    with pytest.raises(pzkm.PzkmError, match=r"'words' is of type string.*\.npz"):
        through(saved(weights_only(words=arrays["string"]), tmp_path / "m.onnx"), ".safetensors")


@pytest.mark.parametrize(
    ("name", "dtype"), [("float8_e4m3fnuz", "F8_E4M3FNUZ"), ("float8_e5m2fnuz", "F8_E5M2FNUZ"), ("float4_e2m1fn", "F4")]
)
def test_safetensors_keeps_narrow_floats(tmp_path, name, dtype):
    model = weights_only(w=every_type(6)[name].reshape(3, 2))
    path = through(saved(model, tmp_path / "m.onnx"), ".safetensors")
    data = model.graph.initializer[0].raw_data
    assert safetensors.deserialize(path.read_bytes()) == [("w", {"dtype": dtype, "shape": [3, 2], "data": data})]


def test_four_bit_floats_that_do_not_pair_up_are_widened(tmp_path):
    with pytest.warns(pzkm.PzkmWarning, match="written as float32"):
        path = through(saved(weights_only(w=every_type(3)["float4_e2m1fn"]), tmp_path / "m.onnx"), ".safetensors")
    assert load_file(path)["w"].tolist() == [1, 2, 4]


def test_a_name_that_ends_in_npy_is_its_own_array(tmp_path):
    path = through(saved(weights_only(**{"w": [1], "w.npy": [2]}), tmp_path / "m.onnx"), ".npz")
    for loaded in (np.load(path), npz.read(path)):
        assert {name: loaded[name].tolist() for name in loaded} == {"w": [1], "w.npy": [2]}
    with pytest.raises(pzkm.PzkmError, match="rename one"):
        through(saved(weights_only(**{"w.npy": [1], "w.npy.npy": [2]}), tmp_path / "m.onnx"), ".npz")


def test_a_name_that_would_leave_the_archive_is_refused(tmp_path):
    with pytest.raises(pzkm.PzkmError, match="cannot be a name"):
        through(saved(weights_only(**{"../x": [1]}), tmp_path / "m.onnx"), ".npz")


def test_weights_that_are_left_out_are_named(tmp_path):
    node = helper.make_node("Constant", [], ["table"], value=numpy_helper.from_array(np.ones(500)))
    with pytest.warns(pzkm.PzkmWarning, match="not tensor 'table'"):
        through(saved(model_of([node]), tmp_path / "m.onnx"), ".npz")
