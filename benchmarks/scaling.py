"""How the commands grow with the graph, and that they do not grow with the weights."""

from __future__ import annotations

import json

from benchmarks.harness import Report, Work, pzkm


def _commands(report: Report, count: int) -> dict[str, Work]:
    source, out, edits = report.models.pzkm(count), report.folder / "out", report.folder / f"{count}.json"
    renamings = [{"op": "rename_value", "old": f"b{n}", "new": f"r{n}"} for n in range(0, count // 5, 100)]
    edits.write_text(json.dumps([*renamings, {"op": "remove_nodes", "names": ["/block3/Tanh"]}]))
    return {
        "convert to PzkM": pzkm("convert", report.models.onnx(count), f"{out}.pzkm"),
        "convert to ONNX": pzkm("convert", source, f"{out}.onnx"),
        "dump": pzkm("dump", source),
        "verify": pzkm("verify", source),
        "profile --no-run": pzkm("profile", source, "--no-run"),
        "extract": pzkm("extract", source, f"{out}.pzkm", "--output", f"y{count // 10}"),
        "edit": pzkm("edit", source, f"{out}.pzkm", "--edits", edits),
        "optimize": pzkm("optimize", source, f"{out}.pzkm"),
    }


def run(report: Report) -> None:
    large, small = _commands(report, 100_000), _commands(report, 10_000)
    for name in large:
        report.compare(f"{name}, 100,000 nodes", large[name], "10,000 nodes", small[name], 12, runs=1)

    source, out, edits = report.models.pzkm("3GiB"), report.folder / "out.pzkm", report.folder / "batch.json"
    edits.write_text(json.dumps([{"op": "set_batch", "value": 8}]))
    convert = pzkm("convert", source, out)
    works = {
        "extract": pzkm("extract", source, out, "--input", "y1"),
        "edit": pzkm("edit", source, out, "--edits", edits),
        "diff": pzkm("diff", source, report.models.onnx("3GiB")),
        "verify": pzkm("verify", source),
        "compress": pzkm("convert", source, out, "--compress"),
    }
    peer, *measures = report.measure(convert, *works.values(), runs=1)
    for name, measure in zip(works, measures, strict=True):
        report.times(f"{name}, 3 GiB", measure, "`pzkm convert`", peer)
