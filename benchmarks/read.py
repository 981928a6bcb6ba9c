"""Opening a model from Python, and running it."""

from __future__ import annotations

import pzkm as library
from benchmarks.harness import Report, Work, script, self_timed

# Imports are not timed. Each round opens the file anew.
_TIMED = """
import statistics, sys, time
import numpy, pzkm, safetensors.numpy
path, name, rounds = sys.argv[1:]
def work():
    {}
times = []
for _ in range(int(rounds) + 1):
    start = time.perf_counter()
    result = work()
    times.append(time.perf_counter() - start)
    assert name in result if isinstance(result, dict) else result.size
    del result
print(statistics.median(times[1:]))
"""
_ONE = "with pzkm.open(path) as model: return model.weights[name]"
_ONE_PEER = "with safetensors.safe_open(path, 'numpy') as file: return file.get_tensor(name)"
_ALL = "with pzkm.open(path) as model: return dict(model.weights)"
_ALL_PEER = "return safetensors.numpy.load_file(path)"
_RUN = """
import sys, numpy, {0}
session = {0}.{1}(sys.argv[1])
session.run(None, {{port.name: numpy.ones((1, 32), numpy.int64) for port in session.get_inputs()}})
"""


def _timed(code: str, *arguments: object) -> Work:
    return self_timed(_TIMED.format(code), *arguments)


def run(report: Report) -> None:
    models, weights = report.models, report.folder / "Kokoro.safetensors"
    kokoro = models.pzkm("Kokoro")
    library.convert(kokoro, weights)
    with library.open(kokoro) as model:
        by_size = sorted(model.weights, key=lambda name: model.weights[name].nbytes)
    for label, name in (("median", by_size[len(by_size) // 2]), ("largest", by_size[-1])):
        peer = "`safe_open` + `get_tensor`", _timed(_ONE_PEER, weights, name, 100)
        report.compare(f"open Kokoro, get its {label} weight", _timed(_ONE, kokoro, name, 100), *peer, 1)
    peer = "`load_file`", _timed(_ALL_PEER, weights, name, 5)
    report.compare("get all weights of Kokoro", _timed(_ALL, kokoro, name, 5), *peer, 0.25)
    large, small = (_timed(_ONE, models.pzkm(count), "w7", 100) for count in (100_000, 10_000))
    report.compare("open 100,000 nodes, get a weight", large, "10,000 nodes", small)

    ours = script(_RUN.format("pzkm", "session"), models.pzkm("MiniLM"))
    theirs = script(_RUN.format("onnxruntime", "InferenceSession"), models.onnx("MiniLM"))
    mapped, loaded = report.compare("start a session on MiniLM and run it", ours, "the ONNX file", theirs)
    report.memory("its peak memory", mapped, "the ONNX file", loaded, 0.65)
