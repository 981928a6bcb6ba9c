"""Finding the scale and zero point of activations: those that the model carries, and else from their ranges."""

from __future__ import annotations

from collections.abc import Collection

from pzkm._core.errors import PzkmError, quoted
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._quantize.draft import Draft
from pzkm._quantize.parameters import Parameters, given_parameters
from pzkm._running.inputs import InputSets
from pzkm._running.ranges import measure_ranges


def calibrate(
    doc: Document, index: Index, values: Collection[Value], sets: InputSets | None
) -> dict[Value, Parameters]:
    """Return parameters for those of `values` that carry some, or are finite floats of the main graph."""
    found = {value: given for value in values if (given := given_parameters(doc, value))}
    missing = {value.name: value for value in values if value not in found and value.scope is index.main}
    if missing and sets is None:
        raise PzkmError(
            f"static quantization needs real inputs, to find the range of {quoted(next(iter(missing)))}; "
            "give some with --inputs, or use --activations dynamic"
        )
    for name, seen in measure_ranges(doc, sets, missing).items() if missing and sets else ():
        if seen.finite and seen.low <= seen.high:
            found[missing[name]] = Parameters.of_range(seen.low, seen.high)
    return found


def with_recorded_parameters(
    doc: Document, index: Index, sets: InputSets | None, excluded: Collection[Node | Value]
) -> tuple[Document, list[Value]]:
    """Return a copy in which the inputs and each node's float outputs are annotated, and the tensors that got that."""
    main = index.main
    values = [*(value for value in main.inputs if not value.is_weight), *(v for n in main.nodes for v in n.writes)]
    found = calibrate(
        doc, index, [value for value in values if not value.annotations and value.producer not in excluded], sets
    )
    draft = Draft(doc, index)
    for value, parameters in found.items():
        draft.record(draft.values[value], parameters)
    return draft.finish(), list(found)
