"""Choosing passes and running them in turn, with a check of the graph after each."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Iterable, Sequence

from onnx import checker

from pzkm._errors import PzkmError, StrPath, about, printable, quoted
from pzkm._graph.check import Problem, new_problems, problems
from pzkm._graph.infer import ONNX_ERRORS
from pzkm.converters.document import Document
from pzkm.passes import _catalog
from pzkm.passes._blame import failure
from pzkm.passes._custom import custom_step
from pzkm.passes._loading import load_file, name_of
from pzkm.passes._measure import bodies
from pzkm.passes._registry import Pass
from pzkm.passes._report import PassReport
from pzkm.passes._step import Group, Outcome, Step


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


def run_steps(doc: Document, steps: Sequence[Step]) -> Outcome:
    """Return the model after `steps`, and what each did. Raises if one adds a fault to the graph."""
    reports: list[PassReport] = []
    with about(doc.path):
        for step in steps:
            before = doc
            doc, done = step.run(doc.with_proto(copy.deepcopy(doc.proto)))
            reports += done
            if fault := _new_fault(before, doc, strict=step.place is not None):
                raise failure(
                    step.place, f"{step.blame or f'pass {quoted(step.name)} broke the graph'}: {fault}"
                )
    return doc, reports


def _new_fault(before: Document, after: Document, strict: bool) -> str | None:
    """Describe what is wrong with `after` and was not with `before`, which is examined only if need be."""
    found: list[Problem] = problems(after)
    if found := found and new_problems(problems(before), found):
        return found[0].message + (f" (and {len(found) - 1} more)" if found[1:] else "")
    for objection in (_no_outputs, _repeated_node_name, _checker_objection) if strict else ():
        if (fault := objection(after)) and not objection(before):
            return fault
    return None


def _no_outputs(doc: Document) -> str | None:
    return None if doc.proto.graph.output else "the model has no outputs"


def _repeated_node_name(doc: Document) -> str | None:
    for body in bodies(doc.proto):
        for name, count in Counter(node.name for node in body.node if node.name).most_common(1):
            if count > 1:
                return f"{count} nodes are named {quoted(name)}, which ONNX Runtime refuses"
    return None


def _checker_objection(doc: Document) -> str | None:
    try:
        checker.check_model(doc.proto)
    except ONNX_ERRORS as error:
        return f"ONNX's checker says: {printable(' '.join(str(error).split())[:300])}"
    return None
