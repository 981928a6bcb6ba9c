"""Finding a small model within a given error, in a number of runs that does not follow the number of layers.

Errors from different weights are nearly independent, so their squares add up. A bounded number of probes tells
how much of each weight's error reaches the outputs. That orders all steps to a higher precision by what they gain
for each byte, and a bisection, on true measurements, finds how many of them are needed.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from pzkm._core.errors import PzkmError, quoted
from pzkm._graph.deciders import size_deciders
from pzkm._quantize.meter import Meter, changes_shape, worst
from pzkm._quantize.plan import UNTOUCHED, Candidates, Plan, Precision
from pzkm._quantize.rewrite import rewrite
from pzkm._quantize.weights import Weight
from pzkm._running.verdict import Errors

#: Up to this many weights are probed one by one, and more in this many groups.
MOST_PROBES = 40
# What a probe counts as when it breaks an output altogether.
_BROKEN = 1e3
# The squared error that 8-bit activations typically add to a product. It only orders the steps.
_ACTIVATION_NOISE = 0.02**2
# A last step that adds this share of the model's size may have made earlier ones needless, or be needless itself.
_LARGE_STEP = 0.02
# Other kernels, or the same ones fused otherwise, give a slightly different error.
_MARGIN = 0.99


class _Step(NamedTuple):
    weight: Weight
    precision: Precision
    #: The squared error that it takes away for each byte, and in all. Float activations cost no byte.
    worth: tuple[float, float]


class Search:
    def __init__(self, candidates: Candidates, meter: Meter, limit: float) -> None:
        self._candidates, self._meter, self._limit = candidates, meter, limit
        self._ladders = {weight: candidates.ladder(weight) for weight in candidates.originals}
        self._measured: dict[tuple[Precision, ...], Errors] = {}
        self.notes: list[str] = []

    def errors(self, plan: Plan) -> Errors:
        """Return the errors of a plan's model on all the inputs."""
        key = tuple(plan.get(weight, UNTOUCHED) for weight in self._ladders)
        if key not in self._measured:
            self._measured[key] = self._meter.errors(rewrite(self._candidates, plan).doc)
        return self._measured[key]

    def run(self) -> Plan:
        """Return the plan, or raise if only the model as it is keeps within the limit."""
        if changes_shape(self.errors(self._plan())):
            self._keep_shapes()
        if self._fits([]):
            return self._plan()
        steps = self._steps()
        plan = self._plan(self._needed(steps))
        if worst(self.errors(plan)) > self._limit or all(precision == UNTOUCHED for precision in plan.values()):
            raise self._out_of_reach()
        return plan

    def _plan(self, steps: Sequence[_Step] = ()) -> dict[Weight, Precision]:
        return {weight: ladder[0] for weight, ladder in self._ladders.items()} | {step[0]: step[1] for step in steps}

    def _fits(self, steps: Sequence[_Step]) -> bool:
        return worst(self.errors(self._plan(steps))) <= self._limit * _MARGIN

    def _size(self, steps: Sequence[_Step]) -> int:
        return sum(self._candidates.size(*item) for item in self._plan(steps).items())

    def _keep_shapes(self) -> None:
        """Raise the weights that decide a shape, all together, until the outputs have the original's shapes."""
        sources = size_deciders(self._candidates.index)
        deciding = [weight for weight in self._ladders if weight.value in sources]
        for floor in (Precision("int8"), Precision("float16"), UNTOUCHED) if deciding else ():
            for weight in deciding:
                ladder = self._ladders[weight]
                self._ladders[weight] = ladder[ladder.index(floor) if floor in ladder else -1 :]
            if not changes_shape(self.errors(self._plan())):
                kept = "are untouched" if floor == UNTOUCHED else f"have at least {floor.storage}"
                self.notes.append(f"The weights that decide the shape of an output {kept}.")
                return

    def _own_errors(self) -> dict[Weight, float]:
        """Return the error that each weight causes at its own nodes, at its lowest precision."""
        plan = self._plan()
        measured = self._meter.node_errors(rewrite(self._candidates, plan))
        errors = {}
        for weight, precision in plan.items():
            found = [measured[use.node] for use in weight.uses if use.node in measured]
            errors[weight] = math.hypot(*found) if found else self._candidates.rounding_error(weight, precision)
        return {weight: min(error, _BROKEN) for weight, error in errors.items()}

    def _shares(self) -> dict[Weight, float]:
        """Return the squared error that each weight causes at the outputs, at its lowest precision."""
        lowest = {weight: precision for weight, precision in self._plan().items() if precision != UNTOUCHED}
        own = self._own_errors() if len(lowest) > MOST_PROBES else dict.fromkeys(lowest, 1.0)
        # The outputs that are furthest off need the most help.
        whole = {name: min(total.error, _BROKEN) for name, total in self.errors(lowest).items()}
        watched = [name for name, error in whole.items() if error >= max(whole.values()) / 2]
        shares: dict[Weight, float] = {}
        for group in _groups(list(lowest), own):
            probe = rewrite(self._candidates, {weight: lowest[weight] for weight in group}).doc
            errors = self._meter.errors(probe, self._meter.sets.first())
            reached = sum(min(errors[name].error, _BROKEN) ** 2 for name in watched if name in errors)
            total = sum(own[weight] ** 2 for weight in group)
            shares |= {weight: reached * own[weight] ** 2 / total if total else 0.0 for weight in group}
        return shares

    def _steps(self) -> list[_Step]:
        """Return every step to a higher precision, the most worthwhile first."""
        steps = []
        for weight, share in self._shares().items():
            ladder, size = self._ladders[weight], self._candidates.size
            noise = [self._candidates.rounding_error(weight, step) ** 2 for step in ladder]
            if ladder[0].integer:
                noise[0] += _ACTIVATION_NOISE
            left = [share * each / noise[0] if noise[0] else 0.0 for each in noise]
            worth = math.inf, math.inf
            for (low, low_error), (high, high_error) in pairwise(zip(ladder, left, strict=True)):
                gain, cost = max(low_error - high_error, 0), size(weight, high) - size(weight, low)
                worth = min(worth, (gain / cost if cost > 0 else math.inf, gain))  # so that they stay in order
                steps.append(_Step(weight, high, worth))
        return sorted(steps, key=lambda step: step.worth, reverse=True)

    def _needed(self, steps: list[_Step]) -> list[_Step]:
        """Return few of the steps that together meet the limit; all of them if none do."""
        count = _least(lambda count: self._fits(steps[:count]), 1, len(steps))
        taken, earlier, last = steps[:count], steps[: count - 1], steps[count - 1 : count]
        if self._size(taken) - self._size(earlier) < _LARGE_STEP * self._size(taken):
            return taken
        fewer = [*earlier[: _least(lambda count: self._fits([*earlier[:count], *last]), 0, len(earlier))], *last]
        others = [step for step in steps if step.weight is not last[0].weight or step in earlier]
        most = _least(lambda count: self._size(others[:count]) >= self._size(fewer), 0, len(others) + 1) - 1
        if most < count or not self._fits(others[:most]):
            return fewer
        return others[: _least(lambda count: self._fits(others[:count]), count, most)]

    def _out_of_reach(self) -> PzkmError:
        tried = [errors for plan, errors in self._measured.items() if any(step != UNTOUCHED for step in plan)]
        name, total = max(min(tried or self._measured.values(), key=worst).items(), key=lambda item: item[1].error)
        found = total.note or f"has an error of {total.error:.3g}"
        return PzkmError(
            f"an error of {self._limit:g} is out of reach: in the closest model that is any smaller, "
            f"output {quoted(name)} {found}; nothing was written"
        )


def _least(holds: Callable[[int], bool], low: int, high: int) -> int:
    """Return, by bisection, a number at which `holds` becomes true. It is not asked about `high`."""
    return low + bisect_left(range(low, high), True, key=holds)


def _groups(weights: list[Weight], own: dict[Weight, float]) -> list[list[Weight]]:
    """Return groups to probe. Weights that are large or err much stand alone; the rest go by shape and depth."""
    if len(weights) <= MOST_PROBES:
        return [[weight] for weight in weights]
    few = MOST_PROBES // 8
    largest = sorted(weights, key=lambda weight: -weight.count)[:few]
    alone = dict.fromkeys([*largest, *sorted(weights, key=lambda weight: -own[weight])[:few]])
    rest = sorted(
        (weight for weight in weights if weight not in alone),
        key=lambda weight: (weight.uses[0].node.proto.op_type, list(weight.tensor.dims), weight.uses[0].node.position),
    )
    count = MOST_PROBES - len(alone)
    bounds = pairwise(len(rest) * number // count for number in range(count + 1))
    return [*([weight] for weight in alone), *(rest[start:end] for start, end in bounds)]
