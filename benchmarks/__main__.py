"""Run the benchmarks and print their tables."""

import argparse
import os
import platform
import tempfile
from importlib import import_module, metadata
from pathlib import Path

from benchmarks.harness import Report
from benchmarks.models import Models

PARTS = (
    "convert",
    "speed",
    "compress",
    "bundles",
    "read",
    "scaling",
    "optimize",
    "attention",
    "fit",
    "quantize",
    "modes",
    "static",
    "measure",
    "viewer",
    "editor",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--runs", type=int, default=5, help="runs for each median (default: 5)")
    parser.add_argument("--folder", help="where to put up to 11 GiB of scratch files")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    peers = ", ".join(f"{name} {metadata.version(name)}" for name in ("onnx", "onnxruntime", "safetensors"))
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {peers}"
    )
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        report = Report(Models(Path(folder)), Path(folder), options.runs)
        for part in options.parts or PARTS:
            report.section(part.capitalize())
            import_module(f"benchmarks.{part}").run(report)


if __name__ == "__main__":
    main()
