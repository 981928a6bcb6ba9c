import json
import os
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from models import CASES, big_model, saved, small_cnn, through, weights_only
from tools import cli, peak_mib

import pzkm

ROUND_TRIPS = [
    p.parent.name for p in sorted(CASES.glob("*/case.json")) if json.loads(p.read_text())["kind"] == "roundtrip"
]
REFUSED = {"ext_bad_checksum": "checksum", "ext_missing_file": r"'absent\.bin' is missing"}


def outputs(path, inputs):
    return onnxruntime.InferenceSession(path).run(None, dict(np.load(inputs)))


def places(path):
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    return {tensor.name: {entry.key: entry.value for entry in tensor.external_data} for tensor in tensors}


def pointing_at(location, folder):
    model = weights_only(w=np.zeros(4, np.float32))
    model.graph.initializer[0].ClearField("raw_data")
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    model.graph.initializer[0].external_data.add(key="location", value=location)
    folder.mkdir(exist_ok=True)
    return saved(model, folder / "m.onnx")


@pytest.mark.parametrize("name", sorted(set(ROUND_TRIPS) - set(REFUSED)))
def test_a_case_runs_the_same_once_its_folder_is_gone(tmp_path, name):
    case = shutil.copytree(CASES / name, tmp_path / "case")
    pzkm.convert(case / "model.onnx", tmp_path / "m.pzkm")
    shutil.rmtree(case)
    back, inputs = through(tmp_path / "m.pzkm", ".onnx"), CASES / name / "inputs.npz"
    expected = outputs(CASES / name / "model.onnx", inputs)
    np.testing.assert_equal(outputs(back, inputs), expected)
    np.testing.assert_equal(list(pzkm.run(tmp_path / "m.pzkm", inputs).values()), expected)
    if not name.startswith("ext_"):
        assert back.read_bytes() == (CASES / name / "model.onnx").read_bytes()


@pytest.mark.parametrize("name", REFUSED)
def test_bad_data_is_refused_but_the_graph_still_shows(tmp_path, name):
    with pytest.raises(pzkm.PzkmError, match=REFUSED[name]):
        pzkm.convert(CASES / name / "model.onnx", tmp_path / "m.pzkm")
    assert not list(tmp_path.iterdir())
    assert pzkm.info(CASES / name / "model.onnx")["layers"]
    pzkm.dump(CASES / name / "model.onnx", tmp_path / "m.json")
    assert json.loads((tmp_path / "m.json").read_text())["layer_buffer"]


def test_saving_in_place_keeps_the_weights_and_never_grows_the_data(tmp_path):
    case = shutil.copytree(CASES / "ext_resave_in_place", tmp_path / "case")
    model, data = case / "model.onnx", case / "model.onnx.data"
    expected, names = outputs(model, case / "inputs.npz"), sorted(case.iterdir())
    for _ in range(2):
        size = data.stat().st_size
        pzkm.convert(model, model)
        assert data.stat().st_size <= size
        np.testing.assert_equal(outputs(model, case / "inputs.npz"), expected)
    assert sorted(case.iterdir()) == names


def test_external_data_is_aligned_replaced_and_holds_tied_weights_once(tmp_path):
    values = np.arange(1001, dtype=np.float32)
    source = saved(weights_only(a=values, tied=values, b=-values, small=values[:3]), tmp_path / "m.onnx")
    (tmp_path / "输出.onnx.data").write_bytes(b"old" * 100_000)
    pzkm.convert(source, tmp_path / "输出.onnx", external_data=True)
    found = places(tmp_path / "输出.onnx")
    assert [found[name].get("offset") for name in found] == ["0", "0", "4096", None]
    assert (tmp_path / "输出.onnx.data").stat().st_size == 4096 + values.nbytes
    np.testing.assert_equal(onnx.numpy_helper.to_array(onnx.load(tmp_path / "输出.onnx").graph.initializer[2]), -values)


