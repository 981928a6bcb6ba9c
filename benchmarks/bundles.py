"""Bundles: sizes, time and memory against tar with zstd."""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import pzkm as library
from benchmarks.harness import Measure, Report, Work, process, pzkm
from benchmarks.models import zoo

_MOST_MEMORY = Measure(0, 128)


def _tar(folder: Path, archive: Path, *options: str) -> Work:
    return process("sh", "-c", f'tar -C "$0" -c . | zstd -q -f {" ".join(options)} -o "$1"', folder, archive)


def _fine_tunes(source: Path, folder: Path, count: int) -> Path:
    """Copies of a model that differ in their last matrix."""
    folder.mkdir()
    model = onnx.load(source)
    last = [tensor for tensor in model.graph.initializer if len(tensor.dims) == 2][-1]
    for number in range(count):
        last.CopyFrom(numpy_helper.from_array(np.roll(numpy_helper.to_array(last), 1), last.name))
        onnx.save(model, folder / f"{number}.onnx")
    return folder


def _small_files(folder: Path, count: int) -> Path:
    """Lists of 50 to 1,000 numbers, as JSON."""
    random = np.random.default_rng(0)
    for number in range(count):
        (inner := folder / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (inner / f"{number}.json").write_text(str(random.integers(30_000, size=random.integers(50, 1000)).tolist()))
    return folder


def run(report: Report) -> None:
    if not shutil.which("zstd"):
        print("zstd is not installed, so bundles are not measured")
        return
    t5, out, scratch = zoo("T5-folder"), report.folder / "out", report.folder / "folder"
    bundle, archive = report.folder / "bundle.pzkm", report.folder / "folder.tar.zst"

    def pack(name: str, folder: Path, runs: int | None = None) -> None:
        ours, peer = pzkm("pack", folder, f"{out}.pzkm"), _tar(folder, out, "-3")
        measure, _ = report.compare(f"pack {name}", ours, "`tar` with `zstd -3`", peer, 1, runs)
        report.memory("its peak memory", measure, "the limit", _MOST_MEMORY, 1)

    _tar(t5, archive, "--long=30")()
    for compress, limit in ((False, 0.52), (True, 0.16)):
        found, name = library.pack(t5, bundle, compress), f"size of the T5 folder{', compressed' if compress else ''}"
        sizes = found["file_bytes"], found["unpacked_bytes"]
        report.row(
            name, f"{sizes[0] / 1e6:.1f} MB", "the folder", f"{sizes[1] / 1e6:.1f} MB", sizes[0] / sizes[1], limit
        )
    report.sizes("size of the T5 folder, compressed", bundle, "`tar` with `zstd --long=30`", archive, 1)
    peer = process("sh", "-c", 'mkdir "$1" && zstd -dc --long=30 "$0" | tar -C "$1" -x', archive, out)
    report.compare("unpack it", pzkm("unpack", bundle, out), "`tar` with `zstd -d --long=30`", peer, runs=3)
    ours, peer = pzkm("pack", t5, f"{out}.pzkm", "--compress"), _tar(t5, out, "--long=30")
    report.compare("pack and compress it", ours, "`tar` with `zstd --long=30`", peer, runs=3)

    pack("the T5 folder", t5)
    for count in (10, 100):
        pack(f"{count} fine-tunes of MiniLM-int8", _fine_tunes(report.models.onnx("MiniLM-int8"), scratch, count), 3)
        shutil.rmtree(scratch)
    pack("10,000 small files", _small_files(scratch, 10_000))
    shutil.rmtree(scratch)
    scratch.mkdir()
    for path in report.folder.glob(f"{report.models.onnx('3GiB').name}*"):
        (scratch / path.name).hardlink_to(path)
    pack("3 GiB", scratch, 1)
    shutil.rmtree(scratch)
