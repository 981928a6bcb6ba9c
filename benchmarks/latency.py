"""Timing several models side by side in ONNX Runtime."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession, SessionOptions


def quiet_session(path: Path, threads: int = 0) -> InferenceSession:
    """Return a session that logs nothing, and whose threads do not spin while another has its turn."""
    options = SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return InferenceSession(path, options)


def own_feeds(session: InferenceSession, feeds: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {port.name: feeds[port.name] for port in session.get_inputs()}


def latencies(
    sessions: Sequence[InferenceSession],
    feeds: dict[str, np.ndarray],
    runs: int,
    clock: Callable[[], float] = time.perf_counter,
) -> list[float]:
    """Return the median seconds of each. They take turns, so that a busy moment hits them alike."""

    def seconds(session: InferenceSession) -> float:
        given, start = own_feeds(session, feeds), clock()
        session.run(None, given)
        return clock() - start

    rounds = [[seconds(session) for session in sessions] for _ in range(runs)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]
