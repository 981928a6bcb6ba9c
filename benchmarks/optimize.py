"""The default pipeline beside onnxsim: time, memory and the nodes that are left."""

from __future__ import annotations

from pathlib import Path

from benchmarks.harness import Report, pzkm, script
from pzkm._graph.document import load
from pzkm.passes._measure import bodies

_ONNXSIM = "import sys, onnx, onnxsim; onnx.save(onnxsim.simplify(onnx.load(sys.argv[1]))[0], sys.argv[2])"
# The fewest nodes that onnxsim, onnxslim or onnxscript leaves.
_BEST_OF_PEERS = {"MiniLM": 454, "Piper": 2613}


def _nodes(path: Path) -> int:
    """Count the nodes other than Constant, which some tools turn into initializers."""
    with load(path) as doc:
        return sum(node.op_type != "Constant" for body in bodies(doc.proto) for node in body.node)


def run(report: Report) -> None:
    result = report.folder / "out.onnx"
    for name, best in _BEST_OF_PEERS.items():
        source = report.models.onnx(name)
        pzkm("optimize", source, result, "--check")()
        left = _nodes(result)
        work = f"nodes left of {name}'s {_nodes(source):,}, outputs checked"
        report.row(work, f"{left:,}", "best of onnxsim, onnxslim, onnxscript (recorded)", f"{best:,}", left / best, 1)
    kokoro = report.models.onnx("Kokoro")
    ours, theirs = report.compare(
        "optimize Kokoro", pzkm("optimize", kokoro, result), "onnxsim", script(_ONNXSIM, kokoro, result), 1, runs=3
    )
    report.memory("peak memory of that", ours, "onnxsim", theirs, 0.25)
    large = report.models.onnx("3GiB")
    report.compare(
        "optimize 3 GiB", pzkm("optimize", large, result), "pzkm convert", pzkm("convert", large, result), runs=3
    )
