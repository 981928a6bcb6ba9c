"""One model under edit: its history, what the page is shown, and its problems."""

from __future__ import annotations

import gc
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pzkm._core.errors import PzkmError
from pzkm._core.parallel import collector_paused
from pzkm._core.source import ModelLike
from pzkm._edits.edit import findings
from pzkm._edits.operations import Operation
from pzkm._edits.session import EditSession
from pzkm._format.writer import VirtualFile
from pzkm._graph.document import Document, load
from pzkm._graph.finding import Finding, new_findings
from pzkm._graph.shapes import Shapes
from pzkm.netron_plugin.editor.history import History, Version
from pzkm.netron_plugin.editor.imager import Imager
from pzkm.netron_plugin.editor.labels import label
from pzkm.netron_plugin.editor.places import position_of

# These move no node, so they can be shown before the inference that may revise declared shapes.
_QUICK = frozenset(
    {"rename_value", "rename_node", "set_attribute", "remove_attribute", "set_op_type", "set_weight"}
    | {"set_quantization", "set_metadata"}
)
_REMEMBERED = 6


@dataclass
class _Result:
    """A version as `pzkm edit` would write it."""

    edit_session: EditSession
    image: VirtualFile | None = None
    problems: list[dict[str, Any]] | None = None

    @classmethod
    def of(cls, version: Version) -> _Result:
        edit_session = version.edit_session.copy()
        edit_session.finish()
        return cls(edit_session.copy())  # without the index, which is large


def _listed(edit_session: EditSession, problem: Finding) -> dict[str, Any]:
    # In the page, names are chosen from a list, so guesses at what was meant would only take room.
    message = problem.message.partition("; did you mean ")[0]
    return {"message": message, "node": problem.node and position_of(edit_session.graph, problem.node)}


class Session:
    """Hold `lock` around every use but `check`."""

    def __init__(self, path: ModelLike) -> None:
        self.lock = threading.RLock()
        self.history = History(load(path))
        #: Counts changes of the edit list. A page has to quote it, so it cannot act on what it has not seen.
        self.revision = 0
        #: Counts changes of the shown model.
        self.drawing = 0
        self.saved = self.history.source
        self.shown = self.history.source.edit_session.copy()
        self._types: Shapes | None = None
        self._results: dict[Version, _Result] = {}
        self._image: VirtualFile | None = None
        self._imager = Imager()
        self._provisional = False

    def _remember(self, result: _Result) -> _Result:
        self._results.pop(self.history.current, None)
        self._results[self.history.current] = result
        if len(self._results) > _REMEMBERED:
            del self._results[next(iter(self._results))]
        return result

    def _result(self) -> _Result:
        version = self.history.current
        return self._remember(self._results.get(version) or _Result.of(version))

    def image(self) -> VirtualFile:
        with self.lock:
            if self._image is None:
                with collector_paused():
                    self._image = self._imager.image(self.shown.committed())
                if not self._provisional:
                    self._result().image = self._image
            return self._image

    def _show_result(self) -> None:
        result = self._result()
        self.shown, self._image, self._provisional = result.edit_session.copy(), result.image, False
        self._types = None
        self.drawing += 1

    @property
    def types(self) -> Shapes:
        """The inferred types of the shown model's tensors; after a quick edit, those from before it."""
        if self._types is None:
            self._types = Shapes(self.shown.doc, self.shown.graph)
        return self._types

    def changed(self) -> None:
        """Follow a change of the history."""
        self.revision += 1
        self._show_result()

    def apply(self, entry: dict[str, Any]) -> None:
        self.history.apply(entry)
        if entry["op"] in _QUICK:
            with suppress(PzkmError):
                Operation.read(entry).apply(self.shown)
                self._image, self._provisional = None, True
                self.revision += 1
                self.drawing += 1
                return
        self.changed()

    @cached_property
    def _source_findings(self) -> list[Finding]:
        return findings(self.history.source.edit_session.copy())

    @collector_paused()
    def check(self) -> None:
        """Find the model's new problems, and show the finished model if what is shown differs from it.

        This is the slow part of an edit, so it works without the lock and gives up if another edit comes.
        """
        with self.lock:
            version, revision = self.history.current, self.revision
            result = self._results.get(version)
        result = result or _Result.of(version)
        edit_session = result.edit_session.copy()
        if revision != self.revision:
            return
        types = edit_session.shapes()
        if result.problems is None:
            found = [] if version is self.history.source else findings(edit_session)
            found = found and new_findings(self._source_findings, found, edit_session.renamed())
            result.problems = [_listed(edit_session, problem) for problem in found]
        with self.lock:
            if revision == self.revision:
                self._remember(result)
                if self._provisional and self.shown.committed().proto != edit_session.doc.proto:
                    self._show_result()
                result.image = self._image
                self.shown, self._types, self._provisional = edit_session, types, False
                edit_session.warm_up()
                self.history.warm_up()
        gc.collect()  # of the indexes just dropped, which would otherwise hold up the next edit

    def finished(self) -> Document:
        """Return the model to write, unless it has problems."""
        self.check()
        result = self._result()
        if result.problems:
            raise PzkmError(f"fix the problems first: {result.problems[0]['message']}")
        return result.edit_session.doc

    def state(self) -> dict[str, Any]:
        """Return what the page shows beside the graph. `problems` is `None` until `check` has run."""
        history = self.history
        result = self._results.get(history.current)
        undone, tip = [], history.current
        for version in reversed(history.redoable):
            if version.parent is not tip:
                break
            undone.append(label(version.entry or {}))
            tip = version
        return {
            "revision": self.revision,
            "drawing": self.drawing,
            "inPlace": self._provisional,
            "steps": [
                {"op": entry["op"], "label": label(entry), "warnings": step.warnings}
                for step in history.current.steps()
                if (entry := step.entry)
            ],
            "undone": undone,
            "canUndo": bool(history.undoable),
            "canRedo": bool(history.redoable),
            "unsaved": history.current not in (self.saved, history.source),
            "problems": result.problems[:200] if result and result.problems is not None else None,
            "problemCount": len(result.problems or ()) if result else 0,
        }
