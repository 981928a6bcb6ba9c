"""Fusing attention beside ONNX Runtime's transformer optimizer and onnxscript's fusions for ONNX Runtime."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession

from benchmarks.harness import Report, pzkm, script
from benchmarks.latency import latencies, quiet_session
from benchmarks.models import zoo
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.document import load

_FUSE = ("--opset", "23", "--passes", "default,fuse")
_PEERS = {
    "onnxruntime.transformers": """
import sys
from onnxruntime.transformers.optimizer import optimize_model
source, target, kind, heads, width = sys.argv[1:]
optimize_model(source, kind, int(heads), int(width), opt_level=0).save_model_to_file(target)
""",
    "onnxscript": """
import sys, onnx_ir
from onnxscript.rewriter.ort_fusions import optimize_for_ort
onnx_ir.save(optimize_for_ort(onnx_ir.load(sys.argv[1]))[0], sys.argv[2])
""",
}
# What ONNX Runtime's optimizer has to be told: the architecture, the heads and their total width.
_MODELS = {
    "MiniLM": ("bert", 12, 384),
    "DistilBERT": ("bert", 12, 768),
    "ViT": ("vit", 6, 384),
    "T5": ("t5", 6, 384),
    "SmolLM2": ("gpt2", 9, 576),
}
_TOKENS, _TIMED_RUNS = 128, 15


def feeds(session: InferenceSession, new: int, cached: int) -> dict[str, np.ndarray]:
    """Return one sample: an image, or `new` tokens after `cached` ones."""
    random, found = np.random.default_rng(0), {}
    for port in session.get_inputs():
        if port.name == "attention_mask":
            found[port.name] = np.ones((1, cached + new), np.int64)
        elif port.name == "position_ids":
            found[port.name] = np.arange(cached, cached + new)[None]
        elif "int64" in port.type:
            found[port.name] = random.integers(0, 1000 if port.name == "input_ids" else 1, (1, new))
        else:
            varying = cached if "past" in port.name else 224 if len(port.shape) == 4 else new
            shape = [1, *(size if isinstance(size, int) else varying for size in port.shape[1:])]
            found[port.name] = random.standard_normal(shape, np.float32)
    return found


def _counts(path: Path) -> str:
    with load(path) as doc:
        ops = [node.op_type for node in doc.proto.graph.node if node.op_type != "Constant"]
    return f"{sum(op in ops_with(Trait.ATTENTION) for op in ops)} | {len(ops):,}"


def _latency(source: InferenceSession, path: Path, sample: dict[str, np.ndarray]) -> str:
    """Return the result's time as a share of the source's, if it runs and gives the same first output."""
    try:
        session = quiet_session(path)
        expected, found = (each.run(None, sample)[0] for each in (source, session))
    except Exception:  # the runtime's errors share no base class
        return "does not run"
    if expected.shape != found.shape or not np.linalg.norm(found - expected) < 1e-2 * np.linalg.norm(expected):
        return "wrong result"
    before, after = latencies([source, session], sample, _TIMED_RUNS)
    return f"{after / before:.2f} of {before * 1e3:,.1f} ms"


def _model_rows(report: Report, name: str) -> None:
    source, result = report.models.onnx(name), report.folder / "fused.onnx"
    session = quiet_session(source)
    sample = feeds(session, *((1, 1024) if name == "SmolLM2" else (_TOKENS, 0)))
    works = {"pzkm": pzkm("optimize", source, result, *_FUSE)}
    works |= {tool: script(code, source, result, *_MODELS[name]) for tool, code in _PEERS.items()}
    for tool, work in works.items():
        cells = "fails | | | |"
        with suppress(RuntimeError):
            cost = work()
            cells = f"{_counts(result)} | {_latency(session, result, sample)}"
            cells += f" | {cost.seconds:.1f} s | {cost.mebibytes:,.0f} MiB"
        print(f"| {name if tool == 'pzkm' else ''} | {tool} | {cells} |", flush=True)
        result.unlink(missing_ok=True)


def _quantized_rows(report: Report) -> None:
    paths = [report.folder / f"{name}.onnx" for name in ("int4_fused", "int4")]
    pzkm("quantize", zoo("SmolLM2"), paths[1], "--weights", "int4", "--activations", "dynamic", "--no-measure")()
    pzkm("optimize", paths[1], paths[0], *_FUSE)()
    sessions = list(map(quiet_session, paths))
    for work, sizes, limit in (("a step after 1,024", (1, 1024), 0.85), ("a prompt of 256", (256, 0), 1)):
        fused, plain = latencies(sessions, feeds(sessions[0], *sizes), _TIMED_RUNS)
        cells = f"{fused * 1e3:.1f} ms", "unfused", f"{plain * 1e3:.1f} ms"
        report.row(f"SmolLM2 in int4, dynamic: {work} tokens", *cells, fused / plain, limit)


def run(report: Report) -> None:
    _quantized_rows(report)
    print(f"\n| model | tool | attentions fused | nodes | latency | the tool's time | its memory |\n{'|---' * 7}|")
    for name in _MODELS:
        _model_rows(report, name)
