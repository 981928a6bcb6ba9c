"""Quantization beside ONNX Runtime's tools: size, error, the speed of the result, and the cost of making it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.harness import Report, pzkm, script, with_children
from benchmarks.latency import latencies, quiet_session
from benchmarks.models import zoo
from pzkm._running.error import ErrorSum

DYNAMIC = """
import sys
from onnxruntime.quantization import quantize_dynamic
quantize_dynamic(sys.argv[1], sys.argv[2], per_channel=True)
"""
_STATIC = """
import sys, numpy
from onnxruntime.quantization import CalibrationDataReader, quantize_static
class Reader(CalibrationDataReader):
    sets = (dict(numpy.load(path)) for path in sys.argv[3:])
    def get_next(self):
        return next(self.sets, None)
quantize_static(sys.argv[1], sys.argv[2], Reader(), per_channel=True)
"""
FOUR_BITS = """
import sys, onnx
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
quantizer = MatMulNBitsQuantizer(onnx.load(sys.argv[1]), block_size=32, is_symmetric=True)
quantizer.process()
quantizer.model.save_model_to_file(sys.argv[2])
"""
_PEER_DYNAMIC = "quantize_dynamic(per_channel=True)"
_PEER_STATIC = "quantize_static(per_channel=True)"
_TIMED_RUNS = 30


def _inputs(stem: str, numbers: Sequence[int]) -> list[Path]:
    return [zoo(f"inputs/{stem}-{number}.npz") for number in numbers]


def _options(inputs: Sequence[Path]) -> list[object]:
    return [word for path in inputs for word in ("--inputs", path)]


def _errors(original: Path, results: Sequence[Path], inputs: Sequence[Path]) -> list[float]:
    """Return the error of each result's first output, in plain sessions with the runtime's default options."""

    def outputs(path: Path) -> list[np.ndarray]:
        session = onnxruntime.InferenceSession(path)
        return [session.run(None, dict(np.load(feeds)))[0] for feeds in inputs]

    expected, totals = outputs(original), [ErrorSum() for _ in results]
    for total, path in zip(totals, results, strict=True):
        total.add(expected, outputs(path))
    return [total.error for total in totals]


def _error_row(report: Report, work: str, original: Path, ours: Path, peer: str, theirs: Path, on: list[Path]) -> None:
    one, other = _errors(original, [ours, theirs], on)
    report.row(work, f"{one:.3f}", peer, f"{other:.3f}", one / other, 1)


def _target_row(report: Report, work: str, found: float, target: float) -> None:
    report.row(work, f"{found:.4g}", "the target", f"{target:g}", found / target, 1)


def _speed_row(report: Report, work: str, ours: Path, peer: str, theirs: Path, inputs: Path, limit: float) -> None:
    one, other = latencies([quiet_session(ours), quiet_session(theirs)], dict(np.load(inputs)), _TIMED_RUNS)
    report.row(work, f"{one * 1e3:.3g} ms", peer, f"{other * 1e3:.3g} ms", one / other, limit)


def _minilm(report: Report, result: Path) -> None:
    source, theirs = report.models.onnx("MiniLM"), report.folder / "peer.onnx"
    texts, int8 = _inputs("minilm", range(4)), report.folder / "int8.onnx"
    pzkm("quantize", source, int8, "--no-measure")()
    report.sizes("MiniLM in int8", int8, "float32", source, 0.27)
    _target_row(report, "its error on text", _errors(source, [int8], texts)[0], 0.035)

    pzkm("quantize", source, result, "--activations", "dynamic", "--no-measure")()
    script(DYNAMIC, source, theirs)()
    _error_row(report, "error of MiniLM, dynamic", source, result, _PEER_DYNAMIC, theirs, texts)
    _speed_row(report, "a run of that", result, _PEER_DYNAMIC, theirs, texts[0], 1.25)

    search = pzkm("quantize", source, result, "--weights", "int4", "--max-error", 0.1, *_options(texts[:2]))()
    report.sizes("MiniLM in int4 with --max-error 0.1", result, "all int8", int8, 1)
    _target_row(report, "its error on text that it did not see", _errors(source, [result], texts[2:])[0], 0.13)
    _target_row(report, "seconds for that search", search.seconds, 60)


def _resnet(report: Report, result: Path) -> None:
    source, theirs, photos = zoo("ResNet-18"), report.folder / "peer.onnx", _inputs("photos", range(16))
    script(_STATIC, source, theirs, *photos[:8])()
    pzkm("quantize", source, result, "--activations", "static", "--no-measure", *_options(photos[:8]))()
    _error_row(report, "error of ResNet-18, static, on unseen photos", source, result, _PEER_STATIC, theirs, photos[8:])
    _speed_row(report, "a run of that", result, _PEER_STATIC, theirs, photos[8], 1)


def _smollm2(report: Report, result: Path) -> None:
    source, theirs, peer = zoo("SmolLM2"), report.folder / "peer.onnx", "MatMulNBitsQuantizer"
    script(FOUR_BITS, source, theirs)()
    pzkm("quantize", source, result, "--weights", "int4", "--no-measure")()
    report.sizes("SmolLM2 in int4", result, "float32", source, 0.18)
    report.sizes("the same", result, peer, theirs)
    _error_row(report, "error of its logits", source, result, peer, theirs, _inputs("smollm2", range(16)))
    fit = with_children(
        "-m", "pzkm", "quantize", source, result, "--weights", "int4", "--inputs", zoo("inputs/smollm2-tune")
    )
    _target_row(report, "seconds to fit it to 32 prompts, and measure it", fit.seconds, 300)
    _target_row(report, "peak MiB of that", fit.mebibytes or 0, 1024)


def _cost(report: Report, result: Path) -> None:
    source = zoo("DistilBERT")
    quick, peer = pzkm("quantize", source, result, "--no-measure"), script(DYNAMIC, source, result)
    ours, theirs = report.compare("quantize DistilBERT, unmeasured", quick, _PEER_DYNAMIC, peer, 0.5, runs=2)
    report.memory("peak memory of that", ours, _PEER_DYNAMIC, theirs)
    measured = pzkm("quantize", source, result)()
    times = f"{measured.seconds:.3g} s", _PEER_DYNAMIC, f"{theirs.seconds:.3g} s"
    report.row("the same, with its error measured", *times, measured.seconds / theirs.seconds)
    for weights in ("int8", "int4"):
        large = pzkm("quantize", report.models.onnx("3GiB"), result, "--weights", weights, "--no-measure")()
        _target_row(report, f"peak MiB for 3 GiB in {weights}, in {large.seconds:.3g} s", large.mebibytes or 0, 200)


def run(report: Report) -> None:
    for part in (_minilm, _resnet, _smollm2, _cost):
        part(report, report.folder / "out.onnx")
