"""Static quantization: what each calibration method and each option for other hardware costs, on unseen inputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

import pzkm
from benchmarks.harness import Report
from benchmarks.latency import latencies, quiet_session
from benchmarks.models import zoo

_VARIANTS: dict[str, dict[str, Any]] = {
    "the default": {},
    "--calibration minmax": {"calibration": "minmax"},
    "--calibration percentile": {"calibration": "percentile"},
    "--symmetric": {"symmetric": True},
    "--matmul-outputs": {"matmul_outputs": True},
}
_TIMED_RUNS = 9


def _rows(report: Report, name: str, source: Path, sets: list[dict[str, np.ndarray]]) -> None:
    tune, judge = sets[: len(sets) // 2], sets[len(sets) // 2 :]
    result, errors = report.folder / "out.onnx", list[float]()
    for variant, options in _VARIANTS.items():
        pzkm.quantize(source, result, activations="static", inputs=tune, measure=False, **options)
        errors.append(pzkm.compare(source, result, inputs=judge)["error"] or 0)
        report.row(
            f"{name}, {variant}: error", f"{errors[-1]:.3g}", "the default", f"{errors[0]:.3g}", errors[-1] / errors[0]
        )
        if "calibration" not in options:
            ours, floats = latencies([quiet_session(result), quiet_session(source)], judge[0], _TIMED_RUNS)
            report.row("a run of that", f"{ours * 1e3:.3g} ms", "float32", f"{floats * 1e3:.3g} ms", ours / floats)


def run(report: Report) -> None:
    photos = [np.load(zoo(f"inputs/photos-{number}.npz"))["image"] for number in range(16)]
    texts = [dict(np.load(zoo(f"inputs/minilm-{number}.npz"))) for number in range(4)]
    _rows(report, "ResNet-18", zoo("ResNet-18"), [{"image": photo} for photo in photos])
    _rows(report, "MiniLM", report.models.onnx("MiniLM"), texts)
    _rows(report, "ViT", zoo("ViT"), [{"pixel_values": photo} for photo in photos[:8]])
