"""Conversion and sessions inside one process, with the imports left out of the time."""

from __future__ import annotations

import pzkm
from benchmarks.harness import Call, Report

# The model, its name in the table, the limit, and the timed rounds in each process.
CONVERSIONS = (
    ("Kokoro", "Kokoro", 0.25, 1),
    ("Piper", "Piper", 0.7, 3),
    ("Forest", "the forest", 2, 7),
    (100_000, "100,000 nodes", 2, 1),
)


def run(report: Report) -> None:
    models, out = report.models, report.folder / "out"
    for name, label, limit, rounds in CONVERSIONS:
        source = models.onnx(name)
        works = (
            Call("import pzkm", "pzkm.convert(*args)", source, f"{out}.pzkm", rounds=rounds),
            Call("import pzkm", "pzkm.convert(*args)", models.pzkm(name), f"{out}.onnx", rounds=rounds),
            Call("import onnx", "onnx.save(onnx.load(args[0]), args[1])", source, f"{out}.onnx", rounds=rounds),
        )
        there, back, peer = report.measure(*works, runs=3)
        report.times(f"{label} to PzkM", there, "`onnx.load` + `onnx.save`", peer, limit)
        report.times(f"{label} to ONNX", back, "`onnx.load` + `onnx.save`", peer, limit)

    external = report.folder / "SmolLM2-external.onnx"
    pzkm.convert(models.onnx("SmolLM2"), external, external_data=True)
    ours = Call("import pzkm", "pzkm.session(*args)", models.pzkm("SmolLM2"))
    theirs = Call("import onnxruntime", "onnxruntime.InferenceSession(*args)", external)
    report.compare("start a session on SmolLM2, checksums verified", ours, "ONNX with external data", theirs, 1.15, 3)
