"""Files that a release wrote. They are never regenerated: a new format version adds a folder."""

import json

import onnx
import pytest
from models import ROOT

import pzkm

GOLDEN = sorted((ROOT / "tests" / "golden").glob("*/*.pzkm"))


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
