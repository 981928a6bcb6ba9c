"""Finding a small, fast model within given bounds, in a number of runs that does not follow the number of layers.

Each weight's effect on the outputs orders all steps to a higher precision, by the error that they take away for
what they cost. A bisection, on true measurements, then finds how many of them are needed.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pzkm._core.errors import PzkmError, option, quoted
from pzkm._graph.deciders import size_deciders
from pzkm._quantize.meter import QUANTIZED, Meter, changes_shape, worst
from pzkm._quantize.plan import UNTOUCHED, Candidates, Plan, Precision
from pzkm._quantize.rewrite import rewrite
from pzkm._quantize.sensitivity import Sensitivity
from pzkm._quantize.weights import Weight
from pzkm._running.verdict import Errors

# Float activations cost no byte, but speed. Having them in every layer counts as this share of the model's size.
_COST_OF_FLOATS = 0.25
# A last step with this share of the whole cost may have made earlier ones needless, or be needless itself.
_LARGE_STEP = 0.02
# Other kernels, or the same ones fused otherwise, give a slightly different error.
_MARGIN = 0.99

_Key = tuple[Precision, ...]


class Bounds(NamedTuple):
    """The arguments of `pzkm.quantize` that start a search."""

    max_error: float | None = None
    max_drop: float | None = None

    @property
    def given(self) -> dict[str, float]:
        return {name: bound for name, bound in self._asdict().items() if bound is not None}

    def __str__(self) -> str:
        return " and ".join(option(name, bound) for name, bound in self.given.items())


class _Step(NamedTuple):
    weight: Weight
    precision: Precision
    #: The squared error that it takes away for each unit of cost.
    worth: float


class Search:
    def __init__(self, candidates: Candidates, meter: Meter, bounds: Bounds) -> None:
        self._candidates, self._meter, self._bounds = candidates, meter, bounds
        self._ladders = {weight: candidates.ladder(weight) for weight in candidates.originals}
        self._errors: dict[_Key, Errors] = {}
        self._scores: dict[_Key, float] = {}
        smallest = self._plan()
        size = sum(candidates.size(*item) for item in smallest.items())
        self._cost_of_floats = _COST_OF_FLOATS * size / max(sum(step.integer for step in smallest.values()), 1)
        #: The error that each weight alone causes at the outputs, if the mode as it was asked for fell short.
        self.effects: dict[Weight, float] = {}
        self.notes: list[str] = []

    def run(self) -> Plan:
        """Return the plan, or raise if only the model as it is keeps within the bounds."""
        if self._bounds.max_error is not None and changes_shape(self._measure(self._plan())):
            self._keep_shapes()
        plan = self._plan([] if self._fits([]) else self._needed(self._steps()))
        if all(precision == UNTOUCHED for precision in plan.values()) or not self._meets(plan):
            raise self._out_of_reach()
        self.notes.append(self._summary(plan))
        return plan

    def score(self, plan: Plan) -> float | None:
        """Return the user's score of a plan's model, if the search has had to ask for it."""
        return self._scores.get(self._key(plan))

    def _plan(self, steps: Sequence[_Step] = ()) -> dict[Weight, Precision]:
        return {weight: ladder[0] for weight, ladder in self._ladders.items()} | {step[0]: step[1] for step in steps}

    def _key(self, plan: Plan) -> _Key:
        return tuple(plan[weight] for weight in self._ladders)

    def _measure(self, plan: Plan) -> Errors:
        if (key := self._key(plan)) not in self._errors:
            self._errors[key] = self._meter.errors(rewrite(self._candidates, plan).doc)
        return self._errors[key]

    def _meets(self, plan: Plan, margin: float = 1.0) -> bool:
        """The user's metric may take long, so it is asked last."""
        (max_error, max_drop), metric, before = self._bounds, self._meter.metric, self._meter.score
        if max_error is not None and worst(self._measure(plan)) > max_error * margin:
            return False
        if max_drop is None or metric is None or before is None:
            return True
        if (key := self._key(plan)) not in self._scores:
            self._scores[key] = metric.of(rewrite(self._candidates, plan).doc, what=QUANTIZED)
        drop = before - self._scores[key]
        return drop <= max_drop or math.isclose(drop, max_drop)  # 0.95 - 0.94 is above 0.01

    def _fits(self, steps: Sequence[_Step]) -> bool:
        return self._meets(self._plan(steps), _MARGIN)

    def _weight_cost(self, weight: Weight, precision: Precision) -> float:
        is_slowed = self._ladders[weight][0].integer and not precision.integer
        return self._candidates.size(weight, precision) + self._cost_of_floats * is_slowed

    def _cost(self, steps: Sequence[_Step]) -> float:
        return sum(self._weight_cost(*item) for item in self._plan(steps).items())

    def _keep_shapes(self) -> None:
        """Raise the weights that decide a shape, all together, until the outputs have the original's shapes."""
        sources = size_deciders(self._candidates.index)
        deciding = [weight for weight in self._ladders if weight.value in sources]
        for floor in (Precision("int8"), Precision("float16"), UNTOUCHED) if deciding else ():
            for weight in deciding:
                ladder = self._ladders[weight]
                self._ladders[weight] = ladder[ladder.index(floor) if floor in ladder else -1 :]
            if not changes_shape(self._measure(self._plan())):
                kept = "are untouched" if floor == UNTOUCHED else f"have at least {floor.storage}"
                self.notes.append(f"The weights that decide the shape of an output {kept}.")
                return

    def _watched(self) -> list[str]:
        """Return the outputs to rank by: those beyond the bound on the error, or else all but caches."""
        errors, limit = self._measure(self._plan()), self._bounds.max_error
        beyond = [name for name, found in errors.items() if limit is not None and found.error > limit * _MARGIN]
        return beyond or [name for name, found in errors.items() if not found.role.cache] or list(errors)

    def _steps(self) -> list[_Step]:
        """Return every step to a higher precision, the most worthwhile first."""
        sensitivity = Sensitivity(self._candidates, self._meter, self._ladders, self._watched())
        self.effects, steps = sensitivity.effects, []
        for weight, ladder in self._ladders.items():
            rungs, most = list(zip(ladder, sensitivity.shares(weight), strict=True)), math.inf
            # A step that gains little may lead to one that gains much, so each time take the best that is in reach.
            while len(rungs) > 1:
                low, share = rungs[0]
                costs = [max(self._weight_cost(weight, high) - self._weight_cost(weight, low), 1) for high, _ in rungs]
                worth, best = max((max(share - rungs[n][1], 0) / costs[n], -n) for n in range(1, len(rungs)))
                most = min(most, worth)  # so that they stay in order
                steps += [_Step(weight, high, most) for high, _ in rungs[1 : 1 - best]]
                rungs = rungs[-best:]
        return sorted(steps, key=lambda step: -step.worth)

    def _needed(self, steps: list[_Step]) -> list[_Step]:
        """Return few of the steps that together meet the bounds; all of them if none do."""
        count = _least(lambda count: self._fits(steps[:count]), 1, len(steps))
        taken, earlier, last = steps[:count], steps[: count - 1], steps[count - 1 : count]
        if not last or self._cost(taken) - self._cost(earlier) < _LARGE_STEP * self._cost(taken):
            return taken
        fewer = [*earlier[: _least(lambda count: self._fits([*earlier[:count], *last]), 0, len(earlier))], *last]
        others = [step for step in steps if step.weight is not last[0].weight or step in earlier]
        most = _least(lambda count: self._cost(others[:count]) >= self._cost(fewer), 0, len(others) + 1) - 1
        if most < count or not self._fits(others[:most]):
            return fewer
        return others[: _least(lambda count: self._fits(others[:count]), count, most)]

    def _summary(self, plan: Plan) -> str:
        """Say how many layers left the mode that was asked for, and for what."""
        candidates = self._candidates
        mode = f"{candidates.weights_type} {candidates.activations}".removesuffix(" none")
        layers = {use.node for weight in plan for use in weight.uses}
        asked = candidates.smallest()
        left = {use.node: step for weight, step in plan.items() if step != asked[weight] for use in weight.uses}
        if not left:
            return f"No layer had to leave {mode} to meet {self._bounds}."
        floats = "" if candidates.activations == "none" else " with float activations"
        counts = Counter(
            "their own type" if step == UNTOUCHED else step.storage + (floats if "int" in step.storage else "")
            for step in left.values()
        )
        where = ", ".join(f"{count:,} for {name}" for name, count in counts.most_common())
        return f"To meet {self._bounds}, {len(left):,} of the {len(layers):,} layers left {mode}: {where}."

    def _out_of_reach(self) -> PzkmError:
        scores = [score for key, score in self._scores.items() if set(key) != {UNTOUCHED}]
        tried = [errors for key, errors in self._errors.items() if set(key) != {UNTOUCHED}] or self._errors.values()
        if scores:
            found = f"the metric is {max(scores):.6g}, against the original's {self._meter.score:.6g}"
        else:
            name, total = max(min(tried, key=worst).items(), key=lambda item: item[1].error)
            found = f"output {quoted(name)} {total.note or f'has an error of {total.error:.3g}'}"
        return PzkmError(
            f"{self._bounds} is out of reach: in the closest model that is any smaller, {found}; nothing was written"
        )


def _least(holds: Callable[[int], bool], low: int, high: int) -> int:
    """Return, by bisection, a number at which `holds` becomes true. It is not asked about `high`."""
    return low + bisect_left(range(low, high), True, key=holds)
