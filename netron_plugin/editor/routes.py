"""The editor's routes, and the guard on those that change anything."""

from __future__ import annotations

import hmac
import itertools
import json
import os
import secrets
import sys
from collections.abc import Callable
from typing import Any

import flask

from pzkm._core.errors import PzkmError, printable, quoted
from pzkm._core.source import ModelLike
from pzkm._edits.operations import Operation
from pzkm._format.writer import VirtualFile
from pzkm.converters.json.text import parse
from pzkm.netron_plugin.editor import form_values as typed
from pzkm.netron_plugin.editor.choices import Choices
from pzkm.netron_plugin.editor.details import Details, passes
from pzkm.netron_plugin.editor.saving import FORMATS, Saver
from pzkm.netron_plugin.editor.session import LoadRefusal, Session
from pzkm.netron_plugin.editor.wording import in_page_words

Json = dict[str, Any]

_EARLIER_RUN = "this page belongs to an earlier run of the editor"


def _refusal(status: int, message: str, **more: object) -> flask.Response:
    return flask.Response(json.dumps({"error": message, **more}), status, mimetype="application/json")


def _allowed(entry: Json) -> Json:
    """Refuse an operation that would reach beyond the model: a file, or a pass that is not built in."""
    operation = Operation.read(entry)
    if "file" in operation.arguments:
        raise PzkmError("the editor reads no file by its name; choose the file in the page")
    if operation.name == "run_pass" and operation.arguments["name"] not in passes():
        raise PzkmError(f"the editor runs only built-in passes, and {quoted(operation.arguments['name'])} is none")
    return entry


def _entered(operation: Json) -> Json:
    """Return the operation that a form means."""
    operation = _allowed(typed.resolved(operation))
    if operation["op"] == "remove_nodes" and operation.get("mode") == "with_children":
        # The page shows the outputs at the cut, so later edits must find them there.
        return {"end_at_cut": True} | operation
    return operation


def _imported(text: str) -> list[Json]:
    entries = parse(text)
    entries = [entries] if isinstance(entries, dict) else entries
    if not isinstance(entries, list) or not entries:
        raise PzkmError("this is no edit list, which is an array of operations")
    for number, entry in enumerate(entries, 1):
        try:
            _allowed(entry)
        except PzkmError as error:
            raise PzkmError(f"operation {number} of the list: {error}") from None
    return entries


