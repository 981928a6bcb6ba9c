"""Declaring the input shapes that `--input-shape` gives."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence

from onnx import GraphProto

from pzkm._core.errors import PzkmError, quoted, suggest
from pzkm._graph.types import Shape, describe, set_shape, shape_of

InputShapes = Mapping[str, Sequence[int | str]]


def set_input_shapes(graph: GraphProto, shapes: InputShapes) -> None:
    """Give inputs these shapes, in place. Other inputs follow where they have a size of the same name."""
    inputs = {info.name: info for info in graph.input}
    defaults = {tensor.name: tensor for tensor in graph.initializer}
    bound: dict[str, set[int | str]] = {}
    for name, sizes in shapes.items():
        if name not in inputs:
            hint = suggest(name, inputs) or f"; it has {', '.join(map(quoted, list(inputs)[:10])) or 'none'}"
            raise PzkmError(f"the model has no input {quoted(name)}{hint}")
        kind, shape = inputs[name].type, _checked(name, sizes)
        old = shape_of(kind)
        wanted = f"input {quoted(name)} is {describe(kind)}, so its shape cannot be [{','.join(map(str, shape))}]"
        if not kind.HasField("tensor_type") or (old is not None and len(old) != len(shape)):
            raise PzkmError(wanted)
        for before, after in zip(old or (), shape, strict=False):
            if isinstance(before, int) and before != after:
                raise PzkmError(f"{wanted}; to change a fixed size, use `pzkm edit` (set_batch or set_shape)")
            if isinstance(before, str) and after is not None and before.strip("?") and before != "None":
                bound.setdefault(before, set()).add(after)
        if name in defaults and list(defaults[name].dims) != shape:
            raise PzkmError(f"input {quoted(name)} has a default of another shape, {list(defaults[name].dims)}")
        set_shape(kind, shape)
    agreed = {symbol: sizes.pop() for symbol, sizes in bound.items() if len(sizes) == 1}
    for name, info in inputs.items():
        old = shape_of(info.type)
        if name not in shapes and name not in defaults and old and not agreed.keys().isdisjoint(old):
            set_shape(info.type, [agreed.get(size, size) if isinstance(size, str) else size for size in old])


def _checked(name: str, sizes: Sequence[int | str]) -> Shape:
    def valid(size: object) -> bool:
        if isinstance(size, str):
            return size.isidentifier()
        return isinstance(size, numbers.Integral) and not isinstance(size, bool) and 0 <= int(size) < 2**63

    if isinstance(sizes, str) or not isinstance(sizes, Iterable) or not all(map(valid, sizes)):
        raise PzkmError(f"the shape for {quoted(name)} must be a list of sizes, each a number from 0 or a name")
    return [size if isinstance(size, str) else int(size) for size in sizes]
