"""What format 1.1 adds: packed lists, the INTEGERS codec, and transposed weights stored once."""

import filecmp
import gzip
import io
import json
import tracemalloc

import numpy as np
import pytest
from crafted import altered, flipped, segment_of, stored_records
from hypothesis import given, settings
from hypothesis import strategies as st
from models import compact_cases, every_type, forest, model_of, saved, through, weights_only
from onnx import helper

import pzkm
from pzkm._core.blobs import in_memory
from pzkm._format import transposed
from pzkm.converters.formats import open_any

RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.standard_normal((300, 70), np.float32)


def compressed(model, folder):
    """Return the compressed file, which is shown to be sound and to give the model back, and its features."""
    source = saved(model, folder / "m.onnx")
    pzkm.convert(source, path := folder / "m.pzkm", compress=True)
    assert through(path, ".onnx").read_bytes() == source.read_bytes()
    features = list(stored_records(path).required_features)
    assert pzkm.info(path)["format_version"] == ("1.1" if features else "1.0")
    return path, features


def test_a_forest_is_smaller_than_gzip_makes_it(tmp_path):
    path, features = compressed(model := forest(40), tmp_path)
    assert features == ["packed_lists"] and pzkm.info(path)["compressed"]
    assert path.stat().st_size < 0.9 * len(gzip.compress(model.SerializeToString()))
    assert pzkm.verify(path) == []
    attributes = pzkm.open(path).layers[0].attributes
    for attribute in model.graph.node[0].attribute:
        value = helper.get_attribute_value(attribute)
        assert attributes[attribute.name] == ([v.decode() for v in value] if attribute.strings else value)


@pytest.mark.parametrize("name", compact_cases())
def test_only_a_compressed_file_needs_a_feature_and_none_passes_to_a_copy(tmp_path, name):
    model, wanted = compact_cases()[name]
    path, features = compressed(model, tmp_path)
    assert features == wanted
    plain = through(tmp_path / "m.onnx", ".pzkm").read_bytes()
    assert plain[16:20] == b"\1\0\0\0" and path.stat().st_size < 0.6 * len(plain)
    dumps = [io.StringIO(), io.StringIO()]
    pzkm.dump(path, dumps[0], weights=True)
    pzkm.dump(copy := through(path, ".pzkm"), dumps[1], weights=True)
    assert dumps[0].getvalue() == dumps[1].getvalue() and "required_features" not in json.loads(dumps[0].getvalue())
    assert not stored_records(copy).required_features and copy.stat().st_size == len(plain)
    assert through(path, ".pzkm", compress=True).read_bytes() == path.read_bytes()


def test_a_file_that_would_hardly_gain_stays_in_format_1_0(tmp_path):
    model = weights_only(w=RANDOM.standard_normal(2**20, np.float32), positions=np.arange(512), few=np.arange(100))
    assert compressed(model, tmp_path)[1] == []


LISTS = st.one_of(
    st.lists(st.sampled_from([0, 1, -1, 2**63 - 1, -(2**63)]) | st.integers(-300, 300), min_size=1),
    st.lists(st.floats(width=32), min_size=1),
    st.lists(st.binary(max_size=5) | st.just(b"BRANCH_LEQ"), min_size=1),
)


@settings(max_examples=50)
@given(items=LISTS, repeats=st.sampled_from([1, 70, 400]))
def test_any_list_returns(tmp_path, items, repeats):
    compressed(model_of([helper.make_node("Own", [], [], domain="own", a=items * repeats)]), tmp_path)


def test_lists_that_shrink_too_far_for_the_limit_on_expansion_still_open(tmp_path, monkeypatch):
    monkeypatch.setattr("pzkm.schema.limits.max_expanded", lambda length: 2**12 + 64 * length)
    path, _ = compressed(model_of([helper.make_node("Own", [], [], a=[0] * 10**5, b=["leaf"] * 10**5)]), tmp_path)
    assert path.stat().st_size == pytest.approx((8 + 4 + 4 + 4) * 10**5 / 64, rel=0.02)


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
def test_small_integers_take_about_their_entropy(tmp_path, dtype):
    path, features = compressed(weights_only(w=RANDOM.integers(-8, 8, 300_000).astype(dtype)), tmp_path)
    assert features == ["integers_codec"] and path.stat().st_size < 300_000 * 0.53


