import struct

import numpy as np
import pytest
from crafted import altered, flipped, resealed, segment_of
from models import saved, through, weights_only

import pzkm

USES = {
    "onnx": lambda path: through(path, ".onnx"),
    "external data": lambda path: through(path, ".onnx", external_data=True),
    "pzkm": lambda path: pzkm.convert(path, path, compress=True),
    "json": lambda path: pzkm.dump(path, path.with_suffix(".json"), weights=True),
    "npz": lambda path: through(path, ".npz"),
    "safetensors": lambda path: through(path, ".safetensors"),
    "to_onnx": pzkm.to_onnx,
    "open": lambda path: pzkm.open(path, verify=True),
    "session": pzkm.session,
    "edit": lambda path: pzkm.edit(path, path, []),
    "extract": lambda path: pzkm.extract(path, path),
    "optimize": lambda path: pzkm.optimize(path, path),
}


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("use", USES)
def test_every_use_of_a_damaged_weight_names_it_and_writes_nothing(cnn_pzkm, use, compress):
    pzkm.convert(cnn_pzkm, cnn_pzkm, compress)
    flipped(cnn_pzkm, segment_of(cnn_pzkm, "conv2.weight").offset + 9000)
    before = {path: path.read_bytes() for path in cnn_pzkm.parent.iterdir()}
    with pytest.raises(pzkm.PzkmError, match=r"cnn\.pzkm: tensor 'conv2\.weight' is damaged"):
        USES[use](cnn_pzkm)
    assert {path: path.read_bytes() for path in cnn_pzkm.parent.iterdir()} == before


def test_looking_at_the_graph_reads_no_weight(cnn_pzkm):
    flipped(cnn_pzkm, segment_of(cnn_pzkm, "conv2.weight").offset)
    assert pzkm.info(cnn_pzkm)["layers"] == len(pzkm.open(cnn_pzkm).layers) == 10
    pzkm.dump(cnn_pzkm, cnn_pzkm.with_suffix(".json"))


@pytest.mark.slow
@pytest.mark.parametrize("compress", [False, True])
def test_verify_notices_a_flip_in_any_byte(tmp_path, compress, monkeypatch):
    monkeypatch.setattr("pzkm._verify._graph_findings", lambda opened: ())
    source = saved(weights_only(a=np.arange(257, dtype=np.float32), b=np.ones(1025, np.uint8)), tmp_path / "m.onnx")
    path = through(source, ".pzkm", compress=compress)
    assert pzkm.verify(path) == []
    for offset in range(path.stat().st_size):
        assert any(finding.severity == "error" for finding in pzkm.verify(flipped(path, offset))), offset
        flipped(path, offset)


def test_a_newer_file_is_refused_by_name(cnn_pzkm):
    data = bytearray(cnn_pzkm.read_bytes())
    struct.pack_into("<H", data, 18, 7)
    cnn_pzkm.write_bytes(resealed(data))
    assert pzkm.info(cnn_pzkm)["format_version"] == "1.7"
    altered(cnn_pzkm, lambda model: setattr(model, "required_features", ["holograms"]))
    for read in (pzkm.open, pzkm.info):
        with pytest.raises(pzkm.PzkmError, match=r"'holograms'.*upgrade"):
            read(cnn_pzkm)
    struct.pack_into("<H", data, 16, 2)
    cnn_pzkm.write_bytes(resealed(data))
    with pytest.raises(pzkm.PzkmError, match=r"version 2\.7.*upgrade"):
        pzkm.open(cnn_pzkm)
