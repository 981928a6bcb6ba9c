"""Recognising 2021 files, and smoothing over their writer's quirks (docs/format.md)."""

from __future__ import annotations

import struct

from pzkm._core.errors import PzkmError, quoted
from pzkm._core.source import Source
from pzkm._format.header import IDENTIFIER, Header
from pzkm.schema import records

_FIELD_COUNT = 12
# An id that no tensor has becomes this, so that it cannot pass for a position.
_DANGLING = 2**31


class NoLoweringError(PzkmError):
    """The file is sound, but has a layer type that ONNX cannot express."""


def is_plausible(source: Source) -> bool:
    """Whether a file with no identifier starts as a 2021 writer starts one: a root table like PModel's."""
    if source.size < 16:
        return False
    (root,) = struct.unpack("<I", source.read(0, 4))
    if root % 4 or not 4 <= root <= min(source.size - 4, 256):
        return False
    vtable = root - struct.unpack("<i", source.read(root, 4))[0]
    if vtable % 2 or not 4 <= vtable <= source.size - 4:
        return False
    length, table_size = struct.unpack("<HH", source.read(vtable, 4))
    if length % 2 or not 6 <= length <= min(4 + 2 * _FIELD_COUNT, source.size - vtable):
        return False
    offsets = struct.unpack(f"<{length // 2 - 2}H", source.read(vtable + 4, length - 4))
    return table_size <= 64 and all(offset % 4 == 0 and offset < table_size for offset in offsets)


def check_start(source: Source, head: Header) -> None:
    """Refuse another kind of file before all of it is read as a FlatBuffer."""
    if source.read(4, 4) != IDENTIFIER and not is_plausible(source):
        raise PzkmError("this is not a PzkM file")
    if head.root >= source.size:
        raise PzkmError("the file is truncated or damaged: its root table lies outside it")


def _unquoted(text: str | None) -> str | None:
    return text[1:-1] if text and len(text) > 1 and text[0] == text[-1] == '"' else text


def tidy(model: records.PModel) -> None:
    """Strip literal quotes, drop empty weights, and number the tensors by position."""
    positions: dict[int, int] = {}
    for position, tensor in enumerate(model.tensor_buffer):
        if positions.setdefault(tensor.id, position) != position:
            raise PzkmError(f"the file is damaged: tensor {quoted(tensor.name)} repeats id {tensor.id}")
        tensor.id = position
        if tensor.weights is not None and not tensor.weights.buffer:
            tensor.weights = None

    def moved(id: int) -> int:
        return positions.get(id, id if id >= len(positions) else id | _DANGLING)

    def connects(old: records.Layer, field: str) -> list[records.Connect]:
        return [records.Connect(_unquoted(c.name), c.necessary, moved(c.tensor_id)) for c in getattr(old, field)]

    model.model_runtime_input_id = [moved(id) for id in model.model_runtime_input_id]
    model.model_runtime_output_id = [moved(id) for id in model.model_runtime_output_id]
    for layer in model.layer_buffer:
        layer.type = _unquoted(layer.type)
        layer.input_id, layer.output_id = connects(layer, "input_id"), connects(layer, "output_id")
        if layer.attrs is not None:
            layer.attrs.type = _unquoted(layer.attrs.type)
            for attribute in layer.attrs.buffer:
                attribute.key = _unquoted(attribute.key)
