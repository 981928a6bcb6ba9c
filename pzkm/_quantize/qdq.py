"""Static quantization: QuantizeLinear and DequantizeLinear around the nodes that are to run in integers."""

from __future__ import annotations

import numpy as np

from pzkm._core.arrays import Array
from pzkm._graph.annotations import parameters_of
from pzkm._graph.index import Node, Value
from pzkm._quantize.calibrate import Calibration
from pzkm._quantize.draft import Draft
from pzkm._quantize.parameters import Parameters
from pzkm._quantize.placement import Placement, bias_of
from pzkm._quantize.storage import Stored
from pzkm._quantize.uses import Use
from pzkm._quantize.weights import Weight

# A bias shares an int32 with the sum of the products, so it may take half the range.
_LARGEST_BIAS = 2**30


class StaticQuantizer:
    def __init__(self, draft: Draft, placement: Placement, calibration: Calibration) -> None:
        self._draft, self._placement, self._calibration = draft, placement, calibration

    def _parameters(self, value: Value) -> Parameters:
        return self._calibration.parameters[self._placement.inherited.get(value, value)]

    def _input(self, use: Use) -> Parameters:
        return self._parameters(self._placement.readers[use.node][0])

    def _bias(self, value: Value | None, channels: int) -> Array | None:
        """Return a bias, if it is a constant with a finite number for each channel, or one for all."""
        computed = self._calibration.computed_biases
        # Torch shares equal biases through Identity.
        while value and value not in computed and value.producer and value.producer.is_op("Identity"):
            value = value.producer.inputs[0]
        if value is not None and value in computed:
            bias = computed[value]
        elif value is not None and value.constant is not None and len(value.constant.dims) == 1:
            bias = self._draft.doc.array(value.constant).astype(np.float64)
        else:
            return None
        return np.resize(bias, channels) if len(bias) in (1, channels) and np.isfinite(bias).all() else None

    def least_scales(self, weight: Weight, uses: list[Use]) -> Array:
        """Return the smallest scales at which every bias fits. A channel may be near zero while its bias is not.

        That holds for a bias that is written in floats too, since the runtime then rounds it by itself.
        """
        least = np.zeros(weight.tensor.dims[weight.axis])
        for use in uses:
            if (bias := self._bias(bias_of(use.node), len(least))) is not None:
                least = np.maximum(least, np.abs(bias) / (float(self._input(use).scale.min()) * _LARGEST_BIAS))
        return least

    def rewrite(self, weight: Weight, use: Use, stored: Stored) -> None:
        """Give a node its weight and its bias through DequantizeLinear."""
        draft, node = self._draft, self._draft.nodes[use.node]
        axis = {} if stored.parameters.axis is None else {"axis": use.order.index(use.axis)}
        inputs = [stored.codes(use.order), stored.scale(), stored.zero_point()]
        restored = draft.compute(node, "DequantizeLinear", inputs, f"{weight.value.name}_dequantized", **axis)
        draft.released += draft.graph.set_input(node, 1, restored)
        is_added_later = use.node.is_op("MatMul")
        if self._calibration.options.symmetric or (is_added_later and use.node in self._placement.results):
            return
        if (bias := bias_of(use.node)) is None:
            return
        reader = next(iter(use.node.writes[0].consumers)) if is_added_later else use.node
        slot = reader.inputs.index(bias) if is_added_later else 2
        if not self._round_bias(reader, slot, weight.tensor.dims[use.axis], stored.parameters, self._input(use)):
            self._keep_bias_apart(use.node, reader, slot)

    def _round_bias(self, reader: Node, slot: int, channels: int, weight: Parameters, activation: Parameters) -> bool:
        """Write a bias in int32, if it is a constant that is added as it is."""
        draft, node = self._draft, self._draft.nodes[reader]
        bias = self._bias(reader.inputs[slot], channels)
        if bias is None or activation.axis is not None or reader in self._calibration.excluded:
            return False
        scale = np.asarray(weight.scale * activation.scale)
        fits = scale.all() and (np.abs(bias) <= scale.astype(np.float64) * 1.5 * _LARGEST_BIAS).all()
        if not fits or {node.attribute("alpha", 1), node.attribute("beta", 1)} != {1}:
            return False
        stem = reader.proto.input[slot]
        codes = draft.constant(node, f"{stem}_quantized", np.rint(bias / scale).astype(np.int32))
        scales = draft.constant(node, f"{stem}_scale", scale)
        zero_point = draft.constant(node, f"{stem}_zero_point", np.zeros(scale.shape, np.int32))
        draft.annotate(codes, scales)
        axis = {"axis": 0} if scale.ndim else {}
        restored = draft.compute(node, "DequantizeLinear", [codes, scales, zero_point], f"{stem}_dequantized", **axis)
        draft.released += draft.graph.set_input(node, slot, restored)
        return True

    def _keep_bias_apart(self, layer: Node, reader: Node, slot: int) -> None:
        """ONNX Runtime computes a Gemm with a float bias in floats, and makes one of a MatMul and the Add after it."""
        draft, node = self._draft, self._draft.nodes[reader]
        bias = node.inputs[slot]
        assert bias is not None
        if layer.is_op("Gemm"):
            if (beta := node.attribute("beta", 1)) != 1:
                factor = draft.constant(node, f"{bias.name}_beta", np.array(beta, np.float32))
                bias = draft.compute(node, "Mul", [bias, factor], f"{bias.name}_scaled")
            draft.finish_with(node, [("Add", [bias], {})] if beta else [])
            draft.released += [*draft.graph.set_input(node, 2, None), bias]
            draft.graph.set_attributes(node, [], remove=["beta"])
        elif layer.is_op("MatMul") and len(self._calibration.shapes[reader.reads[slot]].dims or ()) <= 2:
            self._add_barrier(node, 1 - slot)

    def round_activations(self) -> None:
        """Call this before the nodes are given their weights."""
        readers: dict[Value, list[Node]] = {}
        for node, values in self._placement.readers.items():
            for value in values:
                readers.setdefault(value, []).append(self._draft.nodes[node])
        for_all = set(self._placement.rounded_for_all)
        for value in self._placement.tensors:
            self._round(value, None if value in for_all else readers[value])
        for source, slot in self._placement.barriers.items():
            self._add_barrier(self._draft.nodes[source], slot)

    def _add_barrier(self, node: Node, slot: int) -> None:
        """Pass an input through a Sum of itself alone. Runtimes remove Identity, and would see their pattern again."""
        value = node.inputs[slot]
        assert value is not None
        self._draft.graph.set_input(node, slot, self._draft.compute(node, "Sum", [value], f"{value.name}_float"))

    def _parameter(self, value: Value, before: Node, kind: str, array: Array) -> Value:
        """Return a constant with a tensor's parameter: the one that its annotation names, if that will do."""
        given = parameters_of(value).get(kind)
        if given is not None and given.constant is not None:
            found = self._draft.doc.array(given.constant)
            if found.dtype == array.dtype and np.array_equal(found, array):
                return given
        return self._draft.constant(before, f"{value.name}_{kind}", array)

    def _round(self, source: Value, readers: list[Node] | None) -> None:
        """Round a tensor for some readers, or for all. It keeps its name; a graph's output has it once rounded."""
        draft, value, name, parameters = self._draft, self._draft.values[source], source.name, self._parameters(source)
        producer = value.producer if readers is None and (value.output_of or not value.consumers) else None
        before = producer or draft.first_reader(source)
        scale = self._parameter(value, before, "scale", parameters.scale)
        zero_point = self._parameter(value, before, "zero_point", parameters.zero_point)
        both, axis = [scale, zero_point], {} if parameters.axis is None else {"axis": parameters.axis}
        if producer:
            draft.finish_with(producer, [("QuantizeLinear", both, axis), ("DequantizeLinear", both, axis)])
            assert value.producer is not None
            codes = value.producer.reads[0]
        else:
            readers = list(value.consumers) if readers is None else readers
            codes = draft.compute(before, "QuantizeLinear", [value, *both], f"{name}_quantized", **axis)
            restored = draft.compute(before, "DequantizeLinear", [codes, *both], f"{name}_dequantized", **axis)
            for node in readers:
                draft.graph.set_inputs(node, [restored if read is value else read for read in node.inputs])
        draft.annotate(codes, scale, zero_point)
