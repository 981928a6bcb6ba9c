"""The fields of a message, in a form that can be compared."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from google.protobuf.message import Message
from onnx import AttributeProto, TensorProto

from pzkm._diff.difference import plain
from pzkm._graph.document import all_tensors

# Fields that are compared in a way of their own.
_APART = frozenset(
    {"graph", "functions", "node", "initializer", "sparse_initializer", "input", "output", "value_info"}
    | {"quantization_annotation", "op_type", "type", "dims", "data_type", "data_location", "external_data"}
    | {field for field in TensorProto.DESCRIPTOR.fields_by_name if field.endswith("_data")}
)


def properties_of(message: Message | None, skip: Iterable[str] = ("name",)) -> dict[str, Any]:
    """Return the fields that need no special comparison, with one entry for each key, opset and attribute."""
    found: dict[str, Any] = {}
    for field, value in message.ListFields() if message is not None else ():
        key = field.name
        if key == "metadata_props":
            for entry in value:
                label = f"metadata {plain(entry.key)}"
                found[label] = [found[label], entry.value] if label in found else entry.value
        elif key == "opset_import":
            found |= {f"opset {plain(entry.domain) or 'ai.onnx'}": entry.version for entry in value}
        elif key == "attribute_proto" or (key == "attribute" and isinstance(value[0], AttributeProto)):
            found |= {f"attribute {plain(attribute.name)}": attribute for attribute in value}
        elif key not in _APART and key not in skip and value not in ("", b""):
            found[key] = value if isinstance(value, str | bytes | int | Message) else list(value)
    return found


def outline_of(item: Any) -> Any:
    """Return what must be equal of a property, apart from the values of its tensors and its subgraphs."""
    if isinstance(item, list):
        return list(map(outline_of, item))
    if isinstance(item, AttributeProto) and (item.HasField("g") or item.graphs):
        return item.type, len(item.graphs), item.doc_string
    if not isinstance(item, Message):
        return item
    bare = type(item)()
    bare.CopyFrom(item)
    for tensor in tensors_in(bare):
        tensor.CopyFrom(TensorProto(dims=tensor.dims, data_type=tensor.data_type))
    return bare.SerializeToString()


def tensors_in(item: Any) -> list[TensorProto]:
    if isinstance(item, list):
        return [tensor for member in item for tensor in tensors_in(member)]
    if isinstance(item, TensorProto):
        return [item]
    if not isinstance(item, Message) or (isinstance(item, AttributeProto) and (item.HasField("g") or item.graphs)):
        return []
    return list(all_tensors(item))
