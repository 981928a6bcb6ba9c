import json
import struct

import numpy as np
import pytest
from browser import node, open_model, sidebar_item, tensor_text, unfold
from legacy import SHARED, Legacy, conv_and_pool

import pzkm
from pzkm.netron_plugin.export import build_site


def attributes(layer):
    return {attribute["name"]: attribute["value"] for attribute in layer["attributes"]}


@pytest.mark.parametrize("name", ["old.pzkm", "OLD.PZKM", "old.pmodelmeta"])
@pytest.mark.parametrize("quirks", [False, True])
def test_the_writers_quirks_do_not_show(describe, tmp_path, name, quirks):
    model, _, bias = conv_and_pool(quirks=quirks)
    (shown,) = describe(model.save(tmp_path / name, identifier=not quirks))
    assert [shown[key] for key in ("format", "name", "version")] == ["PzkM v2021", "old-model", "v2.1"]
    assert shown["metadata"] == {"author": "作者", "created": "2021-07-08 09:10:11"}
    (graph,) = shown["graphs"]
    conv, pool = graph["nodes"]
    assert [(layer["type"]["name"], layer["type"]["category"]) for layer in (conv, pool)] == [
        ("Convolution2dLayer", "Layer"),
        ("Pooling2dLayer", "Pool"),
    ]
    assert [port["name"] for port in conv["inputs"]] == ["input", "weights", "biases"]
    assert attributes(conv) == {"padTop": "0"}
    assert np.ravel(json.loads(conv["inputs"][2]["value"][0]["initializer"]["values"])).tolist() == bias.tolist()
    edges = [(graph["inputs"], conv["inputs"]), (conv["outputs"], pool["inputs"]), (pool["outputs"], graph["outputs"])]
    assert all(start[0]["value"] == end[0]["value"] for start, end in edges)
    assert graph["outputs"][0]["value"][0]["type"]["text"] == "float32[1,10,2,2]"


def test_attributes_read_as_they_do_in_python(describe, tmp_path):
    stored = {
        "padTop": -1,
        "eps": 0.5,
        "axis": 2,
        "poolType": b"\1",
        "method": b"bilinear\0",
        "activationFunction": 3,
        "paddingMethod": 99,
        "dataLayout": b"NHWC",
        "keepDims": b"\1",
        "cifgEnabled": b"False",
        "targetShape": b"[1, -1]",
        "dimMappings": bytes([0, 2, 3, 1]),
        "padList": struct.pack("<3i", 1, 0, 2),
        "other": b"\1\2\3",
    }
    model = Legacy()
    model.layer("OwnLayer", [model.input([1])], [1], **stored)
    path = model.save(tmp_path / "old.pzkm")
    with pzkm.open(path) as opened:
        expected = {key: json.dumps(value).strip('[]"') for key, value in opened.layers[0].attributes.items()}
    assert attributes(describe(path)[0]["graphs"][0]["nodes"][0]) == expected
    assert (expected["poolType"], expected["padTop"], len(expected)) == ("Average", "-1", len(stored))


def test_a_truncated_file_is_refused(describe, tmp_path):
    data = conv_and_pool()[0].save(tmp_path / "whole.pzkm").read_bytes()
    paths = [tmp_path / f"{length}.pzkm" for length in range(8, len(data) - 8, 37)]
    for path in paths:
        path.write_bytes(data[: int(path.stem)])
    for path, shown in zip(paths, describe(*paths), strict=True):
        assert shown["error"].startswith(f"{path.name}: ") and not shown["unexpected"]


def test_the_page_and_a_built_site_show_the_files_own_layers(page, serve, tmp_path):
    model, weights, _ = conv_and_pool(quirks=True)
    path = model.save(tmp_path / "old.pmodelmeta")
    open_model(page, serve(path))
    node(page, "layer_0").click()
    assert sidebar_item(page, "type").inner_text().endswith("Convolution2dLayer")
    assert json.loads(tensor_text(unfold(page, "weights"))) == weights.tolist()
    build_site(tmp_path / "site", path)
    assert (tmp_path / "site" / "model.pzkm").read_bytes() == path.read_bytes()


@pytest.mark.skipif(not SHARED.is_dir(), reason="the original author's files are not part of the repository")
@pytest.mark.parametrize(("name", "layers", "total"), [("first.pzkm", 2, 3.7777778), ("one-layer.pmodelmeta", 1, -18)])
def test_the_original_files(describe, name, layers, total):
    (shown,) = describe(SHARED / name)
    nodes = shown["graphs"][0]["nodes"]
    assert (shown["metadata"]["author"], len(nodes), len(nodes[0]["outputs"])) == ("pengzhikang", layers, 1)
    assert np.sum(json.loads(nodes[0]["inputs"][1]["value"][0]["initializer"]["values"])) == pytest.approx(total)
