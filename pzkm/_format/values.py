"""A constant's values as an array, wherever its record keeps them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pzkm._errors import PzkmError
from pzkm._format import arrays, elements
from pzkm._format.arrays import Array
from pzkm._format.contents import Contents, dims_of
from pzkm.schema import records
from pzkm.schema.records import Encoding

# Takes the index of a segment and the words that name its tensor; returns the segment's raw bytes.
SegmentReader = Callable[[int, str], Any]


def reader_of(contents: Contents) -> SegmentReader:
    return lambda index, what: contents.blobs[index].read()


def array_of(constant: records.Tensor | records.SparseTensor | None, read: SegmentReader, what: str) -> Array:
    """Return the values, read-only. A sparse tensor is made dense."""
    sparse = constant.sparse if isinstance(constant, records.Tensor) else constant
    if sparse is not None:
        return arrays.densify(_dense(sparse.values, read, what), _dense(sparse.indices, read, what), sparse.dims, what)
    return _dense(constant if isinstance(constant, records.Tensor) else None, read, what)


def _dense(tensor: records.Tensor | None, read: SegmentReader, what: str) -> Array:
    if tensor is None or tensor.weights is None:
        raise PzkmError(f"{what} has no values")
    weights, element, dims = tensor.weights, elements.BY_PZKM.get(tensor.data_type), dims_of(tensor.shape)
    if weights.encoding == Encoding.NONE:
        return arrays.from_entries(getattr(weights, element.field) if element else (), element, dims, what)
    data = weights.buffer if weights.segment is None else read(weights.segment, what)
    return arrays.from_bytes(data, element, dims, what)
