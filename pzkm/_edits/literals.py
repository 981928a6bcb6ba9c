"""Tensors from the values in an edit list, or from a .npy file."""

from __future__ import annotations

import base64
import binascii
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from onnx import TensorProto

from pzkm._core import arrays, elements
from pzkm._core.arrays import Array
from pzkm._core.blobs import CHUNK, SMALL, Blob, Span
from pzkm._core.casts import Converted, converted
from pzkm._core.elements import Element
from pzkm._core.errors import PzkmError, errors_in_file
from pzkm._core.guard import protect
from pzkm._core.source import FileSource, Source
from pzkm._edits.fields import shown
from pzkm._graph.document import Document
from pzkm.converters.weights import npz

# JSON has no spelling for these, and JavaScript writes no bare ones.
_SPECIAL = {"nan": math.nan, "inf": math.inf, "infinity": math.inf, "-inf": -math.inf, "-infinity": -math.inf}
_BAND = 16 * CHUNK


def number(item: object) -> object:
    """Return the number that "NaN" or "Infinity" stands for, and anything else as it is."""
    return _SPECIAL.get(item.lower(), item) if isinstance(item, str) else item


def from_values(values: object, element: Element | None) -> Array:
    """Return nested lists as an array; without a type, of bool, int64, float32 or string."""
    if isinstance(values, np.ndarray | np.generic):
        return converted(np.asarray(values), element) if element else np.asarray(values)
    try:
        items = np.array(values, dtype=object)
        flat = items.reshape(-1).tolist()
    except (ValueError, RecursionError):
        raise PzkmError("the values are ragged, or nested too deeply") from None
    if any(isinstance(item, list | tuple) for item in flat):
        raise PzkmError("the values are ragged: rows must have equal lengths")
    if not element.bits if element else flat and all(isinstance(item, str) for item in flat):
        if not all(isinstance(item, str) for item in flat):
            raise PzkmError("the values must be strings")
        return items
    flat = [item.item() if isinstance(item, np.generic) else number(item) for item in flat]
    for item in flat:
        if not isinstance(item, int | float | complex):
            raise PzkmError(f"the values must be numbers, and {shown(item)} is none")
    kinds = set(map(type, flat))
    default = "bool" if kinds == {bool} else "int64" if flat and kinds <= {bool, int} else "float32"
    element = element or elements.BY_NAME[default]
    whole = default != "float32" and not element.is_float
    wide = "complex128" if complex in kinds else "float64"
    try:
        array = np.array(flat, ("uint64" if element.name == "uint64" else "int64") if whole else wide)
    except OverflowError:
        raise PzkmError(f"a value does not fit {element.name}") from None
    return converted(array.reshape(items.shape), element)


class _Reordered(Blob):
    """The values of a .npy file in Fortran order, gathered a band of rows at a time."""

    def __init__(self, span: Span, dtype: np.dtype[Any], shape: Sequence[int]) -> None:
        self._span, self._item, self.size = span, dtype.itemsize, span.size
        self._shape = [size for size in shape if size != 1] or [1]

    def chunks(self) -> Iterator[bytes]:
        return self._rows(0, self._shape[0])

    def read_range(self, offset: int, length: int) -> bytes:
        row = self.size // self._shape[0]
        rows = self._rows(offset // row, min(-(-(offset + length) // row), self._shape[0]))
        return b"".join(rows)[offset % row :][:length]

    def _rows(self, start: int, stop: int) -> Iterator[bytes]:
        span, item, (rows, *rest) = self._span, self._item, self._shape
        columns, stride, dtype = math.prod(rest), rows * item, np.dtype(f"V{item}")
        height, width = max(1, _BAND // (columns * item)), max(1, CHUNK // stride)
        for top in range(start, stop, height):
            band = np.empty((columns, min(height, stop - top)), dtype)
            for left in range(0, columns, width):
                part = band[left : left + width]
                size = (len(part) - 1) * stride + part[0].nbytes
                data = span.source.read(span.offset + left * stride + top * item, size)
                part[:] = np.ndarray(part.shape, dtype, data, strides=(stride, item))
            data = band.reshape(*rest[::-1], -1).T.tobytes()
            yield from (data[at : at + CHUNK] for at in range(0, len(data), CHUNK))


class Npy:
    """A .npy file, whose values stay in it."""

    def __init__(self, source: Source) -> None:
        self._path = source.path
        with errors_in_file(self._path):
            start = io.BytesIO(source.read(0, min(source.size, 2**16)))
            if not start.getvalue().startswith(npy_format.MAGIC_PREFIX):
                is_zip = start.getvalue().startswith(b"PK")
                raise PzkmError(f"this is {'an archive (.npz), ' * is_zip}not a .npy file; write one with numpy.save")
            self.shape, self._fortran, self._dtype = npz.read_header(start)
            if self._dtype.kind not in "biufcSU" or not self._dtype.itemsize:
                raise PzkmError("it holds objects or records; save numbers, and give 'dtype' to convert them")
            self.element = arrays.element_of(np.empty(0, self._dtype))
            count = elements.count(self.shape)
            if count == 0 and elements.count([self._dtype.itemsize, *filter(None, self.shape)]) is None:
                raise PzkmError("its shape is impossible: the sizes other than 0 overflow")
            if count is None or start.tell() + count * self._dtype.itemsize > source.size:
                raise PzkmError("the .npy file is truncated")
            self._blob = Span(source, start.tell(), count * self._dtype.itemsize)

    @classmethod
    def open(cls, path: str) -> Npy:
        protect(path, "a weight's values")
        return cls(FileSource(path))

    @classmethod
    def decode(cls, text: str) -> Npy:
        try:
            return cls(Source(base64.b64decode(text, validate=True)))
        except (binascii.Error, ValueError):
            raise PzkmError("'npy' must be a .npy file in base64") from None

    def tensor(self, doc: Document, name: str, element: Element) -> TensorProto:
        with errors_in_file(self._path):
            if not element.bits or not self.element.bits or self._blob.size < 64 * SMALL:
                flat = np.frombuffer(self._blob.read(), self._dtype)
                array = flat.reshape(self.shape, order="F" if self._fortran else "C")
                return doc.tensor(name, converted(array, element))
            blob: Blob = _Reordered(self._blob, self._dtype, self.shape) if self._fortran else self._blob
            if self._dtype != element.dtype():
                blob = Converted(blob, self._dtype, element)
                for _ in blob.chunks():  # so that a value that does not fit fails this operation
                    pass
        tensor = TensorProto(name=name, data_type=element.onnx, dims=self.shape)
        doc.refer(tensor, blob)
        return tensor