def test_a_transpose_of_any_whole_byte_type_is_stored_once(tmp_path):
    types = [
        array.dtype for array in every_type(1).values() if array.dtype.kind in "fiuc" or "bfloat" in str(array.dtype)
    ]
    arrays = {str(dtype): np.frombuffer(RANDOM.bytes(2600 * dtype.itemsize), dtype).reshape(65, 40) for dtype in types}
    arrays |= {f"{name}.T": array.T[None] for name, array in arrays.items()}
    path, _ = compressed(weights_only(**arrays), tmp_path)
    with pzkm.open(path, verify=True) as model:
        for name, array in arrays.items():
            assert segment_of(path, name) == segment_of(path, name.removesuffix(".T"))
            assert model.weights[name].tobytes() == array.tobytes()


def test_what_only_looks_like_a_transpose_is_kept(tmp_path):
    nearly, square = MATRIX.T.copy(), MATRIX[:70]
    nearly[-1, 150] += 1
    model = weights_only(a=MATRIX, b=nearly, c=MATRIX.reshape(70, 300), symmetric=square + square.T)
    assert compressed(model, tmp_path)[1] == []


def test_damage_is_noticed_through_a_transpose(tmp_path):
    path, _ = compressed(weights_only(a=MATRIX, b=MATRIX.T), tmp_path)
    with pytest.raises(pzkm.PzkmError, match="tensor 'b' is damaged"):
        pzkm.open(flipped(path, segment_of(path, "a").offset + 500)).weights["b"]
    assert any("'a' (and so tensor 'b') is damaged" in finding.message for finding in pzkm.verify(path))


def test_a_feature_must_be_listed(tmp_path):
    path, _ = compressed(weights_only(a=MATRIX, b=MATRIX.T), tmp_path)
    altered(path, lambda model: setattr(model, "required_features", ()))
    assert "'transposed_segments' without listing it" in pzkm.verify(path)[0].message


@given(rows=st.integers(1, 40), columns=st.integers(1, 40), band=st.integers(1, 700), data=st.data())
def test_any_range_of_a_transpose_is_right_for_any_band(rows, columns, band, data):
    matrix = np.arange(rows * columns, dtype="<u2").reshape(rows, columns)
    wanted = matrix.T.tobytes()
    offset, length = data.draw(st.integers(0, len(wanted))), data.draw(st.integers(0, len(wanted)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transposed, "_BAND", band)
        blob = transposed.Transposed(in_memory(matrix.tobytes()), transposed.Matrix(rows, columns, 2))
        assert blob.read() == wanted
        assert blob.read_range(offset, length) == wanted[offset : offset + length]


def test_a_range_of_a_compressed_weight_needs_only_its_own_chunks(tmp_path):
    data = np.arange(3 * 2**20 + 5).astype(np.uint8) % 7
    path, _ = compressed(weights_only(w=data), tmp_path)
    with open_any(flipped(path, segment_of(path, "w").offset + 12)) as opened:
        (blob,) = opened.contents().blobs
        for offset, length in ((2**20, 1), (2**21 - 3, 2**20 + 4), (3 * 2**20, 99), (len(data), 1), (2**20, 0)):
            assert blob.read_range(offset, length) == data[offset : offset + length].tobytes()
        with pytest.raises(pzkm.PzkmError, match="tensor 'w' is damaged"):
            blob.read_range(0, len(data))


@pytest.mark.slow
def test_memory_does_not_grow_with_a_transposed_weight(tmp_path, monkeypatch):
    monkeypatch.setattr("pzkm._core.parallel._MAX_WORKERS", 2)
    matrix = np.zeros((20_000, 1000), np.float32)
    matrix[::7] = np.arange(1000)
    source, path = saved(weights_only(a=matrix, b=matrix.T), tmp_path / "m.onnx"), tmp_path / "m.pzkm"
    tracemalloc.start()
    try:
        pzkm.convert(source, path, compress=True)
        pzkm.convert(path, tmp_path / "back.onnx")
        assert tracemalloc.get_traced_memory()[1] < 0.6 * matrix.nbytes
    finally:
        tracemalloc.stop()
    assert len(stored_records(path).transposes) == 1
    assert filecmp.cmp(tmp_path / "back.onnx", source, shallow=False)
