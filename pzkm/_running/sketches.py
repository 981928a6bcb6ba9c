"""A small sample of every tensor of a run, by which tensors of two models are recognised whatever their names."""

from __future__ import annotations

import bisect
import math
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pzkm._core.arrays import Array
from pzkm._running.error import is_float
from pzkm._running.staged import Observation

_SAMPLES = 512
# Masks and overflows are cut off here, where float16 ends, so that they do not drown the other values.
_LARGEST = 65504.0


class Sketch(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_float: bool
    sample: Array

    @property
    def kind(self) -> Hashable:
        """Floats of any width may stand for each other."""
        return "float" if self.is_float else self.dtype

    def distance(self, other: Sketch) -> float:
        """Estimate the error of `other` against this tensor."""
        if (self.kind, self.shape) != (other.kind, other.shape):
            return math.inf
        return float(distances(self.sample[None], other.sample[None])[0])


def distances(references: Array, others: Array) -> Array:
    """Return the error of each row of `others` against that of `references`. Either may have just one row."""
    gaps = np.linalg.norm(references - others, axis=1)
    return np.asarray(gaps / np.maximum(np.linalg.norm(references, axis=1), 1e-18))


@lru_cache(maxsize=256)
def _places(size: int) -> Array:
    return np.arange(size) if size <= _SAMPLES else np.random.default_rng(size).integers(0, size, _SAMPLES)


def _sketch(array: Array) -> Sketch:
    sample = array.reshape(-1)[_places(array.size)]
    if array.dtype == object:
        sample = np.array([zlib.crc32(repr(text).encode()) % 2**15 for text in sample])
    numbers = np.clip(sample.real.astype(np.float64), -_LARGEST, _LARGEST).astype(np.float32)
    numbers[np.isnan(numbers)] = 0
    return Sketch(array.dtype, array.shape, is_float(array), numbers)


class Sketches:
    """The sketches of one run, by name, and the float tensors of each shape in running order."""

    def __init__(self, run: Iterable[Observation]) -> None:
        self.by_name = {name: _sketch(value) for _, name, value in run if isinstance(value, np.ndarray)}
        self.position = {name: place for place, name in enumerate(self.by_name)}
        self._alike: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for name, sketch in self.by_name.items():
            if sketch.is_float:
                self._alike[sketch.shape].append(name)

    def around(self, shape: tuple[int, ...], position: int, before: int, after: int) -> tuple[list[str], Array]:
        """Return the float tensors of a shape that lie nearest a position, and their samples as rows."""
        names = self._alike[shape]
        middle = bisect.bisect_right(names, position, key=self.position.__getitem__)
        names = names[max(middle - before, 0) : middle + after]
        return names, np.array([self.by_name[name].sample for name in names])
