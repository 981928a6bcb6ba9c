"""The hand-written short ways through large graphs, against the general code that they stand in for."""

import random

import generated
import pytest
from models import model_of, saved, small_cnn, weights_only
from onnx import helper

from pzkm._format.bulk_unpacker import BulkUnpacker
from pzkm._format.packer import GraphPacker
from pzkm.converters.formats import open_any
from pzkm.converters.onnx import exporter, importer, writer
from pzkm.schema import records
from pzkm.schema.packer import Packer
from pzkm.schema.unpacker import Unpacker


def large_graph(seed):
    """Mostly usual nodes, with each thing that makes one unusual now and then."""
    chance, nodes = random.Random(seed), []
    rare = [{"domain": ""}, {"doc_string": "d"}, {"overload": "o"}, {"name": None}, {"name": "长" * 50}, {"name": "v3"}]
    rare += [{"alpha": 0.5}, {"axes": range(70)}, {"value": weights_only(t=[1.0]).graph.initializer[0]}]
    for n in range(600):
        inputs = [f"v{chance.randrange(n + 1)}" for _ in range(chance.choice([0, 1, 1, 2, 2, 3, 300][: 6 + (n < 9)]))]
        outputs = [f"v{n + 1}", "", "w" * 200][: chance.choice([0, 1, 1, 1, 2, 3])]
        fields = {"name": f"/layer{n}"} | (chance.choice(rare) if chance.random() < 0.4 else {})
        nodes.append(helper.make_node(chance.choice(["Add", "Relu", ""]), inputs, outputs, **fields))
    return model_of(nodes, [("v0", ["n"])], [("v9", [2])], weights_only(v5=[1, 2], v7=1.5).graph.initializer)


def plain(value):
    if type(value) in records.FIELDS:
        return {name: plain(getattr(value, name)) for name in value.__slots__}
    return value if isinstance(value, str | bytes | int | None) else [plain(item) for item in value]


MODELS = {"cnn": small_cnn, **{f"large {seed}": lambda seed=seed: large_graph(seed) for seed in range(3)}}
MODELS |= {f"random {seed}": lambda seed=seed: generated.random_model(random.Random(seed)) for seed in range(20)}


@pytest.mark.parametrize("name", MODELS)
def test_each_gives_what_the_general_way_gives(tmp_path, monkeypatch, name):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    for module in ("packer", "bulk_unpacker"):
        monkeypatch.setattr(f"pzkm._format.{module}.MANY", 1)
    path = saved(MODELS[name](), tmp_path / "m.onnx")
    with open_any(path) as opened:
        contents = opened.contents()
        assert writer.joined(writer.assemble(exporter.to_skeleton(contents), lambda *_: None)) == path.read_bytes()
        monkeypatch.setattr(importer, "split_usual_node", lambda node: None)
        monkeypatch.setattr(importer, "_SMALL_TENSOR_FIELDS", set())
        assert plain(opened.contents().model) == plain(contents.model)

    for packer in (GraphPacker(), Packer()):
        root = packer.PModel(contents.model)
        data = packer.finish()
        for unpacker in (BulkUnpacker(data), Unpacker(data)):
            assert plain(unpacker.PModel(len(data) - root, 0)) == plain(contents.model)
            assert unpacker.expanded == packer.expanded


def test_connections_with_fields_of_2021_survive_packing_by_columns(monkeypatch):
    monkeypatch.setattr("pzkm._format.packer.MANY", 1)
    layers = [records.Layer(input_id=[records.Connect()], output_id=[records.Connect("out", True, 3)]), records.Layer()]
    packer, model = GraphPacker(), records.PModel(layer_buffer=layers, tensor_buffer=[records.Tensor()])
    root = packer.PModel(model)
    data = packer.finish()
    assert plain(Unpacker(data).PModel(len(data) - root, 0)) == plain(model)
