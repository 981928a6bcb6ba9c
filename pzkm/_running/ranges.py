"""The range and distribution of each float tensor of a model, over any number of inputs."""

from __future__ import annotations

import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, option, quoted
from pzkm._core.guard import forced
from pzkm._graph.document import Document
from pzkm._running.error import is_float
from pzkm._running.feeds import Values
from pzkm._running.inputs import InputSets
from pzkm._running.staged import StagedRun

_PIECE = 2**20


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


def measure_ranges(doc: Document, sets: InputSets) -> dict[str, TensorRange]:
    """Return the ranges of the main graph's float tensors that depend on an input. Refuse sets that show none."""
    if sets.all_zero:
        _refuse("the inputs are all zero")
    ranges: dict[str, TensorRange] = defaultdict(TensorRange)
    for _, name, value in StagedRun(doc, sets):
        if is_float(value) and value.dtype.kind != "c":
            ranges[name].add(value)
    for info in (*doc.proto.graph.input, *doc.proto.graph.output):
        if (found := ranges.get(info.name)) and not found.finite and found.low > found.high:
            _refuse(f"{quoted(info.name)} holds no finite number on these inputs")
    return dict(ranges)


def _refuse(cause: str) -> None:
    if not forced():
        raise PzkmError(
            f"{cause}, which shows no range; give other {option('inputs')}, or {option('force', True)} to go by these"
        )


class ChannelRanges:
    """The range, mean and mean square of each index along one axis."""

    def __init__(self, size: int) -> None:
        self.low, self.high = np.full(size, np.inf), np.full(size, -np.inf)
        #: How many values each channel has had.
        self.count = 0
        self._sums, self._squares = np.zeros(size), np.zeros(size)

    @property
    def mean(self) -> Array:
        return self._sums / self.count

    @property
    def mean_square(self) -> Array:
        return self._squares / self.count

    def add(self, array: Array, axis: int) -> None:
        axis %= array.ndim
        values = array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)
        self.low, self.high = np.minimum(self.low, values.min((0, 2))), np.maximum(self.high, values.max((0, 2)))
        self.count += values.size // len(self.low)
        self._sums += values.sum((0, 2), np.float64)
        self._squares += np.einsum("acb,acb->c", values, values, dtype=np.float64)


class Distribution:
    """How a float32 tensor's values are spread: its range, a histogram, and its channels along some axes.

    A bin holds the numbers that share their upper 16 bits. It is under 1% wide at any magnitude, so one pass is
    enough, with no range known beforehand.
    """

    def __init__(self, axes: Iterable[int] = ()) -> None:
        self.low, self.high = math.inf, -math.inf
        #: The first set of inputs on which it held NaN or infinity. Such runs are left out of all else.
        self.non_finite_in: int | None = None
        #: Whether two runs gave it different values.
        self.varies = False
        self.channels: dict[int, ChannelRanges] = {}
        self._axes, self._checksum = tuple(axes), -1
        self._bins, self._counts = np.zeros(0, np.uint16), np.zeros(0, np.int64)

    @property
    def extent(self) -> float:
        """The width of its range, with zero included."""
        return max(self.high, 0.0) - min(self.low, 0.0)

    def histogram(self) -> tuple[Array, Array]:
        """Return the middles of the bins in ascending order, and their counts. Zeros are left out."""
        middles = ((self._bins.astype(np.uint32) << 16) | 0x8000).view(np.float32).astype(np.float64)
        order = np.argsort(middles)
        order = order[self._bins[order] & 0x7FFF != 0]
        return middles[order].clip(self.low, self.high), self._counts[order]

    def add(self, number: int, array: Array) -> None:
        if not array.size:
            return
        low, high = float(array.min()), float(array.max())
        if not math.isfinite(high - low):
            self.non_finite_in = number if self.non_finite_in is None else self.non_finite_in
            return
        self.low, self.high = min(self.low, low), max(self.high, high)
        bits = array.ravel().view(np.uint32)
        if not self.varies:
            checksum = zlib.crc32(bits.data)
            self.varies, self._checksum = self._checksum not in (-1, checksum), checksum
        counts = np.zeros(2**16, np.int64)
        counts[self._bins] = self._counts
        for start in range(0, bits.size, _PIECE):
            counts += np.bincount(bits[start : start + _PIECE] >> 16, minlength=2**16)
        self._bins = np.flatnonzero(counts).astype(np.uint16)
        self._counts = counts[self._bins]
        for axis in self._axes:
            self.channels.setdefault(axis, ChannelRanges(array.shape[axis])).add(array, axis)


def measure_distributions(
    doc: Document, sets: Iterable[Values], axes: Mapping[str, Collection[int]]
) -> dict[str, Distribution]:
    """Return the distributions of the named tensors that are float32, each with its channels along the given axes."""
    found: dict[str, Distribution] = {}
    for number, name, value in StagedRun(doc, sets, axes):
        if is_float(value) and value.dtype == np.float32:
            found.setdefault(name, Distribution(axes[name])).add(number, value)
    return found
