"""`pzkm.quantize`: from a model, through a plan and its measurement, to a file and a report."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, closing
from typing import cast, get_args

from pzkm._core.errors import PzkmError, StrPath, errors_in_file, file_error, option, quoted
from pzkm._core.guard import forced, guarded
from pzkm._core.reports import QuantizeReport
from pzkm._core.source import ModelLike
from pzkm._graph.document import Document, load
from pzkm._graph.index import Index
from pzkm._graph.input_shapes import InputShapes
from pzkm._graph.size import model_bytes
from pzkm._quantize import report
from pzkm._quantize.assess import Assessment, Measuring
from pzkm._quantize.calibrate import StaticOptions, with_recorded_parameters
from pzkm._quantize.clipping import Method
from pzkm._quantize.encodings import ENCODINGS, Storage
from pzkm._quantize.job import Job
from pzkm._quantize.plan import Activations, Candidates, Weights
from pzkm._quantize.search import Bounds
from pzkm._quantize.weights import matching
from pzkm._running.error import is_float
from pzkm._running.feeds import Inputs, flattened
from pzkm._running.input_files import check_options
from pzkm._running.inputs import InputSets, given_sets
from pzkm._running.metric import Metric, MetricLike
from pzkm._running.runtime import time_limit
from pzkm._running.verdict import chosen_outputs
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
    max_drop: float | None = None,
    exclude: str | Iterable[str] = (),
    precision: Mapping[str, str] | str | Iterable[str] = (),
    calibration: Method | None = None,
    symmetric: bool = False,
    matmul_outputs: bool = False,
    all_layers: bool = False,
    outputs: str | Iterable[str] | None = None,
    metric: MetricLike | None = None,
    timeout: float | None = None,
    tokenizer: StrPath | None = None,
    measure: bool = True,
    record_only: bool = False,
    compress: bool | None = None,
    external_data: bool = False,
    force: bool = False,
) -> QuantizeReport:
    """Write a model with its weights in 8 or 4 bits, and return what `pzkm quantize --json` prints.

    `activations` are quantized too if that is "dynamic", or "static", which calibrates them on `inputs`:
    arrays by name, files or folders of them. The error is measured on `inputs` or else on made-up ones,
    unless `measure` is false. With `max_error`, the most sensitive nodes keep more bits, so that every output
    is within it on every set of inputs; with `max_drop`, so that `metric` falls by no more than that.
    `exclude` holds globs for nodes, their outputs, or weights.
    `precision` maps such globs to "int4", "int8" or "float16", and leaves those nodes' activations in floats.
    `record_only` quantizes nothing, and annotates each node's output with calibrated parameters.

    For "static", `calibration` is "minmax", "percentile" or "mse"; `symmetric` gives int8 with zero points of 0 and
    float biases; `matmul_outputs` rounds the result of each MatMul and Gemm too; and `all_layers` also quantizes
    the layers that calibration shows to be unfit.

    `outputs`, `metric`, `timeout` and `tokenizer` are as in `compare`. It takes `force` to write a result that is
    ruined on `inputs`, or to replace the source with one that looks so on made-up ones.

    `dst` may be `src`, and is left as it was if anything fails.
    """
    format = check_target(dst, compress=bool(compress), external_data=external_data)
    if format not in ("pzkm", "onnx", "json"):
        raise file_error(dst, "quantized weights are of no use without their graph; write a .pzkm or .onnx file")
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    bounds = Bounds(max_error, max_drop)
    _check_options(weights, activations, bounds, measure)
    if max_drop is not None and metric is None:
        raise PzkmError(f"{option('max_drop')} bounds your own score, so it needs {option('metric')}")
    precisions = _precisions(precision)
    static = StaticOptions(calibration or StaticOptions().calibration, symmetric, matmul_outputs, all_layers)
    _check_choice("calibration", static.calibration, get_args(Method))
    given = [name for name, value in (static._asdict() | {"calibration": calibration}).items() if value]
    if given and activations != "static" and not record_only:
        raise PzkmError(f"{option(given[0])} is only for {option('activations', 'static')}")
    recording = option("record_only", True)
    if record_only and (inputs is None or weights != "int8" or activations == "dynamic" or bounds.given or precisions):
        others = f"int4, dynamic, {option('precision')} or {option('max_error')}"
        raise PzkmError(f"{recording} needs {option('inputs')}, and does not go with {others}")
    if metric is not None and (record_only or not measure):
        raise PzkmError(f"{option('metric')} does not go with {recording if record_only else option('measure', False)}")
    check_options(inputs, input_shapes, tokenizer)
    with guarded(dst, force), time_limit(timeout, made_up=inputs is None), ExitStack() as stack:
        source = stack.enter_context(load(src))
        stack.enter_context(errors_in_file(source.path))
        asked = Measuring(input_shapes, chosen_outputs(source, outputs), None if metric is None else Metric(metric))
        sets = None if inputs is None else given_sets(source, inputs, src, tokenizer)
        if sets:
            _check_finite(sets)
        if record_only and sets:
            doc, found = _record(source, sets, patterns, static)
        else:
            job = Job(stack, source, weights, activations, patterns, sets, precisions, static)
            doc, found = job.run(asked if measure else None, bounds, dst)
        found["bytes_before"] = source.stored_bytes() or model_bytes(source)
        doc.save(dst, compress, external_data)
    with load(dst) as written:
        found["bytes_after"] = written.stored_bytes() or 0
    return found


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


def _check_options(weights: str, activations: str, bounds: Bounds, measure: bool) -> None:
    _check_choice("weights", weights, get_args(Weights))
    _check_choice("activations", activations, get_args(Activations))
    for name, bound in bounds.given.items():
        if not 0 <= bound < math.inf:
            raise PzkmError(f"{option(name)} must be a number from 0, not {bound}")
        if not measure:
            raise PzkmError(f"{option(name)} has to measure, so it does not go with {option('measure', False)}")


def _check_finite(sets: InputSets) -> None:
    """This also reads every file, so that a wrong one is refused before any work. A mask may hold minus infinity."""
    for number, values in enumerate(sets):
        for name, array in flattened(values) if not forced() else ():
            if is_float(array) and array.size and not (top := array.real.max()) < math.inf:
                raise file_error(
                    sets.name(number),
                    f"input {quoted(name)} holds {'infinity' if top == math.inf else 'NaN'}, which would spoil the "
                    f"calibration; leave that set out, or give {option('force', True)}",
                )


def _record(
    doc: Document, sets: InputSets, patterns: list[str], static: StaticOptions
) -> tuple[Document, QuantizeReport]:
    index = Index(doc.proto)
    excluded = matching(index, patterns)
    with closing(Candidates(doc, index, "int8", "static", excluded)) as candidates:
        recorded, values = with_recorded_parameters(doc, index, sets, excluded, candidates.prepare_static(static))
    notes = [f"Recorded parameters for {len(values):,} tensors. The model computes what it did."]
    if len(index.scopes) > 1:
        notes.append("Tensors inside subgraphs and functions cannot be watched, and got none.")
    found = report.summary(doc, recorded, Assessment(notes=notes))
    found.update({"error": 0.0, "inputs": sets.report()})
    return recorded, found
