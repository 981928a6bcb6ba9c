"""Graphs, layers and tensors, as views of a model's records."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pzkm._core import elements
from pzkm._core.arrays import Array
from pzkm._core.errors import file_error, printable, quoted
from pzkm._format import attributes2021, describe
from pzkm._format.contents import subgraphs
from pzkm._model.collections import Listing, Lookup
from pzkm._model.storage import Storage
from pzkm.schema import records

# The field that holds an attribute's value, by its `AttributeType`.
_VALUE_FIELDS = dict(
    enumerate(
        ("f", "i", "s", "t", "g", "floats", "ints", "strings", "tensors", "graphs"),
        start=records.AttributeType.FLOAT,
    )
) | dict(enumerate(("sparse_tensor", "sparse_tensors", "tp", "type_protos"), start=records.AttributeType.SPARSE_TENSOR))


def entries(items: Sequence[records.Entry]) -> dict[str, str]:
    return {entry.key or "": entry.value or "" for entry in items}


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (quantized - zero_point), with one pair for each index of `axis` if that is set."""

    __module__ = "pzkm"
    scale: Array
    zero_point: Array | None
    axis: int | None


class Tensor:
    """A named value of a graph: an input, a weight or a layer's result."""

    __module__ = "pzkm"

    def __init__(self, graph: Graph, record: records.Tensor) -> None:
        self._graph, self._record = graph, record
        self.name: str = record.name or ""

    @property
    def is_constant(self) -> bool:
        """Whether it is a weight, so that `numpy` gives its values."""
        return self._record.weights is not None or self._record.sparse is not None

    def _type(self) -> tuple[str | None, describe.Shape]:
        known = self._record.data_type in elements.BY_PZKM
        return describe.type_of(self._record, None if known else self._graph._declared.get(self._record.id))

    @property
    def type(self) -> str:
        """Its type as text, such as "float32[batch,3]", "sequence<int64>" or "?"."""
        return describe.type_text(*self._type())

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """Its element type; None if the model does not say, or if it is a sequence, map or optional."""
        element = elements.BY_PZKM.get(self._record.data_type)
        return element.dtype() if element else None

    @property
    def shape(self) -> tuple[int | str | None, ...] | None:
        """A number, a symbol or None for each axis; None if the rank is not known."""
        return self._type()[1]

    @property
    def producer(self) -> Layer | None:
        return self._graph._wiring.producers.get(self)

    @property
    def consumers(self) -> tuple[Layer, ...]:
        """The layers that read it, those inside subgraphs too."""
        return tuple(self._graph._wiring.consumers.get(self, ()))

    @property
    def quantization(self) -> Quantization | None:
        names = self._graph._annotations.get(self.name, {})
        scale, zero_point, axis = (
            self._graph._parameter(names[key]) if key in names else None
            for key in ("SCALE_TENSOR", "ZERO_POINT_TENSOR", "AXIS_TENSOR")
        )
        if axis is not None and (axis.size != 1 or axis.dtype.kind not in "iu"):
            raise file_error(self._graph._path, f"the quantization axis of {quoted(self.name)} is not one integer")
        return None if scale is None else Quantization(scale, zero_point, None if axis is None else axis.item())

    def numpy(self) -> Array:
        """Return a weight's values, read-only."""
        return self._graph._storage.array(self._record, f"tensor {quoted(self.name)}")

    def __repr__(self) -> str:
        return f"<pzkm.Tensor {quoted(self.name)} {printable(self.type)}{' constant' * self.is_constant}>"


