"""The edit list of a session, and every version of it, for undo and redo."""

from __future__ import annotations

import json
import warnings
from dataclasses import dataclass
from typing import Any

from pzkm._core.errors import PzkmError, PzkmWarning
from pzkm._edits.operations import Operation
from pzkm._edits.session import EditSession
from pzkm._graph.document import Document


@dataclass(frozen=True, eq=False)
class Version:
    """An edit list, as its last entry and the version before, with the model that it leaves unfinished."""

    edit_session: EditSession
    parent: Version | None = None
    entry: dict[str, Any] | None = None
    warnings: tuple[str, ...] = ()

    def steps(self) -> list[Version]:
        """Return the versions that each entry leads to, in order."""
        found, version = [], self
        while version.parent is not None:
            found.append(version)
            version = version.parent
        return found[::-1]

    def edit_list(self) -> str:
        """Return the JSON that `pzkm edit` replays."""
        lines = ",\n".join(f"  {json.dumps(step.entry, ensure_ascii=False)}" for step in self.steps())
        return f"[\n{lines}\n]\n" if lines else "[]\n"


def _extended(version: Version, edit_session: EditSession, entry: dict[str, Any]) -> Version:
    """Apply `entry` to `edit_session`, which is a copy of the version's."""
    with warnings.catch_warnings(record=True, action="always", category=PzkmWarning) as caught:
        Operation.read(entry).apply(edit_session)
    notes = [
        *edit_session.warnings,
        *(str(warning.message) for warning in caught or () if warning.category is PzkmWarning),
    ]
    edit_session.warnings.clear()
    return Version(edit_session.copy(), version, entry, tuple(dict.fromkeys(notes)))


class History:
    """Every change makes a version, so a reset or a recovery can be undone like an edit."""

    def __init__(self, doc: Document) -> None:
        self.source = self.current = Version(EditSession(doc))
        self.undoable: list[Version] = []
        self.redoable: list[Version] = []
        # A copy of the current edit_session that keeps its index from one edit to the next.
        self._working: EditSession | None = None

    def warm_up(self) -> None:
        """Index the model now, rather than during the next edit."""
        self._working = self._working or self.current.edit_session.copy()
        self._working.warm_up()

    def _go(self, version: Version, working: EditSession | None = None) -> None:
        self.undoable.append(self.current)
        self.current, self.redoable, self._working = version, [], working

    def apply(self, entry: dict[str, Any]) -> None:
        """Add an entry to the list. A refused one changes nothing."""
        edit_session, self._working = self._working or self.current.edit_session.copy(), None
        self._go(_extended(self.current, edit_session, entry), edit_session)

    def _shift(self, source: list[Version], target: list[Version], what: str) -> None:
        if not source:
            raise PzkmError(f"there is nothing to {what}")
        target.append(self.current)
        self.current, self._working = source.pop(), None

    def undo(self) -> None:
        self._shift(self.undoable, self.redoable, "undo")

    def redo(self) -> None:
        self._shift(self.redoable, self.undoable, "redo")

    def reset(self) -> None:
        if self.current is not self.source:
            self._go(self.source)

    def drop(self, position: int) -> None:
        """Take one entry out of the list, and apply the later ones again."""
        steps = self.current.steps()
        if not 0 <= position < len(steps):
            raise PzkmError("there is no such edit")
        version = steps[position].parent or self.source
        edit_session = version.edit_session.copy()
        for number, step in enumerate(steps[position + 1 :], position + 2):
            try:
                version = _extended(version, edit_session, step.entry or {})
            except PzkmError as error:
                raise PzkmError(f"edit {number} depends on this one: {error}") from None
        self._go(version, edit_session)
