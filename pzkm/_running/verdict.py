"""The one verdict on a changed model: its outputs against the original's, as both would run when deployed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from pzkm._core.errors import PzkmError, errors_in_file, quoted, suggest
from pzkm._core.reports import CheckReport, JudgedOutput, NoVerdict, OutputRow, finite
from pzkm._graph.document import Document
from pzkm._graph.index import Index
from pzkm._running.deployed import Cost, Mode, OutputRun, best_mode
from pzkm._running.inputs import InputSets, paired
from pzkm._running.output_error import OutputError, no_verdict_note
from pzkm._running.repeatable import computes_in_16bits, uses_16bit_floats, with_equal_seeds
from pzkm._running.roles import role_of
from pzkm._running.runtime import CPU, Runtime, RuntimeRefusal
from pzkm._running.staged import Observation
from pzkm._running.store import TensorStore

TOLERANCE, HALF_TOLERANCE = 1e-4, 2e-2
# A model that the optimiser itself moves by some error may be moved this many times as far by another fusion.
_SENSITIVITY = 4

#: By the original's names.
Errors = dict[str, OutputError]


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise PzkmError(f"the tolerance must be a number from 0, not {tolerance}")


def default_tolerance(*docs: Document) -> float:
    return HALF_TOLERANCE if any(map(uses_16bit_floats, docs)) else TOLERANCE


def chosen_outputs(doc: Document, globs: str | Iterable[str] | None) -> list[str]:
    """Return the outputs that the globs match, each of which must match one; without any, all."""
    names = list(dict.fromkeys(info.name for info in doc.proto.graph.output))
    chosen: set[str] = set()
    for glob in [globs] if isinstance(globs, str) else globs or ():
        if not (found := {name for name in names if name == glob or fnmatchcase(name, glob)}):
            with errors_in_file(doc.path):
                raise PzkmError(f"no output matches {quoted(glob)}{suggest(glob, names)}")
        chosen |= found
    return [name for name in names if name in chosen or not chosen]


@dataclass
class Verdict:
    outputs: Errors
    tolerance: float
    sets: InputSets
    #: Whether integers and strings must be equal, whatever the tolerance.
    exact_labels: bool = False
    #: The outputs that the other model lacks.
    missing: list[str] = field(default_factory=list)
    #: Outputs beyond the tolerance only because the original, too, depends on how the runtime fuses it.
    excused: set[str] = field(default_factory=set)
    #: How the models ran, and what that shows.
    run_notes: list[str] = field(default_factory=list)
    #: Of the other model.
    cost: Cost | None = None

    def no_verdict(self, name: str) -> NoVerdict | None:
        return None if self._differs(name) else self.outputs[name].no_verdict or self._inputs_fault()

    def _inputs_fault(self) -> NoVerdict | None:
        return "zero_inputs" if self.sets.all_zero else None

    def _differs(self, name: str) -> bool:
        found = self.outputs[name]
        limit = 0 if self.exact_labels and found.is_discrete else self.tolerance
        return (found.error > limit or found.error == math.inf) and name not in self.excused

    @property
    def differing(self) -> list[str]:
        return [name for name in self.ranked if self._differs(name)]

    @property
    def judged(self) -> Errors:
        """The outputs that give a verdict."""
        return {name: found for name, found in self.outputs.items() if not self.no_verdict(name)}

    @property
    def agree(self) -> bool | None:
        """Equal caches alone do not show that two decoders agree."""
        if self.missing or self.differing:
            return False
        main = [name for name, found in self.outputs.items() if not found.role.cache] or self.outputs
        return True if self.judged.keys() & main else None

    @property
    def error(self) -> float | None:
        """The largest error of an output that gives a verdict."""
        return max((found.error for found in self.judged.values()), default=None)

    @property
    def ranked(self) -> list[str]:
        """The outputs with the largest errors first, and caches last."""
        return sorted(self.outputs, key=lambda name: (self.outputs[name].role.cache, -self.outputs[name].error))

    @property
    def notes(self) -> list[str]:
        worst = next((name for name in self.ranked if not self.no_verdict(name)), None)
        if worst is None or (plain := self.outputs[worst].plain_error) is None:
            return list(self.run_notes)
        few = f"The error of {quoted(worst)} is that of a few values which are far off. Over all it is {plain:.3g}."
        return [few, *self.run_notes]

    def row(self, name: str) -> OutputRow:
        found, silent = self.outputs[name], self.no_verdict(name)
        has_figures = not (silent or found.cause)
        return {
            "name": name,
            "error": found.error if has_figures else None,
            "cause": silent or found.cause,
            "note": no_verdict_note(silent) if silent else found.note,
            "kl": finite(found.choices.kl) if has_figures else None,
            "top1": found.choices.top1 if has_figures else None,
            "cache": found.role.cache,
        }

    def judged_row(self, name: str) -> JudgedOutput:
        return {**self.row(name), "agrees": None if self.no_verdict(name) else not self._differs(name)}

    @property
    def listed(self) -> list[str]:
        """The outputs in the model's order, but with caches last."""
        return sorted(self.outputs, key=lambda name: self.outputs[name].role.cache)

    def report(self) -> CheckReport:
        return {
            "agree": self.agree,
            "tolerance": self.tolerance,
            "error": finite(self.error),
            "inputs": self.sets.report(),
            "notes": self.notes,
            "outputs": list(map(self.judged_row, self.listed)),
        }


