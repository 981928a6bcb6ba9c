"""The range of each float tensor of a model, over any number of inputs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from pzkm._core.arrays import Array
from pzkm._graph.document import Document
from pzkm._running.error import is_float
from pzkm._running.feeds import Values
from pzkm._running.staged import StagedRun


@dataclass
class TensorRange:
    """Of its finite values. Where it had none, `low` is above `high`."""

    low: float = math.inf
    high: float = -math.inf
    #: Whether it never held NaN or infinity.
    finite: bool = True
    #: The smallest size of a value other than zero.
    least: float = math.inf
    #: The smallest root mean square of a run in which it was not all zero.
    least_rms: float = math.inf

    @property
    def largest(self) -> float:
        return max(-self.low, self.high, 0.0)

    def add(self, array: Array) -> None:
        values = array.reshape(-1).astype(np.result_type(np.float32, array.dtype), copy=False)
        if not (finite := np.isfinite(values)).all():
            values, self.finite = values[finite], False
        if values.size:
            self.low, self.high = min(self.low, float(values.min())), max(self.high, float(values.max()))
            self.least = min(self.least, float(np.abs(values).min(initial=math.inf, where=values != 0)))
            if squares := float(np.einsum("i,i->", values, values, dtype=np.float64)):
                self.least_rms = min(self.least_rms, math.sqrt(squares / values.size))


def measure_ranges(
    doc: Document, sets: Iterable[Values], names: Collection[str] | None = None
) -> dict[str, TensorRange]:
    """Return the ranges of the named float tensors of the main graph; by default, of all that depend on an input."""
    ranges: dict[str, TensorRange] = defaultdict(TensorRange)
    for _, name, value in StagedRun(doc, sets, names):
        if is_float(value) and value.dtype.kind != "c":
            ranges[name].add(value)
    return dict(ranges)
