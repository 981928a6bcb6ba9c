"""What each report says, in sentences. The commands and the viewer both show these."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from pzkm._core import units
from pzkm._core.errors import listed, option, plural, printable, quoted
from pzkm._core.reports import (
    CheckReport,
    CompareReport,
    ErrorRow,
    InputsReport,
    JudgedOutput,
    MetricFields,
    NodeFields,
    OutputRow,
    ProfileReport,
    QuantizeReport,
    gives_verdict,
)

_MOST_SHAPES, _MOST_OUTPUTS, _MOST_UNCOUNTED = 3, 5, 3
# Latencies and peaks that differ by less than this factor, or these amounts, count as the same.
_NOISE, _LEAST_SECONDS, _LEAST_BYTES = 1.1, 2e-5, 2**23

Row = TypeVar("Row", bound=OutputRow)


def shapes_text(shapes: Mapping[str, Sequence[object]]) -> str:
    """Return the first few shapes, spelled as `--input-shape` takes them."""
    items = [f"{name}={','.join(map(str, shape)) or '[]'}" for name, shape in shapes.items()]
    more = f" and {len(items) - _MOST_SHAPES:,} more" if items[_MOST_SHAPES:] else ""
    return printable(" ".join(items[:_MOST_SHAPES])) + more


def error_text(row: ErrorRow) -> str:
    """Return a tensor's name with its error, or with why it has none."""
    cause = f"has an error of {row['error']:.3g}" if row["error"] is not None else row["note"]
    return f"{quoted(row['name'])} {printable(cause or 'is no longer all zero')}"


def _rank(row: OutputRow) -> float:
    return row["error"] if row["error"] is not None else math.inf if gives_verdict(row) else -1


def worst_first(rows: Sequence[Row]) -> list[Row]:
    """Return the outputs with those that give no verdict, and caches, at the end."""
    return sorted(rows, key=lambda row: (not gives_verdict(row), row["cache"], -_rank(row)))


def _choices(row: OutputRow) -> str:
    if row["kl"] is None or row["top1"] is None:
        return ""
    percent = math.floor(row["top1"] * 1000) / 10  # never rounded up to 100
    return f"; its KL divergence is {row['kl']:.3g}, and {percent:g}% of the top choices are the same"


def _output_lines(rows: Sequence[OutputRow]) -> Iterator[str]:
    """Yield a line for each of the outputs that matter most, and one for all the caches."""
    caches = worst_first([row for row in rows if row["cache"]])
    others = worst_first([row for row in rows if not row["cache"] or len(caches) == 1])
    for row in others[:_MOST_OUTPUTS]:
        yield f"Output {error_text(row)}{_choices(row) if gives_verdict(row) else ', so it gives no verdict'}."
    if judged := sum(map(gives_verdict, others[_MOST_OUTPUTS:])):
        yield f"{judged:,} more outputs have no larger error."
    if silent := [row["name"] for row in others[_MOST_OUTPUTS:] if not gives_verdict(row)]:
        yield f"There is no verdict on {listed(silent, _MOST_OUTPUTS)}."
    if caches[1:]:
        yield f"Of {len(caches):,} caches, the furthest, {error_text(caches[0])}."


def _made_up(inputs: InputsReport | None) -> Iterator[str]:
    if inputs and inputs["made_up"] and inputs["shapes"]:
        yield (
            f"Accuracy is unknown: the inputs were made up ({shapes_text(inputs['shapes'])}). "
            f"Give real ones with {option('inputs')}."
        )


def _metric(report: MetricFields) -> Iterator[str]:
    before, after = report["metric_before"], report["metric_after"]
    if before is not None:
        yield f"The metric went from {before:.6g} to {'no finite number' if after is None else f'{after:.6g}'}."


def _furthest(rows: Sequence[JudgedOutput], tolerance: float) -> str:
    worst = worst_first([row for row in rows if row["agrees"] is False] or rows)[0]
    return f"{error_text(worst)}{'' if worst['error'] is None else f' (tolerance {tolerance:g})'}"


def _judged(rows: Sequence[OutputRow]) -> str:
    return "the outputs" if all(map(gives_verdict, rows)) else "the outputs that give a verdict"


def check_summary(report: CheckReport) -> list[str]:
    rows = report["outputs"]
    if not report["agree"]:
        head = "The check gives no verdict."
    elif report["error"]:
        head = f"Check passed: output {_furthest(rows, report['tolerance'])}."
    else:
        head = f"Check passed: {_judged(rows)} are the same."
    silent = _output_lines([row for row in rows if not gives_verdict(row)])
    return [head, *_made_up(report["inputs"]), *silent, *map(printable, report["notes"])]


def _node_text(row: NodeFields, tensor: str) -> str:
    return (
        f"tensor {quoted(tensor)}"
        if row["node"] is None
        else f"{printable(row['type'] or '')} node {quoted(row['node'])}"
    )


