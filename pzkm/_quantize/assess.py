"""Saying what a quantized model has lost: the errors of its outputs and nodes, with notes and warnings."""

from __future__ import annotations

from dataclasses import dataclass, field

from pzkm._core.errors import PzkmError, quoted, warn
from pzkm._graph.index import Index, Node
from pzkm._quantize.decisions import decisions
from pzkm._quantize.meter import Errors, Meter, changes_shape
from pzkm._quantize.rewrite import Result

#: From this error on, an output has little to do with the original's.
RUINED = 0.5


@dataclass
class Assessment:
    outputs: Errors = field(default_factory=dict)
    #: Where outputs have changed their shape: the errors when the original's decisions are kept.
    aligned: Errors = field(default_factory=dict)
    nodes: dict[Node, float] | None = None
    notes: list[str] = field(default_factory=list)

    def warn_if_ruined(self) -> None:
        errors = self.aligned or self.outputs
        name = max(errors, key=lambda name: errors[name].error, default=None)
        if name is None or errors[name].error < RUINED:
            return
        if changes_shape({name: errors[name]}):
            warn(f"the result may be ruined: output {quoted(name)} {errors[name].note}")
        else:
            found = errors[name].note or f"has an error of {errors[name].error:.3g}"
            warn(f"the result looks ruined: output {quoted(name)} {found}; bound the error with --max-error")


def assess(index: Index, meter: Meter, result: Result, outputs: Errors | None = None) -> Assessment:
    """Measure a result, whose `outputs` may have been measured already."""
    found = Assessment(outputs or meter.errors(result.doc), nodes={})
    if changes_shape(found.outputs) and (tensors := decisions(index, result.nodes)):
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
