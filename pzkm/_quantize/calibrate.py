"""Finding the scale and zero point of activations: those that the model carries, and else from their ranges."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping
from typing import NamedTuple

from onnx import TensorProto

from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, option, quoted, warn
from pzkm._graph.annotations import KEYS, add_parameters, parameters_of
from pzkm._graph.deciders import size_deciders
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._graph.shapes import Shapes
from pzkm._quantize.clipping import METHODS, Method
from pzkm._quantize.draft import Draft
from pzkm._quantize.parameters import Parameters, given_parameters
from pzkm._quantize.placement import Placement, Placer, bias_of
from pzkm._quantize.unfit import Cause, Screen, Unfit
from pzkm._quantize.uses import Use
from pzkm._quantize.weights import Weight
from pzkm._running.inputs import InputSets
from pzkm._running.ranges import Distribution, measure_distributions
from pzkm._running.stages import Schedule

# Tells recorded parameters, which every tensor gets, from those that the user chose for one. Where a tensor
# is unfit for rounding, the name of the cause follows.
_RECORDED = "calibrated by pzkm"

Layers = Mapping[Node, tuple[Weight, Use]]


class StaticOptions(NamedTuple):
    """The arguments of `pzkm.quantize` that only static activations heed."""

    calibration: Method = "mse"
    symmetric: bool = False
    matmul_outputs: bool = False
    all_layers: bool = False


def _remark(value: Value) -> str:
    scale = parameters_of(value).get("scale")
    return scale.constant.doc_string if scale and scale.constant else ""


def is_chosen(value: Value) -> bool:
    """Whether it is an activation to which the user has given a scale."""
    is_activation = value.constant is None and not value.is_weight
    return is_activation and "scale" in parameters_of(value) and not _remark(value).startswith(_RECORDED)


def pinned_tensors(doc: Document, index: Index, excluded: Container[Node | Value]) -> dict[Value, None]:
    """Return the activations to round because they were given parameters. What decides a size stays exact."""
    chosen = [value for value in index.values() if is_chosen(value) and (value.producer or value) not in excluded]
    if not chosen:
        return {}
    shapes, exact = Shapes(doc, index), size_deciders(index)
    floats = (value for value in chosen if shapes[value].element == TensorProto.FLOAT)
    return {value: None for value in floats if value not in exact and (value.consumers or value.producer)}


class Calibration:
    """The parameters of the activations around `layers`, which serve every plan that makes some of them integer."""

    def __init__(
        self, doc: Document, index: Index, excluded: Container[Node | Value], layers: Layers, options: StaticOptions
    ) -> None:
        self._doc, self._index, self.excluded, self._layers, self.options = doc, index, excluded, layers, options
        self.shapes = Shapes(doc, index)
        #: The tensors that are rounded in every plan, as an ordered set.
        self.pinned = pinned_tensors(doc, index, excluded)
        self.parameters: dict[Value, Parameters] = {}
        self.unfit: dict[Value, Unfit] = {}
        #: The biases that nodes compute from constants.
        self.computed_biases: dict[Value, Array] = {}
        placer = Placer(doc, index, excluded, self.pinned, self._is_in_sight, options.matmul_outputs)
        self._widest = placer.place(layers)

    def _is_in_sight(self, value: Value) -> bool:
        return value.scope is self._index.main or bool(value.annotations)

    def place(self, layers: Collection[Node]) -> Placement:
        def can_round(value: Value) -> bool:
            return value in self.parameters and (value not in self.unfit or self.options.all_layers)

        placer = Placer(self._doc, self._index, self.excluded, self.pinned, can_round, self.options.matmul_outputs)
        return placer.place(layers)

    def calibrate(self, sets: InputSets | None, values: Collection[Value] | None = None) -> None:
        """Find parameters for `values`, by default for all that may be rounded: their own, or else by running."""
        widest = self._widest
        if values is None:
            values = [value for value in widest.tensors if sets or value not in widest.inherited]
        for value in values:
            self._take_given(value)
        missing = [value for value in values if value not in self.parameters and value.scope is self._index.main]
        if missing and sets is None:
            raise PzkmError(
                f"static quantization needs real inputs, to find the range of {quoted(missing[0].name)}; "
                f"give some with {option('inputs')}, or use {option('activations', 'dynamic')}"
            )
        if missing and sets:
            self._observe(missing, sets)
        for value, origin in widest.inherited.items():
            if origin in self.parameters:
                self.parameters.setdefault(value, self.parameters[origin])

    def _take_given(self, value: Value) -> None:
        if (given := given_parameters(self._doc, value)) is None:
            return
        if self.options.symmetric:
            given.require_symmetric(value)
        self.parameters[value] = given
        if cause := Cause.__members__.get(_remark(value).removeprefix(f"{_RECORDED}: ")):
            self.unfit[value] = Unfit(cause, value)

    def _observe(self, missing: list[Value], sets: InputSets) -> None:
        if sets.all_zero:
            raise PzkmError(f"the calibration inputs are all zero, which shows no range; give real {option('inputs')}")
        main, screen = self._index.main, Screen(self._doc, self._index, self.shapes, self._widest, self._layers)
        is_constant = Schedule(self._index).is_constant
        biases = [bias for bias in map(bias_of, self._layers) if bias and not bias.constant and is_constant(bias)]
        biases = [bias for bias in biases if len(self.shapes[bias].dims or ()) == 1]
        watched = dict.fromkeys(missing, frozenset[int]()) | screen.watched() | {bias: {0} for bias in biases}
        axes = {value.name: each for value, each in watched.items() if value.scope is main}
        seen = {main.values[name]: each for name, each in measure_distributions(self._doc, sets, axes).items()}
        for bias in biases:
            if bias in seen and seen[bias].channels:
                self.computed_biases[bias] = seen[bias].channels[0].high
        unfit = screen.unfit(seen, sets) | self._non_finite(seen, sets)
        for value in missing:
            if value in unfit:
                self.unfit[value] = unfit[value]
            if (each := seen.get(value)) and each.low <= each.high and each.non_finite_in is None:
                # The rarest values of a last layer are its detections.
                method = METHODS["minmax" if value in screen.last else self.options.calibration]
                symmetric = self.options.symmetric
                self.parameters[value] = Parameters.of_range(*method(each, symmetric), symmetric)

    def _non_finite(self, seen: Mapping[Value, Distribution], sets: InputSets) -> dict[Value, Unfit]:
        found = {value: each.non_finite_in for value, each in seen.items() if each.non_finite_in is not None}
        if (first := next((value for value in self._widest.tensors if value in found), None)) is None:
            return {}
        warn(
            f"tensor {quoted(first.name)} holds NaN or infinity when the model runs on {sets.name(found[first])}, "
            "so the layers that such values reach stay in floats"
        )
        return dict.fromkeys(found, Unfit(Cause.NOT_FINITE, first))


def with_recorded_parameters(
    doc: Document, index: Index, sets: InputSets, excluded: Collection[Node | Value], calibration: Calibration
) -> tuple[Document, list[Value]]:
    """Return a copy in which the inputs and each node's float outputs are annotated, and the tensors that got that."""
    main = index.main
    values = [*(value for value in main.inputs if not value.is_weight), *(v for n in main.nodes for v in n.writes)]
    values = [value for value in values if not value.annotations and value.producer not in excluded]
    calibration.calibrate(sets, values)
    draft, recorded = Draft(doc, index), [value for value in values if value in calibration.parameters]
    for value in recorded:
        arrays = calibration.parameters[value].arrays()
        tensors = add_parameters(draft.doc, draft.graph, draft.graph.main, value.name, arrays)
        draft.graph.annotate(draft.values[value], tensors)
        if (scale := tensors[KEYS["scale"]].initializer) is not None:
            unfit = calibration.unfit.get(value)
            scale.doc_string = f"{_RECORDED}: {unfit.cause.name}" if unfit else _RECORDED
    return draft.finish(), recorded