def compare_summary(report: CompareReport, a: str = "the first model", b: str = "the second model") -> list[str]:
    rows, files = report["outputs"], {"a": a, "b": b}
    if any(row["agrees"] is False for row in rows):
        lines = [f"The outputs differ: {_furthest(rows, report['tolerance'])}."]
    elif report["agree"] is False:
        lines = [f"The outputs differ: {b} lacks {quoted(report['outputs_only_in']['a'][0])}."]
    elif report["agree"] is None:
        lines = [f"There is no verdict: {error_text(rows[0]) if rows else 'there is no output'}."]
    elif any(row["error"] for row in rows):
        lines = [f"The outputs agree: {_furthest(rows, report['tolerance'])}."]
    else:
        lines = [f"{_judged(rows).capitalize()} agree exactly."]
    lines += _made_up(report["inputs"])
    if first := next((row for row in report["tensors"] if row["name"] == report["first_tensor"]), None):
        effect = f"whose output {first['note']}" if first["note"] else f"with an error of {first['error']:.3g}"
        lines.append(f"The difference starts at {_node_text(first, first['name'])}, {effect}.")
    for item in report["non_finite"]:
        lines.append(f"The first {item['kind']} in {files[item['model']]} comes from {_node_text(item, item['name'])}.")
    if rows[1:] or any(map(_choices, rows)):
        lines += _output_lines(rows)
    for side, names in report["outputs_only_in"].items():
        if names:
            lines.append(f"Only {files[side]} has {listed(names, _MOST_OUTPUTS)}.")
    return [*lines, *_metric(report), *map(printable, report["notes"])]


def _change(before: float, after: float, least: float, less: str, more: str) -> str:
    if abs(after - before) < least or max(before, after) < _NOISE * min(before, after):
        return "about the same"
    return f"{after / before:.2f} times, {more if after > before else less}"


def quantize_summary(report: QuantizeReport) -> list[str]:
    before, after = report["bytes_before"], report["bytes_after"]
    lines = [f"{units.size(before)} became {units.size(after)}, {after / before:.3f} of the size."]
    lines += [*_made_up(report["inputs"]), *_output_lines(report["outputs"])]
    for row in worst_first(report["outputs"])[:_MOST_OUTPUTS]:
        if row["error"] is None and row["aligned_error"] is not None:
            lines.append(f"Aligned, {quoted(row['name'])} has an error of {row['aligned_error']:.3g}.")
    lines += _metric(report)
    if (old := report["seconds_before"]) and (new := report["seconds_after"]):
        change = _change(old, new, _LEAST_SECONDS, "faster", "slower")
        lines.append(f"A run took {units.duration(old)} and takes {units.duration(new)}: {change}.")
    if (old := report["peak_bytes_before"]) and (new := report["peak_bytes_after"]):
        change = _change(old, new, _LEAST_BYTES, "less memory", "more memory")
        lines.append(f"Its peak was {units.size(old)} and is {units.size(new)}: {change}.")
    if report["layers"]:
        lines.append(f"{report['integer_layers']:,} of {report['layers']:,} layers compute in integers.")
    return [*lines, *map(printable, report["notes"])]


def profile_totals(report: ProfileReport) -> list[tuple[str, str]]:
    peak = ("at least " if report["unsized_tensors"] else "") + units.size(report["peak_activation_bytes"])
    rows = [
        ("multiply-adds", ("at least " if report["uncounted"] else "") + units.count(report["macs"])),
        ("parameters", f"{units.count(report['parameters'])} in {units.size(report['weight_bytes'])}"),
        ("peak activations", peak + (f", at {quoted(report['peak_node'])}" if report["peak_node"] else "")),
    ]
    if latency := report["latency"]:
        low, median, high = map(units.duration, (latency["p10"], latency["median"], latency["p90"]))
        rows.insert(0, ("latency", f"{median} (median of {latency['runs']} runs; 80% took {low} to {high})"))
    return rows


def profile_notes(report: ProfileReport) -> list[str]:
    notes = [
        f"Not counted: {len(item['nodes']):,} {printable(item['type'])} ({printable(item['reason'])})."
        for item in report["uncounted"][:_MOST_UNCOUNTED]
    ]
    if others := sorted({printable(item["type"]) for item in report["uncounted"][_MOST_UNCOUNTED:]}):
        notes.append(f"Not counted either: {', '.join(others)}.")
    if unsized := report["unsized_tensors"]:
        notes.append(f"The peak leaves out {plural(unsized, 'tensor')} of unknown size.")
    if fused := sum(row["share"] is not None and row["kernel"] is None for row in report["nodes"]):
        notes.append(
            f"The runtime fused or removed {fused:,} of the nodes; a fused kernel's time goes to its main node."
        )
    if (report["untraced_share"] or 0) >= 0.005:
        notes.append(f"{report['untraced_share']:.0%} of the time could not be traced to a node.")
    inputs = report["inputs"]
    if assumed := {name: shape for name, shape in inputs["shapes"].items() if name in inputs["assumed"]}:
        notes.append(f"The inputs were made up ({shapes_text(assumed)}); give real ones with {option('inputs')}.")
    elif inputs["made_up"] and inputs["shapes"] and report["latency"]:
        notes.append(f"The inputs were made up; give real ones with {option('inputs')}.")
    return [*notes, *map(printable, report["notes"])]
