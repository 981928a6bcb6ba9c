"""Lowering a whole 2021 graph, layer by layer in running order."""

from __future__ import annotations

import graphlib
from collections import Counter

import onnx
from onnx import helper

from pzkm._core import elements
from pzkm._core.errors import PzkmError, printable, quoted, warn
from pzkm._format import values
from pzkm._format.contents import Contents
from pzkm._format.generation2021 import NoLoweringError
from pzkm.converters.legacy2021.attempt import OPSET, Attempt, LayerResult, Misfit, unpadded
from pzkm.converters.legacy2021.layers import RULES
from pzkm.converters.onnx import protos
from pzkm.converters.onnx.skeleton import Skeleton, Store
from pzkm.schema import records

_MAX_RANK = 32
# These only mark a tensor, so they may lack an input or an output.
_MARKERS = ("InputLayer", "OutputLayer", "ConstantLayer")


def _valid(text: str | None) -> str:
    return (text or "").encode("utf-8", "surrogateescape").decode("utf-8", "replace")


class _Names:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()

    def new(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name


def _drop_unconnected_biases(layer: records.Layer, model: records.PModel) -> bool:
    """The original writer lists every port, and leaves the id of an unconnected one to chance."""
    others = {c.tensor_id for c in (*layer.input_id, *layer.output_id) if c.name != "biases"}
    others.update(model.model_runtime_input_id[:1])
    ports = [c for c in layer.input_id if c.name != "biases" or c.tensor_id not in others]
    dropped, layer.input_id = len(ports) < len(layer.input_id), ports
    return dropped


def _running_order(layers: list[records.Layer]) -> list[records.Layer]:
    producers: dict[int, records.Layer] = {}
    for layer in layers:
        if len(layer.output_id) != 1:
            raise PzkmError(f"layer {quoted(layer.name)} has {len(layer.output_id)} outputs, not one")
        if producers.setdefault(layer.output_id[0].tensor_id, layer) is not layer:
            raise PzkmError(f"layer {quoted(layer.name)} writes a tensor that another layer writes too")
    needs = {layer: [producers[c.tensor_id] for c in layer.input_id if c.tensor_id in producers] for layer in layers}
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise PzkmError(f"layer {quoted(error.args[1][0].name)} is on a cycle") from None


class _Lowering:
    def __init__(self, contents: Contents) -> None:
        self._contents, self._tensors = contents, contents.model.tensor_buffer
        self._names, self._node_names = _Names(), _Names()
        self.names = [self._names.new(_valid(tensor.name) or f"tensor_{tensor.id}") for tensor in self._tensors]
        self.known: dict[int, LayerResult] = {}
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, LayerResult] = {}

    def stated(self, id: int) -> LayerResult:
        tensor, what = self._tensors[id], f"tensor {quoted(self._tensors[id].name)}"
        element, shape = (
            elements.BY_PZKM.get(tensor.data_type),
            tuple(tensor.shape.dims if tensor.shape else ()),
        )
        if element is None or len(shape) > _MAX_RANK or not elements.count(shape):
            raise PzkmError(f"{what} has an unknown element type or an impossible shape")
        array = values.array_of(tensor, values.reader_of(self._contents), what) if tensor.weights else None
        return LayerResult(self.names[id], element.onnx, shape, array, tensor.data_layout)

    def value(self, id: int) -> LayerResult:
        if id not in self.known:
            if self._tensors[id].weights is None:
                raise PzkmError(f"nothing produces tensor {quoted(self._tensors[id].name)}")
            self.known[id] = self.stated(id)
        return self.known[id]

    def _attempt(
        self, layer: records.Layer, output: LayerResult, script: list[int]
    ) -> tuple[Attempt, Misfit | LayerResult]:
        inputs = [self.value(connect.tensor_id) for connect in layer.input_id]
        at = Attempt(layer, inputs, output.shape or None, lambda: self._names.new(output.name), script)
        try:
            result = RULES[layer.type or ""](at)
            if output.shape and unpadded(result.shape) != unpadded(output.shape):
                raise Misfit(f"it gives the shape {list(result.shape)}, but the file states {list(output.shape)}")
            result = at.as_stated(result)
            if result.element != output.element:
                result = at.op("Cast", result, to=output.element)
            if not at.nodes or at.nodes[-1].output[0] != result.name:
                result = at.op("Identity", result)
        except Misfit as misfit:
            return at, misfit
        return at, result

    def add(self, layer: records.Layer) -> list[str]:
        """Lower a layer by the first reading that fits, and return what had to be assumed."""
        id = layer.output_id[0].tensor_id
        output = self.stated(id)
        if id in self.known or output.array is not None:
            raise PzkmError(f"it writes {quoted(output.name)}, which is an input or a constant")
        at, result = self._attempt(layer, output, [])
        first = result
        while isinstance(result, Misfit):
            while at.choices and at.choices[-1][0] + 1 == at.choices[-1][1]:
                at.choices.pop()
            if not at.choices:
                raise PzkmError(str(first))
            *kept, last = (position for position, _ in at.choices)
            at, result = self._attempt(layer, output, [*kept, last + 1])
        at.nodes[-1].output[0] = output.name
        main = max(at.nodes, key=lambda node: node.op_type not in ("Transpose", "Reshape", "Cast"))
        name = _valid(layer.name) or output.name
        for node in at.nodes:
            node.name = self._node_names.new(name if node is main else f"{name}/{node.op_type}")
        self.nodes += at.nodes
        self.constants |= at.constants
        self.known[id] = output._replace(shape=result.shape)
        return at.assumptions

    def restore_names(self) -> None:
        """Give a reshaped or transposed weight the name of the stored one, unless that is in use too."""
        names: dict[str, str] = {}
        for value in list(self.constants.values()):
            if value.origin and value.origin not in self.constants:
                names[value.name] = value.origin
                self.constants[value.origin] = self.constants.pop(value.name)
        for node in self.nodes:
            node.input[:] = [names.get(name, name) for name in node.input]


