"""Between stored bytes and numpy arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pzkm._core import elements
from pzkm._core.blobs import Blob, whole_units
from pzkm._core.elements import Element
from pzkm._core.errors import PzkmError

Array = NDArray[Any]

_FIELD_DTYPES = {
    "float_data": "<f4",
    "int32_data": "<i4",
    "int64_data": "<i8",
    "double_data": "<f8",
    "uint64_data": "<u8",
}
# A sparse tensor's shape is only a claim, so there is a limit to how far it is believed.
MAX_DENSE_BYTES = 2**30


def element_of(array: Array) -> Element:
    name = "string" if array.dtype.kind in "OSUT" else array.dtype.name
    if name not in elements.BY_NAME:
        raise PzkmError(f"ONNX has no element type {array.dtype}")
    return elements.BY_NAME[name]


def _unpack(data: Any, bits: int) -> Array:
    """Return one byte for each `bits`-wide element of a bit stream."""
    stream = np.frombuffer(data, np.uint8)
    if 8 % bits == 0:
        return np.ravel((stream[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1))
    spread = np.unpackbits(stream, count=len(stream) * 8 // bits * bits, bitorder="little")
    return np.packbits(spread.reshape(-1, bits), axis=1, bitorder="little").reshape(-1)


def to_bytes(array: Array) -> bytes:
    """Return the stored form of an array of numbers."""
    bits = element_of(array).bits
    if bits >= 8:
        return (array.byteswap() if array.dtype.byteorder == ">" else array).tobytes()
    codes = np.ascontiguousarray(array).reshape(-1, 1).view(np.uint8)
    spread = np.unpackbits(codes, axis=1, count=bits, bitorder="little")
    return np.packbits(spread.reshape(-1), bitorder="little").tobytes()


def counted(element: Element | None, dims: Sequence[Any], what: str) -> tuple[Element, int]:
    count = elements.count(dims)
    if element is None:
        raise PzkmError(f"{what} has no element type that pzkm knows")
    if count is None:
        raise PzkmError(f"{what} has an impossible shape: an axis is negative, or the size overflows")
    return element, count


def check_size(element: Element | None, dims: Sequence[Any], size: int, what: str) -> tuple[Element, int]:
    """Return the element type and count, if `size` bytes are what they call for."""
    element, count = counted(element, dims, what)
    if not element.bits:
        raise PzkmError(f"{what} holds strings as raw bytes, which ONNX does not define")
    if element.nbytes(count) != size:
        raise PzkmError(f"{what} has {size:,} bytes, but its shape and type call for {element.nbytes(count):,}")
    return element, count


def _shaped(flat: Array, dims: Sequence[Any], what: str) -> Array:
    try:
        array = flat.reshape(dims)
    except ValueError as error:
        raise PzkmError(f"{what} does not fit its shape: {error}") from None
    array.flags.writeable = False
    return array


def from_bytes(data: Any, element: Element | None, dims: Sequence[Any], what: str) -> Array:
    """Return a read-only array that shares the memory of `data`, unless its elements are packed."""
    element, count = check_size(element, dims, len(data), what)
    if element.bits < 8:
        return _shaped(_unpack(data, element.bits)[:count].view(element.dtype()), dims, what)
    return _shaped(np.frombuffer(data, element.dtype()), dims, what)


def from_entries(entries: Any, element: Element | None, dims: Sequence[Any], what: str) -> Array:
    """Return the values in one of ONNX's typed fields, given as a sequence or as little-endian bytes."""
    element, _ = counted(element, dims, what)
    if not element.bits:
        return _shaped(np.array(entries, object), dims, what)
    dtype = _FIELD_DTYPES[element.field]
    values = np.frombuffer(entries, dtype) if isinstance(entries, bytes) else np.array(entries, dtype)
    narrowed = values.astype(f"<{element.code}")
    if element.bits == 6:
        return _shaped(narrowed.view(element.dtype()), dims, what)
    return from_bytes(narrowed.tobytes(), element, dims, what)


def pieces(blob: Blob, element: Element | None, dims: Sequence[Any], what: str) -> Iterator[Array]:
    """Yield a tensor's values as flat arrays of bounded size."""
    element, left = check_size(element, dims, blob.size, what)
    for chunk in whole_units(blob.chunks(), 3 if element.bits == 6 else element.nbytes(1)):
        count = min(len(chunk) * 8 // element.bits, left)
        left -= count
        yield from_bytes(chunk, element, [count], what)


def densify(values: Array, indices: Array, dims: Sequence[int], what: str) -> Array:
    _, count = counted(element_of(values), dims, what)
    if count * values.itemsize > MAX_DENSE_BYTES:
        raise PzkmError(f"{what} is sparse, and would take more than 1 GiB as a dense array")
    try:
        if indices.dtype.kind not in "iu" or values.ndim != 1 or indices.shape[:1] != values.shape:
            raise ValueError("there must be one integer index for each value")
        where = indices.T if indices.ndim == 2 else [indices]
        flat = np.ravel_multi_index(tuple(where), tuple(dims) if indices.ndim == 2 else (max(count, 1),))
        dense = np.full(count, "", object) if values.dtype == object else np.zeros(count, values.dtype)
        dense[flat] = values
    except (ValueError, IndexError, TypeError) as error:
        raise PzkmError(f"{what} has invalid sparse indices: {error}") from None
    return _shaped(dense, dims, what)
