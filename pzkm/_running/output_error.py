"""The error of a model's output: that of any tensor, or more where a large part of the values would hide a loss."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pzkm._core.arrays import Array
from pzkm._core.reports import NoVerdict
from pzkm._running.choices import Choices, class_rows
from pzkm._running.error import ROUNDING, ErrorSum, Pair, Sums, is_float, pieces, ratio, sum_of_squares
from pzkm._running.roles import Role

# Scores that are all far below this decide nothing, so their error counts against it. The same goes for the
# spread of logits, and for a single logit.
_LEAST_SCORE, _LEAST_LOGIT_SPREAD, _LEAST_SINGLE_LOGIT = 0.05, 0.25, 1.0
# The error of probabilities that differ only by their rounding, however small they are.
_MOST_BY_ROUNDING = 1e-6
# Slices are judged apart from those that are this many times as large; less, if a Concat has joined them.
_GAP, _JOINED_GAP = 16, 4
# Fewer values may be that small by chance, so they need a wider gap. Smaller ones may be nothing but rounding.
_FEWEST_IN_A_PART, _SMALLEST_PART = 6, 1e-5
# Outputs of up to so many values are also searched for parts across sets, as if those were one batch.
_MOST_STACKED = 1024
# Quantization leaves single values this many times as far off as the whole.
_TAIL = 20
# The error of a tensor in which a few values are wholly wrong.
_FEW_WRONG = 0.25

_NO_VERDICT: dict[NoVerdict, str] = {
    "empty": "is empty in the original",
    "not_finite": "holds no finite number in the original",
    "constant": "is constant in the original",
    "zero_inputs": "was computed from inputs that are all zero",
}


def no_verdict_note(reason: NoVerdict) -> str:
    return _NO_VERDICT[reason]


class OutputError(ErrorSum):
    def __init__(self, role: Role) -> None:
        super().__init__()
        self.role, self.choices = role, Choices()
        #: The largest absolute difference of two values that count.
        self.largest = 0.0
        #: Whether it holds labels, counts or indices, which have no rounding to allow for.
        self.is_discrete = False
        self._size, self._counted, self._extremes = 0, 0, set[object]()
        self._recent: list[Pair] = []
        # The largest error that a few wrong values gave, and the plain error of that tensor.
        self._few_wrong = 0.0, 0.0

    @property
    def no_verdict(self) -> NoVerdict | None:
        """Why the original's values say nothing of how another model computes them."""
        saturated = {0, 1} if self.role.scores and not self.is_discrete else {0}
        if self._incomparable or len(self._extremes) > 1 or (self._counted == 1 and not self._extremes <= saturated):
            return None
        return "constant" if self._counted else "not_finite" if self._size else "empty"

    @property
    def plain_error(self) -> float | None:
        """The far smaller error over all values, where a few wholly wrong ones decide `error`."""
        error, plain = self._few_wrong
        return plain if error == self.error > 2 * plain else None

    def _add_arrays(self, a: Array, b: Array, sums: Sums) -> Pair | None:
        own = Sums()
        pair = super()._add_arrays(a, b, own)
        self._size, self._counted = self._size + a.size, self._counted + own.count
        self.is_discrete |= not is_float(a)
        if pair is None:
            self._extremes.update(a.flat if len(self._extremes) < 2 else ())
        elif own.count:
            values = pair.a if pair.counted is None else pair.a[pair.counted]
            low, high = values.min().item(), values.max().item()
            self._extremes.update((low, high) if len(self._extremes) < 2 else ())
            if own.difference:
                self.largest = max(self.largest, *(float(np.abs(x - y).max()) for x, y in pieces(pair.a, pair.b)))
            if is_float(a):
                # Values that are all far below a probability's rounding are no probabilities.
                is_plausible = low >= -ROUNDING if self.role.scores else low >= 0 and high >= ROUNDING / 8
                self._add_floats(a, b, pair, own, in_unit_range=is_plausible and high <= 1 + ROUNDING)
            elif self.role.labels and not is_float(b):
                # Every wrong label counts alike: as much as one drawn at random adds to the plain error.
                own.difference, own.reference = float(np.sum(a != b)) / 2, float(a.size)
        sums.difference += own.difference
        sums.reference += own.reference
        sums.count += own.count
        sums.at_least = max(sums.at_least, own.at_least)
        return pair

    def _add_floats(self, a: Array, b: Array, pair: Pair, sums: Sums, in_unit_range: bool) -> None:
        role = self.role
        axis = _probability_axis(pair.a) if in_unit_range and not role.cache else None
        is_scores = axis is not None or (in_unit_range and role.scores and not role.logits)
        is_logits = role.logits and not is_scores and a.ndim > 0
        if is_scores:
            self.choices.add_scores(pair.a, pair.b, axis)
        elif is_logits and a.shape[_class_axis(a)] > 1:
            self.choices.add_logits(a, b, _class_axis(a))
        if not (is_scores or role.cache) and 1 < a.size <= _MOST_STACKED:
            sums.at_least = max(sums.at_least, self._parts_across_sets(pair))
        if not sums.difference:
            return
        rms = math.sqrt(sums.reference / sums.count)
        if in_unit_range and all(np.abs(x - y).max() <= ROUNDING for x, y in pieces(pair.a, pair.b)):
            sums.reference = max(sums.reference, sums.difference / _MOST_BY_ROUNDING**2)
        elif is_scores:
            sums.reference = max(sums.reference, _LEAST_SCORE**2)
            sums.at_least = max(sums.at_least, self._outliers(pair, 1.0, sums))
        elif is_logits and a.size == 1:
            sums.reference = max(sums.reference, _LEAST_SINGLE_LOGIT**2)
        else:
            views = [self._outliers(pair, rms, sums), *(() if role.cache else _part_errors(pair, rms, role.joined))]
            if is_logits and a.shape[_class_axis(a)] > 1:
                views.append(_centred_error(pair, _class_axis(a), min(rms, _LEAST_LOGIT_SPREAD), sums.count))
            sums.at_least = max(sums.at_least, *views)

    def _outliers(self, pair: Pair, scale: float, sums: Sums) -> float:
        """Return an error for the value that is furthest off, which is negligible unless that is wholly wrong."""
        if not scale:
            return 0.0
        furthest = max(float((np.abs(x - y) / np.maximum(np.abs(x), scale)).max()) for x, y in pieces(pair.a, pair.b))
        plain = ratio(sums.difference, sums.reference)
        error = _FEW_WRONG * min(max(furthest - _TAIL * plain, 0), 1) ** 2
        self._few_wrong = max(self._few_wrong, (error, plain))
        return error

    def _parts_across_sets(self, pair: Pair) -> float:
        """Return, once every few sets, the error of columns that are small in them all. One row cannot show those."""
        self._recent = [*(other for other in self._recent if other.a.shape == pair.a.shape), pair]
        if len(self._recent) < _FEWEST_IN_A_PART:
            return 0.0
        stack = Pair(np.stack([each.a for each in self._recent]), np.stack([each.b for each in self._recent]))
        self._recent = []
        rms = math.sqrt(sum_of_squares(stack.a.astype(np.float64)) / stack.a.size)
        return max(_part_errors(stack, rms, self.role.joined, first_axis=1), default=0.0)


