"""Making results.json from the models and the report that the user named."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from pzkm._core.errors import StrPath, errors_in_file, file_error, is_url
from pzkm._core.parallel import collector_paused
from pzkm._core.source import ModelLike
from pzkm._graph.document import load
from pzkm._graph.index import Index
from pzkm.converters.json.text import load_json
from pzkm.netron_plugin.assets import page_title, title_of
from pzkm.netron_plugin.results.changes import Changes
from pzkm.netron_plugin.results.reports import report_layers
from pzkm.netron_plugin.served import Served, follow_file

Report = StrPath | Mapping[str, Any]


def results_json(model: ModelLike, diff: ModelLike | None, report: Report | None) -> bytes:
    """Return what to draw over `diff`, if it is given, and otherwise over `model`."""
    is_file = report is not None and not isinstance(report, Mapping)
    content = report if report is None or isinstance(report, Mapping) else load_json(report)
    layers, additions = [], []
    with ExitStack() as stack, collector_paused():
        first = stack.enter_context(load(model))
        if diff is None:
            index = Index(first.proto)
        else:
            changes = Changes(first, stack.enter_context(load(diff)), page_title(model, diff) or "")
            index, layers, additions = changes.index, [changes.layer], changes.additions
        if report is not None:
            drawn = title_of(model if diff is None else diff)
            with errors_in_file(report if is_file else None):
                layers += report_layers(content, index, title_of(report) if is_file else "", drawn)
    return json.dumps({"layers": layers, "additions": additions}, default=vars, allow_nan=False).encode()


def _absolute(item: Any) -> Any:
    """A notebook may change its folder."""
    return os.path.abspath(item) if isinstance(item, str | os.PathLike) and not is_url(item) else item


def _status(report: Report | None) -> object:
    if report is None or isinstance(report, Mapping):
        return None
    try:
        found = os.stat(report)
    except OSError as error:
        raise file_error(report, error) from None
    return found.st_ino, found.st_size, found.st_mtime_ns


def follow_results(
    model: ModelLike, diff: ModelLike | None, report: Report | None, drawn: Callable[[], Served]
) -> Callable[[], bytes]:
    """Return a function that gives the results, and makes them again whenever one of their files has changed."""
    lock = threading.Lock()
    models = [drawn] if diff is None else [drawn, follow_file(model)]
    paths = _absolute(model), _absolute(diff), _absolute(report)

    def status(report: Report | None) -> object:
        return [served().tag for served in models], _status(report)

    state, results = status(report), results_json(model, diff, report)

    def current() -> bytes:
        nonlocal state, results
        with lock:
            if (now := status(paths[-1])) != state:
                state, results = now, results_json(*paths)
            return results

    return current
