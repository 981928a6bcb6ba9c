"""What can be known about a tensor before the model runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple, cast

from onnx import TensorProto, TypeProto

from pzkm._core import elements
from pzkm._graph.types import set_shape, shape_of

#: An integer, or a symbol for one. Equal symbols are equal in every run; others may or may not be.
#: A rule writes "" for what it cannot tell, and the service gives each "" a symbol of its own.
Term = int | str
Terms = tuple[Term, ...]

#: Integer tensors are followed item by item up to this length, which holds any shape or list of pads.
MOST_ITEMS = 64
_FOLLOWED_ELEMENTS = frozenset({TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL})


class Trust(Enum):
    """How far an analysis believes what the model declares."""

    #: For rewrites: only what holds in every run. No runtime checks that sizes of one name are equal.
    PROOF = auto()
    #: Sizes of one name are equal and not zero, and a declaration fills in where the analysis is blind.
    HINTS = auto()
    #: What a runtime sees when it loads the model: declarations, and ONNX's inference with its mistakes.
    DECLARATIONS = auto()


class TensorInfo(NamedTuple):
    """Holds in every run that succeeds. Each part may be unknown."""

    #: A `TensorProto` data type, or 0.
    element: int = 0
    #: `None` if even the rank is unknown.
    dims: Terms | None = None
    #: The flat contents of a small integer tensor.
    items: Terms | None = None
    #: The serialized type of a sequence, map or optional.
    container: bytes = b""
    #: The contents of another constant, for the few operators whose output shape depends on one.
    data: tuple[float, ...] | None = None

    @property
    def size(self) -> int | None:
        dims = numbers(self.dims)
        return None if dims is None else math.prod(dims)

    @property
    def nbytes(self) -> int | None:
        element, size = elements.BY_ONNX.get(self.element), self.size
        return None if element is None or not element.bits or size is None else element.nbytes(size)

    @property
    def is_typed(self) -> bool:
        return bool(self.element or self.container)

    @property
    def is_followed(self) -> bool:
        """Whether it is small and integer enough to have `items`."""
        return self.element in _FOLLOWED_ELEMENTS and (size := self.size) is not None and size <= MOST_ITEMS

    def rank_only(self) -> TensorInfo:
        return TensorInfo(self.element, self.dims and ("",) * len(self.dims), None, self.container)

    def type_proto(self) -> TypeProto:
        """Return the type, with the analysis's own symbols. `Shapes.type_proto` has the model's names."""
        kind = TypeProto.FromString(self.container)
        if self.element:
            kind.tensor_type.elem_type = self.element
            if self.dims is not None:
                set_shape(kind, [None if size == "" else size for size in self.dims])
        return kind


UNKNOWN = TensorInfo()


def numbers(terms: Sequence[Term] | None) -> tuple[int, ...] | None:
    """Return the terms if all of them are known."""
    if terms is None or str in map(type, terms):
        return None
    return cast("tuple[int, ...]", tuple(terms))


def element_or_unknown(code: object) -> int:
    return code if isinstance(code, int) and code in elements.BY_ONNX else 0


def info_of(kind: TypeProto | None, trust: Trust) -> TensorInfo:
    """Return what a type states. A size that is negative or has no name is ""."""
    if kind is None:
        return UNKNOWN
    if kind.HasField("tensor_type"):
        shape = shape_of(kind)
        dims = None if shape is None else tuple("" if size is None else size for size in shape)
        return TensorInfo(element_or_unknown(kind.tensor_type.elem_type), dims)
    bare = inner = TypeProto.FromString(kind.SerializeToString())
    while (field := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, field).elem_type
    if (shape := shape_of(inner)) is not None:
        if trust is Trust.PROOF:  # no runtime checks the shapes in a sequence
            inner.tensor_type.ClearField("shape")
        else:
            set_shape(inner, [size if isinstance(size, int) else None for size in shape])
    return TensorInfo(container=bare.SerializeToString())


def common_dims(one: Terms | None, other: Terms | None) -> Terms | None:
    """Return what is known of a shape that is one of the two."""
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(a if a == b else "" for a, b in zip(one, other, strict=True))
