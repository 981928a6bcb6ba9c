"""Measuring a piece of work beside its peer, and printing the ratio."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.models import Models

# A child starts with its parent's peak memory, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[2:], stdout=subprocess.DEVNULL if sys.argv[1] == "quiet" else None)
seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10))
sys.exit(code)
"""
_CALL = """
import gc, os, statistics, sys, time
{setup}
args, times = sys.argv[1:], []
for _ in range(1 + {rounds}):
    if os.path.basename(args[-1]).startswith("out") and os.path.exists(args[-1]):
        os.unlink(args[-1])
    start = time.perf_counter()
    result = {expression}
    times.append(time.perf_counter() - start)
    del result
    gc.collect()
print(statistics.median(times[1:]))
"""


class Measure(NamedTuple):
    seconds: float
    mebibytes: float | None = None


Work = Callable[[], Measure]


def _run(mode: str, arguments: tuple[object, ...]) -> list[float]:
    command = [sys.executable, "-S", "-c", _MEASURE, mode, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{' '.join(command[5:])} failed:\n{result.stderr}")
    return [float(word) for word in result.stdout.split()]


def process(*arguments: object) -> Work:
    """A whole process, from its start to its exit."""
    return lambda: Measure(*_run("quiet", arguments))


def pzkm(*arguments: object) -> Work:
    return process(sys.executable, "-m", "pzkm", *arguments)


def script(code: str, *arguments: object) -> Work:
    return process(sys.executable, "-c", code, *arguments)


def chromium_program() -> str:
    if program := shutil.which(os.environ.get("CHROMIUM", "chromium")) or shutil.which("chromium-headless-shell"):
        return program
    raise SystemExit("Chromium is not installed: apt-get install chromium")


def with_children(*arguments: object) -> Measure:
    """Run Python once, and sample the memory of all its processes together. pzkm runs models in child processes."""
    import psutil

    start, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as root:
        while root.poll() is None:
            with suppress(psutil.Error):  # one has just ended
                # Until it has started its own program, a child shows its parent's memory.
                children = [each for each in root.children(recursive=True) if each.cmdline() != root.cmdline()]
                peak = max(peak, sum(each.memory_info().rss for each in (root, *children)))
            time.sleep(0.01)
    if root.returncode:
        raise RuntimeError(f"{' '.join(map(str, arguments))} failed")
    return Measure(time.perf_counter() - start, peak / 2**20)


def self_timed(code: str, *arguments: object) -> Work:
    """A script that prints the seconds that count, and nothing else."""

    def work() -> Measure:
        seconds, _, peak = _run("loud", (sys.executable, "-c", code, *arguments))
        return Measure(seconds, peak)

    return work


class Call:
    """An expression's time in a process of its own, after an untimed run that does the imports.

    It finds `arguments` as the strings `args`. If the last is named `out*`, that is removed before each run.
    """

    def __init__(self, setup: str, expression: str, *arguments: object, rounds: int = 1) -> None:
        self._work = self_timed(_CALL.format(setup=setup, expression=expression, rounds=rounds), *arguments)

    def __call__(self) -> Measure:
        return Measure(self._work().seconds)


def _median(measures: Sequence[Measure]) -> Measure:
    peaks = [measure.mebibytes for measure in measures if measure.mebibytes is not None]
    return Measure(statistics.median(measure.seconds for measure in measures), max(peaks, default=None))


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"


def _size(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"


def _cell(measure: Measure) -> str:
    return _duration(measure.seconds) + (f", {measure.mebibytes:,.0f} MiB" if measure.mebibytes else "")


class Report:
    """Prints the rows of a Markdown table as they are measured."""

    def __init__(self, models: Models, folder: Path, runs: int) -> None:
        self.models = models
        #: For outputs. What is named `out*` is removed before each run.
        self.folder = folder
        self.runs = runs

    def section(self, title: str) -> None:
        print(
            f"\n## {title}\n\n| work | pzkm | peer | peer's figure | ratio | limit |\n{'|---' * 6}|",
            flush=True,
        )

    def row(self, work: str, ours: str, peer: str, theirs: str, ratio: float, limit: float | None = None) -> None:
        verdict = "" if limit is None else f"{limit:g}{'' if ratio <= limit else ', missed'}"
        print(f"| {work} | {ours} | {peer} | {theirs} | {ratio:.{3 if ratio < 2 else 1}f} | {verdict} |", flush=True)

    def measure(self, *works: Work, runs: int | None = None) -> list[Measure]:
        """Run the works in turn, so that a busy moment hits them alike. Return median times and top peaks."""
        rounds = [[self._warmed(work) for work in works] for _ in range(min(runs or self.runs, self.runs))]
        return [_median(measures) for measures in zip(*rounds, strict=True)]

    def _warmed(self, work: Work) -> Measure:
        """Run twice: in a virtual machine, memory that the host has taken back is several times slower to touch."""
        for _ in range(1 if isinstance(work, Call) else 2):
            for path in self.folder.glob("out*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            measure = work()
        return measure

    def compare(
        self,
        work: str,
        ours: Work,
        peer: str,
        theirs: Work,
        limit: float | None = None,
        runs: int | None = None,
    ) -> tuple[Measure, Measure]:
        """Print the ratio of the times. `runs` lowers the number of runs, for slow work."""
        one, other = self.measure(ours, theirs, runs=runs)
        self.times(work, one, peer, other, limit)
        return one, other

    def times(self, work: str, ours: Measure, peer: str, theirs: Measure, limit: float | None = None) -> None:
        self.row(work, _cell(ours), peer, _cell(theirs), ours.seconds / theirs.seconds, limit)

    def memory(self, work: str, ours: Measure, peer: str, theirs: Measure, limit: float | None = None) -> None:
        """Print the ratio of the peaks."""
        assert ours.mebibytes and theirs.mebibytes
        cells = f"{ours.mebibytes:,.0f} MiB", peer, f"{theirs.mebibytes:,.0f} MiB"
        self.row(work, *cells, ours.mebibytes / theirs.mebibytes, limit)

    def sizes(self, work: str, ours: Path, peer: str, theirs: Path, limit: float | None = None) -> None:
        one, other = ours.stat().st_size, theirs.stat().st_size
        self.row(work, _size(one), peer, _size(other), one / other, limit)
