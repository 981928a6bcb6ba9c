"""Storing a weight in fewer bits, with standard operators that restore it for nodes that compute in floats."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from pzkm._core import arrays
from pzkm._core.arrays import Array
from pzkm._core.blobs import Blob
from pzkm._graph.index import Node, Value
from pzkm._quantize.draft import Draft, Step
from pzkm._quantize.parameters import Parameters
from pzkm._quantize.products import as_matmul, balanced
from pzkm._quantize.uses import Use
from pzkm._quantize.weights import Weight

# The first opsets with DequantizeLinear, and with a scale for each channel in it.
_DEQUANTIZE_OPSET, _AXIS_OPSET = 10, 13


def can_dequantize(weight: Weight, use: Use) -> bool:
    """Whether a node can be given the weight through a DequantizeLinear of its own."""
    # ONNX Runtime fails to load a subgraph that dequantizes a weight of the graph around it.
    is_near = use.node.scope is weight.value.scope and use.node.scope.opsets[""] >= _DEQUANTIZE_OPSET
    is_float32 = weight.tensor.data_type == TensorProto.FLOAT
    return is_near and is_float32 and use.is_product and use.axis == weight.axis and not weight.given


class Stored:
    """An 8-bit weight in a draft. What nodes need of it is added on first use, and shared."""

    def __init__(
        self, draft: Draft, weight: Weight, parameters: Parameters, codes: Blob, factors: Array | None
    ) -> None:
        #: What each input of a matrix was multiplied by before it was quantized.
        self.factors = factors
        self._draft, self._weight, self.parameters = draft, weight, parameters
        self._value = draft.values[weight.value]
        self._name = self._value.name
        #: The node before which whatever is computed from the weight alone goes.
        self.before = draft.first_reader(weight.value)
        data_type = arrays.element_of(parameters.zero_point).onnx
        self._codes = draft.lazy_constant(self.before, f"{self._name}_quantized", data_type, weight.tensor.dims, codes)
        self._added: dict[tuple[str, tuple[int, ...]], Value] = {}

    def codes(self, order: tuple[int, ...]) -> Value:
        """Return the integers, with their axes in this order."""
        if order == tuple(sorted(order)):
            return self._codes
        if ("codes", order) not in self._added:
            stem = f"{self._codes.name}_transposed"
            self._added["codes", order] = self._draft.compute(self.before, "Transpose", [self._codes], stem, perm=order)
        return self._added["codes", order]

    def scale(self, broadcast: bool = False) -> Value:
        """Return the scales as a vector, or in the shape that broadcasts over the weight."""
        return self._parameter("scale", self.parameters.scale.astype(self._weight.element.dtype()), broadcast)

    def zero_point(self, broadcast: bool = False) -> Value:
        return self._parameter("zero_point", self.parameters.zero_point, broadcast)

    def _input_factors(self) -> Value:
        assert self.factors is not None
        return self._parameter("factors", self.factors[:, None] if self.parameters.axis else self.factors, False)

    def _parameter(self, kind: str, array: Array, broadcast: bool) -> Value:
        if broadcast and self.parameters.axis is not None:
            array = array.reshape(-1, *[1] * (len(self._weight.tensor.dims) - 1 - self.parameters.axis))
        if (kind, array.shape) not in self._added:
            self._added[kind, array.shape] = self._draft.constant(self.before, f"{self._name}_{kind}", array)
            self._draft.released.append(self._added[kind, array.shape])
        return self._added[kind, array.shape]

    def restore(self, uses: list[Use], stays_small: bool) -> None:
        """Compute the weight again, for these uses that stay in floats and for whatever reads its shape.

        That takes Cast and Mul, which every opset has and runtimes fold as they load, unless it `stays_small`.
        """
        draft, before, name, data_type = self._draft, self.before, self._name, self._weight.tensor.data_type
        has_offset = self.parameters.zero_point.any()
        restored = draft.compute(before, "Cast", [self._codes], f"{name}_unscaled", to=data_type)
        offset = None
        if has_offset:
            offset = draft.compute(before, "Cast", [self.zero_point(True)], f"{name}_offset", to=data_type)
            restored = draft.compute(before, "Sub", [restored, offset], f"{name}_centered")
        steps: list[tuple[str, Value]] = [("Mul", self.scale(True))]
        if self.factors is not None and uses:
            steps.append(("Div", self._input_factors()))
        if self._weight.stored_dims != list(self._weight.tensor.dims):
            shape = np.array(self._weight.stored_dims, np.int64)
            steps.append(("Reshape", draft.constant(before, f"{name}_shape", shape)))
        for op, operand in steps[:-1]:
            restored = draft.compute(before, op, [restored, operand], f"{name}_restored")
        draft.redefine(self._value, before, steps[-1][0], [restored, steps[-1][1]])
        small = [use for use in uses if stays_small and can_dequantize(self._weight, use)]
        is_restored = len(small) < len(uses)
        draft.annotate(self._codes, self.scale(is_restored), self.zero_point(is_restored) if has_offset else None)
        for use in uses:
            if use in small:
                self._dequantize(use)
            elif use.is_lookup:
                self._gather_first(draft.nodes[use.node], offset)

    def _dequantize(self, use: Use) -> None:
        """Give a product its weight through DequantizeLinear, which runtimes do not fold into floats."""
        draft, node, stem = self._draft, self._draft.nodes[use.node], f"{self._name}_dequantized"
        left, steps = as_matmul(draft, node, self._weight)
        codes = self.codes((1 - use.axis, use.axis))
        if node.scope.opsets[""] >= _AXIS_OPSET:
            restored = draft.compute(node, "DequantizeLinear", [codes, self.scale(), self.zero_point()], stem)
        else:
            one = draft.constant(node, f"{self._name}_unit_scale", np.ones((), np.float32))
            restored = draft.compute(node, "DequantizeLinear", [codes, one], stem)
            steps.insert(0, ("Mul", [self.scale()], {}))
        draft.graph.set_operator(node, "MatMul")
        draft.released += draft.graph.set_inputs(node, [balanced(draft, node, left, self.factors), restored])
        draft.finish_with(node, steps)

    def _gather_first(self, node: Node, offset: Value | None) -> None:
        """Look rows up before they are restored, so that an embedding stays small while the model runs."""
        draft, stem = self._draft, node.writes[0].name

        def for_rows(parameter: Value, kind: str) -> Value:
            if self.parameters.axis != 0:
                return parameter
            return draft.compute(node, "Gather", [parameter, node.inputs[1]], f"{stem}_{kind}")

        steps: list[Step] = [("Cast", [], {"to": self._weight.tensor.data_type})]
        if offset:
            steps.append(("Sub", [for_rows(offset, "offset")], {}))
        steps.append(("Mul", [for_rows(self.scale(True), "scale")], {}))
        if self.factors is not None:
            steps.append(("Div", [self._input_factors()], {}))
        draft.finish_with(node, steps)
        draft.released += draft.graph.set_input(node, 0, self._codes)
