"""The command profile."""

import re
import sys
from collections import defaultdict
from typing import Annotated, Any

import typer

import pzkm
from pzkm._cli import console, measured, options, viewer
from pzkm._core.errors import printable, quoted

Row = dict[str, Any]

_ROWS, _BAR, _LABEL = 5, 10, 38
_MOST_UNCOUNTED = 3
_FEWEST_TO_FOLD = 6


def profile(
    model: options.Model,
    inputs: options.Inputs = None,
    input_shape: options.InputShapes = None,
    no_run: Annotated[
        bool, typer.Option("--no-run", help="Only count: needs no runtime, and reads no weight.")
    ] = False,
    as_json: options.AsJson = False,
    view: viewer.ThenView = False,
) -> None:
    """Count a model's multiply-adds and memory, and time it node by node.

    Example: pzkm profile model.onnx --input-shape input_ids=1,128
    """
    found = pzkm.profile(model, inputs or None, input_shapes=options.input_shapes(input_shape), run=not no_run)
    if as_json:
        console.print_json(found)
    else:
        _print_totals(found)
        _print_parts(found)
        _print_notes(found)
    if view:
        viewer.view_result(model, report=found)


def _count(number: float) -> str:
    for unit in ("", " k", " M", " G"):
        if number < 999.5:
            return f"{number:.3g}{unit}"
        number /= 1000
    return f"{number:,.2f} T"


def _print_totals(found: Row) -> None:
    peak = "at least " * bool(found["unsized_tensors"]) + console.size(found["peak_activation_bytes"])
    rows = [
        ("multiply-adds", "at least " * bool(found["uncounted"]) + _count(found["macs"])),
        ("parameters", f"{_count(found['parameters'])} in {console.size(found['weight_bytes'])}"),
        ("peak activations", peak + (f", at {quoted(found['peak_node'])}" if found["peak_node"] else "")),
    ]
    if latency := found["latency"]:
        low, median, high = (measured.duration(latency[key]) for key in ("p10", "median", "p90"))
        rows.insert(0, ("latency", f"{median} (median of {latency['runs']} runs; 80% took {low} to {high})"))
    console.print_rows(rows)


def _print_parts(found: Row) -> None:
    """Print the heaviest operator types, scopes and nodes: by time if there is one, else by multiply-adds."""
    key = next((key for key in ("seconds", "macs", "weight_bytes") if found[key]), "activation_bytes")
    heading = {"seconds": "time", "macs": "mul-adds", "weight_bytes": "weights"}.get(key, "activations")
    sections = {
        "by operator": {f"{row['type']} ({row['nodes']:,})": row for row in found["types"]},
        "by scope": _scopes(found["nodes"], key, found[key]),
        "by node": {row["name"]: row for row in sorted(found["nodes"], key=lambda row: row[key] or 0)},
    }
    table = []
    for title, parts in sections.items():
        heaviest = sorted(parts.items(), key=lambda item: -(item[1][key] or 0))[:_ROWS]
        if rows := [_cells(label, row, row[key] / found[key]) for label, row in heaviest if row[key]]:
            table += [("",) * 6, (title, f"share of {heading}", "mul-adds", "params", "weights", "activations"), *rows]
    console.print_rows(table)


def _cells(label: str, row: Row, share: float) -> tuple[str, ...]:
    block = "█" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    is_counted = row["macs"] is not None and not row.get("uncounted")
    return (
        "  " + (label if len(label) <= _LABEL else "..." + label[3 - _LABEL :]),
        f"{share:4.0%} {block * round(share * _BAR)}",
        _count(row["macs"]) if is_counted else f"{_count(row['macs'])} + ?" if row["macs"] else "?",
        _count(row["parameters"]),
        console.size(row["weight_bytes"]),
        "?" if row["activation_bytes"] is None else console.size(row["activation_bytes"]),
    )


def _scopes(nodes: list[Row], key: str, total: float) -> dict[str, Row]:
    """Divide the nodes by scope, opening each that has most of the total. Many numbered siblings count as one."""
    from pzkm._running.profiling.profile import totals

    found: dict[str, Row] = {}
    pending: list[tuple[str, int, list[Row]]] = [("", 0, nodes)]
    for label, depth, rows in pending:
        children: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            children["".join(row["scope"].split("/")[depth : depth + 1])].append(row)
        if not any(children) or (depth and totals(rows)[key] <= 0.6 * total):
            found[label] = totals(rows)
            continue
        families: dict[str, list[str]] = defaultdict(list)
        for name in children:
            families[re.sub(r"\d+", "*", name)].append(name)
        for pattern, names in families.items():
            for name, members in [(pattern, names)] if names[_FEWEST_TO_FOLD - 1 :] else [(n, [n]) for n in names]:
                inner = [row for member in members for row in children[member]]
                pending.append((f"{label}/{name or '(other)'}".removeprefix("/"), depth + 1, inner))
    return found if any(found) else {}


def _print_notes(found: Row) -> None:
    notes = [
        f"Not counted: {len(item['nodes']):,} {printable(item['type'])} ({printable(item['reason'])})."
        for item in found["uncounted"][:_MOST_UNCOUNTED]
    ]
    if others := sorted({printable(item["type"]) for item in found["uncounted"][_MOST_UNCOUNTED:]}):
        notes.append(f"Not counted either: {', '.join(others)}.")
    if unsized := found["unsized_tensors"]:
        notes.append(f"The peak leaves out {unsized:,} tensor{'s' * (unsized > 1)} of unknown size.")
    if found["latency"] and (fused := sum(row["kernel"] is None for row in found["nodes"])):
        notes.append(
            f"The runtime fused or removed {fused:,} of the nodes; a fused kernel's time goes to its main node."
        )
    if (found["untraced_share"] or 0) >= 0.005:
        notes.append(f"{found['untraced_share']:.0%} of the time could not be traced to a node.")
    inputs = found["inputs"]
    if assumed := {name: shape for name, shape in inputs["shapes"].items() if name in inputs["assumed"]}:
        notes.append(f"The inputs were made up ({measured.shapes_text(assumed)}); see --input-shape and --inputs.")
    elif inputs["made_up"] and inputs["shapes"] and found["latency"]:
        notes.append("The inputs were made up; give real ones with --inputs.")
    if notes:
        print("", *notes, sep="\n")
