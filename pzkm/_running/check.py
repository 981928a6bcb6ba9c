"""The check of `optimize`, `edit` and `merge`: that a changed model loads, and agrees with the original."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from pzkm._core.errors import PzkmError, StrPath, errors_in_file, option, quoted, warn
from pzkm._core.reports import CheckReport
from pzkm._core.source import ModelLike
from pzkm._core.summary import error_text
from pzkm._graph.document import Document
from pzkm._running import input_files
from pzkm._running.deployed import Mode
from pzkm._running.feeds import Inputs
from pzkm._running.inputs import InputSets, given_sets, input_sets, shapes_fixed_in
from pzkm._running.loading import new_load_failure
from pzkm._running.ports import Ports
from pzkm._running.repeatable import with_equal_seeds
from pzkm._running.runtime import CPU, RuntimeRefusal, time_limit
from pzkm._running.verdict import Baseline, check_tolerance

_MADE_UP_SETS = 3
_RESULT = "the result, though it runs the original"


class Checked(NamedTuple):
    """Both are `None` where no check was asked for."""

    report: CheckReport | None = None
    #: The largest absolute difference in each output.
    differences: dict[str, float] | None = None


class Check:
    """A function's options for its check, which are refused before any work if they are wrong.

    `inputs` and `tolerance` each imply `check`.
    """

    def __init__(
        self,
        check: bool = True,
        inputs: Inputs | None = None,
        tolerance: float | None = None,
        timeout: float | None = None,
        tokenizer: StrPath | None = None,
    ) -> None:
        check_tolerance(tolerance)
        input_files.check_options(inputs, None, tokenizer)
        self._inputs, self._tolerance, self._timeout, self._tokenizer = inputs, tolerance, timeout, tokenizer
        self.is_wanted = check or inputs is not None or tolerance is not None
        if self.is_wanted:
            CPU.require()

    def time_limit(self) -> AbstractContextManager[None]:
        return time_limit(self._timeout, made_up=self._inputs is None)

    def given_sets(self, doc: Document, model: ModelLike) -> InputSets | None:
        return None if self._inputs is None else given_sets(doc, self._inputs, model, self._tokenizer)

    def outputs(self, before: Document, after: Document, sets: InputSets | None) -> Checked:
        """Raise unless `after` has the interface of `before`, and agrees with it on `sets` or on made-up inputs."""
        if not self.is_wanted:
            return Checked()
        with errors_in_file(before.path):
            _check_interface(before, after)
            one, other = with_equal_seeds(before, after)
            with Baseline(one, sets or made_up_sets(one, other)) as baseline:
                return self.against(baseline, [before], other)

    def against(self, baseline: Baseline, sources: Sequence[Document], after: Document) -> Checked:
        try:
            verdict = baseline.judge(after, self._tolerance, what=_RESULT)
            if baseline.mode is not Mode.WHOLE and (failure := new_load_failure(sources, after, _RESULT)):
                raise failure
        except RuntimeRefusal as refusal:
            raise PzkmError(f"the check failed: {refusal.cause}; nothing was written") from None
        if verdict.agree is False:
            row = verdict.row(verdict.differing[0])
            limit = f", above the tolerance of {verdict.tolerance:g}" if (row["error"] or 0) > verdict.tolerance else ""
            limit = limit or (", and integers must be equal" if row["error"] else "")
            notes = "".join(f"\n{note}" for note in verdict.notes)
            raise PzkmError(f"the check failed: output {error_text(row)}{limit}; nothing was written{notes}")
        if verdict.agree is None and verdict.outputs:
            row = verdict.row(verdict.listed[0])
            warn(f"the check gives no verdict: output {error_text(row)}; give other {option('inputs')}")
        return Checked(verdict.report(), {name: found.largest for name, found in verdict.outputs.items()})


def made_up_sets(doc: Document, other: Document) -> InputSets:
    return input_sets(doc, None, shapes_fixed_in(other, doc), _MADE_UP_SETS)


def _check_interface(before: Document, after: Document) -> None:
    """Numbers of another type or under another name compare as equal, but the model's callers would break."""
    old, new = Ports.declared_in(before.proto), Ports.declared_in(after.proto)
    outputs = {port.name: port for port in new.outputs}
    if gone := [port.name for port in old.outputs if port.name not in outputs]:
        raise PzkmError(f"the check failed: output {quoted(gone[0])} is gone")
    if added := [port.name for port in new.required if port.name not in old.inputs]:
        raise PzkmError(f"the check failed: the result does not take the original's inputs: {quoted(added[0])} is new")
    for side, olds, news in (("input", old.required, new.inputs), ("output", old.outputs, outputs)):
        for port in olds:
            now = news.get(port.name, port).element
            if now and port.element and now != port.element:
                raise PzkmError(f"the check failed: {side} {quoted(port.name)} is {now}, but was {port.element}")
