"""Which axes of a model's inputs are the batch."""

from __future__ import annotations

import re

from pzkm._core.errors import PzkmError, quoted
from pzkm._edits.fields import Members, integer, read_field
from pzkm._edits.interface import own_port
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.types import Shape, describe, element_name, shape_of

# What exporters call a size that nobody has named. Two inputs then share a batch under different names.
_MADE_UP_NAME = re.compile(r"(?i)unk__\d+|.*_dim_\d+|.*dynamic_axes_\d+|s\d+|\?|none")


def declared_sizes(value: Value) -> Shape:
    return shape_of(value.declared) or []


def _usual_axis(value: Value) -> int:
    """The batch comes first, except in the sequence and the states of a recurrent layer."""
    for node in value.consumers:
        if node.is_op("LSTM", "GRU", "RNN") and len(declared_sizes(value)) == 3:
            return 0 if node.attribute("layout") else 1
    return 0


def _named_axis(value: Value) -> int | None:
    for axis, dim in enumerate(value.infos[0].type.tensor_type.shape.dim):
        if dim.denotation == "DATA_BATCH" or "batch" in str(dim.dim_param).lower():
            return axis
    return None


def _holds_settings(value: Value) -> bool:
    """Whether an input of fixed length is a few parameters rather than one number for each sample."""
    sizes = declared_sizes(value)
    if len(sizes) != 1 or not isinstance(sizes[0], int) or value.declared is None:
        return False
    if sizes == [1] and "float" in element_name(value.declared.tensor_type.elem_type):
        return True

    def picks(node: Node) -> bool:
        if node.is_op("Reshape", "Expand", "Tile", "Resize", "TopK"):
            return node.inputs[0] is not value
        if node.is_op("Add", "Sub", "Mul", "Div"):  # which would spread it along the last axis
            return any(len(declared_sizes(other)) > 1 for other in node.reads)
        fixed = all(other is None or other.constant is not None for other in node.inputs[1:])
        return node.is_op("Gather", "Slice", "Split", "Squeeze") and fixed

    return bool(value.consumers) and all(map(picks, value.consumers))


def guessed_axes(main: Scope) -> dict[Value, int]:
    inputs = [value for value in main.inputs if not value.is_weight and declared_sizes(value)]
    if len(inputs) == 1:
        return {inputs[0]: _usual_axis(inputs[0]) if (axis := _named_axis(inputs[0])) is None else axis}
    named = {value: axis for value in inputs if (axis := _named_axis(value)) is not None}
    if named:
        old = next(declared_sizes(value)[axis] for value, axis in named.items())
    else:
        data = [value for value in inputs if len(declared_sizes(value)) > 1]
        data = data or [value for value in inputs if not _holds_settings(value)]
        if not data:
            raise PzkmError("no input has an axis that looks like a batch; give 'axes', such as {\"x\": 0}")
        firsts = [declared_sizes(value)[_usual_axis(value)] for value in data]
        old = next((size for size in firsts if str(size).lower() in ("n", "b", "bs")), firsts[0])

    def unnamed(size: int | str | None) -> bool:
        return size is None or (isinstance(size, str) and bool(_MADE_UP_NAME.fullmatch(size)))

    axes = {}
    for value in inputs:
        sizes, axis = declared_sizes(value), _usual_axis(value)
        if value in named:
            axes[value] = named[value]
        elif isinstance(old, str) and old in sizes:
            axes[value] = sizes.index(old)
        elif (sizes[axis] == old and not _holds_settings(value)) or (not isinstance(old, int) and unnamed(sizes[axis])):
            axes[value] = axis
    return axes


def given_axes(main: Scope, axes: Members) -> dict[Value, int]:
    found = {}
    for name, given in axes.items():
        value, axis = own_port(main, "input", name), read_field(name, integer, given)
        if not -len(declared_sizes(value)) <= axis < len(declared_sizes(value)):
            raise PzkmError(f"{quoted(name)} is {describe(value.declared)}, which has no axis {axis}")
        found[value] = axis % len(declared_sizes(value))
    if not found:
        raise PzkmError("'axes' must name at least one input")
    return found
