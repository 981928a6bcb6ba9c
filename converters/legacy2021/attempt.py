"""One try at lowering one layer.

A 2021 file leaves much unsaid, but it states every tensor's shape. So where a layer can be read in several
ways, its rule calls `choose`, and the readings are tried in order until one gives the stated shape.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper, shape_inference

from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, printable
from pzkm._format import attributes2021
from pzkm.schema import records

T = TypeVar("T")
OPSET = 20


class LayerResult(NamedTuple):
    name: str
    element: int  # ONNX's number
    shape: tuple[int, ...]
    array: Array | None = None  # of a constant
    layout: int = records.DataLayout.ND
    origin: str | None = None  # the name of the constant that it is a rearrangement of


class Misfit(PzkmError):
    """This reading of the layer does not work, though another may."""


def unpadded(shape: Sequence[int]) -> tuple[int, ...]:
    """Return a shape without the ones that the 2021 writer appends."""
    return tuple(shape[: max((axis + 1 for axis, size in enumerate(shape) if size != 1), default=0)])


class Attempt:
    def __init__(
        self,
        layer: records.Layer,
        inputs: Sequence[LayerResult],
        stated: tuple[int, ...] | None,
        new_name: Callable[[], str],
        script: Sequence[int],
    ) -> None:
        self.inputs, self.stated = inputs, stated
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, LayerResult] = {}
        self.assumptions: list[str] = []
        #: For each call of `choose`, the option taken and the number of options.
        self.choices: list[tuple[int, int]] = []
        self._layer, self._new_name, self._script = layer, new_name, script
        self._attributes = {a.key: attributes2021.decode(a) for a in (layer.attrs.buffer if layer.attrs else ())}

    def choose(self, what: str, options: dict[str, T], *, always_say: bool = False) -> T:
        """Return one of the options, of which the first is the rule and needs no warning."""
        position = self._script[len(self.choices)] if len(self.choices) < len(self._script) else 0
        self.choices.append((position, len(options)))
        label = list(options)[position]
        if position or always_say:
            self.assumptions.append(f"{what} is taken to be {label}, which fits the stated shapes")
        return options[label]

    def is_set(self, key: str) -> bool:
        return self._attributes.get(key) is not None

    def get(self, key: str, default: T, *, say: bool = False) -> T:
        """Return an attribute of the type of `default`. With `say`, falling back on that is an assumption."""
        value = self._attributes.get(key)
        if value is None:
            if say:
                self.assumptions.append(f"{key} is not set; assuming {default}")
            return default
        items, kind = (
            (value, int) if isinstance(default, list) and isinstance(value, list) else ([value], type(default))
        )
        if not all(
            isinstance(item, (int, float) if kind is float else int if kind is bool else kind) for item in items
        ):
            raise PzkmError(f"its attribute {key} has the unexpected value {printable(repr(value)[:60])}")
        return value  # type: ignore[no-any-return]

    def raw(self, key: str) -> Any:
        return self._attributes.get(key)

    def port(self, position: int, name: str = "") -> LayerResult | None:
        names = [connect.name for connect in self._layer.input_id]
        if name and name in names:
            position = names.index(name)
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int = 0, name: str = "") -> LayerResult:
        if (value := self.port(position, name)) is None:
            raise PzkmError(f"it lacks its input {name or position}")
        return value

    def constant(self, values: Any, like: LayerResult | None = None) -> LayerResult:
        try:
            array = np.asarray(values, helper.tensor_dtype_to_np_dtype(like.element) if like else None)
        except (OverflowError, ValueError):
            raise PzkmError(f"its parameter {values} does not fit the type of its input") from None
        return LayerResult(self._new_name(), helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array)

    def integers(self, values: Sequence[int]) -> LayerResult:
        return self.constant(np.array(values, np.int64))

    def op(self, op_type: str, *inputs: LayerResult | None, **attributes: Any) -> LayerResult:
        """Add a node, and return its result with the shape that ONNX infers."""
        given = {value.name: value for value in inputs if value}
        self.constants |= {name: value for name, value in given.items() if value.array is not None}
        types = {name: helper.make_tensor_type_proto(value.element, value.shape) for name, value in given.items()}
        small = {
            n: numpy_helper.from_array(v.array) for n, v in given.items() if v.array is not None and v.array.size < 64
        }
        names = [value.name if value else "" for value in inputs]
        while not names[-1]:
            names.pop()
        try:
            node = helper.make_node(op_type, names, [self._new_name()], **attributes)
            inferred = shape_inference.infer_node_outputs(defs.get_schema(op_type, OPSET), node, types, small)
            result = inferred[node.output[0]].tensor_type
        except (
            shape_inference.InferenceError,
            onnx.checker.ValidationError,
            ValueError,
            KeyError,
            RuntimeError,
        ) as error:
            raise Misfit(f"as {op_type}: {printable(' '.join(str(error).split())[:200])}") from None
        shape = tuple(dim.dim_value for dim in result.shape.dim)
        if not result.HasField("shape") or min(shape, default=1) < 1:
            raise Misfit(f"as {op_type} it gives no valid shape")
        self.nodes.append(node)
        return LayerResult(node.output[0], result.elem_type, shape)

    def _rearranged(self, value: LayerResult, array: Array) -> LayerResult:
        return self.constant(array)._replace(origin=value.origin or value.name)

    def reshape(self, value: LayerResult, shape: Sequence[int]) -> LayerResult:
        if math.prod(shape) != math.prod(value.shape) or min(shape, default=1) < 1:
            raise Misfit(f"{list(value.shape)} does not have the size of {list(shape)}")
        if tuple(shape) == value.shape:
            return value
        if value.array is not None:
            return self._rearranged(value, value.array.reshape(shape))
        return self.op("Reshape", value, self.integers(shape))

    def transpose(self, value: LayerResult, order: Sequence[int]) -> LayerResult:
        if sorted(order) != list(range(len(value.shape))):
            raise Misfit(f"{list(order)} is no order of the axes of {list(value.shape)}")
        if list(order) == sorted(order):
            return value
        if value.array is not None:
            return self._rearranged(value, value.array.transpose(order))
        return self.op("Transpose", value, perm=order)

    def as_stated(self, value: LayerResult) -> LayerResult:
        """Give a result the stated shape, for layers whose axes cannot be told from padding."""
        return value if self.stated is None else self.reshape(value, self.stated)
