"""Conversion and `info`, as whole processes."""

from __future__ import annotations

import filecmp

import pzkm as library
from benchmarks.harness import Report, pzkm, script
from benchmarks.models import REAL

LOAD_AND_SAVE = "import onnx, sys; onnx.save(onnx.load(sys.argv[1]), sys.argv[2])"
COPY = "import onnx, subprocess, sys; subprocess.run(['cp', *sys.argv[1:]], check=True)"
SUMMARY = """
import collections, onnx, sys
print(collections.Counter(node.op_type for node in onnx.load(sys.argv[1]).graph.node))
"""


def run(report: Report) -> None:
    models, out = report.models, report.folder / "out"
    for name, limit in (("Kokoro", 0.3), ("Piper", 1.2), ("MiniLM", None), ("Forest", None)):
        there, back, peer = report.measure(
            pzkm("convert", models.onnx(name), f"{out}.pzkm"),
            pzkm("convert", models.pzkm(name), f"{out}.onnx"),
            script(LOAD_AND_SAVE, models.onnx(name), f"{out}.onnx"),
            runs=3,
        )
        report.times(f"{name} to PzkM", there, "`onnx.load` + `onnx.save`", peer, limit)
        report.times(f"{name} to ONNX", back, "`onnx.load` + `onnx.save`", peer, limit)

    large = models.onnx("3GiB")
    peer = "`cp` + `import onnx`", script(COPY, f"{large}.data", out)
    report.compare("3 GiB to PzkM", pzkm("convert", large, f"{out}.pzkm"), *peer, 1.5, runs=3)
    report.compare("3 GiB to ONNX", pzkm("convert", models.pzkm("3GiB"), f"{out}.onnx"), *peer, 1.5, runs=3)

    peer = "a script with `onnx.load`", script(SUMMARY, models.onnx("Kokoro"))
    report.compare("`info` on Kokoro, PzkM", pzkm("info", models.pzkm("Kokoro")), *peer, 0.35, runs=3)
    report.compare("`info` on Kokoro, ONNX", pzkm("info", models.onnx("Kokoro")), *peer, 0.35, runs=3)

    for name in (*REAL, "Forest"):
        library.convert(models.pzkm(name), f"{out}.onnx")
        assert filecmp.cmp(f"{out}.onnx", models.onnx(name), shallow=False), f"{name} did not return"
        limit = 1.005 if name in REAL else None
        report.sizes(f"size of {name}", models.pzkm(name), "the ONNX file", models.onnx(name), limit)
