"""`merge --check`: the merged model against its parts, run one after another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pzkm._core.errors import PzkmError, errors_in_file, quoted
from pzkm._edits.merge.plan import Plan, Port
from pzkm._graph.document import Document
from pzkm._running.check import HALF_TOLERANCE, TOLERANCE, output_difference
from pzkm._running.feeds import Inputs
from pzkm._running.inputs import input_sets
from pzkm._running.loading import load_failure
from pzkm._running.repeatable import has_halves, with_equal_seeds
from pzkm._running.staged import run_outputs


def check_merge(
    plan: Plan, merged: Document, public: Mapping[Port, str], inputs: Inputs | None, tolerance: float | None
) -> dict[str, float]:
    """Return the largest difference in each output, or raise if one is beyond the tolerance."""
    halves = has_halves(merged)
    if tolerance is None:
        tolerance = HALF_TOLERANCE if halves else TOLERANCE
    whole, *originals = with_equal_seeds(merged, *(part.original for part in plan.order))
    largest = {public[port]: 0.0 for port in plan.outputs}
    for given in input_sets(whole, inputs):
        tensors: dict[Port, Any] = {port: given[public[port]] for port in plan.inputs if public[port] in given}
        for part, doc in zip(plan.order, originals, strict=True):
            sources = {name: plan.feeds.get(port := Port(part, name, True), port) for name in part.inputs}
            feeds = {name: tensors[source] for name, source in sources.items() if source in tensors}
            with errors_in_file(part.label):
                (outputs,) = run_outputs(doc, [feeds])
            tensors |= {Port(part, name, False): value for name, value in outputs.items()}
        (found,) = run_outputs(whole, [given])
        for port in plan.outputs:
            name = public[port]
            gap, mismatch = output_difference(tensors[port], found[name], tolerance, halves)
            if mismatch:
                raise PzkmError(f"the check failed: output {quoted(name)} {mismatch}; nothing was written")
            largest[name] = max(gap, largest[name])
    if (failure := load_failure(merged)) and not any(load_failure(part.original) for part in plan.parts):
        raise PzkmError(f"the check failed: ONNX Runtime loads each model, but not the result: {failure}")
    return largest
