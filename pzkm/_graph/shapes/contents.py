"""Reading the small tensors whose contents decide shapes."""

from __future__ import annotations

from collections.abc import Container
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from onnx import TensorProto

from pzkm._core import elements
from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.index import Node, Value
from pzkm._graph.shapes.info import TensorInfo, Trust, element_or_unknown, numbers
from pzkm._graph.shapes.operation import Signature

if TYPE_CHECKING:
    from pzkm._graph.shapes.service import Shapes

#: The inputs whose contents decide a shape, though they are floats or too long to be followed as `items`.
SIZED_BY_DATA = {"Resize": (1, 2), "Upsample": (1,), "Range": (0, 1, 2), "OneHot": (1,), "Split": (1,), "Cast": (0,)}
_MOST_DATA = 1024
# Exporters compute scales and sizes with these, in floats.
_FLOAT_ARITHMETIC = ops_with(Trait.RESHAPING).union(
    ("Add", "Cast", "Ceil", "Concat", "Div", "Floor", "Gather", "Mul", "Slice", "Sub")
)
_MOST_FLOAT_STEPS = 12


class Contents:
    def __init__(self, shapes: Shapes, opaque: Container[Value]) -> None:
        self._shapes, self._opaque = shapes, opaque
        self._constants: dict[tuple[object, ...], TensorInfo] = {}
        self._arrays: dict[Value, Array | None] = {}

    def constant(self, value: Value, tensor: TensorProto) -> TensorInfo:
        dims = tuple(tensor.dims[:])
        info = TensorInfo(element_or_unknown(tensor.data_type), dims if min(dims, default=0) >= 0 else None)
        if value in self._opaque or not info.is_followed:
            return info
        key = (info, tensor.raw_data or tensor.SerializeToString())
        if key not in self._constants:
            array = self._read(tensor)
            self._constants[key] = info if array is None else info._replace(items=tuple(map(int, array.flat)))
        return self._constants[key]

    def _read(self, tensor: TensorProto) -> Array | None:
        with suppress(PzkmError):  # whoever needs the values will report a missing or damaged file
            return self._shapes.doc.array(tensor)
        return None

    def with_data(self, node: Node, signature: Signature, inputs: tuple[TensorInfo, ...]) -> tuple[TensorInfo, ...]:
        if signature.type == "Cast" and signature.attributes.get("to") not in (TensorProto.INT64, TensorProto.INT32):
            return inputs
        found = list(inputs)
        for slot, value in enumerate(node.inputs):
            wanted = slot in SIZED_BY_DATA[signature.type] and found[slot].items is None
            if wanted and (array := self.array(value)) is not None:
                found[slot] = found[slot]._replace(data=tuple(array.reshape(-1).tolist()))
        return tuple(found)

    def array(self, value: Value | None, steps: int = _MOST_FLOAT_STEPS) -> Array | None:
        info = self._shapes[value]
        if value is None or value in self._opaque or info.size is None or info.size > _MOST_DATA or not info.element:
            return None
        element, node = elements.BY_ONNX[info.element], value.producer
        if np.dtype(element.dtype()).kind not in "fiub" or len(info.dims or ()) > 1:
            return None
        if (items := numbers(info.items)) is not None:
            return np.array(items, element.dtype()).reshape(numbers(info.dims) or ())
        if (tensor := value.constant) is not None:
            return self._read(tensor)
        if node is None or not steps or not node.is_op(*_FLOAT_ARITHMETIC) or self._shapes.trust is not Trust.HINTS:
            return None
        if value not in self._arrays:
            inputs = [self.array(read, steps - 1) for read in node.inputs]
            known = all(array is not None or read is None for array, read in zip(inputs, node.inputs, strict=True))
            outputs = self._shapes.evaluate(node, inputs) if known else None
            self._arrays[value] = outputs[0] if outputs and outputs[0].size == info.size else None
        return self._arrays[value]
