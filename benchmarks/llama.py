"""SmolLM2 in llama.cpp, for the table of `modes`.

It needs llama.cpp's programs on the PATH, to quantize, and `pip install llama-cpp-python`, to run. That compiles for
this processor, where a packaged build may lack AVX2 and take several times as long.
"""

from __future__ import annotations

import shutil
import statistics
import time
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import process, script
from benchmarks.models import zoo

# In float32 its divergence from the ONNX model must be 0, which shows that both hold the same model.
_TYPES = ("F32", "Q8_0", "Q4_K_M", "IQ4_NL", "Q4_0")
_RUN_ONCE = "import sys, llama_cpp; llama_cpp.Llama(sys.argv[1], n_ctx=256, verbose=False).eval([1])"


class Result(NamedTuple):
    name: str
    size: int
    logits: list[np.ndarray]
    seconds: list[float]
    mebibytes: float | None


def is_installed() -> bool:
    return bool(shutil.which("llama-quantize") and find_spec("llama_cpp"))


def _tokens(prompt: Path) -> list[int]:
    return np.load(prompt)["input_ids"][0].tolist()


def _logits(path: Path, prompts: Sequence[Path]) -> Iterator[np.ndarray]:
    from llama_cpp import Llama

    model = Llama(str(path), logits_all=True, verbose=False)
    for prompt in prompts:
        model.reset()
        model.eval(_tokens(prompt))
        yield model.scores[None, : model.n_tokens].copy()


def _seconds(path: Path, new: int, cached: int, runs: int) -> float:
    from llama_cpp import Llama

    # The ONNX models give logits for every token of a prompt, so this does too.
    model = Llama(str(path), n_ctx=2048, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False)
    model.eval(range(cached))
    times = []
    for _ in range(runs):
        model.n_tokens, start = cached, time.thread_time()
        model.eval(range(new))
        times.append(time.thread_time() - start)
    return statistics.median(times)


def results(
    tune: Sequence[Path], judge: Sequence[Path], steps: Sequence[tuple[int, int, int]], folder: Path
) -> Iterator[Result]:
    """Quantize with an importance matrix from `tune`. Each of `steps` is new tokens, cached ones, and runs."""
    from llama_cpp import Llama

    source, text, matrix = zoo("SmolLM2-gguf"), folder / "tune.txt", folder / "importance.gguf"
    vocabulary = Llama(str(source), vocab_only=True, verbose=False)
    text.write_bytes(b"".join(vocabulary.detokenize(_tokens(prompt)) for prompt in tune))
    process("llama-imatrix", "-m", source, "-f", text, "-c", 256, "-o", matrix, "--no-ppl")()
    for kind in _TYPES:
        process("llama-quantize", "--imatrix", matrix, source, path := folder / "quantized.gguf", kind)()
        seconds = [_seconds(path, *step) for step in steps]
        peak = script(_RUN_ONCE, path)().mebibytes
        yield Result(f"llama.cpp {kind}", path.stat().st_size, list(_logits(path, judge)), seconds, peak)
