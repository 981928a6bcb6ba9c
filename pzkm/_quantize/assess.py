"""Saying what a quantized model has lost and gained, and refusing one that is ruined."""

from __future__ import annotations

import copy
import math
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from pzkm._core.errors import PzkmError, StrPath, option, quoted, warn
from pzkm._core.guard import forced, refuse
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node
from pzkm._graph.input_shapes import InputShapes, set_input_shapes
from pzkm._quantize.decisions import decisions
from pzkm._quantize.meter import QUANTIZED, Meter, changes_shape
from pzkm._quantize.rewrite import Result
from pzkm._quantize.weights import Weight
from pzkm._running.deployed import Cost, Mode
from pzkm._running.inputs import InputSets, input_sets
from pzkm._running.loading import new_load_failure
from pzkm._running.metric import Metric
from pzkm._running.output_error import OutputError
from pzkm._running.runtime import CPU, RuntimeRefusal, RuntimeTimeout
from pzkm._running.verdict import Baseline, Errors, Verdict

#: From this error on, an output has little to do with the original's.
RUINED = 0.5


class Measuring(NamedTuple):
    """What the user has asked to be measured."""

    shapes: InputShapes | None
    outputs: Sequence[str]
    metric: Metric | None


@dataclass
class Assessment:
    verdict: Verdict | None = None
    #: Where outputs have changed their shape: the errors when the original's decisions are kept.
    aligned: Errors = field(default_factory=dict)
    nodes: dict[Node, float] | None = None
    #: From a search: the error of the outputs when one weight alone is quantized as asked.
    effects: dict[Weight, float] = field(default_factory=dict)
    original_cost: Cost | None = None
    #: By the user's metric, before and after.
    scores: tuple[float | None, float | None] = (None, None)
    notes: list[str] = field(default_factory=list)

    def refuse_if_ruined(self, source: Document, dst: StrPath, is_bounded: bool) -> None:
        """Made-up inputs can mislead, so on those only the source is kept safe. A bound that was met is the user's."""
        if self.verdict is None:
            return
        errors = {name: self.aligned.get(name, found) for name, found in self.verdict.judged.items()}
        errors = {name: found for name, found in errors.items() if not found.role.cache} or errors
        ruined = [name for name, found in errors.items() if _is_ruined(found)]
        if not ruined:
            return
        name = max(ruined, key=lambda name: (errors[name].cause != "shape", errors[name].error))
        cause = f"output {quoted(name)} {errors[name].note or f'has an error of {errors[name].error:.3g}'}"
        remedy = f"bound the error with {option('max_error')}"
        if is_bounded or forced():
            warn(f"the result looks ruined: {cause}")
        elif (self.verdict.sets.made_up or errors[name].cause == "shape") and source.is_read_from(dst):
            refuse(dst, f"it is the source, and the result looks ruined: {cause}")
        elif errors[name].cause == "shape":  # as when one more box is found
            warn(f"the result may be ruined: {cause}")
        elif self.verdict.sets.made_up:
            warn(f"on made-up inputs the result looks ruined: {cause}; give real {option('inputs')}, and {remedy}")
        else:
            force = option("force", True)
            raise PzkmError(f"the result is ruined, so nothing was written: {cause}; {remedy}, or give {force}")


def _is_ruined(found: OutputError) -> bool:
    """One bad set among many is a cost to state, and no ruin."""
    return found.error == math.inf or statistics.fmean(found.errors) >= RUINED


def start_meter(
    stack: ExitStack, doc: Document, sets: InputSets | None, asked: Measuring, is_required: bool
) -> Meter | Assessment:
    """Run the original. If that fails and the user's options allow, return an assessment that says why."""
    if asked.shapes and sets is None:  # a wrong shape is the user's mistake, and no reason not to measure
        set_input_shapes(copy.deepcopy(doc.proto.graph), asked.shapes)
    try:
        CPU.require()
        baseline = Baseline(
            doc, sets or input_sets(doc, None, asked.shapes), asked.outputs, what="the model", costed=True
        )
    except PzkmError as error:
        if is_required or asked.metric or (sets and isinstance(error, RuntimeTimeout)):
            raise
        return Assessment(notes=[f"The error was not measured: {' '.join(str(error).splitlines())}"])
    meter = Meter(doc, stack.enter_context(baseline), asked.metric)
    if is_required and not baseline.can_tell():
        raise PzkmError(
            f"no output gives a verdict on these inputs, so no error can be bounded; give other {option('inputs')}"
        )
    return meter


def assess(source: Document, index: Index, meter: Meter, result: Result, score: float | None) -> Assessment:
    """Measure a result, whose `score` by the user's metric may be known already."""
    try:
        verdict = meter.judge(result.doc, costed=True)
        if meter.baseline.mode is not Mode.WHOLE and (failure := new_load_failure([source], result.doc, QUANTIZED)):
            raise failure
    except RuntimeRefusal as refusal:
        raise PzkmError(f"{refusal.cause}; nothing was written") from None
    found = Assessment(verdict, nodes={}, original_cost=meter.baseline.cost, notes=verdict.notes)
    if meter.metric:
        found.scores = meter.score, meter.metric.of(result.doc, what=QUANTIZED) if score is None else score
    if changes_shape(verdict.outputs) and (tensors := decisions(index, result.nodes)):
        cause = f"An output's shape depends on values, through {quoted(tensors[-1].name)}, and has changed."
        try:
            found.aligned = meter.errors_given(result.doc, tensors)
            found.notes.append(f"{cause} Its aligned error is measured with such choices taken from the original.")
        except PzkmError as error:
            found.notes.append(f"{cause} It could not be aligned with the original's: {error}")
    try:
        found.nodes = meter.node_errors(result) if result.nodes else {}
    except PzkmError as error:
        found.notes.append(f"The errors of the nodes are only estimated: {error}")
    return found