class _Editor:
    def __init__(self, path: ModelLike) -> None:
        self.session, self._saver = Session(path), Saver(path)
        self._token = secrets.token_urlsafe(32)
        self._run = secrets.token_hex(8)
        self._serials = itertools.count()

    def guard(self) -> flask.Response | None:
        """Another site's page can send a request here, but can neither read the token nor hide its origin."""
        request = flask.request
        if request.headers.get("PzkM-Run", self._run) != self._run:
            return _refusal(403, _EARLIER_RUN, restarted=True)
        if request.method in ("GET", "HEAD"):
            return None
        if request.headers.get("Origin") != f"http://{request.headers.get('Host')}":
            return _refusal(403, "only the editor's own page may change the model")
        if not hmac.compare_digest(request.headers.get("PzkM-Token", "").encode(), self._token.encode()):
            return _refusal(403, _EARLIER_RUN)
        return None

    def watch(self) -> Json:
        """Answer at once, even while an edit is being made."""
        path = self.session.changed_file()
        return {"changedFile": path and printable(os.path.basename(path))}

    def _state(self) -> Json:
        history = self.session.history
        replaceable = {format: path for format in FORMATS if (path := self._saver.replaceable(format))}
        # An entry may hold a whole weight, so the page says how many it has, and gets the rest.
        known = flask.request.headers.get("PzkM-Entries", len(history.entries), type=int)
        return {
            **self.session.state(),
            **self.watch(),
            "serial": next(self._serials),  # answers can overtake each other on their way to the page
            "replaceable": {format: printable(os.path.basename(path)) for format, path in replaceable.items()},
            "format": "onnx" if history.doc.format == "onnx" else "pzkm",
            "entries": [entry.json for entry in history.entries[known:]],
        }

    def state(self) -> Json:
        with self.session.lock:
            return self._state() | {"token": self._token, "run": self._run}

    def check(self) -> Json:
        self.session.check()
        with self.session.lock:
            return self._state()

    def _stale(self, revision: object) -> flask.Response | None:
        if revision == self.session.revision:
            return None
        return _refusal(409, "the model was changed in another tab; this one now shows it", state=self._state())

    def ask(self, question: str) -> Json | flask.Response:
        answerer = next((kind for kind in (Details, Choices) if question in vars(kind)), None)
        if answerer is None or question.startswith("_"):
            flask.abort(404)
        arguments = json.loads(flask.request.args["with"])
        with self.session.lock:
            return self._stale(arguments.pop("revision")) or getattr(answerer(self.session), question)(**arguments)

    def _do(self, action: str, body: Json) -> Json:
        """Carry out an action, and return what its answer has beside the state."""
        session, history = self.session, self.session.history
        load_check = body.get("loadCheck") is not False
        match action:
            case "edit":
                return {"unchanged": not session.apply(_entered(body["operation"]))}
            case "save":
                doc, overwrite = session.finished(load_check=load_check), body.get("overwrite") is True
                path = self._saver.save(doc, history.current, body["format"], overwrite)
                session.saved = history.current
                return {"path": printable(path)}
            case "download":
                name = self._saver.prepare_download(session.finished(load_check=load_check), body["format"])
                session.saved = history.current
                return {"name": printable(name)}
            case "reopen":
                return {"skipped": [entry.label for entry in session.reopen(skip=body.get("skip") is True)]}
            case "undo" | "redo" | "reset":
                getattr(history, action)()
            case "recover":
                history.drop(body["id"])
            case "import":
                history.extend(_imported(body["edits"]))
            case "restore":
                if not (missing := history.missing(_imported(body["edits"]))):
                    return {}
                history.extend(missing)
            case _:
                flask.abort(404)
        session.changed()
        return {}

    def act(self, action: str) -> Json | flask.Response:
        body = json.loads(flask.request.get_data())
        with self.session.lock:
            if refusal := self._stale(body["revision"]):
                return refusal
            more = self._do(action, body)
            return self._state() | more

    def download(self) -> flask.Response:
        with self.session.lock:
            path = self._saver.download or flask.abort(404)
            name = printable(os.path.basename(path))
            return flask.send_file(path, "application/octet-stream", as_attachment=True, download_name=name)

    def edit_list(self) -> flask.Response:
        with self.session.lock:
            text = self.session.history.current.edit_list()
        return flask.Response(
            text, mimetype="application/json", headers={"Content-Disposition": "attachment; filename=edits.json"}
        )

    def close(self) -> None:
        """Keep unsaved work as an edit list, and remove the last download."""
        session = self.session
        try:
            # No lock is taken first: a second Ctrl-C, during a long wait for it, would lose the work.
            if session.unsaved:
                version = session.history.current
                path = printable(self._saver.save_edit_list(version.edit_list()))
                count = len(version.steps())
                edits = "The unsaved edit is" if count == 1 else f"The {count} unsaved edits are"
                print(f"{edits} in {path}; use Import edits, or pzkm edit --edits.", file=sys.stderr)
        finally:
            with session.lock:
                self._saver.remove_download()


def _refusal_for(error: PzkmError) -> flask.Response:
    return _refusal(422, in_page_words(str(error)), located=error.located, loadRefusal=isinstance(error, LoadRefusal))


def install(app: flask.Flask, path: ModelLike) -> Callable[[], VirtualFile]:
    """Open the model, add the editor's routes, and return a function that gives the model as it is shown.

    Whoever serves the application calls its extension "pzkm.close" at the end.
    """
    editor = _Editor(path)
    app.extensions["pzkm.close"] = editor.close
    routes = flask.Blueprint("editor", __name__, url_prefix="/session")
    routes.before_request(editor.guard)
    routes.get("/state")(editor.state)
    routes.get("/watch")(editor.watch)
    routes.get("/check")(editor.check)
    routes.get("/ask/<question>")(editor.ask)
    routes.get("/download")(editor.download)
    routes.get("/edits.json")(editor.edit_list)
    routes.post("/do/<action>")(editor.act)
    routes.register_error_handler(PzkmError, _refusal_for)
    # The page sends nothing that causes these; they come of a request in another form.
    for kind in (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        routes.register_error_handler(kind, lambda error: _refusal(400, f"the request is malformed: {error!r:.200}"))
    app.register_blueprint(routes)
    return editor.session.image
