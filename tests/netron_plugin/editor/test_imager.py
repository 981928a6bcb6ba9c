import numpy as np
from models import saved, small_cnn

import pzkm
from pzkm._edits.edit import edited
from pzkm._graph.document import load
from pzkm.netron_plugin.editor.imager import Imager


def constant(name, size):
    return {
        "op": "add_node",
        "type": "Constant",
        "inputs": [],
        "outputs": [name],
        "attributes": {"value": np.arange(size)},
    }


def test_each_image_holds_exactly_the_model_of_its_moment(tmp_path, monkeypatch):
    monkeypatch.setattr("pzkm._format.segments.crc32", lambda *arguments: 0)  # as an image has it
    doc, imager = load(saved(small_cnn(), tmp_path / "m.onnx")), Imager()
    steps = [
        [],
        [{"op": "rename_value", "old": "relu1_out", "new": "r"}],
        [{"op": "set_attribute", "node": "softmax", "name": "axis", "value": 0}],
        [constant("large", 500), constant("small", 3)],
        [{"op": "set_weight", "name": "fc.weight", "values": np.ones((10, 32), np.float32)}],
        [{"op": "add_weight", "name": "moves_all_ids", "values": 1}],
        [{"op": "remove_nodes", "names": ["bn1"]}],
        *([{"op": "rename_node", "old": f"conv1{'_' * n}", "new": f"conv1{'_' * (n + 1)}"}] for n in range(12)),
    ]
    lengths = []
    for operations in steps:
        doc = edited(doc, operations)
        image = imager.image(doc)
        lengths.append(len(image.head))
        (tmp_path / "image.pzkm").write_bytes(b"".join(image.read(0, image.size)))
        doc.save(tmp_path / "saved.onnx")
        assert pzkm.to_onnx(tmp_path / "image.pzkm") == pzkm.to_onnx(tmp_path / "saved.onnx")
    assert max(lengths) < 6 * lengths[0]
