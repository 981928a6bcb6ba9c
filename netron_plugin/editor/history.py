"""The edit list of a session, and every version of it, for undo and redo."""

from __future__ import annotations

import json
import time
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pzkm._core.errors import PzkmError, PzkmWarning
from pzkm._edits.edit import findings
from pzkm._edits.operations import Operation
from pzkm._edits.session import EditSession
from pzkm._graph.document import Document
from pzkm._graph.finding import Finding
from pzkm.netron_plugin.editor.labels import label

# The model is kept for so many versions that were used last, and for so many that took longest to make.
# That of any other is made again from the nearest one before it.
_RECENT = 4
_SLOWEST = 2


class Entry(NamedTuple):
    """An operation of the list. Its `id` stays when others are taken out, so a page can name it."""

    id: int
    op: str
    label: str
    json: str


@dataclass(frozen=True, eq=False)
class Version:
    """An edit list, as its last entry and the version before."""

    parent: Version | None = None
    entry: Entry | None = None
    warnings: tuple[str, ...] = ()
    seconds: float = 0.0

    def steps(self) -> list[tuple[Entry, Version]]:
        """Return the entries in order, each with the version that it leads to."""
        found, version = [], self
        while version.parent is not None and version.entry is not None:
            found.append((version.entry, version))
            version = version.parent
        return found[::-1]

    def edit_list(self) -> str:
        """Return the JSON that `pzkm edit` replays."""
        lines = ",\n".join(f"  {entry.json}" for entry, _ in self.steps())
        return f"[\n{lines}\n]\n" if lines else "[]\n"


def _apply(entry: Entry, model: EditSession) -> tuple[str, ...]:
    """Apply an entry, and return its warnings."""
    with warnings.catch_warnings(record=True, action="always", category=PzkmWarning) as caught:
        Operation.read(json.loads(entry.json)).apply(model)
    notes = [*model.warnings, *(str(warning.message) for warning in caught or () if warning.category is PzkmWarning)]
    model.warnings.clear()
    return tuple(dict.fromkeys(notes))


class History:
    """Every change makes a version, so a reset or a recovery can be undone like an edit."""

    def __init__(self, doc: Document, entries: Iterable[Entry] = ()) -> None:
        self.doc = doc
        self.source = self.current = Version()
        #: Every entry that has been in the list, by its id.
        self.entries = list(entries)
        self.undoable: list[Version] = []
        self.redoable: list[Version] = []
        self._models: dict[Version, EditSession] = {}
        # A version's model that keeps its index from one edit to the next.
        self._working: dict[Version, EditSession] = {}

    @cached_property
    def source_findings(self) -> list[Finding]:
        return findings(self.model(self.source).copy())

    def _keep(self, version: Version, model: EditSession) -> EditSession:
        self._models.pop(version, None)
        self._models[version] = model
        older = list(self._models)[:-_RECENT]
        for spare in sorted(older, key=lambda version: version.seconds)[:-_SLOWEST]:
            del self._models[spare]
        return model

    def model(self, version: Version) -> EditSession:
        """Return the model as a version leaves it, unfinished. It must not be changed."""
        if version is self.source:
            return EditSession(self.doc)
        if version not in self._models:
            steps = version.steps()
            start = max((number for number, (_, step) in enumerate(steps, 1) if step in self._models), default=0)
            model = self.model(steps[start - 1][1] if start else self.source).copy()
            for number, (entry, step) in enumerate(steps[start:], start):
                _apply(entry, model)
                if number >= len(steps) - _RECENT:  # the next undos will want these
                    self._keep(step, model.copy())
        return self._keep(version, self._models[version])

    def indexed(self, version: Version) -> EditSession:
        """Return the same model with the index that the next edit would need. That edit changes it."""
        self._working = {version: self._working.get(version) or self.model(version).copy()}
        self._working[version].warm_up()
        return self._working[version]

    def new_entries(self, operations: Iterable[dict[str, Any]]) -> list[Entry]:
        """Return entries for operations that have been read. Their ids are taken once they are in the list."""
        return [
            Entry(id, operation["op"], label(operation), json.dumps(operation, ensure_ascii=False))
            for id, operation in enumerate(operations, len(self.entries))
        ]

    def extended(self, version: Version, entry: Entry) -> Version:
        """Return the version that an entry leads to, without going there."""
        model = self.indexed(version)
        self._working = {}
        start = time.perf_counter()
        notes = _apply(entry, model)
        result = Version(version, entry, notes, time.perf_counter() - start)
        self._keep(result, model.copy())
        self._working = {result: model}
        return result

    def go(self, version: Version) -> None:
        self.entries += [entry for entry, _ in version.steps() if entry.id >= len(self.entries)]
        self.undoable.append(self.current)
        self.current, self.redoable = version, []

    def _shift(self, source: list[Version], target: list[Version], what: str) -> None:
        if not source:
            raise PzkmError(f"there is nothing to {what}")
        self.model(source[-1])  # making it again can fail, as when a file has changed
        target.append(self.current)
        self.current = source.pop()

    def undo(self) -> None:
        self._shift(self.undoable, self.redoable, "undo")

    def redo(self) -> None:
        self._shift(self.redoable, self.undoable, "redo")

    def reset(self) -> None:
        if self.current is not self.source:
            self.go(self.source)

    def drop(self, id: int) -> None:
        """Take one entry out of the list, and apply the later ones again."""
        steps = self.current.steps()
        position = next((position for position, (entry, _) in enumerate(steps) if entry.id == id), None)
        if position is None:
            raise PzkmError("that edit is no longer in the list")
        version = steps[position][1].parent or self.source
        self.model(version)
        for number, (entry, _) in enumerate(steps[position + 1 :], position + 2):
            try:
                version = self.extended(version, entry)
            except PzkmError as error:
                raise PzkmError(f"edit {number} depends on this one: {error}") from None
        self.go(version)

    def extend(self, operations: list[dict[str, Any]]) -> None:
        """Add a whole list, all or none, as one change."""
        version = self.current
        for number, entry in enumerate(self.new_entries(operations), 1):
            try:
                version = self.extended(version, entry)
            except PzkmError as error:
                raise _misfit(number, entry, error) from None
        self.go(version)

    def missing(self, operations: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the end of an earlier run's list that this one lacks. Another tab may have brought it back already."""
        present = [entry.json for entry, _ in self.current.steps()]
        if any(text != entry.json for text, entry in zip(present, self.new_entries(operations), strict=False)):
            raise PzkmError(
                "other edits have been made since, which these would overwrite; export this list, or discard it"
            )
        return operations[len(present) :]

    def moved_to(self, doc: Document, *, skip: bool) -> tuple[History, list[Entry]]:
        """Return the history of the same edits on another model, and with `skip` those that did not fit it."""
        history, skipped = History(doc, self.entries), []
        for number, (entry, _) in enumerate(self.current.steps(), 1):
            try:
                history.go(history.extended(history.current, entry))
            except PzkmError as error:
                if not skip:
                    raise _misfit(number, entry, error) from None
                skipped.append(entry)
        return history, skipped


def _misfit(number: int, entry: Entry, error: PzkmError) -> PzkmError:
    return PzkmError(f"edit {number} ({entry.label}) does not fit this model: {error}")
