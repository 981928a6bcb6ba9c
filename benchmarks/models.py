"""The models to measure on: real ones from Hugging Face, the exported zoo, and generated ones."""

from __future__ import annotations

import os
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
ZOO = {
    "ResNet-18": "resnet18_legacy.onnx",
    "ViT": "vit_dinov2s_legacy.onnx",
    "DistilBERT": "distilbert_sst2_legacy.onnx",
    "T5": "flan_t5_small_encoder_legacy.onnx",
    "T5-folder": "t5_small",
    "SmolLM2": "smollm2_135m_kv_legacy.onnx",
    "SmolLM2-genai": "smollm2_genai",
    "SmolLM2-gguf": "smollm2_135m.gguf",
    "distilgpt2": "distilgpt2_kv_dynamo.onnx",
    "OCR": "ocr_recognizer.onnx",
    "Forest": "sklearn_tabular_rf.onnx",
}


def zoo_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("PZKM_ZOO") or cache / "pzkm" / "zoo")


def zoo(name: str) -> Path:
    """Return a file that `python -m benchmarks.zoo` exports: one of `ZOO`, or a path such as "inputs/photos-0.npz"."""
    path = zoo_folder() / ZOO.get(name, name)
    if not path.exists():
        raise SystemExit(f"{path} is missing: run `make zoo`, or set PZKM_ZOO to a folder that has it")
    return path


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


class Models:
    """Makes each model on first use. A name is one of `REAL` or `ZOO`, "3GiB", or a number of nodes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def onnx(self, name: str | int) -> Path:
        if name in REAL:
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(*REAL[str(name)]))
        if name in ZOO:
            return zoo(str(name))
        path = self._folder / f"{name}.onnx"
        if not path.exists():
            if name == "3GiB":
                _write_large(path)
            else:
                _write_graph(path, int(name))
        return path

    def pzkm(self, name: str | int) -> Path:
        path = self._folder / f"{name}.pzkm"
        if not path.exists():
            pzkm.convert(self.onnx(name), path)
        return path
