"""How much error each weight causes at a model's outputs, from a bounded number of runs.

A probe quantizes some weights and leaves all others as they were. Errors from different weights are nearly
independent, so their squares add up.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from pzkm._core import progress
from pzkm._quantize.meter import Meter
from pzkm._quantize.plan import UNTOUCHED, Candidates, Plan, Precision
from pzkm._quantize.rewrite import rewrite
from pzkm._quantize.weights import Weight

#: Up to this many weights are probed one by one, and more in groups, with about this many probes.
MOST_PROBES = 40
# What a probe counts as when it breaks an output altogether.
_BROKEN = 1e3
# The squared error that 8-bit activations typically add to a product, for the layers where that is not measured.
_ACTIVATION_NOISE = 0.02**2
# Outputs such as labels may not move in any probe. This much of a weight's own error then decides.
_TIE_BREAK = 1e-9

Ladders = Mapping[Weight, Sequence[Precision]]


class Sensitivity:
    """Measures on the first set of inputs, and takes the worst of the `outputs`."""

    def __init__(self, candidates: Candidates, meter: Meter, ladders: Ladders, outputs: Collection[str]) -> None:
        self._candidates, self._meter, self._ladders, self._outputs = candidates, meter, ladders, outputs
        self._lowest = {weight: ladder[0] for weight, ladder in ladders.items() if ladder[0] != UNTOUCHED}
        few = MOST_PROBES // 8
        with progress.task("Probing", min(len(self._lowest), MOST_PROBES) + few) as self._advance:
            if len(self._lowest) <= MOST_PROBES:
                self._shares = {weight: self._probe({weight: lowest}) for weight, lowest in self._lowest.items()}
            else:
                self._shares = self._probe_groups(few)
            # For the layers that matter most, see whether it is their activations or their weights.
            integer = [weight for weight, lowest in self._lowest.items() if lowest.integer and len(ladders[weight]) > 1]
            worst = sorted(integer, key=lambda weight: -self._shares[weight])[:few]
            self._in_floats = {weight: self._probe({weight: ladders[weight][1]}) for weight in worst}

    @property
    def effects(self) -> dict[Weight, float]:
        """The error of the outputs if a weight alone is at its lowest precision; infinite if that breaks them."""
        return {weight: share**0.5 if share < _BROKEN**2 else math.inf for weight, share in self._shares.items()}

    def shares(self, weight: Weight) -> list[float]:
        """Return the squared error that a weight causes at the outputs, at each precision of its ladder."""
        ladder = self._ladders[weight]
        noise = [
            self._candidates.rounding_error(weight, step) ** 2 + _ACTIVATION_NOISE * step.integer for step in ladder
        ]
        known = [self._shares.get(weight, 0.0), *([self._in_floats[weight]] if weight in self._in_floats else [])]
        base = noise[len(known) - 1]
        expected = [*known, *(known[-1] * each / base if base else 0.0 for each in noise[len(known) :])]
        return [share + _TIE_BREAK * each for share, each in zip(expected, noise, strict=True)]

    def _probe(self, plan: Plan) -> float:
        errors = self._meter.errors(rewrite(self._candidates, plan).doc, self._meter.sets.first())
        self._advance(1)
        return min(max((errors[name].error for name in self._outputs if name in errors), default=0.0), _BROKEN) ** 2

    def _probe_groups(self, few: int) -> dict[Weight, float]:
        """Spend half the probes on groups, and the rest on halving whichever group does the most damage."""
        own = self._own_errors()
        weights = list(self._lowest)
        largest = sorted(weights, key=lambda weight: -weight.count)[: (few + 1) // 2]
        alone = dict.fromkeys([*largest, *sorted(weights, key=lambda weight: -own[weight])[:few]])
        rest = sorted((weight for weight in weights if weight not in alone), key=_kind_and_depth)
        found: dict[tuple[Weight, ...], float] = {}

        def probe_parts(whole: Sequence[Weight], count: int) -> None:
            for start, end in pairwise(len(whole) * number // count for number in range(count + 1)):
                found[tuple(whole[start:end])] = self._probe({w: self._lowest[w] for w in whole[start:end]})

        probe_parts(list(alone), len(alone))
        probe_parts(rest, MOST_PROBES // 2 - len(alone))
        for _ in range(MOST_PROBES // 4):
            group = max((group for group in found if len(group) > 1), key=found.__getitem__)
            del found[group]
            probe_parts(group, 2)
        shares: dict[Weight, float] = {}
        for group, share in found.items():
            total = sum(own[weight] ** 2 for weight in group)
            shares |= {weight: share * (own[weight] ** 2 / total if total else 1 / len(group)) for weight in group}
        return shares

    def _own_errors(self) -> dict[Weight, float]:
        """Return the error that each weight causes at its own nodes, at its lowest precision."""
        measured = self._meter.node_errors(rewrite(self._candidates, self._lowest))
        errors = {}
        for weight, precision in self._lowest.items():
            found = [measured[use.node] for use in weight.uses if use.node in measured]
            errors[weight] = math.hypot(*found) if found else self._candidates.rounding_error(weight, precision)
        return {weight: min(error, _BROKEN) for weight, error in errors.items()}


def _kind_and_depth(weight: Weight) -> tuple[str, list[int], int]:
    node = weight.uses[0].node
    return node.proto.op_type, list(weight.tensor.dims), node.position
