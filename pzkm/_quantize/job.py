"""One quantization: calibrating, choosing a plan, rewriting and measuring."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, closing

from pzkm._core.errors import PzkmError, StrPath, warn
from pzkm._core.reports import QuantizeReport
from pzkm._graph.document import Document
from pzkm._graph.index import Index
from pzkm._graph.opset import OpsetError, opset_of, with_opset
from pzkm._graph.tied import with_tied_weights
from pzkm._quantize import report
from pzkm._quantize.assess import Assessment, Measuring, assess, start_meter
from pzkm._quantize.calibrate import StaticOptions, pinned_tensors
from pzkm._quantize.encodings import Storage
from pzkm._quantize.encodings.int4 import fits_blocks
from pzkm._quantize.fitting.fit import Fit
from pzkm._quantize.meter import Meter
from pzkm._quantize.plan import Activations, Candidates, Weights
from pzkm._quantize.rewrite import rewrite
from pzkm._quantize.search import Bounds, Search
from pzkm._quantize.weights import find_weights, matching
from pzkm._running.inputs import InputSets

# The first opsets with DynamicQuantizeLinear, and with a scale for each channel in DequantizeLinear.
_OPSETS = {"none": 0, "dynamic": 11, "static": 13}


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
        doc = with_tied_weights(self._in_opset(weights, activations))
        index = Index(doc.proto)
        candidates = Candidates(doc, index, weights, activations, matching(index, patterns), precisions)
        self._candidates = stack.enter_context(closing(candidates))
        if activations == "static":
            candidates.prepare_static(static).calibrate(sets)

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

    def run(self, asked: Measuring | None, bounds: Bounds, dst: StrPath) -> tuple[Document, QuantizeReport]:
        """Return the result, unless it is too poor to be written to `dst`. Without `asked`, nothing is measured."""
        candidates, meter, is_bounded = self._candidates, None, bool(bounds.given)
        fit = Fit(candidates, self._sets, bounds_error=bounds.max_error is not None)
        found = Assessment(notes=["The error was not measured, as asked."])
        if asked:
            sets = self._sets if is_bounded else fit.held_out or self._sets  # a bound holds on every set
            started = start_meter(self._stack, candidates.doc, sets, asked, is_required=bounds.max_error is not None)
            meter, found = (started, found) if isinstance(started, Meter) else (None, started)
        fit.run()  # after the original's run, so that what it leaves in memory does not add to that peak
        plan, score, effects = candidates.smallest(), None, None
        if meter and is_bounded and plan:
            search = Search(candidates, meter, bounds)
            plan = dict(search.run())
            score, effects, self._notes = search.score(plan), search.effects, self._notes + search.notes
        result = rewrite(candidates, plan)
        if meter:
            found = assess(self._source, candidates.index, meter, result, score)
            found.effects = effects or {}
        found.refuse_if_ruined(self._source, dst, is_bounded)
        if not plan and not result.placement.pinned:
            warn("no weight was quantized, so the model is written as it was")
        elif candidates.activations == "static" and not result.integer_nodes and not result.placement.pinned:
            warn("no layer computes in integers, so the model is smaller but no faster; the report says why")
        found.notes += [
            *self._notes,
            *fit.notes(meter.sets if meter else None),
            *report.notes(candidates, result),
        ]
        return result.doc, report.full(self._source, candidates, result, found)
