"""How far two models' scores or logits agree as distributions, and in their top choices."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pzkm._core.arrays import Array
from pzkm._running.error import PIECE

# A probability that has been rounded to 0 counts as this, and a mask as the latter.
_LEAST_PROBABILITY, _LOWEST_LOGIT = 1e-12, -1e4


def class_rows(axis: int, *arrays: Array) -> Iterator[list[Array]]:
    """Yield like parts of arrays of one shape, as matrices of float64 with `axis` along the rows."""
    tables = [np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis]) for array in arrays]
    step = max(PIECE // tables[0].shape[1], 1)
    for at in range(0, len(tables[0]), step):
        yield [table[at : at + step].astype(np.float64) for table in tables]


class Choices:
    """Adds up rows, each of which is one choice among classes."""

    def __init__(self) -> None:
        self._rows = self._equal = 0
        self._divergence = 0.0

    @property
    def kl(self) -> float | None:
        """The mean Kullback-Leibler divergence of the second model's rows from the first's, in nats."""
        return max(self._divergence / self._rows, 0.0) if self._rows else None

    @property
    def top1(self) -> float | None:
        """The share of rows whose top choice is the same."""
        return self._equal / self._rows if self._rows else None

    def add_logits(self, a: Array, b: Array, axis: int) -> None:
        for one, other in class_rows(axis, a, b):
            self._add(_log_softmax(one), _log_softmax(other))

    def add_scores(self, a: Array, b: Array, axis: int | None) -> None:
        """They sum to 1 along `axis`. Without one, each score is a choice between yes and no."""
        for pair in class_rows(-1, a.reshape(-1, 1), b.reshape(-1, 1)) if axis is None else class_rows(axis, a, b):
            rows = (np.hstack([1 - scores, scores]) if axis is None else scores for scores in pair)
            self._add(*(_log_softmax(np.log(np.maximum(scores, _LEAST_PROBABILITY))) for scores in rows))

    def _add(self, one: Array, other: Array) -> None:
        self._rows += len(one)
        self._equal += int(np.sum(one.argmax(1) == other.argmax(1)))
        self._divergence += float(np.einsum("ij,ij->", np.exp(one), one - other))


def _log_softmax(logits: Array) -> Array:
    shifted = np.fmax(logits - np.fmax.reduce(logits, 1, keepdims=True), _LOWEST_LOGIT)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))
