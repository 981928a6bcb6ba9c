"""Records in the plain terms that the library and `info` show."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pzkm._core import elements
from pzkm._format.contents import Dim, dims_of
from pzkm.schema import records

if TYPE_CHECKING:
    from datetime import datetime

Shape = tuple[Dim, ...] | None


def _element(code: int | None) -> str | None:
    element = elements.BY_ONNX.get(code or 0)
    return element.name if element else None


def _shape(shape: records.TensorShape | None) -> Shape:
    return None if shape is None else tuple(dims_of(shape))


def _name(kind: records.Type | None) -> str | None:
    if kind is None:
        return None
    if kind.tensor_type:
        return _element(kind.tensor_type.elem_type)
    if kind.sparse_tensor_type:
        return f"sparse<{_element(kind.sparse_tensor_type.elem_type) or '?'}>"
    if container := kind.sequence_type or kind.optional_type:
        return f"{'sequence' if kind.sequence_type else 'optional'}<{_name(container.elem_type) or '?'}>"
    if kind.map_type:
        return f"map<{_element(kind.map_type.key_type) or '?'},{_name(kind.map_type.value_type) or '?'}>"
    return "opaque" if kind.opaque_type else None


def declared_type(kind: records.Type) -> tuple[str | None, Shape]:
    dense = kind.tensor_type or kind.sparse_tensor_type
    return _name(kind), _shape(dense.shape) if dense else None


def type_of(tensor: records.Tensor, declared: records.Type | None = None) -> tuple[str | None, Shape]:
    """Return a name such as "float32" or "sequence<int64>", and the shape; None for what is unknown."""
    if declared is not None:
        return declared_type(declared)
    element = elements.BY_PZKM.get(tensor.data_type)
    return element.name if element else None, _shape(tensor.shape)


def type_text(dtype: str | None, shape: Shape | list[Dim]) -> str:
    sizes = ",".join("?" if size is None else str(size) for size in shape or ())
    return (dtype or "?") + ("" if shape is None else f"[{sizes}]")


def typed_bytes(weights: records.Weights) -> int:
    """Return the size of the values that are in ONNX's typed fields."""
    numbers = (
        weights.float_data,
        weights.int32_data,
        weights.int64_data,
        weights.double_data,
        weights.uint64_data,
    )
    return sum(map(len, (*numbers, *weights.string_data)))


def moment(time: records.time | None, is_2021: bool) -> datetime | None:
    """Return a creation time, if it is a valid one. That of a 2021 file has no time zone."""
    from datetime import UTC, datetime

    if time is None:
        return None
    try:
        zone = None if is_2021 else UTC
        return datetime(time.year, time.month, time.day, time.hour, time.min, time.sec, tzinfo=zone)
    except (ValueError, OverflowError):
        return None
