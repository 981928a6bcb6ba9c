"""The mean products of each two inputs of a layer, which say what an error in its weight does to its output."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from pzkm._core import progress
from pzkm._core.arrays import Array
from pzkm._core.blobs import Span
from pzkm._core.errors import PzkmError, quoted
from pzkm._core.spool import Spool
from pzkm._graph.document import Document
from pzkm._quantize.fitting.layout import Layout, Tap
from pzkm._running.inputs import InputSets
from pzkm._running.staged import StagedRun

# No row counts for more than this many typical ones. A language model's first token may be a million times stronger.
_STRONGEST_ROW = 4
# What is added to the diagonal however many rows there are, as a share of each entry and of the mean entry.
_LEAST_DAMPING = 1e-3
# Neighbouring places of an image correlate by at least this. Inputs that fall short, such as noise, are not believed.
_LEAST_SMOOTHNESS = 0.3
# Few rows say little about which inputs go together, so a part gets no more inputs than this many for each row.
_INPUTS_PER_ROW = 8


class Moments(NamedTuple):
    """Sums over the rows that one tap has seen, by part and input."""

    layout: Layout
    rows: int
    sums: Array
    squares: Array
    #: The float32 sums of products, as [part, input, input].
    products: Span


class _Sums:
    def __init__(self, tap: Tap) -> None:
        self._tap, self._rows, self._random = tap, 0, np.random.default_rng(0)
        parts, width = tap.layout.parts, tap.layout.width
        self._sums, self._products = np.zeros((parts, width)), np.zeros((parts, width, width), np.float32)

    @np.errstate(all="ignore")
    def add(self, tensor: Array) -> None:
        layout = self._tap.layout
        if not tensor.size:
            return
        rows = self._tap.rows(tensor, self._random)
        powers = np.einsum("ri,ri->r", rows, rows)
        if not (is_useful := np.isfinite(powers) & (powers > 0)).all():
            rows, powers = rows[is_useful], powers[is_useful]
        if len(rows):
            rows *= np.sqrt(np.minimum(1, _STRONGEST_ROW * np.median(powers) / powers))[:, None]
            parts = layout.split(rows.T.reshape(layout.groups, layout.inputs, -1))
            for run in [slice(None)] if layout.groups > 1 else range(layout.parts):  # wide parts go one by one
                self._products[run] += parts[run] @ parts[run].swapaxes(-1, -2)
            self._sums += parts.sum(2)
            self._rows += len(rows)

    def finish(self, spool: Spool) -> Moments | None:
        squares = self._products.diagonal(axis1=1, axis2=2).astype(np.float64)
        if not 0 < squares.sum() < math.inf:
            return None
        return Moments(
            self._tap.layout, self._rows, self._sums, squares, spool.add(part.tobytes() for part in self._products)
        )


def measure_moments(doc: Document, taps: Collection[Tap], sets: InputSets, spool: Spool) -> dict[Tap, Moments]:
    """Run the model a stage at a time. A tap that saw nothing but zeros, NaN and infinity is left out."""
    by_name: dict[str, list[Tap]] = {}
    for tap in taps:
        by_name.setdefault(tap.value.name, []).append(tap)
    found, pending, seen = {}, dict[Tap, _Sums](), Counter[Tap]()
    sizes = {tap: 4 * tap.layout.parts * tap.layout.width**2 for tap in taps}
    with progress.task("Calibrating", sum(sizes.values())) as advance:
        for _, name, tensor in StagedRun(doc, sets, by_name):
            for tap in by_name[name]:
                if tap not in pending:
                    pending[tap] = _Sums(tap)
                try:
                    pending[tap].add(tensor)
                except ValueError:  # the last layers are not run, so the runtime has not refused them
                    raise PzkmError(f"tensor {quoted(name)} has a shape that does not fit its layer") from None
                seen[tap] += 1
                if seen[tap] == len(sets):
                    found[tap] = pending.pop(tap).finish(spool)
                    advance(sizes[tap])
    return {tap: moments for tap, moments in found.items() if moments}


class Covariance:
    """What a weight is expected to be multiplied by, given what its nodes have seen.

    A sample is silent about the directions that it lacks, and errors that are pushed there would grow without bound.
    So independent inputs are mixed in: the more of them, the fewer rows there are for each input.
    """

    def __init__(self, seen: Sequence[Moments]) -> None:
        self._seen, self._rows, whole = seen, sum(moments.rows for moments in seen), seen[0].layout
        self.layout = whole.narrowed(_INPUTS_PER_ROW * self._rows)
        squares, means = np.sum([(moments.squares, moments.sums) for moments in seen], 0) / self._rows
        variance = np.maximum(squares - np.square(means), 0)
        scarcity = min(whole.width, whole.inputs) / self._rows
        # A group that saw only zeros gets a little of the others' strength, and so is rounded as without data.
        least = _LEAST_DAMPING * (squares + squares.mean(1, keepdims=True)) + 1e-12 * squares.max()
        # The shares were tuned on inputs that were not fitted, with 12 to 6,000 rows.
        common = (0.2 * math.sqrt(scarcity) + 0.1 * scarcity) * variance.mean(1, keepdims=True)
        damping = 0.7 * math.sqrt(scarcity) * variance + common + least
        #: The mean square of each input, as [part, input].
        self.power: Array = (squares + damping).reshape(self.layout.parts, -1)

    def matrices(self, factors: Array | None) -> Array:
        """Return the mean products as [part, input, input], with each input divided by its factor."""
        parts, width = self.power.shape
        found = np.zeros((parts, width, width), np.float32)
        cuts = self.layout.cuts
        for moments, part in product(self._seen, range(parts // cuts)):
            size = moments.products.size // moments.layout.parts
            whole = np.frombuffer(moments.products.read_range(part * size, size), np.float32)
            found[part * cuts : (part + 1) * cuts] += np.einsum("aiaj->aij", whole.reshape(cuts, width, cuts, width))
        found /= self._rows
        found[:, range(width), range(width)] = self.power
        if math.prod(self.layout.kernel) > 1:
            found += self._missing_smoothness(found)
        if factors is not None:
            divisors = self.layout.split(factors[None, :, None])
            divisors = np.where(divisors > 0, divisors, 1)
            found /= divisors
            found /= divisors.swapaxes(1, 2)
        return found

    def _missing_smoothness(self, found: Array) -> Array:
        """Return what to add so that a kernel's errors cancel on a smooth image, as they do without data."""
        spread = np.sqrt(self.power).astype(np.float32)
        smooth: Array = self.layout.same_channel() * spread[:, :, None] * spread[:, None, :]
        own = self.power.sum()
        correlation = (found.sum(where=smooth > 0) - own) / (smooth.sum() - own)
        return smooth * np.float32(0.1 + 3 * np.clip(1 - correlation / _LEAST_SMOOTHNESS, 0, 1))
