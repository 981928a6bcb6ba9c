"""Everything that stands for a model: a ModelProto, bytes, an open model, and ONNX's text forms."""

import io
import json
import urllib.request

import numpy as np
import onnx
import pytest
from models import model_of, saved, small_cnn
from onnx import helper, numpy_helper

import pzkm

FEEDS = {"image": np.ones((1, 3, 32, 32), np.float32)}
KINDS = {
    "proto": lambda path: small_cnn(),
    "onnx bytes": lambda path: small_cnn().SerializeToString(),
    "pzkm bytes": lambda path: bytearray(path.read_bytes()),
    "open pzkm": pzkm.open,
    "open onnx": lambda path: pzkm.open(path.with_suffix(".onnx")),
    "open bytes": lambda path: pzkm.open(path.read_bytes()),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_function_takes_it(cnn_pzkm, cnn_onnx, tmp_path, kind):
    model, out = KINDS[kind](cnn_pzkm), tmp_path / "out.onnx"
    pzkm.convert(model, out)
    assert out.read_bytes() == cnn_onnx.read_bytes()
    assert pzkm.to_onnx(model) == small_cnn()
    assert pzkm.info(model)["parameters"] == 5482
    assert pzkm.verify(model) == [] and pzkm.diff(model, cnn_onnx) == []
    pzkm.dump(model, stream := io.StringIO())
    assert json.loads(stream.getvalue())["layer_num"] == 10
    with pzkm.open(model) as opened:
        np.testing.assert_equal(opened.weights["fc.weight"], pzkm.open(cnn_pzkm).weights["fc.weight"])
    expected = pzkm.run(cnn_onnx, FEEDS)["probs"]
    np.testing.assert_equal(pzkm.session(model).run(None, FEEDS)[0], expected)
    np.savez(tmp_path / "out.npz")
    np.testing.assert_equal(pzkm.run(model, FEEDS, tmp_path / "out.npz")["probs"], expected)
    assert pzkm.compare(model, cnn_onnx)["first"] is None
    assert pzkm.profile(model, run=False)["macs"] == pzkm.profile(cnn_onnx, run=False)["macs"] > 0
    assert pzkm.quantize(model, out)["error"] < 0.1
    assert pzkm.optimize(model, out).total.nodes_after < 10
    pzkm.edit(model, out, batch=2)
    assert pzkm.info(out)["inputs"][0]["shape"][0] == 2
    pzkm.extract(model, out, outputs=["relu2_out"])
    assert [port["name"] for port in pzkm.info(out)["outputs"]] == ["relu2_out"]
    for _ in range(2):
        assert len(pzkm.split(model, tmp_path / "parts", parts=2)["parts"]) == 2
    after = model_of([helper.make_node("Neg", ["probs"], ["y"])], [("probs", [1, 10])], [("y", [1, 10])])
    pzkm.merge([model, after], out)
    np.testing.assert_allclose(pzkm.run(out, FEEDS)["y"], -expected, atol=1e-6)
    for edit in (False, True):
        with pzkm.view(model, port=0, browser=False, block=False, edit=edit) as viewer:
            assert pzkm.info(urllib.request.urlopen(f"{viewer.url}model.pzkm").read())["layers"] == 10
    with pytest.raises(pzkm.PzkmError, match="nowhere"):
        pzkm.extract(model, out, outputs=["nowhere"])
    assert kind != "proto" or model == small_cnn()


def test_an_open_model_stays_the_one_that_was_opened(cnn_pzkm):
    with pzkm.open(cnn_pzkm) as model:
        pzkm.extract(cnn_pzkm, cnn_pzkm, outputs=["relu2_out"])
        assert pzkm.to_onnx(model) == small_cnn()
        assert pzkm.run(model, FEEDS)["probs"].sum() == pytest.approx(1)
    with pytest.raises(pzkm.PzkmError, match="closed"):
        pzkm.info(model)


@pytest.mark.parametrize(
    ("model", "cause"),
    [(None, "not NoneType"), (small_cnn().graph, "not GraphProto"), (b"", "empty"), (b"GGUF", "GGUF")],
)
def test_something_else_is_refused(model, cause):
    for use in (pzkm.info, pzkm.open, pzkm.session):
        with pytest.raises(pzkm.PzkmError, match=cause):
            use(model)


def test_a_model_in_memory_does_not_look_for_data_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_cnn(), "m.onnx", save_as_external_data=True)
    with pytest.raises(pzkm.PzkmError, match="in memory has no folder"):
        pzkm.to_onnx(onnx.load("m.onnx", load_external_data=False))


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["m.textproto", "m.onnxtxt", "m.json"])
def test_what_onnx_reads_as_text(tmp_path, name, encoding):
    onnx.save(small_cnn(), tmp_path / name)
    expected, text = onnx.load(tmp_path / name), (tmp_path / name).read_text("utf-8")
    (tmp_path / "renamed").write_text(text, encoding, newline="\r\n")
    assert pzkm.to_onnx(tmp_path / "renamed") == expected
    (tmp_path / "cut").write_text(text[:700], encoding)
    with pytest.raises(pzkm.PzkmError, match=r"cut: .*(onnx cannot read|invalid JSON)"):
        pzkm.info(tmp_path / "cut")


def test_text_with_comments_and_external_data(tmp_path):
    onnx.save(small_cnn(), tmp_path / "m.textproto", save_as_external_data=True)
    (tmp_path / "m.textproto").write_text("# A comment\n\n" + (tmp_path / "m.textproto").read_text())
    assert pzkm.to_onnx(tmp_path / "m.textproto") == onnx.load(tmp_path / "m.textproto")
    assert pzkm.info(b"# no header\ng (float[2] x) => (float[2] y) {y = Relu(x)}")["operators"] == {"Relu": 1}


def test_packed_weights_count_as_the_parameters_that_they_hold(tmp_path):
    arrays = {"w": np.zeros((8, 2, 16), np.uint8), "scales": np.ones(16, np.float32), "zeros": np.zeros(8, np.uint8)}
    sizes = {"K": 64, "N": 8, "bits": 4, "block_size": 32}
    node = helper.make_node("MatMulNBits", ["x", *arrays], ["y"], domain="com.microsoft", **sizes)
    weights = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    found = pzkm.info(saved(model_of([node], [("x", [1, 64])], [("y", [1, 8])], weights), tmp_path / "m.onnx"))
    assert (found["parameters"], found["weight_bytes"]) == (64 * 8, 256 + 64 + 8)
