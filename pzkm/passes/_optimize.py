"""`pzkm.optimize`: from a file, through passes and an optional check, to a file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from time import perf_counter
from typing import Any

from pzkm._core.errors import PzkmError, StrPath, errors_in_file, option, warn
from pzkm._core.guard import forced, guarded, refuse
from pzkm._core.source import ModelLike
from pzkm._graph.document import Document, load
from pzkm._graph.opset import check_version, opset_of
from pzkm._graph.size import count_nodes, model_bytes
from pzkm._running.check import Check
from pzkm._running.feeds import Inputs
from pzkm._running.loading import knows_opset, new_load_failure
from pzkm.converters.formats import check_target
from pzkm.passes._opset import run_in_opset
from pzkm.passes._pipeline import adjusted, plan, run_steps
from pzkm.passes._registry import Pass
from pzkm.passes._report import PassReport, Report


def optimize(
    src: ModelLike,
    dst: StrPath,
    passes: str | Pass | Iterable[str | Pass] | None = None,
    *,
    custom_passes: StrPath | Pass | Iterable[StrPath | Pass] = (),
    input_shapes: Mapping[str, Sequence[int | str]] | None = None,
    opset: int | None = None,
    check: bool = False,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
    compress: bool | None = None,
    external_data: bool = False,
    skip: str | Iterable[str] = (),
    fold_all: bool = False,
    timeout: float | None = None,
    tokenizer: StrPath | None = None,
    force: bool = False,
) -> Report:
    """Run passes over a model, write the result in the format that `dst` names, and report on each pass.

    `input_shapes` are fixed first. `passes` (names, or one string of them with commas, or `Pass` objects)
    take the place of the default pipeline. `custom_passes` (Python files or `Pass` objects) run last.
    With `opset`, the model is converted to that version of ONNX's operators before the passes.
    The passes named in `skip` do not run. `fold_all` makes the folds that are otherwise skipped for size or rounding.

    `check` runs both models in ONNX Runtime and raises if their outputs differ. It uses generated inputs
    unless given `inputs` (arrays by name, files or folders), where `tokenizer` reads text. `inputs` and `tolerance`
    each imply `check`. `timeout` bounds each load and run, in seconds.

    A PzkM `dst` is compressed if `src` was, unless `compress` says otherwise, and an ONNX one has external data if
    `src` had. `dst` may be `src`, and is left as it was if anything fails.
    """
    check_target(dst, compress=bool(compress), external_data=external_data)
    checker = Check(check, inputs, tolerance, timeout, tokenizer)
    if opset is not None:
        check_version(opset)
    with guarded(dst, force), checker.time_limit(), load(src) as before:
        sets = checker.given_sets(before, src)
        steps = plan(_names("default" if passes is None else passes), _listed(custom_passes))
        if sets is not None:
            steps = [step.with_inputs(sets) if step.with_inputs else step for step in steps]
        steps = adjusted(steps, _names(skip), fold_all)
        start = perf_counter()
        if opset is None:
            after, reports = run_steps(before, steps, input_shapes)
        else:
            after, reports = run_in_opset(before, steps, input_shapes, opset)
        seconds = perf_counter() - start
        with errors_in_file(src):
            verdict, differences = checker.outputs(before, after, sets)
            if opset is not None and not checker.is_wanted:
                _check_loads(before, after, opset, dst)
        after.save(dst, compress=compress, external_data=external_data)
        nodes = (reports[0].nodes_before, reports[-1].nodes_after) if reports else (count_nodes(after.proto),) * 2
        sizes = (reports[0].bytes_before, reports[-1].bytes_after) if reports else (model_bytes(after),) * 2
    notes = {done.name: done.notes for done in reports}.values()  # of a pass that ran twice, the later
    return Report(tuple(reports), PassReport("total", *nodes, *sizes, seconds, sum(notes, ())), differences, verdict)


def _check_loads(before: Document, after: Document, opset: int, dst: StrPath) -> None:
    """The runtime lacks some versions of operators. A lower opset, or one that it does not know, is for another."""
    failure = new_load_failure([before], after, "the converted model, though it loads the source")
    if failure is None:
        return
    if not forced() and opset > (opset_of(before.proto) or opset) and knows_opset(opset):
        remedy = f"choose a lower opset, or for another runtime give {option('force', True)}"
        raise PzkmError(f"{failure.cause}; nothing was written; {remedy}")
    if before.is_read_from(dst):
        refuse(dst, f"it is the source, and {failure.cause}")
    warn(failure.cause)


def _names(items: Any) -> list[Any]:
    return [name.strip() for name in items.split(",")] if isinstance(items, str) else _listed(items)


def _listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, str | os.PathLike) or not isinstance(items, Iterable) else list(items)
