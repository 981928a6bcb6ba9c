"""Making up inputs for a model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto

from pzkm._core import elements
from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, quoted
from pzkm._graph.types import describe, shape_of

_MOST_ITEMS = 2**28


class Recipe(NamedTuple):
    #: For a varying first axis, which is usually the batch, and for the other varying axes.
    batch: int
    size: int
    #: Integers are drawn from this range, ends included. Most are indices, lengths or masks.
    integers: tuple[int, int]
    negative_floats: bool


# What a model accepts is not written in it. So the first recipes are the most telling, and the later ones
# the most likely to run.
RECIPES = (
    Recipe(2, 7, (0, 9), True),
    Recipe(2, 6, (0, 1), True),
    Recipe(1, 16, (1, 9), False),
    Recipe(1, 8, (1, 1), False),
    Recipe(1, 1, (0, 0), True),
    Recipe(3, 3, (1, 1), False),
    Recipe(1, 64, (1, 1), False),
    Recipe(1, 224, (0, 1), True),
)


def samples(inputs: Sequence[ValueInfoProto]) -> Iterator[dict[str, Any]]:
    """Yield one set of inputs for each recipe, the same in every run."""
    for number, recipe in enumerate(RECIPES):
        maker = _Maker(recipe, number)
        yield {info.name: maker.value(info.name, info.type) for info in inputs}


class _Maker:
    def __init__(self, recipe: Recipe, number: int) -> None:
        self._recipe, self._number = recipe, number
        self._random = np.random.default_rng(number)
        self._sizes: dict[str, int] = {}

    def value(self, name: str, kind: TypeProto) -> Any:
        match kind.WhichOneof("value"):
            case "sequence_type":
                return [self.value(name, kind.sequence_type.elem_type) for _ in range(2)]
            case "optional_type":
                return self.value(name, kind.optional_type.elem_type)
            case "tensor_type" if kind.tensor_type.elem_type in elements.BY_ONNX:
                shape = shape_of(kind)
                sizes = [self._size(*pair) for pair in enumerate([None] if shape is None else shape)]
                if np.prod(sizes, dtype=float) <= _MOST_ITEMS:
                    return self._array(kind.tensor_type.elem_type, sizes)
        raise PzkmError(f"cannot make up input {quoted(name)}, {describe(kind)}; give inputs with --inputs")

    def _size(self, axis: int, declared: int | str | None) -> int:
        if isinstance(declared, int):
            return declared
        size = self._recipe.size if axis else self._recipe.batch
        return self._sizes.setdefault(declared, size) if declared else size

    def _array(self, element: int, sizes: list[int]) -> Array:
        random, recipe = self._random, self._recipe
        if element == TensorProto.BOOL and np.prod(sizes) == 1:  # a switch: try it both ways
            return np.full(sizes, self._number % 2 == 0)
        if element == TensorProto.BOOL:
            return np.asarray(random.random(sizes) < 0.5)
        whole = np.asarray(random.integers(*recipe.integers, sizes, endpoint=True))
        if element == TensorProto.STRING:
            return whole.astype(str).astype(object)
        dtype = np.dtype(elements.BY_ONNX[element].dtype())
        if "int" in dtype.name:
            return whole.astype(dtype)
        # Away from zero, since an input that is divided by may decide the size of a tensor.
        values = random.uniform(0.25, 1.5, sizes)
        if recipe.negative_floats:
            values *= random.choice([-1, 1], sizes) if np.size(values) > 1 else -1
        return np.asarray(values, dtype)
