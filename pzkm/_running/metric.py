"""The user's own score of a model."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from pzkm._core.errors import StrPath, errors_in_file, file_error
from pzkm._core.guard import protect
from pzkm._core.user_code import blamed, failure, run_file
from pzkm._graph.document import Document
from pzkm._running.runtime import CPU, Runtime, running_on

#: A function of a session, or a Python file that defines one as `metric`. Higher is better.
MetricLike = StrPath | Callable[[Any], float]


class Metric:
    def __init__(self, metric: MetricLike) -> None:
        self._context: Callable[[], AbstractContextManager[object]] = nullcontext
        self._file: str | None = None
        if not callable(metric):
            self._file = os.fspath(metric)
            protect(self._file, "the metric")
            module, self._context = run_file(self._file)
            if not callable(metric := getattr(module, "metric", "")):
                raise file_error(self._file, "it has no metric; define metric(session), which returns a number")
        self._function = metric

    def of_original(self, doc: Document) -> float:
        if not math.isfinite(score := self.of(doc, what="the original model")):
            raise failure(self._file, "the metric of the original model is not a finite number")
        return score

    def of(self, doc: Document, runtime: Runtime = CPU, what: str = "the result") -> float:
        """Return the score of the whole model, loaded with default options. NaN counts as minus infinity."""
        with errors_in_file(doc.path), running_on(made_up=False), runtime.load(doc.skeleton(), what=what) as session:
            with self._context(), blamed(f"the metric of {what}", self._file):
                score = self._function(session)
            try:
                number = float(score)
            except (TypeError, ValueError):
                given = "nothing" if score is None else f"a {type(score).__name__}"
                raise failure(self._file, f"the metric returned {given}; it must return a number") from None
        return -math.inf if math.isnan(number) else number
