"""Starting, calling and ending worker processes.

A runtime can crash, and can hang where no signal reaches Python. A process survives neither a kill nor its parent.
"""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import Any

from pzkm._core.atomic import writing
from pzkm._running import transfer

# A process takes a fifth of a second to start, so some wait for further work.
_MOST_IDLE, _IDLE_SECONDS = 2, 5.0


class WorkerError(Exception):
    """The runtime raised, or its process died. The message is the cause."""


class Worker:
    def __init__(self) -> None:
        with writing(tempfile.gettempdir()):
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pzkm._running.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            pipesize=2**20,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        self._death: str | None = None
        self.is_used = False

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, method: str, *arguments: Any, seconds: float | None = None) -> Any:
        """Raise `TimeoutError` after `seconds`. That, or any interruption, ends the process."""
        if self._death:
            raise WorkerError(self._death)
        process, expired, self.is_used = self._process, threading.Event(), True
        assert process.stdin and process.stdout

        def expire() -> None:
            expired.set()
            process.kill()

        timer = None if seconds is None else _later(seconds, expire)
        try:
            transfer.dump((method, arguments), process.stdin)
            failure, result = transfer.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = process.wait()
            self._log.seek(0)
            last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            self.end(f"it crashed with status {status}{': ' + last_line if last_line else ''}")
            raise (TimeoutError() if expired.is_set() else WorkerError(self._death)) from None
        except BaseException:
            self.end()
            raise
        finally:
            if timer:
                timer.cancel()
        if failure is not None:
            raise WorkerError(failure)
        return result

    def end(self, cause: str = "its session has been closed") -> None:
        if self._death is None:
            self._death = cause
            with suppress(OSError), self._log, self._process:
                self._process.kill()


def _later(seconds: float, function: Any, *arguments: Any) -> threading.Timer:
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), function, arguments)
    timer.daemon = True
    timer.start()
    return timer


#: Each with the timer that will end it. Whoever pops a worker owns it.
_idle: dict[Worker, threading.Timer] = {}


def acquire(unused: bool = False) -> Worker:
    for worker in list(_idle):
        if timer := _idle.pop(worker, None):
            timer.cancel()
            if worker.is_alive and not (unused and worker.is_used):
                return worker
            worker.end()
    return Worker()


def release(worker: Worker) -> None:
    """Keep a worker that holds no model for a while."""
    if len(_idle) < _MOST_IDLE:
        _idle[worker] = _later(_IDLE_SECONDS, _retire, worker)
    else:
        worker.end()


def _retire(worker: Worker) -> None:
    if _idle.pop(worker, None):
        worker.end()


@atexit.register
def end_idle() -> None:
    for worker in list(_idle):
        _retire(worker)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
