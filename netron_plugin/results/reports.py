"""The reports of profile, compare and quantize as layers. Their sentences are those that the commands print."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, cast

from pzkm._core import summary
from pzkm._core.errors import PzkmError, warn
from pzkm._core.reports import CompareReport, ErrorRow, ProfileReport, QuantizeReport, TensorRow, gives_verdict
from pzkm._graph.index import Index, Node, Value
from pzkm.netron_plugin.places import position_of
from pzkm.netron_plugin.results.layers import Layer, Row, Verdict, drawn_with
from pzkm.netron_plugin.results.reading import read_report
from pzkm.netron_plugin.results.subjects import Subjects

_GAPS = ("origin", "broken", "unknown", None)
_CAUSES = {"nan": "NaN", "infinity": "inf", "finite": "finite", "shape": "shape", "type": "type", "not_zero": "not 0"}
# Quantization has no tolerance. Layers in int8 add less error than this, and those in int4 more.
_USUAL_ROUNDING = 0.02


def _row(index: Index, subject: Node | Value | None, label: str, operator: str | None) -> Row:
    """Return a row, as yet without a value, for a node, for what a tensor comes from, or for what the model lacks."""
    if isinstance(subject, Value) and subject.producer is None:
        return Row(subject.name, "input", {"path": [], "port": "inputs", "name": subject.name})
    node = subject.producer if isinstance(subject, Value) else subject
    if node is None:
        return Row(label, operator or "")
    node = drawn_with(node)
    return Row(node.title, node.proto.op_type, position_of(index, node))


def _without_error(row: Row, entry: ErrorRow) -> Row:
    if not gives_verdict(entry):
        return replace(row, gap="unknown", gap_text="no verdict", note=entry["note"] or "")
    return replace(row, gap="broken", gap_text=_CAUSES.get(entry["cause"] or "", "differs"), note=entry["note"] or "")


def _outputs_without_error(outputs: Iterable[ErrorRow], names: Iterable[str]) -> list[Row]:
    """Mark the outputs themselves, whatever the nodes before them show. `names` are those of the model on show."""
    return [
        _without_error(Row(name, "output", {"path": [], "port": "outputs", "name": name}), output)
        for output, name in zip(outputs, names, strict=True)
        if output["error"] is None
    ]


def _ranked(rows: Iterable[Row], *, summed: bool = False) -> list[Row]:
    """Return one row for each node: those without a number first, in their order, and then the largest."""

    def rank(row: Row) -> tuple[int, float]:
        return _GAPS.index(row.gap), -float(row.value or 0)

    merged: dict[str, Row] = {}
    for row in sorted(rows, key=rank):
        first = merged.setdefault(str(row.place or row.label), row)
        if summed and first is not row and row.value:
            first.value = float(first.value or 0) + float(row.value)
    return sorted(merged.values(), key=rank)


def _origin(report: CompareReport) -> TensorRow | None:
    """Return the tensor where the second model breaks down, if it does."""
    named = {item["name"] for item in report["non_finite"] if item["model"] == "b"}
    broken = [row for row in (*report["tensors"], *report["outputs"]) if row["error"] is None and gives_verdict(row)]
    likely = [row for row in broken if row["other_name"] in named]
    likely += [row for row in broken if row["name"] == report["first_tensor"]]
    return next(iter(likely or broken), None)


def _compare(report: CompareReport, subjects: Subjects, index: Index) -> list[Layer]:
    entries: list[TensorRow] = [*report["tensors"], *report["outputs"]]
    origin = _origin(report)
    added, errors = [], []
    for entry, value in zip(entries, subjects.of_tensors(entries), strict=True):
        row = _row(index, value, entry["node"] or entry["name"], entry["type"])
        whole = replace(row, value=entry["error"]) if entry["error"] is not None else _without_error(row, entry)
        if entry is origin:
            whole = replace(whole, gap="origin", gap_text=f"first {whole.gap_text}")
        if whole.value or whole.gap:
            errors.append(whole)
        if entry is origin:
            added.append(whole)
        elif entry["added"]:  # on the first model's tensors, so it is finite even after a NaN
            added.append(replace(row, value=entry["added"], note=whole.gap_text and f"inherits {whole.gap_text}"))
    names = (output["other_name" if subjects.is_second else "name"] for output in report["outputs"])
    ports = _outputs_without_error(report["outputs"], names)
    verdicts: dict[bool | None, Verdict] = {True: "good", False: "bad", None: "unknown"}
    lines, verdict = summary.compare_summary(report), verdicts[report["agree"]]
    return [
        Layer(name, "error", "", lines, _ranked([*rows, *ports]), verdict, report["tolerance"])
        for name, rows in (("Added error", added), ("Error", errors))
    ]


def _quantize(report: QuantizeReport, subjects: Subjects, index: Index) -> list[Layer]:
    rows = _outputs_without_error(report["outputs"], (output["name"] for output in report["outputs"]))
    is_measured = bool(report["outputs"])
    is_broken = any(row.gap == "broken" for row in rows)
    for entry, node in zip(report["nodes"], subjects.of_nodes(report["nodes"]), strict=True):
        activations = None if entry["activations"] in ("", "none") else f"{entry['activations']} activations"
        notes = entry["precision"], entry["reason"], activations, entry["estimated"] and "the error of its weight"
        row = _row(index, node, entry["name"], entry["type"])
        row.value, row.note = entry["error"], ", ".join(note for note in notes if note)
        if row.value is None:
            row.gap, row.gap_text = ("broken", "not finite") if is_measured else ("unknown", "not measured")
        rows.append(row)
    lines = summary.quantize_summary(report) + ([] if is_measured else ["The error was not measured."])
    is_unknown = report["error"] is None or (report["inputs"] and report["inputs"]["made_up"])
    verdict: Verdict | None = "bad" if is_broken else "unknown" if is_unknown else None
    return [Layer("Error", "error", "", lines, _ranked(rows), verdict, _USUAL_ROUNDING)]


def _profile(report: ProfileReport, subjects: Subjects, index: Index) -> list[Layer]:
    entries = report["nodes"]
    nodes = subjects.of_nodes(entries, covers_all=True)
    bare = [_row(index, node, entry["name"], entry["type"]) for entry, node in zip(entries, nodes, strict=True)]
    reasons = {name: item["reason"] for item in report["uncounted"] for name in item["nodes"]}
    lines = [f"{name.capitalize()}: {text}." for name, text in summary.profile_totals(report)]
    lines += ["Time was not measured."] if report["seconds"] is None else []
    lines += summary.profile_notes(report)

    def layer(name: str, unit: Literal["seconds", "count", "bytes"], amounts: list[float | None]) -> Layer:
        rows = [
            replace(row, value=amount)
            if amount
            else replace(row, gap="unknown", gap_text="not counted", note=reasons.get(entry["name"], ""))
            for entry, row, amount in zip(entries, bare, amounts, strict=True)
            if amount != 0
        ]
        return Layer(name, unit, "", lines, _ranked(rows, summed=True))

    return [
        layer("Time", "seconds", [entry["seconds"] or 0 for entry in entries]),
        layer("Multiply-adds", "count", [entry["macs"] for entry in entries]),
        layer("Weights", "bytes", [entry["weight_bytes"] for entry in entries]),
        layer("Activations", "bytes", [entry["activation_bytes"] for entry in entries]),
    ]


def report_layers(content: object, index: Index, source: str, model: str) -> list[Layer]:
    """Return a layer for each measure that the report has. `source` and `model` are names for people."""
    report = read_report(content)
    subjects = Subjects(report, index, model)
    try:
        if report["kind"] == "compare":
            layers = _compare(cast(CompareReport, report), subjects, index)
        elif report["kind"] == "quantize":
            layers = _quantize(cast(QuantizeReport, report), subjects, index)
        else:
            layers = _profile(cast(ProfileReport, report), subjects, index)
    except (ArithmeticError, LookupError, TypeError) as error:
        raise PzkmError(f"this report is incomplete or contradicts itself ({error!r})") from None
    for doubt in subjects.doubts:
        warn(doubt[0].lower() + doubt[1:].removesuffix("."))
    for layer in layers:
        layer.source = source or f"{model} ({report['kind']})"
        layer.summary = [*subjects.doubts, *layer.summary]
        layer.verdict = "unknown" if subjects.doubts and layer.verdict != "bad" else layer.verdict
    return [layer for layer in layers if any(row.gap != "unknown" for row in layer.rows)] or layers[-1:]
