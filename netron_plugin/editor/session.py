"""One model under edit: its history, what the page is shown, and its problems."""

from __future__ import annotations

import gc
import os
import threading
from dataclasses import dataclass
from typing import Any

from pzkm._core.errors import PzkmError, file_error, is_url
from pzkm._core.parallel import collector_paused
from pzkm._core.source import ModelLike
from pzkm._edits.edit import findings
from pzkm._edits.load_check import check_loads
from pzkm._edits.operations import Operation
from pzkm._edits.session import EditSession
from pzkm._format.writer import VirtualFile
from pzkm._graph.document import Document, load
from pzkm._graph.finding import Finding, new_findings
from pzkm._graph.shapes import Shapes
from pzkm.netron_plugin.editor.history import Entry, History, Version
from pzkm.netron_plugin.editor.imager import Imager
from pzkm.netron_plugin.editor.wording import in_page_words
from pzkm.netron_plugin.places import position_of

# These move no node, so they can be shown before the inference that may revise declared shapes.
_QUICK = frozenset(
    {"rename_value", "rename_node", "set_attribute", "remove_attribute", "set_op_type", "set_weight"}
    | {"set_quantization", "set_metadata"}
)
_REMEMBERED = 4


class LoadRefusal(PzkmError):
    """ONNX Runtime refuses the edited model, which may yet be meant for another runtime."""


@dataclass
class _Result:
    """A version as `pzkm edit` would write it."""

    edit_session: EditSession
    image: VirtualFile | None = None
    problems: list[dict[str, Any]] | None = None
    passed_load_check: bool = False

    @classmethod
    def of(cls, unfinished: EditSession) -> _Result:
        edit_session = unfinished.copy()
        edit_session.finish()
        return cls(edit_session.copy())  # without the index, which is large


def _listed(edit_session: EditSession, problem: Finding) -> dict[str, Any]:
    # In the page, names are chosen from a list, so guesses at what was meant would only take room.
    message = problem.message.partition("; did you mean ")[0]
    return {"message": in_page_words(message), "node": problem.node and position_of(edit_session.graph, problem.node)}


def _same(first: EditSession, second: EditSession) -> bool:
    return first.committed().proto == second.committed().proto and vars(first.doc.header) == vars(second.doc.header)


