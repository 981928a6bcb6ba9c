"""Applying an edit list, all or none, and checking the result."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pzkm._core.errors import PzkmError, StrPath, errors_in_file, is_url, option, plural, warn
from pzkm._core.guard import guarded, protect
from pzkm._core.parallel import collector_paused
from pzkm._core.reports import EditReport
from pzkm._core.source import ModelLike
from pzkm._edits.fields import shown
from pzkm._edits.load_check import check_loads
from pzkm._edits.operations import OPERATIONS, Operation
from pzkm._edits.session import EditSession
from pzkm._graph.check import check as check_graph
from pzkm._graph.document import Document, load
from pzkm._graph.finding import Finding, new_findings
from pzkm._running.check import Check
from pzkm._running.feeds import Inputs
from pzkm.converters.formats import check_target
from pzkm.converters.json.text import load_json

_HINT = "; if the output is to have that type, add a set_type operation"


def findings(session: EditSession) -> list[Finding]:
    """Return what an edit must not bring about. An attribute too many is only warned of."""
    found = check_graph(session.committed(), session.shapes())
    return [each for each in found if each.kind not in ("", "attribute", "spec")]


def _position(number: int, entries: Sequence[object]) -> str:
    entry = entries[number]
    name = entry.get("op") if isinstance(entry, Mapping) else None
    known = isinstance(name, str) and name in OPERATIONS
    return f"operation {number + 1} of {len(entries)}" + f" ({name})" * known


@contextmanager
def _at(number: int, entries: Sequence[object]) -> Iterator[None]:
    try:
        yield
    except PzkmError as error:
        raise PzkmError(f"{_position(number, entries)}: {error}") from error.__cause__


def _applied(source: EditSession, operations: Sequence[Operation], entries: Sequence[object]) -> EditSession:
    session, notes = source.copy(), []
    for number, operation in enumerate(operations):
        with _at(number, entries):
            operation.apply(session)
        notes += [f"{_position(number, entries)}: {note}" for note in dict.fromkeys(session.warnings)]
        session.warnings.clear()
    session.finish()
    session.warnings[:0] = notes
    return session


def _culprit(
    source: EditSession,
    operations: Sequence[Operation],
    entries: Sequence[object],
    result: EditSession,
    finding: Finding,
) -> int:
    """Return the operation that brought `finding`, by bisection: a model may be broken between operations."""
    sound, broken = 0, len(operations)
    while broken - sound > 1:
        middle = (sound + broken) // 2
        with warnings.catch_warnings(action="ignore"):
            partial = _applied(source, operations[:middle], entries)
        if new_findings(findings(partial), [finding], result.renamed(len(partial.renames))):
            sound = middle
        else:
            broken = middle
    return sound


def edited(doc: Document, entries: object, folder: str = "") -> Document:
    """Return `doc` after the edit list, which may name files in `folder`. `doc` itself stays as it is."""
    return _finished(doc, entries, folder).doc


def _finished(doc: Document, entries: object, folder: str) -> EditSession:
    if isinstance(entries, Mapping) and "op" in entries:
        entries = [entries]
    if not isinstance(entries, list | tuple):
        raise PzkmError(f"an edit list is an array of operations, not {shown(entries)}")
    operations = []
    for number, entry in enumerate(entries):
        with _at(number, entries):
            operations.append(Operation.read(entry))
        arguments = operations[-1].arguments
        arguments |= {key: _located(arguments[key], folder) for key in ("file", "exported_from") if key in arguments}
    source = EditSession(doc)
    if not operations:
        return source
    with collector_paused():
        result = _applied(source, operations, entries)
        found = findings(result)
        found = found and new_findings(findings(source), found, result.renamed())
    if found:
        finding = found[0]
        position = _position(_culprit(source, operations, entries, result, finding), entries)
        hint = _HINT if finding.kind == "type" and finding.signature.startswith(("output", "no element")) else ""
        more = f" (and {plural(len(found) - 1, 'more problem')})" if found[1:] else ""
        message = "the model has no output left" if finding.signature == "no output" else finding.message
        raise PzkmError(f"{position}: {message}{hint}{more}")
    for note in result.warnings:
        warn(note)
    return result


def _located(file: str, folder: str) -> str:
    """Look beside the edit list first."""
    beside = os.path.join(folder, file)
    return file if is_url(file) or (os.path.exists(file) and not os.path.exists(beside)) else beside


def edit(
    src: ModelLike,
    dst: StrPath,
    edits: StrPath | Sequence[Mapping[str, Any]] = (),
    *,
    batch: int | str | None = None,
    load_weights: StrPath | None = None,
    exported_from: StrPath | None = None,
    allow_unplaced: bool = False,
    check: bool = False,
    load_check: bool = True,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
    timeout: float | None = None,
    tokenizer: StrPath | None = None,
    compress: bool | None = None,
    external_data: bool = False,
    force: bool = False,
) -> EditReport:
    """Apply an edit list, or the JSON file that holds one, to `src` and write the result to `dst`.

    The result is checked first. If an operation fails, or leaves a fault that `src` did not have, the error
    gives its position and nothing is written. `dst` may be `src`. `batch` adds a last operation, `set_batch`.
    Where ONNX Runtime is installed and loads `src`, it must load the result too, unless `load_check` is false.

    `load_weights` is a checkpoint to put into the model before the list, by the values of the checkpoint that
    the model was `exported_from`, or else by names. Tensors that find no place are an error unless `allow_unplaced`.
    `check` is for edits that keep the model's meaning: it raises if the outputs differ in ONNX Runtime. That
    and the options after it are as in `optimize`.

    Returns the weights that a checkpoint `replaced`, the `check`'s verdict, and its `differences` by output.
    """
    check_target(dst, compress=bool(compress), external_data=external_data)
    checker = Check(check, inputs, tolerance, timeout, tokenizer)
    if load_weights is None and (exported_from is not None or allow_unplaced):
        raise PzkmError(f"{option('exported_from')} and {option('allow_unplaced')} go with {option('load_weights')}")
    loading = {"op": "load_weights", "file": load_weights, "exported_from": exported_from}
    path = edits if isinstance(edits, str | os.PathLike) else None
    entries = edits if path is None else load_json(path)
    if batch is not None:
        entries = [*(entries if isinstance(entries, list | tuple) else [entries]), {"op": "set_batch", "value": batch}]
    with guarded(dst, force), checker.time_limit(), load(src) as doc:
        if path is not None:
            protect(path, "the edit list")
        sets = checker.given_sets(doc, src)
        loaded = _finished(doc, [] if load_weights is None else [loading | {"allow_unplaced": allow_unplaced}], "")
        with errors_in_file(path):
            session = _finished(loaded.doc, entries, os.path.dirname(path or ""))
            if load_check and session.doc is not loaded.doc:
                check_loads(
                    doc, session.doc, hint=f"; if it is for another runtime, give {option('load_check', False)}"
                )
        report, differences = checker.outputs(doc, session.doc, sets)
        session.doc.save(dst, compress, external_data)
    return {
        "kind": "edit",
        "replaced": loaded.replaced + session.replaced,
        "checkpoints": loaded.checkpoints + session.checkpoints,
        "differences": differences,
        "check": report,
    }
