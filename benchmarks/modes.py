"""The modes of quantization side by side, and beside other tools: size, quality, time and memory of each result.

Quality is measured on inputs that were not fitted. Times are processor time on one thread.
SmolLM2's table also has llama.cpp, if that is installed: see `llama.py`.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import llama
from benchmarks.attention import feeds
from benchmarks.harness import Report, pzkm, script
from benchmarks.latency import latencies, own_feeds, quiet_session
from benchmarks.models import zoo
from benchmarks.quantize import DYNAMIC, FOUR_BITS
from pzkm._graph.document import load

Feeds = dict[str, np.ndarray]

_RUN_ONCE = """
import sys, numpy, onnxruntime
session, feeds = onnxruntime.InferenceSession(sys.argv[1]), numpy.load(sys.argv[2])
session.run(None, {port.name: feeds[port.name] for port in session.get_inputs()})
"""
_PEERS = {"quantize_dynamic": DYNAMIC, "MatMulNBitsQuantizer": FOUR_BITS}
_OPTIONS = {"int8": (), "int4": ("--weights", "int4"), "dynamic": ("--activations", "dynamic")}
_OPTIONS["static"] = "--activations", "static"
# New tokens, cached ones, and timed runs.
_STEPS = {"a token after 64": (1, 64, 40), "a token after 1,000": (1, 1000, 40), "a prompt of 256": (256, 0, 3)}


class Subject(NamedTuple):
    name: str
    source: Path
    tune: Sequence[Path]
    judge: Sequence[Path]
    #: Each a peer, or words such as "int4 dynamic inputs".
    modes: Sequence[str]
    is_language_model: bool = False


def _files(pattern: str) -> list[Path]:
    return sorted(zoo("inputs").glob(pattern)) or [zoo(f"inputs/{pattern}")]


def _results(subject: Subject, folder: Path) -> Iterator[tuple[str, Path]]:
    for mode in subject.modes:
        result = folder / f"{subject.name} {mode}.onnx"
        if mode == "the genai builder":
            result = zoo("SmolLM2-genai") / "model.onnx"
        elif mode in _PEERS:
            script(_PEERS[mode], subject.source, result)()
        else:
            options = _OPTIONS | {"inputs": [word for path in subject.tune for word in ("--inputs", path)]}
            words = (word for part in mode.split() for word in options[part])
            pzkm("quantize", subject.source, result, "--no-measure", *words)()
        yield mode, result


def _first_outputs(path: Path, inputs: Sequence[Path]) -> Iterator[np.ndarray]:
    session = quiet_session(path, threads=1)
    return (session.run(None, own_feeds(session, dict(np.load(file))))[0] for file in inputs)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _quality(subject: Subject, expected: Sequence[np.ndarray], found: Iterable[np.ndarray]) -> str:
    """Return the next token's mean KL divergence and how often the top choice is kept, or else the error."""
    pairs = zip(expected, found, strict=True)
    if not subject.is_language_model:
        lost, whole = np.sum([(np.square(one - other).sum(), np.square(one).sum()) for one, other in pairs], 0)
        return f"{np.sqrt(lost / whole):.3f}"
    figures = [
        ((np.exp(one) * (one - other)).sum(-1).mean(), (one.argmax(-1) == other.argmax(-1)).mean())
        for one, other in (map(_log_softmax, pair) for pair in pairs)
    ]
    return "{:.3f}, {:.0%}".format(*np.mean(figures, 0))


def _row(mode: str, size: int, quality: str, seconds: Sequence[float], mebibytes: float | None) -> None:
    times = (f"{each * 1e3:,.{int(each < 0.1)}f}" for each in seconds)
    print(f"| {mode} | {size / 1e6:.3g} | {quality} | {' | '.join(times)} | {mebibytes:,.0f} |", flush=True)


def _table(subject: Subject, folder: Path) -> None:
    paths = {"float32": subject.source, **dict(_results(subject, folder))}
    sessions = [quiet_session(path, threads=1) for path in paths.values()]
    samples: Mapping[str, tuple[Feeds, int]] = {"a run": (dict(np.load(subject.judge[0])), 15)}
    if subject.is_language_model:
        samples = {name: (feeds(sessions[0], new, cached), runs) for name, (new, cached, runs) in _STEPS.items()}
    times = [latencies(sessions, *sample, clock=time.thread_time) for sample in samples.values()]
    del sessions
    np.savez(first := folder / "sample.npz", **next(iter(samples.values()))[0])
    expected = list(_first_outputs(subject.source, subject.judge))
    quality = "KL, same top choice" if subject.is_language_model else "error"
    heads = [subject.name, "MB", quality, *(f"ms for {name}" for name in samples), "peak MiB"]
    print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for (mode, path), *seconds in zip(paths.items(), *times, strict=True):
        with load(path) as doc:
            size = doc.stored_bytes() or 0
        quality = "" if path == subject.source else _quality(subject, expected, _first_outputs(path, subject.judge))
        _row(mode, size, quality, seconds, script(_RUN_ONCE, path, first)().mebibytes)
        if path.parent == folder:
            path.unlink()
    if subject.name == "SmolLM2" and llama.is_installed():
        for result in llama.results(subject.tune, subject.judge, list(_STEPS.values()), folder):
            _row(result.name, result.size, _quality(subject, expected, result.logits), result.seconds, result.mebibytes)


def subjects(report: Report) -> Iterator[Subject]:
    modes = ["int8", "int8 inputs", "dynamic", "dynamic inputs", "int4", "int4 inputs", *_PEERS]
    yield Subject("MiniLM", report.models.onnx("MiniLM"), _files("minilm-[01].npz"), _files("minilm-[23].npz"), modes)
    photos = _files("photos-[0-7].npz"), [*_files("photos-[89].npz"), *_files("photos-1?.npz")]
    yield Subject("ResNet-18", zoo("ResNet-18"), *photos, ["int8", "int8 inputs", "static inputs"])
    yield Subject("OCR", zoo("OCR"), _files("ocr-tune/*"), _files("ocr-judge/*"), ["int8", "int8 inputs"])
    modes = ["int8", "dynamic", "int4", "int4 dynamic"]
    yield Subject("distilgpt2", zoo("distilgpt2"), [], _files("distilgpt2-judge/*"), modes, is_language_model=True)
    fused = report.folder / "fused.onnx"
    pzkm("optimize", zoo("SmolLM2"), fused, "--opset", 23, "--passes", "default,fuse")()
    modes += ["dynamic inputs", "int4 inputs", "int4 dynamic inputs", "the genai builder"]
    prompts = _files("smollm2-tune/*"), _files("smollm2-judge/*")
    yield Subject("SmolLM2", fused, *prompts, modes, is_language_model=True)


def run(report: Report) -> None:
    for subject in subjects(report):
        _table(subject, report.folder)
