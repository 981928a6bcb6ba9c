"""A constant's values as an array, wherever its record keeps them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pzkm._core import arrays, elements
from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError
from pzkm._format.contents import Contents, dims_of
from pzkm.schema import records
from pzkm.schema.records import Encoding

# Takes a tensor's weights and the words that name it; returns its raw bytes.
Reader = Callable[[records.Weights, str], Any]


def reader_of(contents: Contents) -> Reader:
    return lambda weights, what: contents.blob(weights).read()


def array_of(constant: records.Tensor | records.SparseTensor | None, read: Reader, what: str) -> Array:
    """Return the values, read-only. A sparse tensor is made dense."""
    sparse = constant.sparse if isinstance(constant, records.Tensor) else constant
    if sparse is not None:
        return arrays.densify(_dense(sparse.values, read, what), _dense(sparse.indices, read, what), sparse.dims, what)
    return _dense(constant if isinstance(constant, records.Tensor) else None, read, what)


def _dense(tensor: records.Tensor | None, read: Reader, what: str) -> Array:
    if tensor is None or tensor.weights is None:
        raise PzkmError(f"{what} has no values")
    weights, element, dims = tensor.weights, elements.BY_PZKM.get(tensor.data_type), dims_of(tensor.shape)
    if weights.encoding == Encoding.NONE:
        return arrays.from_entries(getattr(weights, element.field) if element else (), element, dims, what)
    return arrays.from_bytes(read(weights, what), element, dims, what)
