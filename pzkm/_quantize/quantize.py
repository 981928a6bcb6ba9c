"""`pzkm.quantize`: from a model, through a plan and its measurement, to a file and a report."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, closing
from typing import Any, cast, get_args

from pzkm._core.errors import PzkmError, StrPath, errors_in_file, file_error, option, quoted
from pzkm._core.guard import guarded
from pzkm._core.source import ModelLike
from pzkm._graph.document import Document, all_tensors, load
from pzkm._graph.index import Index
from pzkm._graph.input_shapes import InputShapes
from pzkm._graph.size import has_only_external_weights, model_bytes
from pzkm._quantize import report
from pzkm._quantize.assess import Assessment
from pzkm._quantize.calibrate import StaticOptions, with_recorded_parameters
from pzkm._quantize.clipping import Method
from pzkm._quantize.encodings import ENCODINGS, Storage
from pzkm._quantize.job import Job
from pzkm._quantize.plan import Activations, Candidates, Weights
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
    precision: Mapping[str, str] | str | Iterable[str] = (),
    calibration: Method | None = None,
    symmetric: bool = False,
    matmul_outputs: bool = False,
    all_layers: bool = False,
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
    `precision` maps such globs to "int4", "int8" or "float16", and leaves those nodes' activations in floats.
    `record_only` quantizes nothing, and annotates each node's output with calibrated parameters.

    For "static", `calibration` is "minmax", "percentile" or "mse"; `symmetric` gives int8 with zero points of 0 and
    float biases; `matmul_outputs` rounds the result of each MatMul and Gemm too; and `all_layers` also quantizes
    the layers that calibration shows to be unfit.

    `dst` may be `src`, and is left as it was if anything fails.
    """
    format = check_target(dst, compress=bool(compress), external_data=external_data)
    if format not in ("pzkm", "onnx", "json"):
        raise file_error(dst, "quantized weights are of no use without their graph; write a .pzkm or .onnx file")
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    _check_options(weights, activations, max_error, measure)
    precisions = _precisions(precision)
    static = StaticOptions(calibration or StaticOptions().calibration, symmetric, matmul_outputs, all_layers)
    _check_choice("calibration", static.calibration, get_args(Method))
    given = [name for name, value in (static._asdict() | {"calibration": calibration}).items() if value]
    if given and activations != "static" and not record_only:
        raise PzkmError(f"{option(given[0])} is only for {option('activations', 'static')}")
    if record_only and (inputs is None or weights != "int8" or activations == "dynamic" or max_error is not None):
        raise PzkmError("--record-only needs --inputs, and does not go with int4, dynamic or --max-error")
    with guarded(dst, force), ExitStack() as stack:
        source = stack.enter_context(load(src))
        stack.enter_context(errors_in_file(source.path))
        sets = None if inputs is None else input_sets(source, inputs, input_shapes)
        for _ in sets or ():  # a wrong file is refused before any work
            pass
        if record_only and sets:
            doc, found = _record(source, sets, patterns, static)
        else:
            job = Job(stack, source, weights, activations, patterns, sets, precisions, static)
            doc, found = job.run(input_shapes, max_error, measure)
        before = _stored_bytes(source)
        doc.save(dst, compress, external_data or (format == "onnx" and has_only_external_weights(source)))
    with load(dst) as written:
        return {"bytes_before": before, "bytes_after": _stored_bytes(written), **found}


def _check_choice(name: str, given: object, choices: Collection[str]) -> None:
    if given not in choices:
        raise PzkmError(f"{name} must be {' or '.join(map(quoted, choices))}, not {quoted(str(given))}")


def _precisions(given: Mapping[str, str] | str | Iterable[str]) -> dict[str, Storage]:
    """Return formats by glob, from a mapping or from texts such as "lm_head*=int8". Of two, the later one holds."""
    texts = map("=".join, given.items()) if isinstance(given, Mapping) else [given] if isinstance(given, str) else given
    found: dict[str, Storage] = {}
    for text in texts:
        glob, _, name = text.rpartition("=")
        if not glob:
            raise PzkmError(f"{option('precision')} takes a glob and a type, as in 'head*=int8', not {quoted(text)}")
        _check_choice(f"the type in {option('precision')}", name.lower(), list(ENCODINGS))
        found.pop(glob, None)
        found[glob] = cast(Storage, name.lower())
    return found


def _check_options(weights: str, activations: str, max_error: float | None, measure: bool) -> None:
    _check_choice("weights", weights, get_args(Weights))
    _check_choice("activations", activations, get_args(Activations))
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


def _record(
    doc: Document, sets: InputSets, patterns: list[str], static: StaticOptions
) -> tuple[Document, dict[str, Any]]:
    index = Index(doc.proto)
    excluded = matching(index, patterns)
    with closing(Candidates(doc, index, "int8", "static", excluded)) as candidates:
        recorded, values = with_recorded_parameters(doc, index, sets, excluded, candidates.prepare_static(static))
    notes = [f"Recorded parameters for {len(values):,} tensors. The model computes what it did."]
    if len(index.scopes) > 1:
        notes.append("Tensors inside subgraphs and functions cannot be watched, and got none.")
    return recorded, report.summary(Assessment(notes=notes), sets) | {"error": 0.0}