def test_a_hugging_face_cache_works(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "abc" / "onnx"
    blobs.mkdir(), snapshot.mkdir(parents=True)
    onnx.save(small_cnn(), blobs / "m.onnx", save_as_external_data=True, location="m.onnx_data")
    for name, blob in (("m.onnx", "1111"), ("m.onnx_data", "2222")):
        (blobs / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    pzkm.convert(snapshot / "m.onnx", tmp_path / "m.pzkm")
    assert pzkm.to_onnx(tmp_path / "m.pzkm").graph.initializer[0].raw_data == small_cnn().graph.initializer[0].raw_data
    assert pzkm.run(snapshot / "m.onnx", {"image": np.ones((1, 3, 32, 32), np.float32)})["probs"].sum() > 0.99


@pytest.mark.parametrize(
    "location", ["../secret", "a/../../secret", "..\\secret", "{}", "C:\\secret", "link", "up/secret"]
)
def test_a_location_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "secret").write_bytes(bytes(16))
    source = pointing_at(location.format(tmp_path / "secret"), tmp_path / "model")
    (tmp_path / "model" / "link").symlink_to("../secret")
    (tmp_path / "model" / "up").symlink_to("..")
    with pytest.raises(pzkm.PzkmError, match="is refused"):
        pzkm.convert(source, tmp_path / "m.pzkm")


def test_a_short_data_file_is_named(tmp_path):
    (tmp_path / "w.bin").write_bytes(bytes(15))
    with pytest.raises(pzkm.PzkmError, match=r"'w\.bin' is truncated"):
        pzkm.convert(pointing_at("w.bin", tmp_path), tmp_path / "m.pzkm")


@pytest.mark.slow
def test_memory_does_not_grow_with_the_weights(tmp_path):
    source = big_model(tmp_path / "m.onnx", 2, 128)
    steps = [("a.pzkm",), ("b.json",), ("c.pzkm", "--compress"), ("d.onnx",), ("e.safetensors",)]
    for name, *options in steps:
        assert peak_mib("convert", source, source := tmp_path / name, *options) < 100
    assert peak_mib("verify", tmp_path / "a.pzkm") < 150


def test_above_the_limit_of_protobuf_weights_go_to_a_data_file(cnn_pzkm, monkeypatch):
    monkeypatch.setattr("pzkm.converters.onnx.writer.MAX_MESSAGE", 10_000)
    with pytest.warns(pzkm.PzkmWarning, match="2 GiB"):
        back = through(cnn_pzkm, ".onnx")
    assert places(back)["conv2.weight"]["location"] == f"{back.name}.data"
    onnx.checker.check_model(back)


def test_no_output_replaces_the_data_of_its_source(tmp_path):
    source, data = tmp_path / "m.onnx", tmp_path / "m.safetensors"
    onnx.save(small_cnn(), source, save_as_external_data=True, location=data.name)
    before = data.read_bytes()
    for write in (pzkm.convert, pzkm.dump, pzkm.optimize):
        with pytest.raises(pzkm.PzkmError, match="holds the source's weights"):
            write(source, data)
    assert data.read_bytes() == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_saving_over_a_link_to_the_source_is_not_saving_in_place(tmp_path, link):
    onnx.save(small_cnn(), tmp_path / "v1.onnx", save_as_external_data=True, location="m.onnx.data")
    link(tmp_path / "v1.onnx", tmp_path / "m.onnx")
    with pytest.raises(pzkm.PzkmError, match="holds the source's weights"):
        pzkm.convert(tmp_path / "v1.onnx", tmp_path / "m.onnx")


def test_a_data_file_that_is_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "w.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(pzkm.PzkmError, match="git lfs pull"):
        pzkm.convert(pointing_at("w.bin", tmp_path), tmp_path / "m.pzkm")


def test_many_typed_tensors_are_streamed_too(tmp_path):
    values = np.full(4000, 1.5, np.float16)
    model = weights_only()
    model.graph.initializer.extend([onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT16, [4000], values)] * 3000)
    assert peak_mib("info", saved(model, tmp_path / "m.onnx")) < 50


def test_a_data_file_is_found_in_a_locale_that_cannot_spell_its_name(tmp_path):
    source = pointing_at("权重.bin", tmp_path)
    (tmp_path / "权重.bin").write_bytes(bytes(16))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = cli("convert", source, tmp_path / "m.pzkm", env=os.environ | ascii_only)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("shared", [["m.onnx", "m.onnx_data"], ["m.onnx_data"], ["m.onnx"]])
def test_a_hugging_face_cache_with_its_shared_store_works(tmp_path, shared):
    hub = pytest.importorskip("huggingface_hub.utils._shared_blobs")
    repository = tmp_path / "hub" / "models--org--name"
    blobs, snapshot = repository / "blobs", repository / "snapshots" / "abc" / "onnx"
    blobs.mkdir(parents=True), snapshot.mkdir(parents=True)
    onnx.save(small_cnn(), tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx_data")
    for name, digit in (("m.onnx", "1"), ("m.onnx_data", "2")):
        blob = (tmp_path / name).rename(blobs / (digit * 40))
        (snapshot / name).symlink_to(f"../../../blobs/{blob.name}")
        if name in shared:
            entry = {"blob_path": str(blob), "xet_hash": digit * 64, "expected_size": blob.stat().st_size}
            assert hub.publish_blob_to_shared_store(cache_dir=tmp_path / "hub", **entry) and blob.is_symlink()
    assert pzkm.diff(snapshot / "m.onnx", small_cnn()) == []
    assert pzkm.run(snapshot / "m.onnx", {"image": np.ones((1, 3, 32, 32), np.float32)})["probs"].sum() > 0.99

    (tmp_path / "outside").write_bytes(blob.read_bytes())
    blob.unlink(), blob.symlink_to(tmp_path / "outside")
    with pytest.raises(pzkm.PzkmError, match="is refused"):
        pzkm.to_onnx(snapshot / "m.onnx")


@pytest.mark.skipif(os.name != "posix", reason="needs permissions")
@pytest.mark.parametrize(("model", "data", "expected"), [(0o600, 0o644, 0o600), (0o644, 0o600, 0o600), (0o444,) * 3])
def test_a_new_data_file_is_as_private_as_what_it_succeeds(tmp_path, model, data, expected):
    source = tmp_path / "m.onnx"
    onnx.save(small_cnn(), source, save_as_external_data=True, location="weights.bin")
    source.chmod(model), (tmp_path / "weights.bin").chmod(data)
    pzkm.convert(source, source)
    assert [path.stat().st_mode & 0o777 for path in (source, tmp_path / "m.onnx.data")] == [model, expected]
