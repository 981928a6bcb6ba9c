"""The default pipeline beside onnxsim, onnxslim and onnxscript: nodes, latency, file size, time and memory."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.harness import Report, pzkm, script
from benchmarks.latency import latencies, quiet_session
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
_TIMED_RUNS = 15


def _nodes(path: Path) -> int:
    """Count the nodes other than Constant, which some tools turn into initializers."""
    with load(path) as doc:
        return sum(node.op_type != "Constant" for body in bodies(doc.proto) for node in body.node)


def _latencies(paths: dict[str, Path], feeds: dict[str, np.ndarray]) -> dict[str, float]:
    """Return the median seconds of those models that run in ONNX Runtime, which optimises each graph again."""
    sessions = {}
    for tool, path in paths.items():
        with suppress(Exception):  # the runtime's errors share no base class
            session = quiet_session(path)
            session.run(None, feeds)
            sessions[tool] = session
    return dict(zip(sessions, latencies(list(sessions.values()), feeds, _TIMED_RUNS), strict=True))


def _model_rows(report: Report, name: str, inputs: str | None) -> None:
    source = report.models.onnx(name)
    with load(source) as doc:
        feeds = next(iter(input_sets(doc, inputs and zoo(inputs))))
    results = {tool: report.folder / f"{tool}.onnx" for tool in ("pzkm", *_PEERS)}
    works = {"pzkm": pzkm("optimize", source, results["pzkm"])}
    works |= {tool: script(_AROUND.format(code), source, results[tool]) for tool, code in _PEERS.items()}
    paths, efforts = {"none": source}, {"none": " | "}
    for tool, work in works.items():
        with suppress(RuntimeError):
            cost = work()
            paths[tool], efforts[tool] = results[tool], f"{cost.seconds:.1f} s | {cost.mebibytes:,.0f} MiB"
    seconds = _latencies(paths, feeds)
    for tool in ("none", *works):
        cells = "fails | | | |"
        if path := paths.get(tool):
            latency = f"{seconds[tool] * 1e3:,.1f} ms" if tool in seconds else "does not run"
            cells = f"{_nodes(path):,} | {latency} | {path.stat().st_size / 1e6:.1f} MB | {efforts[tool]}"
        print(f"| {name if tool == 'none' else ''} | {tool} | {cells} |", flush=True)
    for path in results.values():
        path.unlink(missing_ok=True)


def run(report: Report) -> None:
    result, large = report.folder / "out.onnx", report.models.onnx("3GiB")
    ours, peer = pzkm("optimize", large, result), pzkm("convert", large, result)
    report.compare("optimize 3 GiB", ours, "`pzkm convert`", peer, runs=1)

    print(f"\n| model | tool | nodes | latency | file | the tool's time | its memory |\n{'|---' * 7}|")
    for name, inputs in _MODELS.items():
        _model_rows(report, name, inputs)
