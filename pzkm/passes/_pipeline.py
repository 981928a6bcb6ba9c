"""Choosing passes and running them in turn, with a check of the graph after each."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Sequence
from functools import partial

from pzkm._errors import PzkmError, StrPath, about, quoted
from pzkm.converters.document import Document
from pzkm.passes import _catalog
from pzkm.passes._blame import failure
from pzkm.passes._builtin.shapes import InputShapes, fix_input_shapes
from pzkm.passes._custom import custom_step
from pzkm.passes._faults import forget_inherited_shapes, new_fault
from pzkm.passes._loading import load_file, name_of
from pzkm.passes._registry import Pass
from pzkm.passes._report import PassReport
from pzkm.passes._step import Group, Outcome, Step, simple_step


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
        elif entry in named and not _catalog.is_built_in(entry):
            first.append(named[entry])
        else:
            found = _catalog.find(entry, also=named)
            first += found.steps if isinstance(found, Group) else [found]
    return first + [step for step in later if step not in first]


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
    with about(doc.path):
        if input_shapes:
            # A branch that these shapes never take may not fit them, so a simplifier gets to remove it first.
            first = [step for step in steps[:1] if step.place is None]
            doc, reports = _run_checked(doc, [_shape_step(input_shapes), *first], shaped=True)
            steps = steps[len(first) :]
        for step in steps:
            doc, done = _run_checked(doc, [step])
            reports += done
    return doc, reports


def _shape_step(shapes: InputShapes) -> Step:
    return simple_step("input_shapes", "", partial(fix_input_shapes, shapes=shapes))


def _run_checked(before: Document, steps: list[Step], shaped: bool = False) -> Outcome:
    doc, reports = before.with_proto(copy.deepcopy(before.proto)), []
    for step in steps:
        doc, done = step.run(doc)
        reports += done
    fault = new_fault(before, doc, strict=step.place is not None)
    # A pass that changes a shape cannot be expected to update what was inferred from it.
    if fault and not shaped and forget_inherited_shapes(before, doc):
        fault = new_fault(before, doc, strict=step.place is not None)
    if fault and shaped:
        raise PzkmError(f"the model does not work with the given input shapes: {fault}")
    if fault:
        raise failure(step.place, f"pass {quoted(step.name)} broke the graph: {fault}")
    return doc, reports
