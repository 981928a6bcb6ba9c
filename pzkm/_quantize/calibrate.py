"""Finding the scale and zero point of activations: those that the model carries, and else from their ranges."""

from __future__ import annotations

from collections.abc import Collection, Container

from onnx import TensorProto

from pzkm._core.errors import PzkmError, quoted
from pzkm._graph.annotations import KEYS, add_parameters, parameters_of
from pzkm._graph.deciders import size_deciders
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._graph.shapes import Shapes
from pzkm._quantize.draft import Draft
from pzkm._quantize.parameters import Parameters, given_parameters
from pzkm._running.inputs import InputSets
from pzkm._running.ranges import measure_ranges

# Tells recorded parameters, which every tensor gets, from those that the user chose for one.
_RECORDED = "calibrated by pzkm"


def is_chosen(value: Value) -> bool:
    """Whether it is an activation to which the user has given a scale."""
    scale = parameters_of(value).get("scale")
    is_activation = value.constant is None and not value.is_weight
    return is_activation and scale is not None and (scale.constant is None or scale.constant.doc_string != _RECORDED)


def pinned_tensors(doc: Document, index: Index, excluded: Container[Node | Value]) -> dict[Value, None]:
    """Return the activations to round because they were given parameters. What decides a size stays exact."""
    chosen = [value for value in index.values() if is_chosen(value) and (value.producer or value) not in excluded]
    if not chosen:
        return {}
    shapes, exact = Shapes(doc, index), size_deciders(index)
    floats = (value for value in chosen if shapes[value].element == TensorProto.FLOAT)
    return {value: None for value in floats if value not in exact and (value.consumers or value.producer)}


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
        tensors = add_parameters(draft.doc, draft.graph, draft.graph.main, value.name, parameters.arrays())
        draft.graph.annotate(draft.values[value], tensors)
        if (scale := tensors[KEYS["scale"]].initializer) is not None:
            scale.doc_string = _RECORDED
    return draft.finish(), list(found)
