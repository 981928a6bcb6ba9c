"""Small jobs on ONNX's protobuf messages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from google.protobuf.message import Message
from onnx import NodeProto, TensorProto

_M = TypeVar("_M", bound=Message)


def keep_only(items: RepeatedCompositeFieldContainer[_M], kept: Sequence[_M]) -> None:
    """Make a repeated field those of its items, in that order, in linear time and without copying any."""
    places = {id(item): place for place, item in enumerate(kept)}
    items.sort(key=lambda item: places.get(id(item), len(kept)))
    del items[len(kept) :]


def remove_where(items: RepeatedCompositeFieldContainer[_M], unwanted: Callable[[_M], bool]) -> int:
    """Remove items of a repeated field, and return how many."""
    kept = [item for item in items if not unwanted(item)]
    if count := len(items) - len(kept):
        keep_only(items, kept)
    return count


def appended(items: RepeatedCompositeFieldContainer[_M], item: _M) -> _M:
    """Append a copy of `item`, and return the copy."""
    items.append(item)
    return items[-1]


def inherit_notes(heir: NodeProto | TensorProto, source: NodeProto | TensorProto) -> None:
    """Give `heir` the doc string and the metadata keys of `source` that it lacks."""
    ours, theirs = heir.doc_string, source.doc_string
    if theirs and theirs not in ours:
        # Exporters put a stack trace on every node; a merge of thousands must not hoard them all.
        heir.doc_string = ours if len(ours) > 4096 else f"{ours}\n{theirs}" if ours else theirs
    if source.metadata_props:
        keys = {entry.key for entry in heir.metadata_props}
        heir.metadata_props.extend(entry for entry in source.metadata_props if entry.key not in keys)
