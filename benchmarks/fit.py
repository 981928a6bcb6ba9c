"""Changing the opset, merging and loading weights, beside ONNX's own tools, and their memory on a 3 GiB model."""

from __future__ import annotations

import shutil

import pzkm as library
from benchmarks.harness import Report, pzkm, script

_VERSION_CONVERTER = """
import sys, onnx, onnx.version_converter
onnx.save(onnx.version_converter.convert_version(onnx.load(sys.argv[1]), 21), sys.argv[2])
"""
# onnx.compose refuses clashing names, so the parts of a split get a prefix.
_COMPOSE = """
import sys, onnx, onnx.compose
a, b = map(onnx.load, sys.argv[1:3])
links = [(info.name, info.name) for info in a.graph.output]
onnx.save(onnx.compose.merge_models(a, b, links, prefix2="b/"), sys.argv[3])
"""


def run(report: Report) -> None:
    minilm, out, parts = report.models.onnx("MiniLM"), report.folder / "out.onnx", report.folder / "parts"
    ours = pzkm("optimize", minilm, out, "--passes", "none", "--opset", 21)
    report.compare("opset 11 to 21, MiniLM", ours, "onnx.version_converter", script(_VERSION_CONVERTER, minilm, out))
    halves = [parts / part["file"] for part in library.split(minilm, parts, parts=2)["parts"]]
    report.compare(
        "merge, MiniLM's halves", pzkm("merge", *halves, out), "onnx.compose", script(_COMPOSE, *halves, out)
    )

    # Peaks of memory hardly vary, so each of these runs once.
    large, out = report.models.onnx("3GiB"), report.folder / "out.pzkm"
    converting = pzkm("convert", large, out)()
    lowering = pzkm("optimize", large, out, "--passes", "none", "--opset", 13)()
    report.memory("opset 21 to 13, 3 GiB", lowering, "convert", converting)
    out.unlink()
    halves = [parts / part["file"] for part in library.split(large, parts, parts=2)["parts"]]
    report.memory("merge, 3 GiB", pzkm("merge", *halves, out)(), "convert", converting)
    shutil.rmtree(parts)
    out.unlink()
    library.convert(large, checkpoint := report.folder / "checkpoint.safetensors")
    loading = pzkm("edit", large, out, "--load-weights", checkpoint, "--exported-from", checkpoint)()
    report.memory("matching 3 GiB of weights by value", loading, "convert", converting)
    checkpoint.unlink()
    out.unlink()