class Session:
    """Hold `lock` around every use but `check`, `changed_file` and `unsaved`."""

    def __init__(self, path: ModelLike) -> None:
        self.lock = threading.RLock()
        self.history = History(doc := load(path))
        self._folder = os.getcwd()  # a notebook may go to another
        self._location = path if is_url(path) or doc.path is None else os.path.abspath(doc.path)
        #: Counts changes of the edit list. A page has to quote it, so it cannot act on what it has not seen.
        self.revision = 0
        #: Counts changes of the shown model.
        self.drawing = 0
        self.saved = self.history.source
        self.shown = self.history.model(self.history.source).copy()
        self._types: Shapes | None = None
        self._results: dict[Version, _Result] = {}
        self._image: VirtualFile | None = None
        self._imager = Imager()
        self._provisional = False
        self._changed_url: str | None = None

    def _remember(self, result: _Result) -> _Result:
        self._results.pop(self.history.current, None)
        self._results[self.history.current] = result
        if len(self._results) > _REMEMBERED:
            del self._results[next(iter(self._results))]
        return result

    def _result(self) -> _Result:
        version = self.history.current
        return self._remember(self._results.get(version) or _Result.of(self.history.model(version)))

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

    def apply(self, operation: dict[str, Any]) -> bool:
        """Add an operation to the list, unless it is refused or changes nothing. Returns whether it was added."""
        history = self.history
        before = history.model(history.current)
        version = history.extended(history.current, *history.new_entries([operation]))
        if operation["op"] not in _QUICK:
            result = _Result.of(history.model(version))
            if _same(result.edit_session, self._result().edit_session):
                return False
            history.go(version)
            self._remember(result)
            self.changed()
            return True
        if _same(history.model(version), before):
            return False
        history.go(version)
        try:
            Operation.read(operation).apply(self.shown)
        except PzkmError:  # it names something that only the unfinished model has
            self.changed()
        else:
            self._image, self._provisional = None, True
            self.revision += 1
            self.drawing += 1
        return True

    @property
    def unsaved(self) -> bool:
        return self.history.current not in (self.saved, self.history.source)

    def changed_file(self, *, remote: bool = False) -> str | None:
        """Return a file of the model that now has other contents. One that has only gone can still be read.

        A URL's host is asked only with `remote`, and once it has told of a change that is remembered.
        """
        if is_url(self._location):
            self._changed_url = self._changed_url or (self.history.doc.changed_file() if remote else None)
            return self._changed_url
        path = self.history.doc.changed_file()
        return path if path and os.path.exists(os.path.join(self._folder, path)) else None

    def reopen(self, *, skip: bool) -> list[Entry]:
        """Apply the edits to what the source is now. With `skip`, leave out and return those that do not fit."""
        earlier, doc = self.history.doc, load(self._location)
        try:
            self.history, skipped = self.history.moved_to(doc, skip=skip)
        except PzkmError:
            doc.close()
            raise
        self.saved, self._results, self._changed_url = self.history.source, {}, None
        self.changed()
        earlier.close()
        return skipped

    @collector_paused()
    def check(self) -> None:
        """Find the model's new problems, and show the finished model if what is shown differs from it.

        This is the slow part of an edit, so it works without the lock and gives up if another edit comes.
        """
        with self.lock:
            history, revision = self.history, self.revision
            version = history.current
            result, unfinished = self._results.get(version), history.model(version)
        result = result or _Result.of(unfinished)
        edit_session = result.edit_session.copy()
        if revision != self.revision:
            return
        types = edit_session.shapes()
        if result.problems is None:
            found = [] if version is history.source else findings(edit_session)
            found = found and new_findings(history.source_findings, found, edit_session.renamed())
            result.problems = [_listed(edit_session, problem) for problem in found]
        with self.lock:
            if revision == self.revision:
                self._remember(result)
                if self._provisional and self.shown.committed().proto != edit_session.doc.proto:
                    self._show_result()
                result.image = self._image
                self.shown, self._types, self._provisional = edit_session, types, False
                edit_session.warm_up()
                history.indexed(version)  # now, rather than during the next edit
        gc.collect()  # of the indexes just dropped, which would otherwise hold up the next edit

    def finished(self, *, load_check: bool) -> Document:
        """Return the model to write, unless it has problems or its file has changed."""
        if path := self.changed_file(remote=True):
            raise file_error(path, "the file has changed since it was opened; apply the edits to the new file first")
        self.check()
        result = self._result()
        if result.problems:
            raise PzkmError(f"fix the problems first: {result.problems[0]['message']}")
        if load_check and not result.passed_load_check and self.history.current is not self.history.source:
            try:
                check_loads(self.history.doc, result.edit_session.doc)
            except PzkmError as error:
                raise error if error.located else LoadRefusal(str(error)) from None
            result.passed_load_check = True
        return result.edit_session.doc

    def state(self) -> dict[str, Any]:
        """Return what the page shows beside the graph. `problems` is `None` until `check` has run."""
        history = self.history
        result = self._results.get(history.current)
        undone, tip = [], history.current
        for version in reversed(history.redoable):
            if version.parent is not tip or version.entry is None:
                break
            undone.append(version.entry.label)
            tip = version
        return {
            "revision": self.revision,
            "drawing": self.drawing,
            "inPlace": self._provisional,
            "steps": [
                {"id": entry.id, "op": entry.op, "label": entry.label, "warnings": [*map(in_page_words, step.warnings)]}
                for entry, step in history.current.steps()
            ],
            "undone": undone,
            "canUndo": bool(history.undoable),
            "canRedo": bool(history.redoable),
            "unsaved": self.unsaved,
            "problems": result.problems[:200] if result and result.problems is not None else None,
            "problemCount": len(result.problems or ()) if result else 0,
        }