def output_error(a: Any, b: Any, role: Role) -> float:
    total = OutputError(role)
    total.add(a, b)
    return total.error


def _class_axis(array: Array) -> int:
    """A segmentation has its classes before the pixels."""
    return 1 if array.ndim == 4 else -1


def _probability_axis(array: Array) -> int | None:
    """Return the axis along which the values sum to 1, if there is one."""
    for axis in (-1, 1)[: min(array.ndim, 3) - (array.ndim > 1)]:
        if array.shape[axis] > 1 and np.allclose(array.sum(axis), 1, atol=1e-2):
            return axis
    return None


def _centred_error(pair: Pair, axis: int, least_spread: float, count: int) -> float:
    """Return the error less each row's mean. A softmax ignores that, and it can be most of the logits' size."""
    difference = reference = 0.0
    counted = np.broadcast_to(np.True_, pair.a.shape) if pair.counted is None else pair.counted
    for a, b, counts in class_rows(axis, pair.a, pair.b, counted):
        gaps, sizes = a - b, np.maximum(counts.sum(1, keepdims=True), 1)
        difference += sum_of_squares((gaps - gaps.sum(1, keepdims=True) / sizes) * counts)
        reference += sum_of_squares((a - a.sum(1, keepdims=True) / sizes) * counts)
    return ratio(difference, max(reference, count * least_spread**2))


def _part_errors(pair: Pair, rms: float, joined: bool, first_axis: int = 0) -> Iterator[float]:
    """Yield the error of slices that are on a far smaller scale than others, as scores are beside boxes."""
    a, b = pair.a, pair.b
    axes = list(range(a.ndim))
    for axis in (axis for axis in axes[first_axis:] if a.shape[axis] > 1):
        scales = np.sqrt(np.einsum(a, axes, a, axes, [axis], dtype=np.float64) * (a.shape[axis] / a.size))
        levels = np.sort(scales[scales > (0 if joined else _SMALLEST_PART * rms)])[::-1]
        # Scores are one part, however they differ among themselves.
        steps = [int(step) for step in np.flatnonzero(levels[:-1] > _GAP * levels[1:])]
        steps = [step for place, step in enumerate(steps) if not place or levels[steps[place - 1] + 1] > 1]
        if joined and levels.size and levels[-1] <= 1 < levels[0]:
            first_score = int(np.argmax(levels <= 1))
            steps = [first_score - 1] if levels[first_score - 1] > _JOINED_GAP * levels[first_score] else steps
        for start, end in zip(steps, [*steps[1:], len(levels) - 1][: len(steps)], strict=True):
            places = np.flatnonzero((scales <= levels[start + 1]) & (scales >= levels[end]))
            gap = float(levels[start] / levels[start + 1])
            yield _part_error(a.take(places, axis), b.take(places, axis), rms, joined, gap)


def _part_error(a: Array, b: Array, whole_rms: float, joined: bool, gap: float) -> float:
    is_scores = joined and a.min() >= -ROUNDING and a.max() <= 1 + ROUNDING
    # The chance that so many values are all that much smaller than the rest is about gap ** -count.
    fewest = _FEWEST_IN_A_PART / math.log(max(gap, _GAP), _GAP)
    if not is_scores and np.count_nonzero(a) < max(fewest, a.size / 2):
        return 0.0
    # Small values may be what is left of a difference of large ones, and keep the rounding of those.
    rounding = ROUNDING * (1 if is_scores else whole_rms)
    difference = reference = 0.0
    for x, y in pieces(a, b):
        difference += sum_of_squares(np.maximum(np.abs(x - y) - rounding, 0))
        reference += sum_of_squares(x)
    return ratio(difference, max(reference, _LEAST_SCORE**2 if is_scores else 0))