class Layer:
    """One operation: an ONNX node, or in a 2021 file an Arm NN layer."""

    __module__ = "pzkm"

    def __init__(self, graph: Graph, record: records.Layer) -> None:
        self._graph, self._record = graph, record
        self.name: str = record.name or ""
        self.type: str = record.type or ""
        self.domain: str = record.domain or ""
        self.doc_string: str = record.doc_string or ""
        self._subgraphs: dict[records.Graph, Graph] = {}

    @property
    def inputs(self) -> tuple[Tensor | None, ...]:
        """In the operator's order; an omitted optional one is None."""
        return tuple(self._graph._connected(connect.tensor_id) for connect in self._record.input_id)

    @property
    def outputs(self) -> tuple[Tensor | None, ...]:
        """In the operator's order; an omitted optional one is None."""
        return tuple(self._graph._connected(connect.tensor_id) for connect in self._record.output_id)

    @property
    def metadata(self) -> dict[str, str]:
        return entries(self._record.metadata_props)

    @property
    def attributes(self) -> Mapping[str, Any]:
        """Numbers, strings, arrays, `Graph`s, types as text, and lists of these. Unset 2021 ones are left out."""
        old = self._graph._storage.is_2021
        decode = attributes2021.decode if old else self._decode
        makers = {item.key or "": partial(decode, item) for item in self._attributes() if item.buffer or not old}
        return _Attributes(self._graph._path, "attribute", lambda: {**makers})

    def _attributes(self) -> Sequence[records.AttrMeta]:
        return self._record.attrs.buffer if self._record.attrs else ()

    def _subgraph(self, record: records.Graph) -> Graph:
        if record not in self._subgraphs:
            self._subgraphs[record] = Graph(self._graph._storage, record, self._graph)
        return self._subgraphs[record]

    def _decode(self, attribute: records.AttrMeta) -> Any:
        def plain(item: Any) -> Any:
            if isinstance(item, records.Tensor | records.SparseTensor):
                return self._graph._storage.array(item, f"attribute {quoted(attribute.key)} of {self!r}")
            if isinstance(item, records.Type):
                return describe.type_text(*describe.declared_type(item))
            return self._subgraph(item) if isinstance(item, records.Graph) else item

        present = (name for name in _VALUE_FIELDS.values() if getattr(attribute, name) not in (None, (), [], b""))
        field = _VALUE_FIELDS.get(attribute.type or 0) or next(present, None)
        value = field and getattr(attribute, field)
        if field in ("f", "floats"):
            numbers = [number for (number,) in struct.iter_unpack("<f", value or b"")]
            return numbers if field == "floats" else numbers[0] if numbers else 0.0
        if value is None:  # some writers leave out a value that is protobuf's default
            return {"i": 0, "s": ""}.get(field or "")
        return [plain(item) for item in value] if isinstance(value, list | tuple | array) else plain(value)

    def __repr__(self) -> str:
        return f"<pzkm.Layer {quoted(self.name)} {printable(self.type)}>"


class _Attributes(Lookup[Any]):
    def __repr__(self) -> str:
        return repr(dict(self))


class _Wiring(NamedTuple):
    producers: dict[Tensor, Layer]
    consumers: dict[Tensor, dict[Layer, None]]


