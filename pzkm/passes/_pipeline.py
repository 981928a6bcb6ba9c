"""Choosing passes and running them in turn, with a check of the graph after each."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import partial

from pzkm._core.errors import PzkmError, StrPath, errors_in_file, option, quoted, warn
from pzkm._core.user_code import failure
from pzkm._graph.document import Document
from pzkm._graph.finding import summed_up
from pzkm._graph.input_shapes import InputShapes
from pzkm.passes import _catalog
from pzkm.passes._builtin.forced_folds import FOLD_ALL_CONSTANTS
from pzkm.passes._builtin.shapes import fix_input_shapes
from pzkm.passes._custom import custom_step
from pzkm.passes._engine.sweep import run_rewrites
from pzkm.passes._findings import added_findings, are_old_findings_renamed, forget_inherited_shapes
from pzkm.passes._loading import load_file, name_of
from pzkm.passes._registry import Pass
from pzkm.passes._report import PassReport
from pzkm.passes._step import Group, Outcome, Step, rewriting_step, simple_step


def plan(passes: Iterable[str | Pass], custom: Iterable[StrPath | Pass] = ()) -> list[Step]:
    """Return the steps for `passes`, then those for `custom`, less any that `passes` has named."""
    later: list[Step] = []
    named: dict[str, Step] = {}
    for item in custom:
        if isinstance(item, str | os.PathLike):
            file = load_file(item)
            later += file.steps
            named = file.named | named
        else:
            later.append(_given(item))
    first: list[Step] = []
    for entry in passes:
        if not isinstance(entry, str):
            first.append(_given(entry))
        elif entry in named and entry not in _catalog.built_in():
            first.append(named[entry])
        else:
            found = _catalog.find(entry, also=named)
            first += found.steps if isinstance(found, Group) else [found]
    return first + [step for step in later if step not in first]


def adjusted(steps: Sequence[Step], skip: Iterable[str], fold_all: bool) -> list[Step]:
    """Return the steps less the passes and groups that `skip` names, and with `fold_all` forcing the folds."""
    skipped = set(skip)
    planned = {step.name for step in steps}
    for name in skipped - planned:
        found = _catalog.find(name, also=planned)
        skipped.update([step.name for step in found.steps] if isinstance(found, Group) else found.rewrites or ())
    kept = []
    for step in (step for step in steps if step.name not in skipped):
        rewrites = {name: rewrite for name, rewrite in (step.rewrites or {}).items() if name not in skipped}
        if fold_all and "fold_constants" in rewrites:
            rewrites["fold_constants"] = FOLD_ALL_CONSTANTS
            rewrites.pop("merge_tied_weights", None)  # which would bring a constant Transpose back
        if rewrites or not step.rewrites:
            kept.append(rewriting_step(step.name, step.description, rewrites) if rewrites else step)
    if fold_all and not any(FOLD_ALL_CONSTANTS in step.rewrites.values() for step in kept if step.rewrites):
        raise PzkmError(
            f"{option('fold_all', True)} changes the pass fold_constants, which is not among those that run"
        )
    return kept


def _given(code: object) -> Step:
    if not callable(code):
        raise PzkmError(f"expected a Pass or its name, not {type(code).__name__}")
    return custom_step(name_of(code), code)


def run_passes(doc: Document, names: Iterable[str]) -> Document:
    """Return the model after the named passes. `doc` is left as it is, and shares its weights."""
    return run_steps(doc, plan(names))[0]


def run_steps(doc: Document, steps: Sequence[Step], input_shapes: InputShapes | None = None) -> Outcome:
    """Return the model after `steps`, and what each did. Raises if one adds a fault to the graph."""
    reports: list[PassReport] = []
    with errors_in_file(doc.path):
        if input_shapes:
            # A branch that these shapes never take may not fit them, so a rewrite gets to remove it first.
            first = [step for step in steps[:1] if step.rewrites]
            doc, reports = _with_shapes(doc, input_shapes, first)
            steps = steps[len(first) :]
        for step in steps:
            doc, done = _checked(doc, step)
            reports += done
    return doc, reports


def _with_shapes(before: Document, shapes: InputShapes, steps: list[Step]) -> Outcome:
    doc, reports = before.copy(), []
    for step in (simple_step("input_shapes", "", partial(fix_input_shapes, shapes=shapes)), *steps):
        doc, done = step.run(doc)
        reports += done
    if found := added_findings(before, doc):
        raise PzkmError(f"the model does not work with the given input shapes: {summed_up(found)}")
    return doc, reports


def _checked(before: Document, step: Step) -> Outcome:
    doc, reports = step.run(before.copy())
    found = added_findings(before, doc, bool(step.place))
    # A pass that changes a shape cannot be expected to update what was inferred from it.
    if found and forget_inherited_shapes(before, doc):
        found = added_findings(before, doc, bool(step.place))
    if found and step.rewrites:
        if are_old_findings_renamed(before, doc):
            return doc, reports
        # A clash in a branch that never runs, or among empty tensors, is harmless while sizes are hidden.
        # Once they are plain to see, runtimes refuse to load the model.
        warn(f"part of the model is left as it is, since simplifying it shows that {summed_up(found)}")
        doc = before.copy()
        reports = run_rewrites(doc, step.rewrites, spared={mark for finding in found for mark in finding.marks})
        found = added_findings(before, doc, bool(step.place))
    if found:
        raise failure(step.place, f"pass {quoted(step.name)} broke the graph: {summed_up(found)}")
    return doc, reports
