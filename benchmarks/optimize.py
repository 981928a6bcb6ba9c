"""The default pipeline beside onnxsim, onnxslim and onnxscript: nodes, latency, file size, time and memory."""

from __future__ import annotations

import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.harness import Measure, Report, Work, pzkm, script
from benchmarks.models import zoo
from pzkm._graph.document import load
from pzkm._graph.index import bodies
from pzkm._running.inputs import input_sets

_PEERS = {
    "onnxsim": "import onnxsim; result = onnxsim.simplify(model)[0]",
    "onnxslim": "import onnxslim; result = onnxslim.slim(model)",
    "onnxscript": "import onnxscript.optimizer; result = onnxscript.optimizer.optimize(model)",
}
_AROUND = "import sys, onnx; model = onnx.load(sys.argv[1]); {}; onnx.save(result, sys.argv[2])"
# Real inputs, where the zoo has them.
_MODELS = {
    "MiniLM": "inputs/minilm-0.npz",
    "Piper": None,
    "Kokoro": None,
    "ResNet-18": "inputs/photos-0.npz",
    "ViT": None,
    "DistilBERT": None,
    "T5": "flan_t5_inputs.npz",
    "SmolLM2": "inputs/smollm2-0.npz",
}
_TIMED_RUNS = 5


def _nodes(path: Path) -> int:
    """Count the nodes other than Constant, which some tools turn into initializers."""
    with load(path) as doc:
        return sum(node.op_type != "Constant" for body in bodies(doc.proto) for node in body.node)


def _latency(path: Path, feeds: dict[str, np.ndarray]) -> str:
    """Return the median time of a run in ONNX Runtime with its default options, which optimise the graph again."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    times = []
    try:
        session = onnxruntime.InferenceSession(path, options)
        for _ in range(1 + _TIMED_RUNS):
            start = time.perf_counter()
            session.run(None, feeds)
            times.append(time.perf_counter() - start)
    except Exception:  # the runtime's errors share no base class
        return "does not run"
    return f"{statistics.median(times[1:]) * 1e3:,.1f} ms"


def _row(name: str, tool: str, path: Path, feeds: dict[str, np.ndarray], cost: Measure | None) -> None:
    effort = f"{cost.seconds:.1f} s | {cost.mebibytes:,.0f} MiB" if cost else " | "
    result = f"{_nodes(path):,} | {_latency(path, feeds)} | {path.stat().st_size / 1e6:.1f} MB"
    print(f"| {name} | {tool} | {result} | {effort} |", flush=True)


def run(report: Report) -> None:
    result, large = report.folder / "out.onnx", report.models.onnx("3GiB")
    ours, peer = pzkm("optimize", large, result), pzkm("convert", large, result)
    report.compare("optimize 3 GiB", ours, "`pzkm convert`", peer, runs=1)

    print(f"\n| model | tool | nodes | latency | file | the tool's time | its memory |\n{'|---' * 7}|")
    for name, inputs in _MODELS.items():
        source = report.models.onnx(name)
        with load(source) as doc:
            feeds = next(iter(input_sets(doc, inputs and zoo(inputs))))
        _row(name, "none", source, feeds, None)
        tools: dict[str, Work] = {"pzkm": pzkm("optimize", source, result)}
        tools |= {tool: script(_AROUND.format(code), source, result) for tool, code in _PEERS.items()}
        for tool, work in tools.items():
            result.unlink(missing_ok=True)
            try:
                cost = work()
            except RuntimeError:
                print(f"| | {tool} | fails | | | | |", flush=True)
            else:
                _row("", tool, result, feeds, cost)
