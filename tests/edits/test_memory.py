import json

import numpy as np
import pytest
from models import big_model
from tools import peak_mib

import pzkm


@pytest.mark.slow
@pytest.mark.parametrize("command", ["extract", "split", "edit", "diff", "merge"])
def test_memory_does_not_follow_the_weights(tmp_path, command):
    source, target = big_model(tmp_path / "big.onnx", 2, 160), tmp_path / "out.pzkm"
    np.lib.format.open_memmap(tmp_path / "w.npy", "w+", np.float32, (160 * 2**18,))
    (tmp_path / "edits.json").write_text(json.dumps([{"op": "set_weight", "name": "w0", "file": "w.npy"}]))
    arguments = {
        "extract": [target, "--input", "x1"],
        "split": [tmp_path / "parts", "--parts", 2],
        "edit": [target, "--edits", tmp_path / "edits.json"],
        "diff": [source],
        "merge": [source, target, "--connect", "x2=x0"],
    }
    assert peak_mib(command, source, *arguments[command]) < 150


@pytest.mark.slow
def test_memory_does_not_follow_a_checkpoint(tmp_path):
    source = big_model(tmp_path / "big.onnx", 1, 160)
    pzkm.convert(source, old := tmp_path / "old.safetensors")
    np.savez(new := tmp_path / "new.npz", w0=np.ones(160 * 2**18, np.float16))
    assert peak_mib("edit", source, tmp_path / "out.pzkm", "--load-weights", new, "--exported-from", old) < 150
    assert pzkm.run(tmp_path / "out.pzkm", {"x0": np.zeros(1, np.float32)})["x1"] > 2**24 - 1
