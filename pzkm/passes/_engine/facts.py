"""What can be known about a tensor before the model runs."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from itertools import count
from typing import NamedTuple, cast

from onnx import TensorProto, TypeProto

from pzkm._graph.types import set_shape, shape_of

#: An integer, or a symbol for one. Equal symbols are equal in every run; others may or may not be.
Term = int | str
Terms = tuple[Term, ...]

#: Integer tensors are followed item by item up to this length, which holds any shape or list of pads.
MOST_ITEMS = 64
FOLLOWED_ELEMENTS = frozenset({TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL})


class Fact(NamedTuple):
    """Holds in every run that succeeds. Each part may be unknown."""

    element: int = 0
    dims: Terms | None = None
    #: The flat contents of a small integer tensor.
    items: Terms | None = None
    #: The serialised type of a sequence, map or optional, without shapes.
    container: bytes = b""

    @property
    def size(self) -> int | None:
        dims = numbers(self.dims)
        return None if dims is None else math.prod(dims)

    @property
    def is_followed(self) -> bool:
        """Whether it is small and integer enough to have `items`."""
        return self.element in FOLLOWED_ELEMENTS and (size := self.size) is not None and size <= MOST_ITEMS

    def type_proto(self) -> TypeProto:
        kind = TypeProto.FromString(self.container)
        if self.element:
            kind.tensor_type.elem_type = self.element
            if self.dims is not None:
                set_shape(kind, list(self.dims))
        return kind


UNKNOWN = Fact()


def numbers(terms: Sequence[Term] | None) -> tuple[int, ...] | None:
    """Return the terms if all of them are known."""
    if terms is None or str in map(type, terms):
        return None
    return cast("tuple[int, ...]", tuple(terms))


def is_size(term: Term) -> bool:
    """Whether the term is known not to be negative."""
    return term >= 0 if isinstance(term, int) else term.startswith("s")


def fact_of(kind: TypeProto | None) -> Fact:
    """Return what a type states. An unnamed size is "", and has to be given a symbol."""
    if kind is None:
        return UNKNOWN
    if kind.HasField("tensor_type"):
        shape = shape_of(kind)
        dims = None if shape is None else tuple("" if size is None else size for size in shape)
        return Fact(kind.tensor_type.elem_type, dims)
    bare = inner = TypeProto.FromString(kind.SerializeToString())
    while (field := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, field).elem_type
    if field == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return Fact(container=bare.SerializeToString())


class Symbols:
    """Makes symbols, and gives the same one for the same computation on the same terms."""

    def __init__(self) -> None:
        self._numbers = count()
        self._derived: dict[Hashable, str] = {}
        self._broadcast_of: dict[str, frozenset[str]] = {}

    def fresh(self, size: bool = True) -> str:
        return f"{'s' if size else 'v'}{next(self._numbers)}"

    def derived(self, *recipe: Hashable, size: bool = True) -> str:
        symbol = self._derived.get(recipe)
        if symbol is None:
            symbol = self._derived[recipe] = self.fresh(size)
        return symbol

    def parts(self, symbol: str) -> frozenset[str]:
        """Return the sizes whose broadcast the symbol stands for."""
        return self._broadcast_of.get(symbol) or frozenset({symbol})

    def broadcast(self, shapes: Sequence[Terms]) -> Terms:
        rank = max(map(len, shapes))
        return tuple(self._widest([dims[axis] for dims in shapes if len(dims) >= -axis]) for axis in range(-rank, 0))

    def _widest(self, sizes: list[Term]) -> Term:
        symbols = set()
        for size in sizes:
            if isinstance(size, str):
                symbols.add(size)
            elif size != 1:
                return size
        if len(symbols) < 2:
            return symbols.pop() if symbols else 1
        # Broadcasting with a size that is already part of the result changes nothing.
        parts = frozenset().union(*map(self.parts, symbols))
        result = self.derived("broadcast", parts)
        if len(parts) <= 16:
            self._broadcast_of[result] = parts
        return result
