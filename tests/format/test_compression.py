import io

import ml_dtypes
import numpy as np
import pytest
from crafted import flipped, segment_of
from hypothesis import given
from hypothesis import strategies as st
from models import every_type, saved, through, weights_only

import pzkm
from pzkm._format import planes
from pzkm._format.codecs import Filter

WEIGHTS = np.random.default_rng(0).standard_normal(700_001, np.float32) / 20


def ratio(folder, array):
    source = saved(weights_only(w=array), folder / "m.onnx")
    assert through(source, ".pzkm", ".onnx", compress=True).read_bytes() == source.read_bytes()
    assert pzkm.open(folder / "step0.pzkm").weights["w"].tobytes() == array.tobytes()
    return (folder / "step0.pzkm").stat().st_size / source.stat().st_size


def test_floats_shrink(tmp_path):
    halved = WEIGHTS.astype(ml_dtypes.bfloat16)
    assert ratio(tmp_path, WEIGHTS) < 0.85
    assert ratio(tmp_path, halved) < 0.68
    assert ratio(tmp_path, halved.astype(np.float32)) < 0.4
    assert ratio(tmp_path, WEIGHTS.astype(np.float16).astype(np.float32)) < 0.5
    assert ratio(tmp_path, np.zeros_like(WEIGHTS)) < 0.01


@pytest.mark.parametrize("size", [1024, 1025, 2**20 + 1])
def test_noise_is_no_larger_than_without_compression(tmp_path, size):
    noise = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    source = saved(weights_only(a=noise, b=~noise), tmp_path / "m.onnx")
    assert through(source, ".pzkm", compress=True).stat().st_size == through(source, ".pzkm").stat().st_size


def test_every_element_type(tmp_path):
    source = saved(weights_only(**every_type(9001)), tmp_path / "m.onnx")
    assert through(source, ".pzkm", ".onnx", compress=True).read_bytes() == source.read_bytes()


@given(
    st.binary(min_size=1, max_size=64),
    st.integers(1, 400),
    st.sampled_from([1, 2, 4, 8]),
    st.integers(0, 3),
    st.booleans(),
)
def test_any_chunk_decodes_to_itself(pattern, repeats, width, filter, thorough):
    data = pattern * repeats
    stored = planes.encode(data, planes.Method(width, filter, thorough))
    (chunk,) = planes.split(io.BytesIO(stored).read, len(data), Filter.DELTA)
    assert planes.decode(*chunk) == data


def test_a_difference_that_the_delta_filter_cannot_hold():
    data = np.int16([1, 1 - 2**15, 0, 7]).tobytes()
    stored = planes.encode(data, planes.Method(2, Filter.DELTA))
    assert planes.decode(*next(planes.split(io.BytesIO(stored).read, 8, Filter.DELTA))) == data


def test_one_tensor_is_read_without_the_others(tmp_path):
    path = through(saved(weights_only(a=WEIGHTS, b=-WEIGHTS), tmp_path / "m.onnx"), ".pzkm", compress=True)
    model = pzkm.open(flipped(path, segment_of(path, "a").offset + 5000))
    np.testing.assert_array_equal(model.weights["b"], -WEIGHTS)
    with pytest.raises(pzkm.PzkmError, match="tensor 'a' is damaged"):
        model.weights["a"]
