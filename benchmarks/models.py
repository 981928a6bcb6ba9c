"""The models to measure on: real ones from Hugging Face, and generated ones."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import pzkm

REAL = {
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "MiniLM-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "Kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "Piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def _model(nodes: list[onnx.NodeProto], weights: list[TensorProto], width: int) -> onnx.ModelProto:
    x, y = (helper.make_tensor_value_info(name, 1, [1, width]) for name in ("x", nodes[-1].output[0]))
    graph = helper.make_graph(nodes, "generated", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def _write_large(path: Path) -> None:
    """48 matrices of 64 MiB, all different, in one data file."""
    matrix = np.random.default_rng(0).standard_normal((4096, 4096), np.float32) / 64
    nodes, weights = [], []
    with open(f"{path}.data", "wb") as data:
        for index in range(48):
            weight = TensorProto(name=f"w{index}", data_type=1, dims=matrix.shape, data_location=1)
            place = {"location": f"{path.name}.data", "offset": data.tell(), "length": matrix.nbytes}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            data.write(np.roll(matrix, index).data)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"y{index}" if index else "x", weight.name], [f"y{index + 1}"]))
    onnx.save(_model(nodes, weights, 4096), path)


def _write_graph(path: Path, count: int) -> None:
    """Residual blocks of five nodes, with a weight and a redundant node in each. Block `n` gives `y{n}`."""
    random = np.random.default_rng(0)
    nodes, weights, last = [], [], "x"
    for n in range(count // 5):
        weights.append(numpy_helper.from_array(random.standard_normal(8, np.float32), f"w{n}"))
        nodes += [
            helper.make_node("Mul", [last, f"w{n}"], [f"a{n}"], f"/block{n}/Mul"),
            helper.make_node("LeakyRelu", [f"a{n}"], [f"b{n}"], f"/block{n}/LeakyRelu", alpha=0.25),
            helper.make_node("Identity", [f"b{n}"], [f"c{n}"], f"/block{n}/Identity"),
            helper.make_node("Add", [f"c{n}", last], [f"d{n}"], f"/block{n}/Add"),
            helper.make_node("Tanh", [f"d{n}"], [last := f"y{n}"], f"/block{n}/Tanh"),
        ]
    onnx.save(_model(nodes, weights, 8), path)


def _write_forest(path: Path) -> None:
    """One operator that has 200 trees of 1,023 nodes in its attributes, as scikit-learn's exporter writes it."""
    random = np.random.default_rng(0)
    tree, node = np.divmod(np.arange(200 * 1023), 1023)
    leaf = node >= 511
    lists = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_modes": np.where(leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": random.integers(0, 8, node.size),
        "nodes_values": random.random(node.size),
        "nodes_truenodeids": np.where(leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * node + 2),
        "target_treeids": tree[leaf],
        "target_nodeids": node[leaf],
        "target_ids": 0 * node[leaf],
        "target_weights": random.random(leaf.sum()),
    }
    attributes = {name: values.tolist() for name, values in lists.items()}
    forest = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=8, **attributes)
    model = _model([forest], [], 8)
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    onnx.save(model, path)


class Models:
    """Makes each model on first use. A name is one of `REAL`, "3GiB", "Forest", or a number of nodes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def onnx(self, name: str | int) -> Path:
        if name in REAL:
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(*REAL[str(name)]))
        path = self._folder / f"{name}.onnx"
        if not path.exists():
            if name == "3GiB":
                _write_large(path)
            elif name == "Forest":
                _write_forest(path)
            else:
                _write_graph(path, int(name))
        return path

    def pzkm(self, name: str | int) -> Path:
        path = self._folder / f"{name}.pzkm"
        if not path.exists():
            pzkm.convert(self.onnx(name), path)
        return path
