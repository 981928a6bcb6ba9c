"""Measuring the error of a quantized model's outputs, and of each of its nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from pzkm._graph.document import Document
from pzkm._graph.index import Node, Value
from pzkm._quantize.decisions import with_inputs_for
from pzkm._quantize.rewrite import Result
from pzkm._running.deployed import Mode, OutputRun
from pzkm._running.feeds import Values
from pzkm._running.inputs import InputSets
from pzkm._running.metric import Metric
from pzkm._running.repeatable import with_equal_seeds
from pzkm._running.staged import StagedRun
from pzkm._running.store import TensorStore
from pzkm._running.tracing import trace
from pzkm._running.verdict import Baseline, Errors, Verdict

# Nodes are ranked on this many sets of inputs at most. Outputs are measured on all.
_RANKING_SETS = 2
QUANTIZED = "the quantized model"


class Meter:
    """Holds any number of quantized copies against the original, which ran once."""

    def __init__(self, doc: Document, baseline: Baseline, metric: Metric | None) -> None:
        self._doc, self.baseline, self.sets, self.metric = doc, baseline, baseline.sets, metric
        #: The original's score by the user's metric.
        self.score = None if metric is None else metric.of_original(doc)

    def judge(self, doc: Document, sets: InputSets | None = None, *, costed: bool = False) -> Verdict:
        """Run a copy on all the sets, or on `sets`, which stand for the first ones. No finite error makes it differ."""
        return self.baseline.judge(doc, math.inf, sets=sets, what=QUANTIZED, costed=costed)

    def errors(self, doc: Document, sets: InputSets | None = None) -> Errors:
        """Return the errors of the outputs that give a verdict."""
        return self.judge(doc, sets).judged

    def errors_given(self, doc: Document, tensors: Sequence[Value]) -> Errors:
        """Return the errors that are left when the model gets these tensors from the original."""
        original, doc = with_equal_seeds(self._doc, doc)
        with TensorStore() as given:
            for number, name, value in StagedRun(original, self.sets, [t.name for t in tensors], optimized=True):
                given[number, name] = value
            fed, names = with_inputs_for(doc, {tensor.name: given[0, tensor.name] for tensor in tensors})

            def read(number: int, own: Callable[[], Values]) -> Values:
                return own() | {new: given[number, old] for old, new in names.items()}

            sets = InputSets([partial(read, *pair) for pair in enumerate(self.sets.readers)])
            mode = Mode.STAGED if self.baseline.mode is Mode.WHOLE else self.baseline.mode
            return self.baseline.errors(OutputRun(fed, sets, self.baseline.names, mode, what=QUANTIZED))

    def node_errors(self, result: Result) -> dict[Node, float]:
        """Return the error of each node of the main graph when it gets the original's inputs, its rounding included."""
        found = trace(self._doc, result.doc, self.sets.first(_RANKING_SETS))
        added = {row.value.name: row.added for row in found.tensors if row.added is not None}
        placement, errors = result.placement, {}
        results = set(placement.rounded_for_all)
        for node in result.nodes:
            if node.scope.owner is None and node.scope.graph is not None and node.writes[0].name in added:
                rounded = [value for value in placement.readers.get(node, ()) if value not in results]
                tensors = {node.writes[0], *placement.results.get(node, ()), *rounded}
                errors[node] = math.hypot(*(added.get(value.name, 0) for value in tensors))
        return errors


def changes_shape(errors: Errors) -> bool:
    return any(total.cause == "shape" for total in errors.values())


def worst(errors: Errors) -> float:
    """Return the largest error of any output on any one set of inputs."""
    return max((total.error for total in errors.values()), default=0.0)
