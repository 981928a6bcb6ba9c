"""Files that a release wrote. They are never regenerated: a new format version adds a folder."""

import json

import onnx
import pytest
from deployments import files_in
from models import ROOT

import pzkm

GOLDEN = sorted((ROOT / "tests" / "golden").glob("1.[01]/*.pzkm"))
BUNDLES = ROOT / "tests" / "golden" / "1.2"


def test_they_are_all_there():
    assert {path.stem for path in GOLDEN if path.parent.name == "1.0"} == {"plain", "compressed", "subgraphs"}
    assert {path.stem for path in GOLDEN if path.parent.name == "1.1"} == {
        "forest",
        "small_tensors",
        "integers",
        "transposed",
    }


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_golden_file_and_its_dump_open_whole(path, tmp_path):
    assert [finding for finding in pzkm.verify(path) if finding.severity == "error"] == []
    pzkm.dump(path, tmp_path / "now.json", weights=True)
    assert json.loads((tmp_path / "now.json").read_bytes()) == json.loads(path.with_suffix(".json").read_bytes())
    original = onnx.load(path.with_suffix(".onnx"))
    for source in (path, path.with_suffix(".json")):
        pzkm.convert(source, tmp_path / "back.onnx")
        assert (tmp_path / "back.onnx").read_bytes() == path.with_suffix(".onnx").read_bytes()
    with pzkm.open(path, verify=True) as model:
        assert (model.author, model.created.year) == ("pzkm 测试", 2026)
        for tensor in original.graph.initializer:
            assert model.weights[tensor.name].tolist() == onnx.numpy_helper.to_array(tensor).tolist()


@pytest.mark.parametrize("name", ["plain.pzkm", "compressed.pzkm"])
def test_a_golden_bundle_opens_whole(name, tmp_path):
    bundle, folder = BUNDLES / name, BUNDLES / "folder"
    assert pzkm.verify(bundle) == []
    pzkm.unpack(bundle, tmp_path / "back")
    assert files_in(tmp_path / "back") == files_in(folder) and len(files_in(folder)) == 7
    for model in ("onnx/encoder.onnx", "onnx/decoder.onnx", "plain.pzkm", "compressed.pzkm"):
        assert pzkm.to_onnx(bundle / model) == pzkm.to_onnx(folder / model)
    pzkm.dump(bundle, tmp_path / "now.json", weights=True)
    assert json.loads((tmp_path / "now.json").read_bytes()) == json.loads((BUNDLES / "bundle.json").read_bytes())
