"""From an ONNX skeleton to PzkM records."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pzkm._core import elements
from pzkm._core.blobs import SMALL, in_memory
from pzkm._core.errors import errors_in_file
from pzkm._core.parallel import collector_paused
from pzkm._format.contents import Contents, describe_weights, shape_of
from pzkm.converters.onnx import varints
from pzkm.converters.onnx.arrangement import Scope as Scope
from pzkm.converters.onnx.arrangement import fill_2021_fields, move_types_to_tensors
from pzkm.converters.onnx.messages import MESSAGES, MIRRORED, split_usual_node, to_text
from pzkm.converters.onnx.protobuf import Values, check_depth, signed
from pzkm.converters.onnx.skeleton import Skeleton
from pzkm.schema import records
from pzkm.schema.records import DataLayout, DataType, Encoding, TensorType

R = TypeVar("R")

_NODE_FIELDS = {"input", "output", "name", "type", "attribute"}
_SMALL_TENSOR_FIELDS = {"dims", "onnx_data_type", "name", "raw_data"}
_read_node = MESSAGES[records.Layer].read


class _Texts(dict[bytes | None, str | None]):
    """Decodes each distinct text once."""

    def __missing__(self, data: bytes | None) -> str | None:
        text = self[data] = None if data is None else to_text(data)
        return text


def _as_signed(values: array[int]) -> array[int]:
    numbers = array("q")
    numbers.frombytes(memoryview(values).cast("B"))
    return numbers


class Importer:
    """Without `read_weights` the result is for looking at, not for saving: no data file need exist."""

    def __init__(self, skeleton: Skeleton, read_weights: bool) -> None:
        self.contents = Contents(records.PModel(), skeleton.path)
        #: Whether the protobuf form has proved to be other than the canonical one.
        self.rearranged = skeleton.rearranged
        self._skeleton, self._store = skeleton, skeleton.store
        self._read_weights = read_weights
        self._depth = -1
        self._op_types = _Texts()
        self._known: dict[tuple[type, bytes], tuple[Any, int]] = {}
        self._attribute_sets: dict[tuple[bytes, ...], tuple[records.Attributes, int]] = {}
        #: By the end of a node: its type and attributes, and the depth at which they were read.
        self._operations: dict[bytes, tuple[str | None, records.Attributes | None, int]] = {}
        self._shapes: dict[tuple[int, ...], records.TensorShape] = {}
        self._special: dict[type, Callable[[Values], Any]] = {
            records.Function: self._function,
            records.Graph: self._graph,
            records.Tensor: self._tensor,
            records.TensorShape: self._shape,
        }

    def run(self) -> Contents:
        with errors_in_file(self._skeleton.path), collector_paused():
            model = self.record(records.PModel, self._skeleton.data)
        fill_2021_fields(model)
        self.contents.model, self.contents.files = model, self._store.files
        return self.contents

    def record(self, kind: type[R], data: bytes, make: Callable[[Values], R] | None = None) -> R:
        # What was read at one depth is reused at that depth alone, so that the limit holds everywhere.
        reusable = kind in (records.AttrMeta, records.Type, records.Entry)
        known = self._known.get((kind, data)) if reusable else None
        if known is not None and known[1] >= self._depth:
            return known[0]  # type: ignore[no-any-return]
        self._depth += 1
        check_depth(self._depth)
        values = MESSAGES[kind].read(data)
        make = make or self._special.get(kind)
        record = make(values) if make else self._fill(kind(), values)
        self._depth -= 1
        if reusable:
            self._known[kind, data] = record, self._depth
        return record

    def _fill(self, record: R, values: Values) -> R:
        """Set the fields of `record` that mirror one in `values`."""
        fields = MIRRORED[type(record)]
        for name, value in values.items():
            field = fields.get(name)
            if field is None:
                self.rearranged |= name == "rearranged"
                if name == "unknown" and not isinstance(record, records.Weights):
                    setattr(record, name, value)
                continue
            if name in varints.FIELD_CODES:
                value = varints.narrowed(value, name, field.code)
            elif field.type in ("float", "double"):
                value = b"".join(value) if isinstance(value, list) else value
            elif field.vector and field.type == "long":
                value = _as_signed(value) if isinstance(value, array) else list(map(signed, value))
            elif field.vector and field.type == "string":
                value = list(map(_Texts().__getitem__, value))
            elif field.vector:
                value = [self._element(field, item) for item in value]
            else:
                value = self._element(field, value)
            setattr(record, name, value)
        return record

    def _element(self, field: records.Field, value: Any) -> Any:
        if field.type == "string":
            return to_text(value)
        if field.type == "table":
            return self.record(records.TABLES[field.target], value)
        return signed(value, 64 if field.type == "long" else 32)

    def _shape(self, values: Values) -> records.TensorShape:
        shape = self._fill(records.TensorShape(), values)
        return shape_of(shape.dim, shape.unknown)

    def _constant_shape(self, values: Values) -> records.TensorShape:
        dims = tuple(values.get("dims", ()))
        if dims not in self._shapes:
            self._shapes[dims] = shape_of(list(map(signed, dims)))
        return self._shapes[dims]

    def _small_tensor(self, values: Values, element: elements.Element) -> records.Tensor:
        """The short way for the many constants that have a little `raw_data` and no rare field."""
        name = to_text(values["name"]) if "name" in values else None
        weights = records.Weights(element.nbytes(1), elements.count(values.get("dims", ())) or 0, values["raw_data"])
        shape = self._constant_shape(values)
        return records.Tensor(0, name, TensorType.CONST, element.pzkm, DataLayout.ND, shape, weights)

    def _tensor(self, values: Values) -> records.Tensor:
        element = elements.BY_ONNX.get(values.get("onnx_data_type", 0))
        is_small = "raw_data" in values and 0 < len(values["raw_data"]) < SMALL
        if element and is_small and _SMALL_TENSOR_FIELDS.issuperset(values):
            return self._small_tensor(values, element)
        reference = self._store.resolve(values)
        code = signed(values.get("onnx_data_type", 0), 32)
        element = elements.BY_ONNX.get(code)
        blob, encoding = None, Encoding.NONE
        if reference is not None:
            blob, encoding = reference.blob, reference.encoding
            if self._read_weights and isinstance(blob, varints.Decoded) and not blob.is_lossless:
                values[blob.element.field] = bytes(blob.wire.read())
                blob, encoding = None, Encoding.NONE
        elif "raw_data" in values:
            blob, encoding = in_memory(values["raw_data"]), Encoding.RAW_DATA
        elif element and element.bits not in (0, 6) and (data := values.get(element.field)):
            if element.field in varints.FIELD_CODES:
                data = varints.narrowed(data, element.field, element.code)
            if data is not None:
                del values[element.field]
                blob, encoding = in_memory(data), Encoding.TYPED

        tensor = self._fill(records.Tensor(data_layout=DataLayout.ND, shape=self._constant_shape(values)), values)
        tensor.data_type = element.pzkm if element else DataType.UNDEFINED
        if element:
            tensor.onnx_data_type = None
        tensor.weights = self._fill(records.Weights(encoding=encoding), values)
        if blob is not None:
            self.contents.store(tensor.weights, blob, inline=self._read_weights or reference is None)
        describe_weights(tensor)
        return tensor

    def _sparse_initializer(self, data: bytes) -> records.Tensor:
        sparse = self.record(records.SparseTensor, data)
        tensor = records.Tensor(data_type=DataType.UNDEFINED, data_layout=DataLayout.ND, sparse=sparse)
        tensor.shape = shape_of(sparse.dims)
        if sparse.values is not None:
            tensor.name, sparse.values.name, tensor.data_type = (
                sparse.values.name,
                None,
                sparse.values.data_type,
            )
        return tensor

    def layer(self, id: int, node: bytes, scope: Scope) -> records.Layer:
        """Nodes are most of a graph, so one that differs from an earlier only in names takes a short way."""
        fields = split_usual_node(node)
        if fields is None or (operation := self._operations.get(fields[3])) is None or operation[2] < self._depth:
            values = _read_node(node)
            layer = self._any_layer(id, values, scope)
            if fields and _NODE_FIELDS.issuperset(values):
                self._operations[fields[3]] = layer.type, layer.attrs, self._depth
            return layer
        inputs, outputs, name, _ = fields
        return records.Layer(
            id,
            None if name is None else name.decode("utf-8", "surrogateescape"),
            operation[0],
            (scope[inputs[0]],) if len(inputs) == 1 else tuple(map(scope.__getitem__, inputs)),
            (scope[outputs[0]],) if len(outputs) == 1 else tuple(map(scope.__getitem__, outputs)),
            operation[1],
        )

    def _any_layer(self, id: int, values: Values, scope: Scope) -> records.Layer:
        get, connect = values.get, scope.__getitem__
        name, op_type = get("name"), get("type")
        layer = records.Layer(
            id,
            None if name is None else to_text(name),
            self._op_types[op_type],
            tuple(map(connect, get("input", ()))),
            tuple(map(connect, get("output", ()))),
            self._attributes(tuple(values["attribute"])) if "attribute" in values else None,
        )
        if not _NODE_FIELDS.issuperset(values):
            self._fill(layer, {key: values[key] for key in values if key not in _NODE_FIELDS})
        return layer

    def _layers(self, nodes: Sequence[bytes], scope: Scope) -> list[records.Layer]:
        self._depth += 1
        if nodes:
            check_depth(self._depth)
        layers = [self.layer(id, node, scope) for id, node in enumerate(nodes)]
        self._depth -= 1
        return layers

    def _attributes(self, key: tuple[bytes, ...]) -> records.Attributes:
        known = self._attribute_sets.get(key)
        if known is None or known[1] < self._depth:
            attributes = records.Attributes(buffer=[self.record(records.AttrMeta, data) for data in key])
            known = self._attribute_sets[key] = attributes, self._depth
        return known[0]

    def _declarations(self, items: Sequence[bytes], scope: Scope) -> list[records.ValueInfo]:
        def make(values: Values) -> records.ValueInfo:
            id = scope[values.get("name")].tensor_id
            return self._fill(records.ValueInfo(id, untyped="type" not in values), values)

        return [self.record(records.ValueInfo, data, make) for data in items]

    def _graph(self, values: Values) -> records.Graph:
        scope = Scope()
        graph = records.Graph(tensor_buffer=scope.tensors)
        graph.input = self._declarations(values.pop("input", ()), scope)
        graph.initializer = [scope.define(self.record(records.Tensor, t)) for t in values.get("initializer", ())]
        sparse = values.get("sparse_initializer", ())
        graph.sparse_initializer = [scope.define(self._sparse_initializer(data)) for data in sparse]
        graph.layer_buffer = self._layers(values.get("node", ()), scope)
        graph.output = self._declarations(values.pop("output", ()), scope)
        graph.value_info = self._declarations(values.pop("value_info", ()), scope)
        move_types_to_tensors(graph)
        return self._fill(graph, values)

    def _function(self, values: Values) -> records.Function:
        scope = Scope()

        def ports(field: str) -> list[records.ValueInfo]:
            return [records.ValueInfo(scope[name].tensor_id, untyped=True) for name in values.get(field, ())]

        body = records.Graph(tensor_buffer=scope.tensors, input=ports("input"))
        body.layer_buffer = self._layers(values.get("node", ()), scope)
        body.output = ports("output")
        body.value_info = self._declarations(values.get("value_info", ()), scope)
        move_types_to_tensors(body)
        return self._fill(records.Function(body=body), values)