class Baseline:
    """Runs the original once, and holds the outputs of any number of other models against its own.

    Random operators are seeded by their outputs' names. If a change renames those, seed both models beforehand.
    """

    def __init__(
        self,
        doc: Document,
        sets: InputSets,
        outputs: Sequence[str] | None = None,
        *,
        what: str = "the original model",
        costed: bool = False,
    ) -> None:
        (self._doc,) = with_equal_seeds(doc)
        self.sets, self._what = sets, what
        self.names = chosen_outputs(doc, None) if outputs is None else list(outputs)
        values = Index(doc.proto).main.values
        self._roles = {name: role_of(values[name]) for name in self.names}
        self._store, self._stored = TensorStore(), set[Mode]()
        #: Of the original, if `costed` and it ran whole.
        self.cost: Cost | None = None
        #: How it ran, and what that leaves out.
        self.mode, self.notes = best_mode(doc)
        try:
            self._start(costed)
        except BaseException:
            self._store.close()
            raise

    def _start(self, costed: bool) -> None:
        try:
            self._remember(self.mode, costed)
        except RuntimeRefusal as refusal:
            if self.mode is Mode.LITERAL:
                raise
            self.mode = Mode.LITERAL
            self._remember(self.mode)
            self.notes = [
                f"The models ran a stage at a time and without the optimiser, unlike a deployment. {refusal.cause}"
            ]

    def _original(self, mode: Mode, costed: bool) -> Iterator[Observation]:
        run = OutputRun(self._doc, self.sets, self.names, mode, what=self._what, costed=costed)
        yield from run
        self.cost = run.cost or self.cost

    def _remember(self, mode: Mode, costed: bool = False) -> None:
        if mode not in self._stored:
            for number, name, value in self._original(mode, costed):
                self._store[mode, number, name] = value
                del value  # or it would stay in memory during the next run
            self._stored.add(mode)

    def errors(
        self, found: Iterable[Observation], names: Mapping[str, str] | None = None, mode: Mode | None = None
    ) -> Errors:
        """Hold observations against the original's. `names` gives the original's name for each, if that is another."""
        self._remember(mode := mode or self.mode)
        errors: Errors = {}
        for number, name, value in found:
            name = names[name] if names else name
            errors.setdefault(name, OutputError(self._roles[name])).add(self._store[mode, number, name], value)
            del value
        return {name: errors[name] for name in self.names if name in errors}

    def expected(self, number: int, name: str) -> Any:
        return self._store[self.mode, number, name]

    def can_tell(self) -> bool:
        """Whether any output gives a verdict."""
        return self.verdict(self.errors(self._remembered(self.mode, self.names)), None).agree is not None

    def _remembered(self, mode: Mode, names: Sequence[str]) -> Iterator[Observation]:
        return (Observation(n, name, self._store[mode, n, name]) for name in names for n in range(len(self.sets)))

    def paired_outputs(self, others: Sequence[str]) -> dict[str, str]:
        """Return, for each of another model's outputs that counts, the original's name."""
        pairs = paired(chosen_outputs(self._doc, None), others)
        if not (pairs := {other: name for other, name in pairs.items() if name in self._roles}) and self.names:
            raise PzkmError("the models have no output in common: neither their names nor their numbers agree")
        return pairs

    def verdict(self, errors: Errors, tolerance: float | None, *others: Document) -> Verdict:
        """Without a `tolerance`, the types of the original and the `others` decide, and labels must be equal."""
        limit = default_tolerance(self._doc, *others) if tolerance is None else tolerance
        missing = [name for name in self.names if name not in errors]
        return Verdict(errors, limit, self.sets, tolerance is None, missing, run_notes=list(self.notes))

    def judge(
        self,
        other: Document,
        tolerance: float | None = None,
        *,
        sets: InputSets | None = None,
        runtime: Runtime = CPU,
        what: str = "the result",
        costed: bool = False,
    ) -> Verdict:
        """Run another model, on all the sets or on `sets`, which stand for the first ones.

        A model that computes in 16 bits also runs with those rounded, and the worse run counts.
        """
        (other,) = with_equal_seeds(other)
        with errors_in_file(other.path):
            names = self.paired_outputs(chosen_outputs(other, None))
        sets = (sets or self.sets).fitted_to(other, self._doc, what)

        def run(mode: Mode, costed: bool = False) -> OutputRun:
            return OutputRun(other, sets, list(names), mode, runtime=runtime, what=what, costed=costed)

        mode, notes = best_mode(other) if self.mode is Mode.WHOLE else (self.mode, [])
        deployed = run(mode, costed)
        verdict = self.verdict(self.errors(deployed, names), tolerance, other)
        verdict.run_notes += [*notes, *deployed.notes]
        verdict.cost = deployed.cost
        if mode is Mode.LITERAL or runtime != CPU:
            return verdict
        if computes_in_16bits(self._doc) or computes_in_16bits(other):
            _take_worse(verdict, self.errors(run(Mode.LITERAL), names, Mode.LITERAL))
        elif verdict.tolerance < math.inf and verdict.differing:
            self._blame_optimiser(verdict, self.errors(run(Mode.LITERAL), names, Mode.LITERAL))
        return verdict

    def _blame_optimiser(self, verdict: Verdict, literal: Errors) -> None:
        """Excuse an output that agrees node by node, if the optimiser moves the original's about as far."""
        fused = [name for name in verdict.differing if literal[name].error < verdict.outputs[name].error / _SENSITIVITY]
        beyond = replace(verdict, outputs=literal).differing
        own = self.errors(self._remembered(Mode.LITERAL, fused))
        moved = {name for name in fused if verdict.outputs[name].error <= _SENSITIVITY * own[name].error < math.inf}
        verdict.excused = moved - set(beyond)
        if name := next((name for name in fused if name not in verdict.excused), None):
            verdict.run_notes.append(
                f"With the runtime's optimiser off, {quoted(name)} has an error of only {literal[name].error:.3g}. "
                "So the rest comes from the kernels that it fuses."
            )
        elif fused:
            verdict.run_notes.append(
                f"The runtime's optimiser alone gives the original an error of {own[fused[0]].error:.3g} in "
                f"{quoted(fused[0])}. Without it the models agree, with an error of {literal[fused[0]].error:.3g}, "
                "and that decides."
            )

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Baseline:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _take_worse(verdict: Verdict, rounded: Errors) -> None:
    worse = {name: found for name, found in rounded.items() if found.error > verdict.outputs[name].error}
    was_within = not verdict.differing and verdict.error != math.inf
    verdict.outputs |= worse
    if was_within and verdict.differing:
        verdict.run_notes.append(
            "That is with float16 rounded as 16-bit hardware rounds it. ONNX Runtime's CPU provider keeps float32 "
            "between nodes, which hides it."
        )