class Graph:
    """A model's main graph, or a branch or loop body in an attribute.

    `inputs`, `outputs`, `layers` and `tensors` are sequences that also take a name for an index.
    """

    __module__ = "pzkm"

    def __init__(self, storage: Storage, record: records.Graph | None, parent: Graph | None) -> None:
        self._storage, self._path, self._parent = storage, storage.path, parent
        self._lists: records.Graph | records.PModel = record or storage.model
        self._rest = record or storage.model.graph or records.Graph()

    @property
    def name(self) -> str:
        return (self._rest.name if self._parent else self._storage.model.model_name) or ""

    @cached_property
    def tensors(self) -> Listing[Tensor]:
        items = self._lists.tensor_buffer
        search = (lambda name: None) if self._parent else self._storage.search
        return Listing(
            self._path, "tensor", len(items), lambda id: Tensor(self, self._storage.record(items, id)), search
        )

    @cached_property
    def layers(self) -> Listing[Layer]:
        items = self._lists.layer_buffer
        return Listing(self._path, "layer", len(items), lambda id: Layer(self, self._storage.record(items, id)))

    @cached_property
    def inputs(self) -> Listing[Tensor]:
        """What a caller must feed. A weight that callers may override is not listed."""
        main = self._storage.model
        ids = [value.tensor_id for value in self._rest.input] if self._parent else main.model_runtime_input_id
        return Listing(self._path, "input", len(ids), lambda position: self._tensor(ids[position]))

    @cached_property
    def outputs(self) -> Listing[Tensor]:
        main = self._storage.model
        ids = [value.tensor_id for value in self._rest.output] if self._parent else main.model_runtime_output_id
        return Listing(self._path, "output", len(ids), lambda position: self._tensor(ids[position]))

    @cached_property
    def weights(self) -> Mapping[str, Array]:
        """The initializers as read-only arrays, which stay valid after the model is closed.

        They are views of the file, unless they are compressed, packed, sparse or strings.
        """

        def makers() -> dict[str, Callable[[], Array]]:
            ids = (*self._rest.initializer, *self._rest.sparse_initializer)
            tensors = self.tensors if self._storage.is_2021 else map(self._tensor, ids)
            found: dict[str, Callable[[], Array]] = {}
            for tensor in tensors:
                if tensor.is_constant:
                    found.setdefault(tensor.name, tensor.numpy)
            return found

        def find(name: str) -> Callable[[], Array] | None:
            named = (self.tensors[id] for id in self.tensors._find(name))
            return next((tensor.numpy for tensor in named if tensor.is_constant), None)

        return Lookup(self._path, "weight", makers, find)

    def _tensor(self, id: int) -> Tensor:
        """Return the tensor that an id stands for, which may belong to an enclosing graph."""
        if id >= len(self.tensors):
            raise file_error(self._path, f"the file is damaged: it refers to tensor id {id}, which does not exist")
        tensor = self.tensors[id]
        if self._parent and tensor.name and id not in self._defined:
            outer: Graph | None = self._parent
            while outer:
                if (ids := outer.tensors._find(tensor.name)) and (not outer._parent or ids[0] in outer._defined):
                    return outer.tensors[ids[0]]
                outer = outer._parent
        return tensor

    def _connected(self, id: int) -> Tensor | None:
        tensor = self._tensor(id)
        return tensor if tensor.name or self._storage.is_2021 else None

    @cached_property
    def _defined(self) -> set[int]:
        made = (connect.tensor_id for layer in self._lists.layer_buffer for connect in layer.output_id)
        given = (value.tensor_id for value in self._rest.input)
        return {*made, *given, *self._rest.initializer, *self._rest.sparse_initializer}

    @cached_property
    def _wiring(self) -> _Wiring:
        wiring = _Wiring({}, {})
        graphs = [self]
        for graph in graphs:
            for layer in graph.layers:
                for tensor in filter(None, layer.outputs):
                    wiring.producers.setdefault(tensor, layer)
                for tensor in filter(None, layer.inputs):
                    wiring.consumers.setdefault(tensor, {})[layer] = None
                graphs += [layer._subgraph(inner) for item in layer._attributes() for inner in subgraphs(item)]
        return wiring

    @cached_property
    def _declared(self) -> dict[int, records.Type]:
        values = (*self._rest.value_info, *self._rest.output, *self._rest.input)
        return {value.tensor_id: value.type for value in values if value.type}

    @cached_property
    def _annotations(self) -> dict[str | None, dict[str, str]]:
        found = self._rest.quantization_annotation
        return {item.tensor_name: entries(item.quant_parameter_tensor_names) for item in found}

    def _parameter(self, name: str) -> Array:
        return self._parent._parameter(name) if self._parent and name not in self.weights else self.weights[name]

    def __repr__(self) -> str:
        return f"<pzkm.Graph {quoted(self.name)}: {len(self.layers):,} layers>"
