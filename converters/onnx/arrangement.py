"""Where PzkM arranges a graph otherwise than ONNX: tensors by id, types on the tensors, and the 2021 fields."""

from __future__ import annotations

from pzkm._core import elements
from pzkm._format.contents import now, runtime_ids
from pzkm.schema import records
from pzkm.schema.records import DataLayout, DataType, TensorType

_DYNAMIC, _UNDEFINED, _ND = TensorType.DYNAMIC, DataType.UNDEFINED, DataLayout.ND


class Scope(dict[bytes | None, records.Connect]):
    """A graph's tensors. Looking up a name gives its connection, and makes the tensor if it is new."""

    def __init__(self) -> None:
        self.tensors: list[records.Tensor] = []

    def __missing__(self, name: bytes | None) -> records.Connect:
        id = len(self.tensors)
        text = None if name is None else name.decode("utf-8", "surrogateescape")
        self.tensors.append(records.Tensor(id, text, _DYNAMIC, _UNDEFINED, _ND))
        connect = self[name] = records.Connect(None, False, id)
        return connect

    def define(self, constant: records.Tensor) -> int:
        """Add a constant. One whose name another has taken gets an id that no layer refers to."""
        name = None if constant.name is None else constant.name.encode("utf-8", "surrogateescape")
        constant.id = self[name].tensor_id
        if self.tensors[constant.id].tesor_type == TensorType.CONST:
            constant.id = len(self.tensors)
            self.tensors.append(constant)
        self.tensors[constant.id] = constant
        return constant.id


def _same_shape(one: records.TensorShape | None, other: records.TensorShape | None) -> bool:
    if one is None or other is None or one is other:
        return one is other
    return not (one.dim or other.dim or one.unknown or other.unknown) and one.dims == other.dims


def move_types_to_tensors(graph: records.Graph) -> None:
    """Give each tensor its declared type, and drop the declarations that then say no more."""
    for value in (*graph.input, *graph.output, *graph.value_info):
        declared = value.type.tensor_type if value.type else None
        element = elements.BY_ONNX.get(declared.elem_type or 0) if declared else None
        if value.type is None or declared is None or element is None:
            continue
        tensor = graph.tensor_buffer[value.tensor_id]
        if tensor.tesor_type == TensorType.DYNAMIC and tensor.data_type == DataType.UNDEFINED:
            tensor.data_type, tensor.shape = element.pzkm, declared.shape
        plain = value.type.denotation is None and not value.type.unknown and not declared.unknown
        if plain and tensor.data_type == element.pzkm and _same_shape(tensor.shape, declared.shape):
            value.type = None


def fill_2021_fields(model: records.PModel) -> None:
    """Move the main graph to where programs for the 2021 layout look, and say whose model it is."""
    graph = model.graph = model.graph or records.Graph()
    model.model_runtime_input_id, model.model_runtime_output_id = runtime_ids(graph)
    model.tensor_buffer, graph.tensor_buffer = graph.tensor_buffer, ()
    model.layer_buffer, graph.layer_buffer = graph.layer_buffer, ()
    model.model_name, graph.name = graph.name or "", "" if graph.name == "" else None
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    model.author = metadata.get("model_author") or metadata.get("author") or model.producer_name or ""
    model.version = metadata.get("version") or str(model.model_version or 0)
    model.create_time = now()
