"""Measuring the error of a quantized model's outputs, and of each of its nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from pzkm._graph.document import Document
from pzkm._graph.index import Node, Value
from pzkm._quantize.decisions import with_inputs_for
from pzkm._quantize.rewrite import Result
from pzkm._running.compare import compare_documents
from pzkm._running.error import ErrorSum
from pzkm._running.feeds import Values
from pzkm._running.inputs import InputSets
from pzkm._running.repeatable import has_halves, with_equal_seeds
from pzkm._running.staged import StagedRun
from pzkm._running.store import TensorStore

# Nodes are ranked on this many sets of inputs at most. Outputs are measured on all.
_RANKING_SETS = 2

Errors = dict[str, ErrorSum]


class Meter:
    """Runs the original once, and holds its outputs against those of any number of quantized copies.

    The runtime's optimiser is on, so that its integer kernels are what is measured.
    """

    def __init__(self, doc: Document, sets: InputSets, store: TensorStore) -> None:
        self._doc, self.sets, self._expected = doc, sets, store
        self._names = list(dict.fromkeys(info.name for info in doc.proto.graph.output))
        # The float16 that quantization adds is only stored, and is no reason to turn the optimiser off.
        self._rounds = has_halves(doc)
        self._remember(self._names)

    def _remember(self, names: Sequence[str]) -> None:
        for number, name, value in StagedRun(with_equal_seeds(self._doc)[0], self.sets, names, optimized=True):
            self._expected[number, name] = value

    def errors(self, doc: Document, sets: InputSets | None = None) -> Errors:
        """Return the error of each output, on all the sets or on `sets`, which stand for the first ones."""
        errors = {name: ErrorSum() for name in self._names}
        (seeded,) = with_equal_seeds(doc)
        run = StagedRun(
            seeded, sets or self.sets, self._names, optimized=True, rounds=self._rounds, what="the quantized model"
        )
        for number, name, value in run:
            errors[name].add(self._expected[number, name], value)
        return errors

    def errors_given(self, doc: Document, tensors: Sequence[Value]) -> Errors:
        """Return the errors that are left when the model gets these tensors from the original."""
        self._remember([value.name for value in tensors])
        fed, names = with_inputs_for(doc, {value.name: self._expected[0, value.name] for value in tensors})

        def read(number: int, own: Callable[[], Values]) -> Values:
            return own() | {new: self._expected[number, old] for old, new in names.items()}

        return self.errors(fed, InputSets([partial(read, *pair) for pair in enumerate(self.sets.readers)]))

    def node_errors(self, result: Result) -> dict[Node, float]:
        """Return the error of each node of the main graph when it gets the original's inputs, its rounding included."""
        comparison = compare_documents(self._doc, result.doc, InputSets(self.sets.readers[:_RANKING_SETS]))
        added = {row.value.name: row.added for row in comparison.tensors if row.added is not None}
        placement, errors = result.placement, {}
        results = set(placement.rounded_for_all)
        for node in result.nodes:
            if node.scope.owner is None and node.scope.graph is not None and node.writes[0].name in added:
                rounded = [value for value in placement.readers.get(node, ()) if value not in results]
                tensors = {node.writes[0], *placement.results.get(node, ()), *rounded}
                errors[node] = math.hypot(*(added.get(value.name, 0) for value in tensors))
        return errors


def changes_shape(errors: Errors) -> bool:
    return any((total.note or "").startswith("has ") for total in errors.values())


def worst(errors: Errors) -> float:
    """Return the largest error of any output on any one set of inputs."""
    return max((total.worst for total in errors.values()), default=0.0)
