"""The command profile."""

import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any

import typer

import pzkm
from pzkm._cli import console, options, viewer
from pzkm._core import units
from pzkm._core.reports import ProfiledNode, ProfileReport
from pzkm._core.summary import profile_notes, profile_totals

#: A report or one of its rows, read by a key that is chosen as it runs.
Row = Mapping[str, Any]

_ROWS, _BAR, _LABEL = 5, 10, 38
_FEWEST_TO_FOLD = 6


def profile(
    model: options.Model,
    inputs: options.Inputs = None,
    input_shape: options.InputShapes = None,
    no_run: Annotated[
        bool, typer.Option("--no-run", help="Only count: needs no runtime, and reads no weight.")
    ] = False,
    runtime: options.Runtime = "cpu",
    timeout: options.Timeout = None,
    tokenizer: options.Tokenizer = None,
    as_json: options.AsJson = False,
    view: viewer.ThenView = False,
) -> None:
    """Count a model's multiply-adds and memory, and time it node by node.

    Example: pzkm profile model.onnx --input-shape input_ids=1,128
    """
    found = pzkm.profile(
        model,
        inputs or None,
        input_shapes=options.input_shapes(input_shape),
        run=not no_run,
        runtime=runtime,
        timeout=timeout,
        tokenizer=tokenizer,
    )
    if as_json:
        console.print_json(found)
    else:
        console.print_rows(profile_totals(found))
        _print_parts(found)
        if notes := profile_notes(found):
            console.print_lines(["", *notes])
    if view:
        viewer.view_result(model, report=found)


def _print_parts(report: ProfileReport) -> None:
    """Print the heaviest operator types, scopes and nodes: by time if there is one, else by multiply-adds."""
    found: Row = report
    keys = ("seconds", "macs", "weight_bytes")
    key = next((key for key in keys if any(row[key] for row in found["nodes"])), "activation_bytes")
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
        units.count(row["macs"]) if is_counted else f"{units.count(row['macs'])} + ?" if row["macs"] else "?",
        units.count(row["parameters"]),
        units.size(row["weight_bytes"]),
        "?" if row["activation_bytes"] is None else units.size(row["activation_bytes"]),
    )


def _scopes(nodes: list[ProfiledNode], key: str, total: float) -> dict[str, Row]:
    """Divide the nodes by scope, opening each that has most of the total. Many numbered siblings count as one."""
    from pzkm._running.profiling.profile import totals

    found: dict[str, Row] = {}
    pending: list[tuple[str, int, list[ProfiledNode]]] = [("", 0, nodes)]
    for label, depth, rows in pending:
        children: dict[str, list[ProfiledNode]] = defaultdict(list)
        for row in rows:
            children["".join(row["scope"].split("/")[depth : depth + 1])].append(row)
        summed: Row = totals(rows)
        if not any(children) or (depth and summed[key] <= 0.6 * total):
            found[label] = summed
            continue
        families: dict[str, list[str]] = defaultdict(list)
        for name in children:
            families[re.sub(r"\d+", "*", name)].append(name)
        for pattern, names in families.items():
            for name, members in [(pattern, names)] if names[_FEWEST_TO_FOLD - 1 :] else [(n, [n]) for n in names]:
                inner = [row for member in members for row in children[member]]
                pending.append((f"{label}/{name or '(other)'}".removeprefix("/"), depth + 1, inner))
    return found if any(found) else {}
