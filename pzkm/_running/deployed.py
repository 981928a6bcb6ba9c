"""Running a model as a deployment does: whole, and with the runtime's default options."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from pzkm._graph.document import Document, all_tensors
from pzkm._graph.size import count_nodes
from pzkm._running.inputs import InputSets
from pzkm._running.runtime import CPU, Runtime, naming_set
from pzkm._running.staged import Observation, StagedRun

#: A model whose weights would take more than this as float32 is never loaded whole, so that memory has a bound.
MOST_WHOLE_BYTES = 2**30
#: The time of the runtime's optimiser grows with the square of the nodes: seconds at this many, minutes at 100,000.
MOST_OPTIMIZED_NODES = 20_000
# At least and at most so many runs after the first, which end after so many seconds.
_TIMED_RUNS = (2, 30, 0.25)


class Mode(Enum):
    WHOLE = auto()
    #: A stage at a time, each with the optimiser on.
    STAGED = auto()
    #: A stage at a time, each node as it stands, and with float16 rounded as 16-bit hardware rounds it.
    LITERAL = auto()


def best_mode(doc: Document) -> tuple[Mode, list[str]]:
    """Return how near to a deployment the model can be run, and notes on what that leaves out."""
    if count_nodes(doc.proto) > MOST_OPTIMIZED_NODES:
        return Mode.LITERAL, [
            f"The model has over {MOST_OPTIMIZED_NODES:,} nodes, so it ran without the runtime's optimiser. "
            "Left out: fused kernels, latency and peak memory."
        ]
    if 4 * sum(math.prod(tensor.dims) for tensor in all_tensors(doc.proto)) > MOST_WHOLE_BYTES:
        return Mode.STAGED, [
            "The model is too large to load whole, so it ran a stage at a time. "
            "Left out: fusions across stages, latency and peak memory."
        ]
    return Mode.WHOLE, []


class Cost(NamedTuple):
    """Of plain runs on the first set: the quickest, which other work disturbs least, and the first one's peak."""

    seconds: float
    peak_bytes: int | None


class OutputRun:
    """Iterating runs the model on every set, and yields the outputs in `names`."""

    def __init__(
        self,
        doc: Document,
        sets: InputSets,
        names: Sequence[str],
        mode: Mode,
        *,
        runtime: Runtime = CPU,
        what: str = "the model",
        costed: bool = False,
    ) -> None:
        self._doc, self._sets, self._names, self._mode = doc, sets, names, mode
        self._runtime, self._what, self._costed = runtime, what, costed
        #: Known afterwards, if it was asked for and the model ran whole.
        self.cost: Cost | None = None
        self.notes: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[Observation]:
        if self._mode is Mode.WHOLE:
            return self._whole()
        optimized = self._mode is Mode.STAGED
        run = StagedRun(self._doc, self._sets, self._names, optimized=optimized, runtime=self._runtime, what=self._what)
        run.set_names = self._sets.names
        return iter(run)

    def _whole(self) -> Iterator[Observation]:
        doc, costed = self._doc, self._costed
        one_file = costed and doc.format == "onnx" and not doc.external_data
        with self._runtime.load(doc.skeleton(), what=self._what, new_process=costed, one_file=one_file) as session:
            self.notes, peak = session.notes, None
            for number, read in enumerate(self._sets.readers):
                with naming_set(self._sets.names, number):
                    outputs = session.outputs(read(), None if costed and not number else self._names)
                peak = session.peak_bytes() if costed and not number else peak
                for name in self._names:
                    yield Observation(number, name, outputs.pop(name))
            # Last, since each run moves the generators of random operators on.
            if costed:
                session.hold(self._sets.readers[0]())
                self.cost = Cost(min(session.repeat(*_TIMED_RUNS)), peak)
