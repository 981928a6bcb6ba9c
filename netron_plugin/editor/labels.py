"""An operation in a few words, for the history."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from pzkm._core.errors import printable
from pzkm._edits.fields import shown

_LABELS = {
    "rename_value": "Rename {old} to {new}",
    "rename_node": "Rename node {old} to {new}",
    "remove_nodes": "Delete {names}{how}",
    "add_node": "Add {type} {name}",
    "set_input": "Input {index} of {node}: {value}",
    "set_outputs": "Outputs of {node}: {outputs}",
    "set_op_type": "Change {node} to {domain}{type}",
    "set_attribute": "Set {name} = {value} on {node}{type}",
    "remove_attribute": "Remove {name} from {node}{type}",
    "set_weight": "Replace weight {name}",
    "add_weight": "Add weight {name}",
    "add_input": "Add input {name}",
    "add_output": "Add output {name}",
    "remove_input": "Remove input {name}",
    "remove_output": "Remove output {name}",
    "set_shape": "Shape of {name}: {shape}",
    "set_type": "Type of {name}: {dtype}",
    "load_weights": "Load weights from {file}",
    "set_opset": "Opset {version}",
    "set_batch": "Batch size {value}",
    "set_quantization": "Quantization of {name}: scale {scale}",
    "remove_quantization": "Remove quantization of {name}",
    "set_metadata": "Metadata {key}: {value}",
    "run_pass": "Run {name}",
    "extract": "Extract from {inputs} to {outputs}",
}
_HOW = {"with_children": " with children", "only": " alone"}


def _words(key: str, value: object) -> str:
    if key in ("names", "inputs", "outputs") and isinstance(value, list):
        value = ", ".join(str(item or "none") for item in value)
    if value is None or value == "":
        return "none" if key in ("value", "new") else ""
    if isinstance(value, dict) and "values" in value:  # a tensor attribute
        return f"{value.get('dtype') or ''} {shown(value['values'])}".strip()
    if key == "name" and value == "*":
        return "all nodes"
    if not isinstance(value, str):
        return shown(value)
    if len(value) > 50:  # names differ at their ends; half a scope, as in "…1/Add", would mislead
        end = value[-48:]
        value = "…" + end[max(end.find("/"), 0) :]
    return printable(value)


def label(entry: dict[str, Any]) -> str:
    words = defaultdict(str, {key: _words(key, value) for key, value in entry.items() if key != "values"})
    for side in ("inputs", "outputs"):
        words[side] = words[side] or ("none" if entry["op"] == "set_outputs" else f"the {side}")
    words["how"] = _HOW.get(words["mode"], "")
    words["domain"] += "." if words["domain"] else ""
    return _LABELS[entry["op"]].format_map(words).strip()
