"""The `--json` of profile, compare and quantize as layers."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from pzkm._core.errors import PzkmError, quoted, warn
from pzkm._graph.index import Index, Node
from pzkm.netron_plugin.editor.places import position_of
from pzkm.netron_plugin.results.layers import Layer, Row, drawn_with

Entry = Mapping[str, Any]


class _Column(NamedTuple):
    key: str
    name: str
    unit: Literal["seconds", "count", "bytes", "error"]


class _Kind(NamedTuple):
    """A command's report: the keys that tell it from the others, its lists, and what can colour the graph."""

    command: str
    keys: tuple[str, ...]
    lists: tuple[str, ...]
    columns: tuple[_Column, ...]


_ERROR = _Column("error", "Error", "error")
_ADDED = _Column("added", "Added error", "error")
_COSTS = _Column("seconds", "Time", "seconds"), _Column("macs", "Multiply-adds", "count")
_SIZES = _Column("weight_bytes", "Weights", "bytes"), _Column("activation_bytes", "Activations", "bytes")
_KINDS = (
    _Kind("compare", ("tensors", "outputs"), ("tensors", "outputs"), (_ADDED, _ERROR)),
    _Kind("quantize", ("nodes", "bytes_after"), ("nodes",), (_ERROR,)),
    _Kind("profile", ("nodes", "macs"), ("nodes",), (*_COSTS, *_SIZES)),
)


def _kind_of(report: object) -> _Kind:
    keys = report.keys() if isinstance(report, Mapping) else ()
    for kind in _KINDS:
        if all(key in keys for key in kind.keys):
            return kind
    if "differences" in keys:
        raise PzkmError("this is the output of `pzkm diff`; to see that, give the second model to --diff")
    raise PzkmError("this is not a report; write one with the --json of `pzkm profile`, `compare` or `quantize`")


def _entries(report: Entry, kind: _Kind) -> list[Entry]:
    found = []
    for key in kind.lists:
        if not isinstance(report[key], list):
            raise PzkmError(f"{quoted(key)} must be a list")
        for number, entry in enumerate(report[key], 1):
            if not isinstance(entry, Mapping) or not isinstance(entry.get("name"), str):
                raise PzkmError(f"entry {number} of {quoted(key)} must be an object with a 'name'")
            found.append(entry)
    return found


def _amount(entry: Entry, key: str) -> float | None:
    value = entry.get(key)
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or value < 0:
        raise PzkmError(f"{quoted(key)} of {quoted(entry.get('name', 'the report'))} must be a number of 0 or more")
    return float(value) if value < 1e308 else math.inf  # NaN too


def _text(entry: Entry, *keys: str) -> str:
    """Return the first of these members that is a text."""
    return next((entry[key] for key in keys if isinstance(entry.get(key), str) and entry[key]), "")


def _note(entry: Entry) -> str:
    activations = _text(entry, "activations")
    parts = [_text(entry, key) for key in ("note", "precision", "reason")]
    parts.append(f"{activations} activations" if activations not in ("", "none") else "")
    parts.append("the error of its weight" if entry.get("estimated") else "")
    return ", ".join(filter(None, parts))


def _find_nodes(entries: list[Entry], index: Index, *, of_tensors: bool) -> list[Node | None]:
    """Return each entry's node: by what it writes, or else by name, where nodes of one name take turns."""
    writers: dict[str, Node] = {}
    named: dict[str, list[Node]] = defaultdict(list)
    for node in (node for scope in index.scopes for node in scope.nodes):
        named[node.title].append(node)
        for value in node.writes:
            writers.setdefault(value.name, node)
    turns: Counter[str] = Counter()

    def find(entry: Entry) -> Node | None:
        for key in ("output", "name", "other_name") if of_tensors else ("output",):
            if node := writers.get(_text(entry, key)):
                return node
        name = _text(entry, "node" if of_tensors else "name")
        turns[name] += 1
        return named[name][(turns[name] - 1) % len(named[name])] if name in named else None

    return [find(entry) for entry in entries]


def _check_fit(entries: list[Entry], nodes: list[Node | None], index: Index, model: str) -> list[str]:
    """Refuse the report of another model. Return the warning for one that fits in part."""
    expected = [node for entry, node in zip(entries, nodes, strict=True) if entry.get("node", "") is not None]
    missing = expected.count(None)
    found = len(expected) - missing
    if missing > found and 2 * found < len(index.main.nodes):
        raise PzkmError(f"this report is of another model: {model} has {found:,} of its {len(expected):,} nodes")
    return [f"{model} lacks {missing:,} of the report's {len(expected):,} nodes"] if missing else []


def _rows(entries: list[Entry], nodes: list[Node | None], column: _Column, kind: _Kind, index: Index) -> list[Row]:
    amounts: dict[object, float | None] = {}
    rows: dict[object, Row] = {}
    for entry, found in zip(entries, nodes, strict=True):
        amount = _amount(entry, column.key)
        if amount is None and kind.command == "compare" and column is _ERROR:
            amount = math.inf  # a NaN, or another shape
        if not amount and kind.command != "quantize":
            continue
        node = found and drawn_with(found)
        key = node or entry["name"]
        if key not in rows:
            label = node.title if node else _text(entry, "node", "name")
            operator = node.proto.op_type if node else _text(entry, "type")
            place = position_of(index, node) if node else None
            rows[key] = Row(label, operator, place, note=_note(entry))
        if (earlier := amounts.get(key)) is not None:
            amount = max(earlier, amount or 0) if column.unit == "error" else earlier + (amount or 0)
        amounts[key] = amount
        rows[key].value = "Infinity" if amount == math.inf else amount
    return [rows[key] for key in sorted(rows, key=lambda key: -(amounts[key] or 0))]


def _summary(report: Entry, kind: _Kind) -> list[str]:
    if kind.command == "compare":
        errors = [_amount(entry, "error") for entry in report["outputs"]]
        worst = max((math.inf if error is None else error for error in errors), default=0)
        first = _text(report, "first")
        return [f"Output error {worst:.3g}", *([f"The difference starts at {first}"] if first else [])]
    if kind.command == "quantize":
        before, after, error = (_amount(report, key) for key in ("bytes_before", "bytes_after", "error"))
        size = [f"{after / before:.0%} of the original size"] if before and after else []
        return size if error is None else [f"Output error {error:.3g}", *size]
    return []


def _origin_of_inputs(report: Entry) -> list[str]:
    inputs = report.get("inputs")
    return ["The inputs were made up"] if isinstance(inputs, Mapping) and inputs.get("made_up") else []


def report_layers(report: Any, index: Index, source: str, model: str) -> list[Layer]:
    """Return a layer for each measure that the report has. `source` and `model` are names for people."""
    kind = _kind_of(report)
    entries = _entries(report, kind)
    nodes = _find_nodes(entries, index, of_tensors=kind.command == "compare")
    misfits = _check_fit(entries, nodes, index, model)
    summary = [*_summary(report, kind), *_origin_of_inputs(report), *misfits]
    layers = []
    for column in kind.columns:
        rows = _rows(entries, nodes, column, kind, index)
        layers.append(Layer(column.name, column.unit, source or f"{model} ({kind.command})", summary, rows))
    for line in misfits:
        warn(line)
    return [layer for layer in layers if layer.rows] or layers[-1:]
