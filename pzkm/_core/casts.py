"""Values in another element type, as an array or as a blob."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from pzkm._core import arrays
from pzkm._core.arrays import Array
from pzkm._core.blobs import Blob, whole_units
from pzkm._core.elements import Element
from pzkm._core.errors import PzkmError


class ValueDoesNotFit(PzkmError):
    """A cast would lose a value."""


def converted(array: Array, element: Element) -> Array:
    """Return the values in another type. Floats may be rounded; no value may be lost otherwise."""
    target = element.dtype()
    if array.dtype == target:
        return array
    if (array.dtype.kind in "SU") != (not element.bits) or (array.dtype.kind == "c" and target.kind != "c"):
        raise PzkmError(f"{arrays.element_of(array).name} values cannot become {element.name}")
    with np.errstate(all="ignore"):
        result = array.astype(target)
        if not element.bits:
            return result
        if element.is_float:
            wrong = np.isfinite(array) & ~np.isfinite(result)
        else:
            wrong = (result.astype(array.dtype) != array) | ((result < 0) != (array < 0))
    if wrong.any():
        raise ValueDoesNotFit(f"the value {array[wrong].flat[0].item()} does not fit {element.name}")
    return result


class Converted(Blob):
    """Stored values in another type or byte order, made as they are read."""

    def __init__(self, blob: Blob, dtype: np.dtype[Any], element: Element) -> None:
        self._blob, self._dtype, self._element = blob, dtype, element
        self.size = element.nbytes(blob.size // dtype.itemsize)

    def chunks(self) -> Iterator[bytes]:
        # Eight values fill whole bytes, however few bits each has.
        for chunk in whole_units(self._blob.chunks(), 8 * self._dtype.itemsize):
            yield arrays.to_bytes(converted(np.frombuffer(chunk, self._dtype), self._element))

    def read_range(self, offset: int, length: int) -> bytes:
        stored, given = self._element.bits, 8 * self._dtype.itemsize  # the bytes of eight values
        first, last = offset // stored, -(-(offset + length) // stored)
        values = np.frombuffer(self._blob.read_range(first * given, (last - first) * given), self._dtype)
        return arrays.to_bytes(converted(values, self._element))[offset % stored :][:length]