def lower(contents: Contents) -> Skeleton:
    model, where = contents.model, printable(contents.path or "")
    layers = [x for x in model.layer_buffer if x.type not in _MARKERS or (x.input_id and x.output_id)]
    if unknown := list(dict.fromkeys(quoted(layer.type) for layer in layers if layer.type not in RULES)):
        raise NoLoweringError(f"there is no lowering to ONNX for the 2021 layer type {', '.join(unknown[:10])}")
    for layer in layers:
        if _drop_unconnected_biases(layer, model):
            warn(f"{where}: layer {quoted(layer.name)}: its biases are taken to be unconnected, as their id is taken")
    lowering = _Lowering(contents)
    inputs = {id: lowering.stated(id)._replace(array=None) for id in model.model_runtime_input_id}
    lowering.known |= inputs
    for layer in _running_order(layers):
        label = f"layer {quoted(layer.name)} ({layer.type})"
        try:
            assumptions = lowering.add(layer)
        except PzkmError as error:
            raise PzkmError(f"cannot lower {label}: {error}") from None
        for assumption in assumptions:
            warn(f"{where}: {label}: {assumption}")
    output_ids = list(dict.fromkeys(model.model_runtime_output_id))
    if not output_ids:
        read = {connect.tensor_id for layer in layers for connect in layer.input_id}
        output_ids = [id for layer in layers if (id := layer.output_id[0].tensor_id) not in read]
        warn(f"{where}: the file names no output; taking the results that no layer reads")
    outputs = [lowering.value(id) for id in output_ids]
    lowering.constants |= {value.name: value for value in outputs if value.array is not None}
    lowering.restore_names()

    store = Store()
    ports = ([helper.make_tensor_value_info(*value[:3]) for value in side] for side in (inputs.values(), outputs))
    graph = helper.make_graph(lowering.nodes, _valid(model.model_name) or "model", *ports)  # type: ignore[arg-type]
    graph.initializer.extend(protos.new_tensor(store, name, value.array) for name, value in lowering.constants.items())
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)
    header = {"author": model.author, "version": model.version}
    helper.set_model_props(proto, {key: _valid(text) for key, text in header.items() if text})
    skeleton = protos.to_skeleton(proto, store)
    skeleton.store.files += contents.files
    return skeleton._replace(path=contents.path)
