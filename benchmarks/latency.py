"""Timing several models side by side in ONNX Runtime."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession, SessionOptions


def quiet_session(path: Path) -> InferenceSession:
    """Return a session that logs nothing, and whose threads do not spin while another has its turn."""
    options = SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return InferenceSession(path, options)


def latencies(sessions: Sequence[InferenceSession], feeds: dict[str, np.ndarray], runs: int) -> list[float]:
    """Return the median seconds of each. They take turns, so that a busy moment hits them alike."""

    def seconds(session: InferenceSession) -> float:
        start = time.perf_counter()
        session.run(None, feeds)
        return time.perf_counter() - start

    rounds = [[seconds(session) for session in sessions] for _ in range(runs)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]
