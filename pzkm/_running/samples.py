"""Making up inputs for a model."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto

from pzkm._core import elements
from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, option, quoted
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.index import Value
from pzkm._graph.types import Shape, describe, shape_of
from pzkm._running.feeds import Values

_MOST_ITEMS = 2**28
# Heights and widths: of a photograph, of two lines of text, and for a detector that divides them by 32 or more.
_IMAGE_SIZES = ((224, 224), (48, 320), (32, 128), (256, 256), (640, 640))
_AUDIO_SAMPLES = 16_000
_CACHED_TOKENS = 4
_VOCABULARIES = ("cats_strings", "pool_strings", "keys_strings", "classes_strings")
_LONGEST_SEARCH = 16

#: What the graph says of an input's values: the number of rows that they index, or the strings that it knows.
Vocabulary = int | Sequence[str]


class Recipe(NamedTuple):
    #: For a varying first axis, which is usually the batch, and for the other varying axes.
    batch: int
    size: int
    #: Integers are drawn from this range, ends included. Most are indices, lengths or masks.
    integers: tuple[int, int]
    negative_floats: bool
    #: Whether to go by what exporters usually mean by a name or a shape: a mask, positions, an image.
    conventional: bool = False
    image: tuple[int, int] = _IMAGE_SIZES[0]


# What a model accepts is not written in it. So the first recipes are the most telling, and the later ones
# the most likely to run.
RECIPES = (
    Recipe(1, 16, (0, 9), True, conventional=True),
    Recipe(2, 7, (0, 9), True),
    Recipe(2, 6, (0, 1), True),
    Recipe(1, 16, (1, 9), False),
    Recipe(1, 8, (1, 1), False),
    Recipe(1, 1, (0, 0), True),
    Recipe(3, 3, (1, 1), False),
    Recipe(1, 64, (1, 1), False),
    Recipe(1, 224, (0, 1), True),
    Recipe(1, 256, (0, 1), True),
)


def samples(inputs: Sequence[ValueInfoProto], vocabularies: Mapping[str, Vocabulary] | None = None) -> Iterator[Values]:
    """Yield one set of inputs for each recipe, the same in every run."""
    usual, *others = RECIPES
    images = [usual._replace(batch=2 if size[0] == 32 else 1, image=size) for size in _IMAGE_SIZES[1:]]
    has_free_image = any(_free_image_axes(info.name.lower(), shape_of(info.type) or []) for info in inputs)
    for number, recipe in enumerate([usual, *(images if has_free_image else ()), *others]):
        yield _Maker(recipe, number, inputs, vocabularies or {}).values()


def _free_image_axes(name: str, shape: Shape) -> dict[int, int]:
    """Return, for each free axis of an image, 0 if that is its height and 1 if its width."""
    if len(shape) != 4 or re.search("past|mask", name):
        return {}
    axes = (2, 3) if shape[1] in (1, 3) else (1, 2) if shape[3] in (1, 3) else ()
    return {axis: side for side, axis in enumerate(axes) if not isinstance(shape[axis], int)}


def usual_shapes(inputs: Sequence[ValueInfoProto]) -> dict[str, list[int]]:
    """Return the shapes of the first set of `samples`, for those tensors whose rank is declared."""
    maker = _Maker(RECIPES[0], 0, inputs, {})
    declared = {info.name: shape_of(info.type) for info in inputs}
    return {name: maker.sizes(name.lower(), shape) for name, shape in declared.items() if shape is not None}


def vocabulary(value: Value) -> Vocabulary | None:
    """Return the size of the table that an input indexes, or the strings that an encoder after it knows."""
    is_text = value.declared is not None and value.declared.tensor_type.elem_type == TensorProto.STRING
    reached = [value]
    for current in reached:
        for node in current.consumers:
            if is_text:
                for entry in node.proto.attribute:
                    if entry.name in _VOCABULARIES and entry.strings:
                        return [text.decode(errors="replace") for text in entry.strings]
            elif node.is_op("Gather") and node.inputs[1:] == [current] and (table := node.inputs[0]):
                along_rows = all(entry.i == 0 for entry in node.proto.attribute)
                if along_rows and table.constant is not None and table.constant.dims:
                    return table.constant.dims[0]
            passes_on = is_text or node.is_op("Cast", *ops_with(Trait.RESHAPING))
            if passes_on and len(reached) < _LONGEST_SEARCH:
                reached += node.writes
    return None


class _Maker:
    def __init__(
        self, recipe: Recipe, number: int, inputs: Sequence[ValueInfoProto], vocabularies: Mapping[str, Vocabulary]
    ) -> None:
        self._recipe, self._number = recipe, number
        self._inputs, self._vocabularies = inputs, vocabularies
        self._random = np.random.default_rng(number)
        self._sizes: dict[str, int] = {}
        # The length of the sequence is that of the token ids, which are the first integers with two axes.
        ids = (shape_of(info.type) for info in inputs if _is_integer(info.type.tensor_type.elem_type))
        length = next((shape[1] for shape in ids if shape and len(shape) == 2), None)
        self._tokens = length if isinstance(length, int) else recipe.size
        caches = (shape_of(info.type) for info in inputs if "past" in info.name.lower())
        lengths = [shape[-2] for shape in caches if shape and len(shape) > 2]
        self._has_cache, cached = bool(lengths), lengths[0] if lengths else 0
        self._cached = cached if isinstance(cached, int) else _CACHED_TOKENS

    def values(self) -> Values:
        return {info.name: self._value(info.name, info.type) for info in self._inputs}

    def _value(self, name: str, kind: TypeProto) -> Any:
        match kind.WhichOneof("value"):
            case "sequence_type":
                return [self._value(name, kind.sequence_type.elem_type) for _ in range(2)]
            case "optional_type":
                return self._value(name, kind.optional_type.elem_type)
            case "tensor_type" if kind.tensor_type.elem_type in elements.BY_ONNX:
                shape = shape_of(kind)
                sizes = self.sizes(name.lower(), [None] if shape is None else shape)
                if math.prod(max(size, 1) for size in sizes) <= _MOST_ITEMS:
                    return self._array(name, kind.tensor_type.elem_type, sizes)
        raise PzkmError(f"cannot make up input {quoted(name)}, {describe(kind)}; give real {option('inputs')}")

    def sizes(self, name: str, shape: Shape) -> list[int]:
        recipe, sizes = self._recipe, []
        image = _free_image_axes(name, shape) if recipe.conventional else {}
        is_audio = recipe.conventional and re.search("audio|wav|pcm|speech|input_values", name) and len(shape) < 4
        for axis, declared in enumerate(shape):
            if isinstance(declared, int):
                size = declared
            elif self._has_cache and "past" in name and axis == len(shape) - 2:
                size = self._cached
            elif self._has_cache and "mask" in name and "encoder" not in name and 0 < axis == len(shape) - 1:
                size = self._cached + self._tokens  # a decoder's mask covers the cache and the new tokens
            elif axis in image:
                size = recipe.image[image[axis]]
            elif is_audio and axis == len(shape) - 1:
                size = _AUDIO_SAMPLES
            else:
                size = recipe.size if axis else recipe.batch
            is_symbol = isinstance(declared, str) and declared not in ("", "?")  # Paddle calls every free size "?"
            sizes.append(self._sizes.setdefault(str(declared), size) if is_symbol else size)
        return sizes

    def _array(self, name: str, element: int, sizes: list[int]) -> Array:
        random, recipe = self._random, self._recipe
        dtype = elements.BY_ONNX[element].dtype()
        if recipe.conventional and (usual := self._conventional(name, element, sizes)) is not None:
            return np.broadcast_to(usual, sizes).astype(dtype)
        if element == TensorProto.BOOL and math.prod(sizes) == 1:  # a switch: try it both ways
            return np.full(sizes, self._number % 2 == 0)
        if element == TensorProto.BOOL:
            return np.asarray(random.random(sizes) < 0.5)
        whole = np.asarray(random.integers(*recipe.integers, sizes, endpoint=True))
        if element == TensorProto.STRING:
            words = self._vocabularies.get(name)
            return np.asarray(random.choice(words, sizes) if isinstance(words, list) else whole, str).astype(object)
        if _is_integer(element):
            return whole.astype(dtype)
        # Away from zero, since an input that is divided by may decide the size of a tensor.
        values = random.uniform(0.25, 1.5, sizes)
        if recipe.negative_floats and np.size(values) > 1:
            values *= random.choice([-1, 1], sizes)
        elif recipe.negative_floats and not recipe.conventional:
            values = -values
        return np.asarray(values, dtype)

    def _conventional(self, name: str, element: int, sizes: list[int]) -> Any:
        """Return the values that an input of this name usually has, or `None` if the name says nothing."""
        lower, known = name.lower(), self._vocabularies.get(name)
        if element == TensorProto.STRING:
            return None
        if "mask" in lower:
            return 1
        if not _is_integer(element):
            return self._random.uniform(0.5, 1, sizes) if re.search("scale|speed|temperature", lower) else None
        if "position" in lower and sizes:
            return self._cached + np.arange(sizes[-1])
        if re.search(r"len(gth)?s?$", lower) and len(sizes) < 2:
            return self._tokens
        if isinstance(known, int) and known:
            return self._random.integers(0, known, sizes)
        return self._random.integers(0, 256, sizes) if element == TensorProto.UINT8 and len(sizes) > 2 else None


def _is_integer(element: int) -> bool:
    return element in elements.BY_ONNX and elements.BY_ONNX[element].is_integer
