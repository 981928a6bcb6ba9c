"""ONNX's messages: the fields that the schema mirrors, plus those that PzkM arranges differently."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pzkm.converters.onnx import runs
from pzkm.converters.onnx.protobuf import FIXED32, FIXED64, LENGTH, VARINT, Message, Rule
from pzkm.schema import records

_ONEOFS = {
    records.Dimension: ("dim_value", "dim_param"),
    records.SimpleShardedDim: ("dim_value", "dim_param"),
    records.Type: (
        "tensor_type",
        "sequence_type",
        "map_type",
        "opaque_type",
        "sparse_tensor_type",
        "optional_type",
    ),
}
_RUNS: dict[str, Callable[..., tuple[Any, int]]] = {
    "floats": runs.read_floats,
    "ints": runs.read_integers,
    "strings": runs.read_strings,
    "string_data": runs.read_messages,
    "value_info": runs.read_messages,
}
_LONGEST_REST = 512
_WIRES = {"string": LENGTH, "table": LENGTH, "float": FIXED32, "double": FIXED64}

# For each record, by name, the fields that mirror an ONNX field.
MIRRORED: dict[type[Any], dict[str, records.Field]] = {
    kind: {field.name: field for field in fields if field.onnx} for kind, fields in records.FIELDS.items()
}


def _rules(kind: type[Any]) -> list[Rule]:
    oneof = _ONEOFS.get(kind, ())
    return [
        Rule(
            field.name,
            field.onnx,
            _WIRES.get(field.type, VARINT),
            repeated=field.vector,
            packed=kind is records.Weights and field.vector and bool(field.code),
            message=field.type == "table",
            read_run=_RUNS.get(field.name),
            limit=len(records.ENUMS.get(field.target, ())),
            rivals=tuple(name for name in oneof if name != field.name) if field.name in oneof else (),
        )
        for field in MIRRORED[kind].values()
    ]


def _lists(**numbers: int) -> list[Rule]:
    return [Rule(name, number, LENGTH, repeated=True, read_run=runs.read_messages) for name, number in numbers.items()]


_REARRANGED: dict[type[Any], list[Rule]] = {
    records.Function: _lists(input=4, output=5, node=7, value_info=12),
    records.Graph: _lists(node=1, initializer=5, sparse_initializer=15),
    records.Layer: _lists(input=1, output=2, attribute=5),
    records.Tensor: [
        Rule("dims", 1, VARINT, repeated=True),
        Rule("raw_data", 9, LENGTH),
        *_rules(records.Weights),
    ],
    records.ValueInfo: [Rule("name", 1, LENGTH)],
}

MESSAGES = {kind: Message([*_rules(kind), *_REARRANGED.get(kind, ())]) for kind in records.FIELDS}
TENSOR, ENTRY = MESSAGES[records.Tensor], MESSAGES[records.Entry]


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def split_usual_node(node: bytes) -> tuple[list[bytes], list[bytes], bytes | None, bytes] | None:
    """Return a node's inputs, outputs and name, and its other fields unread, if those come first and are short.

    For such a node this is much quicker than `Message.read`.
    """
    inputs, outputs, name, at = [], [], None, 0
    try:
        while node[at] == 0x0A and (size := node[at + 1]) < 128:
            inputs.append(node[at + 2 : (at := at + 2 + size)])
        while node[at] == 0x12 and (size := node[at + 1]) < 128:
            outputs.append(node[at + 2 : (at := at + 2 + size)])
        if node[at] == 0x1A and (size := node[at + 1]) < 128:
            name = node[at + 2 : (at := at + 2 + size)]
        return (inputs, outputs, name, node[at:]) if node[at] == 0x22 and len(node) < at + _LONGEST_REST else None
    except IndexError:
        return None
