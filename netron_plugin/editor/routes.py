"""The editor's routes, and the guard on those that change anything."""

from __future__ import annotations

import hmac
import itertools
import json
import os
import secrets
from collections.abc import Callable
from typing import Any

import flask

from pzkm._core.errors import PzkmError, printable, quoted
from pzkm._core.source import ModelLike
from pzkm._edits.operations import Operation
from pzkm._format.writer import VirtualFile
from pzkm.netron_plugin.editor import details
from pzkm.netron_plugin.editor import form_values as typed
from pzkm.netron_plugin.editor.saving import FORMATS, Saver
from pzkm.netron_plugin.editor.session import Session

Json = dict[str, Any]


def _refusal(status: int, message: str, **more: object) -> flask.Response:
    return flask.Response(json.dumps({"error": message, **more}), status, mimetype="application/json")


def _allowed(entry: Json) -> Json:
    """Refuse an operation that would reach beyond the model: a file, or a pass that is not built in."""
    operation = Operation.read(entry)
    if "file" in operation.arguments:
        raise PzkmError("the editor reads no file by its name; choose the file in the page")
    if operation.name == "run_pass" and operation.arguments["name"] not in details.passes():
        raise PzkmError(f"the editor runs only built-in passes, and {quoted(operation.arguments['name'])} is none")
    return entry


class _Editor:
    def __init__(self, path: ModelLike) -> None:
        self.session, self._saver = Session(path), Saver(path)
        self._token = secrets.token_urlsafe(32)
        self._serials = itertools.count()
        history = self.session.history
        self._moves: dict[str, Callable[[Json], None]] = {
            "undo": lambda body: history.undo(),
            "redo": lambda body: history.redo(),
            "reset": lambda body: history.reset(),
            "recover": lambda body: history.drop(body["position"]),
        }

    def guard(self) -> flask.Response | None:
        """Another site's page can send a request here, but can neither read the token nor hide its origin."""
        request = flask.request
        if request.method in ("GET", "HEAD"):
            return None
        if request.headers.get("Origin") != f"http://{request.headers.get('Host')}":
            return _refusal(403, "only the editor's own page may change the model")
        if not hmac.compare_digest(request.headers.get("PzkM-Token", "").encode(), self._token.encode()):
            return _refusal(403, "this page belongs to an earlier run of the editor; reload it")
        return None

    def _state(self) -> Json:
        replaceable = {format: path for format in FORMATS if (path := self._saver.replaceable(format))}
        return self.session.state() | {
            "serial": next(self._serials),  # answers can overtake each other on their way to the page
            "replaceable": {format: printable(os.path.basename(path)) for format, path in replaceable.items()},
            "format": "onnx" if self.session.history.source.edit_session.doc.format == "onnx" else "pzkm",
        }

    def state(self) -> Json:
        with self.session.lock:
            return self._state() | {"token": self._token}

    def check(self) -> Json:
        self.session.check()
        with self.session.lock:
            return self._state()

    def _stale(self, revision: object) -> flask.Response | None:
        if revision == self.session.revision:
            return None
        return _refusal(409, "the model was changed in another tab; this one now shows it", state=self._state())

    def ask(self, question: str) -> Json | flask.Response:
        if question not in details.QUESTIONS:
            flask.abort(404)
        arguments = json.loads(flask.request.args["with"])
        with self.session.lock:
            answerer = details.Details(self.session.shown, self.session.types)
            return self._stale(arguments.pop("revision")) or getattr(answerer, question)(**arguments)

    def act(self, action: str) -> Json | flask.Response:
        body, session, more = json.loads(flask.request.get_data()), self.session, {}
        with session.lock:
            if refusal := self._stale(body["revision"]):
                return refusal
            if action == "edit":
                session.apply(_allowed(typed.resolved(body["operation"])))
            elif action in self._moves:
                self._moves[action](body)
                session.changed()
            elif action == "save":
                path = self._saver.save(session.finished(), body["format"], body.get("overwrite") is True)
                session.saved, more = session.history.current, {"path": printable(path)}
            elif action == "download":
                name = self._saver.prepare_download(session.finished(), body["format"])
                session.saved, more = session.history.current, {"name": printable(name)}
            else:
                flask.abort(404)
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


def install(app: flask.Flask, path: ModelLike) -> Callable[[], VirtualFile]:
    """Open the model, add the editor's routes, and return a function that gives the model as it is shown."""
    editor = _Editor(path)
    routes = flask.Blueprint("editor", __name__, url_prefix="/session")
    routes.before_request(editor.guard)
    routes.get("/state")(editor.state)
    routes.get("/check")(editor.check)
    routes.get("/ask/<question>")(editor.ask)
    routes.get("/download")(editor.download)
    routes.get("/edits.json")(editor.edit_list)
    routes.post("/do/<action>")(editor.act)
    routes.register_error_handler(PzkmError, lambda error: _refusal(422, str(error)))
    # The page sends nothing that causes these; they come of a request in another form.
    for kind in (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        routes.register_error_handler(kind, lambda error: _refusal(400, f"the request is malformed: {error!r:.200}"))
    app.register_blueprint(routes)
    return editor.session.image
