"""`pzkm.quantize`: from a model, through a plan and its measurement, to a file and a report."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, get_args

from pzkm._core.errors import PzkmError, StrPath, errors_in_file, file_error, quoted
from pzkm._core.guard import guarded
from pzkm._core.source import ModelLike
from pzkm._graph.document import Document, all_tensors, load
from pzkm._graph.index import Index
from pzkm._graph.input_shapes import InputShapes
from pzkm._graph.size import has_only_external_weights, model_bytes
from pzkm._quantize import report
from pzkm._quantize.assess import Assessment
from pzkm._quantize.calibrate import with_recorded_parameters
from pzkm._quantize.job import Job
from pzkm._quantize.plan import Activations, Weights
from pzkm._quantize.weights import matching
from pzkm._running.feeds import Inputs
from pzkm._running.inputs import InputSets, input_sets
from pzkm.converters.formats import check_target


def quantize(
    src: ModelLike,
    dst: StrPath,
    weights: Weights = "int8",
    activations: Activations = "none",
    *,
    inputs: Inputs | None = None,
    input_shapes: InputShapes | None = None,
    max_error: float | None = None,
    exclude: str | Iterable[str] = (),
    measure: bool = True,
    record_only: bool = False,
    compress: bool | None = None,
    external_data: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Write a model with its weights in 8 or 4 bits, and return what `pzkm quantize --json` prints.

    `activations` are quantized too if that is "dynamic", or "static", which calibrates them on `inputs`:
    arrays by name, .npz files or folders of them. The error is measured on `inputs` or else on made-up ones,
    unless `measure` is false. With `max_error`, the most sensitive nodes keep more bits, so that every output
    is within it on every set of inputs. `exclude` holds globs for nodes, their outputs, or weights.
    `record_only` quantizes nothing, and annotates each node's output with calibrated parameters.

    `dst` may be `src`, and is left as it was if anything fails.
    """
    format = check_target(dst, compress=bool(compress), external_data=external_data)
    if format not in ("pzkm", "onnx", "json"):
        raise file_error(dst, "quantized weights are of no use without their graph; write a .pzkm or .onnx file")
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    _check_options(weights, activations, max_error, measure)
    if record_only and (inputs is None or weights != "int8" or activations == "dynamic" or max_error is not None):
        raise PzkmError("--record-only needs --inputs, and does not go with int4, dynamic or --max-error")
    with guarded(dst, force), ExitStack() as stack:
        source = stack.enter_context(load(src))
        stack.enter_context(errors_in_file(source.path))
        sets = None if inputs is None else input_sets(source, inputs, input_shapes)
        for _ in sets or ():  # a wrong file is refused before any work
            pass
        if record_only:
            doc, found = _record(source, sets, patterns)
        else:
            job = Job(stack, source, weights, activations, patterns, sets)
            doc, found = job.run(input_shapes, max_error, measure)
        before = _stored_bytes(source)
        doc.save(dst, compress, external_data or (format == "onnx" and has_only_external_weights(source)))
    with load(dst) as written:
        return {"bytes_before": before, "bytes_after": _stored_bytes(written), **found}


def _check_options(weights: str, activations: str, max_error: float | None, measure: bool) -> None:
    for name, given, kind in (("weights", weights, Weights), ("activations", activations, Activations)):
        if given not in get_args(kind):
            raise PzkmError(f"{name} must be {' or '.join(map(quoted, get_args(kind)))}, not {quoted(str(given))}")
    if max_error is not None and not 0 <= max_error < math.inf:
        raise PzkmError(f"--max-error must be a number from 0, not {max_error}")
    if max_error is not None and not measure:
        raise PzkmError("--max-error has to measure, so it does not go with --no-measure")


def _stored_bytes(doc: Document) -> int:
    """Return the size of a model's files, or of a model that has none as one ONNX file."""
    if doc.path is None or not os.path.isfile(doc.path):
        return model_bytes(doc)
    paths = {doc.path}
    for reference in filter(None, map(doc.reference, all_tensors(doc.proto))):
        with reference.blob.file_range() as place:
            paths.update([place[0].path] if place else ())
    return sum(map(os.path.getsize, set(map(os.path.realpath, paths))))


def _record(doc: Document, sets: InputSets | None, patterns: list[str]) -> tuple[Document, dict[str, Any]]:
    index = Index(doc.proto)
    recorded, values = with_recorded_parameters(doc, index, sets, matching(index, patterns))
    notes = [f"Recorded parameters for {len(values):,} tensors. The model computes what it did."]
    if len(index.scopes) > 1:
        notes.append("Tensors inside subgraphs and functions cannot be watched, and got none.")
    return recorded, report.summary(Assessment(notes=notes), sets) | {"error": 0.0}
