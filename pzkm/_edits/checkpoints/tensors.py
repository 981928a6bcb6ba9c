"""The forms that an exporter gives a checkpoint's tensor, and comparing them without holding any whole."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from pzkm._core import arrays, elements
from pzkm._core.blobs import Blob, digest, whole_units
from pzkm._core.casts import Converted, ValueDoesNotFit
from pzkm._core.elements import Element
from pzkm._format.transposed import Matrix, Transposed
from pzkm.converters.weights.checkpoint import StoredTensor

_HEAD = 16  # elements


def squeezed(tensor: StoredTensor) -> tuple[int, ...]:
    return tuple(size for size in tensor.shape if size != 1)


def can_cast(source: Element, target: Element) -> bool:
    """Exporters change a weight's width. From floats to integers is quantization, which takes more than a cast."""

    def kind(element: Element) -> tuple[bool, bool]:
        return element.is_float, "complex" in element.name

    return source == target or (min(source.bits, target.bits) >= 8 and kind(source) == kind(target))


def layouts(tensor: StoredTensor, weight: StoredTensor) -> Iterator[bool]:
    """Yield, for each way in which the tensor could have become the weight, whether it is transposed."""
    ours, theirs = squeezed(tensor), squeezed(weight)
    if math.prod(ours) == math.prod(theirs) and can_cast(tensor.element, weight.element):
        is_reversed = len(ours) == 2 and ours[::-1] == theirs
        if ours == theirs or not is_reversed:
            yield False
        if is_reversed and tensor.element.bits >= 8:
            yield True


def is_finite(tensor: StoredTensor) -> bool:
    pieces = arrays.pieces(tensor.blob, tensor.element, tensor.shape, "a tensor") if tensor.element.is_float else ()
    return all(np.isfinite(piece).all() for piece in pieces)


def blob_as(tensor: StoredTensor, element: Element, transposed: bool = False) -> Blob:
    blob = tensor.blob if tensor.element == element else Converted(tensor.blob, tensor.element.dtype(), element)
    if transposed:
        rows, columns = squeezed(tensor)
        return Transposed(blob, Matrix(rows, columns, element.bits // 8))
    return blob


class Comparer:
    """Remembers what it has read. A tensor is read in full only if its first elements leave the answer open."""

    def __init__(self) -> None:
        self._heads: dict[tuple[Blob, Element], bytes] = {}
        self._digests: dict[tuple[Blob, Element, bool], bytes] = {}
        self._uniform: dict[Blob, bool] = {}

    def head(self, tensor: StoredTensor, element: Element) -> bytes:
        """Return the first elements, cast to that type."""
        if (key := (tensor.blob, element)) not in self._heads:
            data = bytes(tensor.blob.read_range(0, tensor.element.nbytes(_HEAD)))
            if tensor.element != element:
                with np.errstate(all="ignore"):
                    data = np.frombuffer(data, tensor.element.dtype()).astype(element.dtype()).tobytes()
            self._heads[key] = data
        return self._heads[key]

    def digest(self, tensor: StoredTensor, element: Element, transposed: bool = False) -> bytes:
        """Raises `ValueDoesNotFit` if the cast would lose a value."""
        if (key := (tensor.blob, element, transposed)) not in self._digests:
            self._digests[key] = digest(blob_as(tensor, element, transposed), "sha256")
        return self._digests[key]

    def gives(self, tensor: StoredTensor, weight: StoredTensor, transposed: bool = False) -> bool:
        """Whether the tensor, cast to the weight's type and perhaps transposed, has exactly the weight's values."""
        element = weight.element
        length = element.nbytes(1 if transposed else _HEAD)
        if self.head(tensor, element)[:length] != self.head(weight, element)[:length]:
            return False
        try:
            return self.digest(tensor, element, transposed) == self.digest(weight, element)
        except ValueDoesNotFit:
            return False

    def equal(self, one: StoredTensor, other: StoredTensor) -> bool:
        """Whether two tensors have one shape and the same values, whatever their types."""
        if one.shape != other.shape or not can_cast(one.element, other.element):
            return False
        return self.gives(one, other) and self.gives(other, one)

    def is_uniform(self, tensor: StoredTensor) -> bool:
        """Whether all its elements are equal. Such values, as of a fresh bias, say little about where they are from."""
        if tensor.blob not in self._uniform:
            first = self.head(tensor, tensor.element)[: tensor.element.nbytes(1)]
            head = self.head(tensor, tensor.element)
            self._uniform[tensor.blob] = head == first * (len(head) // len(first)) and all(
                chunk == first * (len(chunk) // len(first)) for chunk in whole_units(tensor.blob.chunks(), len(first))
            )
        return self._uniform[tensor.blob]

    def is_round_number(self, tensor: StoredTensor) -> bool:
        """Whether it is one number such as 0, 1 or 0.5, of which any graph has its own."""
        if elements.count(tensor.shape) != 1 or tensor.element.bits < 8:
            return False
        number = np.frombuffer(self.head(tensor, tensor.element), tensor.element.dtype())[0]
        return (abs(complex(number)) * 8).is_integer()
