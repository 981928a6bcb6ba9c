"""The Flask application: the viewer's files and one model, for this machine only."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

import flask
from werkzeug.exceptions import RequestedRangeNotSatisfiable

from pzkm._core.errors import PzkmError, warn
from pzkm._core.source import ModelLike
from pzkm.netron_plugin import assets
from pzkm.netron_plugin.served import Served, follow_file, follow_images

if TYPE_CHECKING:
    from pzkm.netron_plugin.results.sources import Report

# Any port will do, so that a tunnel may forward another one.
_LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
# This much of a response is read before it starts, so that a fault in it can still be told to the page.
_READ_AHEAD = 16 * 2**20


def _refuse_foreign_host() -> flask.Response | None:
    """Stop a web page that has pointed its own name at this machine from reading the model."""
    if _LOOPBACK_HOST.fullmatch(flask.request.headers.get("Host", "")):
        return None
    return flask.Response("This server answers only as localhost or 127.0.0.1.", 403, mimetype="text/plain")


def _add_headers(response: flask.Response) -> flask.Response:
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _reported(chunks: Iterator[bytes]) -> Iterator[bytes]:
    try:
        yield from chunks
    except PzkmError as error:
        warn(str(error))
        # The status has been sent. The server drops the connection, quietly, on this.
        raise ConnectionAbortedError from error


def _wanted_range(model: Served) -> tuple[int, int] | None:
    """Return the start and the end of the range that is asked for, or None to send the whole (RFC 9110)."""
    request = flask.request
    wanted = request.range
    if not wanted or wanted.units != "bytes" or len(wanted.ranges) != 1:
        return None
    if request.headers.get("If-Range", f'"{model.tag}"').strip() != f'"{model.tag}"':
        return None
    if wanted.ranges[0][0] < -model.size:  # a suffix longer than the file
        return 0, model.size
    span = wanted.range_for_length(model.size)
    if span is None:
        raise RequestedRangeNotSatisfiable(model.size)
    return span


def _send_model(model: Served) -> flask.Response:
    headers = {"Accept-Ranges": "bytes", "ETag": f'"{model.tag}"', "PzkM-Checksums": model.checksums}
    start, stop, status = 0, model.size, 200
    if span := _wanted_range(model):
        (start, stop), status = span, 206
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{model.size}"
    headers["Content-Length"] = str(stop - start)
    chunks = map(bytes, model.read(start, stop - start))
    ready: list[bytes] = []
    ready_length = 0
    while ready_length < _READ_AHEAD and (chunk := next(chunks, None)) is not None:
        ready.append(chunk)
        ready_length += len(chunk)
    body = chain(ready, _reported(chunks))
    return flask.Response(body, status, headers, mimetype="application/octet-stream")


def _failure(error: PzkmError) -> flask.Response:
    text = str(error).encode("utf-8", "backslashreplace")
    return flask.Response(text, 500, {"PzkM-Checksums": "none"}, mimetype="text/plain")


def _add_model(app: flask.Flask, current: Callable[[], Served]) -> None:
    @app.get(f"/{assets.MODEL_URL}")
    def model() -> flask.Response:
        try:
            return _send_model(current())
        except PzkmError as error:
            return _failure(error)


def _add_results(app: flask.Flask, model: ModelLike, diff: ModelLike | None, report: Report | None) -> None:
    # This imports onnx, which plain viewing does without.
    from pzkm.netron_plugin.results.sources import follow_results

    drawn = follow_file(model if diff is None else diff, lowered=True)
    current = follow_results(model, diff, report, drawn)
    _add_model(app, drawn)

    @app.get(f"/{assets.RESULTS_URL}")
    def results() -> flask.Response:
        try:
            return flask.Response(current(), mimetype="application/json")
        except PzkmError as error:
            return _failure(error)


def create_app(
    path: ModelLike | None, *, edit: bool = False, diff: ModelLike | None = None, report: Report | None = None
) -> flask.Flask:
    """Return the application for the model at `path`, which is opened now, or for the file picker."""
    has_results = diff is not None or report is not None
    if path is None and (edit or has_results):
        raise PzkmError(f"there is nothing to {'edit' if edit else 'show the results on'}: name a model")
    if edit and has_results:
        raise PzkmError("the editor cannot show a diff or a report, which its edits would outdate")
    app = flask.Flask(__name__, static_folder=None)
    app.before_request(_refuse_foreign_host)
    app.after_request(_add_headers)
    page = assets.page(assets.page_title(path, diff), editor=edit, results=has_results)
    files = assets.site_files(editor=edit)

    @app.get("/")
    @app.get("/index.html")
    def index() -> str:
        return page

    @app.get("/<path:url>")
    def file(url: str) -> flask.Response:
        if url not in files:
            flask.abort(404)
        return flask.send_file(files[url], assets.MEDIA_TYPES[files[url].suffix])

    if path is not None and edit:
        from pzkm.netron_plugin.editor.routes import install  # this imports onnx too

        _add_model(app, follow_images(install(app, path)))
    elif path is not None and has_results:
        _add_results(app, path, diff, report)
    elif path is not None:
        _add_model(app, follow_file(path))
    return app
