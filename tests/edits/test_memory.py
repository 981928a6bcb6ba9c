import json

import numpy as np
import pytest
from models import big_model
from tools import peak_mib


@pytest.mark.slow
@pytest.mark.parametrize("command", ["extract", "split", "edit", "diff"])
def test_memory_does_not_follow_the_weights(tmp_path, command):
    source, target = big_model(tmp_path / "big.onnx", 2, 160), tmp_path / "out.pzkm"
    np.lib.format.open_memmap(tmp_path / "w.npy", "w+", np.float32, (160 * 2**18,))
    (tmp_path / "edits.json").write_text(json.dumps([{"op": "set_weight", "name": "w0", "file": "w.npy"}]))
    arguments = {
        "extract": [target, "--input", "x1"],
        "split": [tmp_path / "parts", "--parts", 2],
        "edit": [target, "--edits", tmp_path / "edits.json"],
        "diff": [source],
    }
    assert peak_mib(command, source, *arguments[command]) < 150
