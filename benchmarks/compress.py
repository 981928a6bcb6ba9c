"""Compression: sizes, and time against zstd."""

from __future__ import annotations

import gzip
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

import pzkm as library
from benchmarks.harness import Call, Report, process, pzkm
from benchmarks.models import REAL


def _cast(source: Path, target: Path, *dtypes: type[np.generic]) -> Path:
    model = onnx.load(source)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            array = numpy_helper.to_array(tensor)
            for dtype in dtypes:
                array = array.astype(dtype)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    onnx.save(model, target)
    return target


def run(report: Report) -> None:
    models, packed, out = report.models, report.folder / "packed.pzkm", report.folder / "out"

    def size(name: str, source: Path, limit: float | None) -> None:
        library.convert(source, packed, compress=True)
        report.sizes(f"size of {name}", packed, "the ONNX file", source, limit)

    for name in REAL:
        size(name, models.onnx(name), None if "int8" in name else 0.85)
    minilm, cast = models.onnx("MiniLM"), out.with_suffix(".onnx")
    size("MiniLM as bfloat16", _cast(minilm, cast, ml_dtypes.bfloat16), 0.68)
    size("MiniLM cast up from bfloat16", _cast(minilm, cast, ml_dtypes.bfloat16, np.float32), None)
    size("MiniLM cast up from float16", _cast(minilm, cast, np.float16, np.float32), None)

    size("SmolLM2, whose output layer is tied", models.onnx("SmolLM2"), None)
    size("the forest", forest := models.onnx("Forest"), 0.12)
    (zipped := report.folder / "forest.gz").write_bytes(gzip.compress(forest.read_bytes()))
    report.sizes("size of the forest", packed, "`gzip -9`", zipped, 1)

    if not shutil.which("zstd"):
        print("zstd is not installed, so it is not compared")
        return
    kokoro, archive = models.onnx("Kokoro").resolve(), report.folder / "kokoro.zst"
    library.convert(kokoro, packed, compress=True)
    process("zstd", "-3", "-q", kokoro, "-o", archive)()
    report.sizes("size of Kokoro", packed, "`zstd -3`", archive, 1)
    ours = pzkm("convert", kokoro, f"{out}.pzkm", "--compress")
    report.compare("compress Kokoro", ours, "`zstd -3`", process("zstd", "-3", "-q", kokoro, "-o", out), 1)
    whole, call, peer = report.measure(
        pzkm("convert", packed, f"{out}.onnx"),
        Call("import pzkm", "pzkm.convert(*args)", packed, f"{out}.onnx"),
        process("zstd", "-d", "-q", archive, "-o", out),
    )
    report.times("unpack Kokoro", whole, "`zstd -d`", peer)
    report.times("unpack Kokoro, imports left out", call, "`zstd -d`", peer, 1)
