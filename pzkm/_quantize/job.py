"""One quantization: calibrating, choosing a plan, rewriting and measuring."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

from pzkm._core.errors import PzkmError, import_extra, warn
from pzkm._graph.document import Document
from pzkm._graph.index import Index
from pzkm._graph.input_shapes import InputShapes, set_input_shapes
from pzkm._graph.opset import OpsetError, opset_of, with_opset
from pzkm._graph.size import model_bytes
from pzkm._quantize import report
from pzkm._quantize.assess import Assessment, assess
from pzkm._quantize.calibrate import StaticOptions, pinned_tensors
from pzkm._quantize.encodings import Storage
from pzkm._quantize.encodings.int4 import fits_blocks
from pzkm._quantize.fitting.fit import fit_weights
from pzkm._quantize.meter import Meter
from pzkm._quantize.plan import Activations, Candidates, Weights
from pzkm._quantize.rewrite import rewrite
from pzkm._quantize.search import Search
from pzkm._quantize.weights import find_weights, matching
from pzkm._running.inputs import InputSets, input_sets
from pzkm._running.loading import new_load_failure
from pzkm._running.store import TensorStore

# The first opsets with DynamicQuantizeLinear, and with a scale for each channel in DequantizeLinear.
_OPSETS = {"none": 0, "dynamic": 11, "static": 13}
# Loading the result as a whole restores all its weights. A larger model is only loaded a stage at a time.
_LARGEST_TO_LOAD = 2**28


class Job:
    def __init__(
        self,
        stack: ExitStack,
        source: Document,
        weights: Weights,
        activations: Activations,
        patterns: list[str],
        sets: InputSets | None,
        precisions: Mapping[str, Storage],
        static: StaticOptions,
    ) -> None:
        self._stack, self._source, self._sets, self._notes = stack, source, sets, list[str]()
        doc = self._in_opset(weights, activations)
        index = Index(doc.proto)
        candidates = Candidates(doc, index, weights, activations, matching(index, patterns), precisions)
        self._candidates = stack.enter_context(closing(candidates))
        if activations == "static":
            candidates.prepare_static(static).calibrate(sets)
        self._fit = fit_weights(candidates, sets)

    def _in_opset(self, weights: Weights, activations: Activations) -> Document:
        """Return the source, converted to a newer opset if the mode cannot do without."""
        source, opset, needed = self._source, opset_of(self._source.proto), _OPSETS[activations]
        if opset is None or opset >= needed:
            return source
        index, is_static = Index(source.proto), activations == "static"
        found = find_weights(source, index, (), keep_small=is_static)
        # MatMulNBits quantizes its activations by itself.
        uses = [use for w in found if not w.reason and not (weights == "int4" and fits_blocks(w)) for use in w.uses]
        has_layers = any(use.is_product or (is_static and use.node.is_op("Conv")) for use in uses)
        if not has_layers and not (is_static and pinned_tensors(source, index, ())):
            return source
        try:
            converted = with_opset(source, needed)
        except OpsetError as error:
            raise PzkmError(f"{activations} quantization needs opset {needed}: {error}") from None
        self._notes.append(f"The model was converted from opset {opset} to {needed}, which {activations} needs.")
        return converted

    def _meter(self, shapes: InputShapes | None, required: bool) -> Meter | None:
        doc = self._candidates.doc
        if shapes and self._sets is None:  # a wrong shape is the user's mistake, and no reason not to measure
            set_input_shapes(copy.deepcopy(doc.proto.graph), shapes)
        try:
            import_extra("onnxruntime", "onnxruntime")
            self._sets = self._sets or input_sets(doc, None, shapes)
            return Meter(doc, self._sets, self._stack.enter_context(TensorStore()))
        except PzkmError as error:
            if required:
                raise
            self._notes.append(f"The error was not measured: {' '.join(str(error).splitlines())}")
            return None

    def run(self, shapes: InputShapes | None, limit: float | None, measure: bool) -> tuple[Document, dict[str, Any]]:
        candidates = self._candidates
        if limit is None:  # a bound holds on every set
            self._sets = self._fit.held_out or self._sets
        meter = self._meter(shapes, required=limit is not None) if measure else None
        plan, errors = candidates.smallest(), None
        if meter and limit is not None and plan:
            search = Search(candidates, meter, limit)
            plan = dict(search.run())
            errors, self._notes = search.errors(plan), self._notes + search.notes
        result = rewrite(candidates, plan)
        found = assess(candidates.index, meter, result, errors) if meter else Assessment()
        is_loaded = meter and plan and model_bytes(self._source) <= _LARGEST_TO_LOAD
        if is_loaded and (failure := new_load_failure(self._source, result.doc)):
            raise PzkmError(f"ONNX Runtime does not load the result, so nothing was written: {failure}")
        if not plan and not result.placement.pinned:
            warn("no weight was quantized, so the model is written as it was")
        elif candidates.activations == "static" and not result.integer_nodes and not result.placement.pinned:
            warn("no layer computes in integers, so the model is smaller but no faster; the report says why")
        found.warn_if_ruined()
        unmeasured = [] if measure else ["The error was not measured, as asked."]
        found.notes[:0] = [
            *unmeasured,
            *self._notes,
            *self._fit.notes(self._sets if meter else None),
            *report.notes(candidates, result),
        ]
        rows = {
            "nodes": report.node_rows(candidates, result, found.nodes),
            "weights": report.weight_rows(candidates, result),
        }
        return result.doc, report.summary(found, self._sets if meter else None) | rows
