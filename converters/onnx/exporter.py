"""From PzkM records to an ONNX skeleton."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from pzkm._core import elements
from pzkm._core.errors import PzkmError, errors_in_file
from pzkm._core.parallel import collector_paused
from pzkm._format.contents import Contents, Dim, dims_of, main_graph
from pzkm.converters.onnx import varints
from pzkm.converters.onnx.lists import write_floats, write_integers, write_messages, write_strings
from pzkm.converters.onnx.messages import MESSAGES, MIRRORED, TENSOR, to_bytes
from pzkm.converters.onnx.protobuf import (
    MAX_MESSAGE,
    Values,
    varint,
)
from pzkm.converters.onnx.skeleton import Reference, Skeleton, Store
from pzkm.converters.onnx.writer import embed, joined
from pzkm.schema import limits, records
from pzkm.schema.records import Encoding

_GRAPH, _NODE = MESSAGES[records.Graph], MESSAGES[records.Layer]
_INPUT, _OUTPUT, _NAME, _TYPE, _ATTRIBUTE = (bytes([number << 3 | 2]) for number in range(1, 6))
_TENSOR_NAME, _RAW_DATA = b"\x42", b"\x4a"
_LENGTHS = [varint(length) for length in range(128)]
_NODE_FIELDS = ("name", "type")
_rare_of_tensor = attrgetter(*MIRRORED[records.Tensor].keys() - {"name"}, "unknown")
_rare_of_weights = attrgetter(*MIRRORED[records.Weights], "segment")
_NOTHING_RARE = _rare_of_tensor(records.Tensor()), _rare_of_weights(records.Weights())


def _delimited(text: str) -> bytes:
    data = text.encode("utf-8", "surrogateescape")
    return (_LENGTHS[len(data)] if len(data) < 128 else varint(len(data))) + data


def _constant_dims(tensor: records.Tensor) -> Sequence[Dim]:
    dims = dims_of(tensor.shape)
    if not all(isinstance(dim, int) for dim in dims):
        raise PzkmError("the file is damaged: a constant has a symbolic shape")
    return dims


class _Exporter:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self.store = Store()
        self._known: dict[object, bytes] = {}
        self._tensor_starts: dict[tuple[records.TensorShape | None, int], bytes] = {}
        # A layer repeats its tensors' names in ONNX, which the reader's bound on sharing does not see.
        length = contents.graph_length
        self._allowance = min(4 * limits.max_expanded(length), MAX_MESSAGE) if length else MAX_MESSAGE
        self._special: dict[type, Callable[[Any], bytes]] = {
            records.Function: self._function,
            records.Graph: self.graph,
            records.Tensor: self._tensor,
            records.TensorShape: self._shape,
        }

    def message(self, record: Any) -> bytes:
        data = self._known.get(record)
        if data is None:
            special = self._special.get(type(record))
            data = special(record) if special else self.write(record, self.values(record))
            if isinstance(record, records.AttrMeta | records.Type | records.TensorShape | records.Entry):
                self._known[record] = data
        return data

    def write(self, record: object, values: Values) -> bytes:
        return self._join(MESSAGES[type(record)].parts(values))

    def _join(self, parts: list[Any]) -> bytes:
        self._check_size(sum(map(len, parts)))
        return b"".join(parts)

    def _check_size(self, size: int) -> None:
        if size > self._allowance:
            raise PzkmError("the graph is refused: written out as ONNX, it would be far too large")

    def values(self, record: Any, skip: Sequence[str] = ()) -> Values:
        """Return the wire values of the fields of `record` that mirror ONNX's."""
        values: Values = {}
        for name, field in MIRRORED[type(record)].items():
            value = getattr(record, name)
            if value is None or (field.vector and not value) or name in skip:
                continue
            if name in varints.FIELD_CODES:
                value = varints.encoded(value, field.code)
            elif name == "floats":
                value = write_floats(field.onnx, value)
            elif name == "ints":
                value = write_integers(field.onnx, value)
            elif name in ("strings", "string_data"):
                value = write_strings(field.onnx, value)
            elif field.type in ("string", "table"):
                convert = to_bytes if field.type == "string" else self.message
                value = [convert(item) for item in value] if field.vector else convert(value)
            values[name] = value
        if getattr(record, "unknown", None):
            values["unknown"] = record.unknown
        return values

    def _shape(self, shape: records.TensorShape) -> bytes:
        values = self.values(shape)
        if not shape.dim:
            values["dim"] = [b"\x08" + varint(size) for size in shape.dims]
        return self.write(shape, values)

    def _small_tensor(self, tensor: records.Tensor) -> bytes | None:
        """The short way for the many constants that have a little `raw_data` and no rare field."""
        weights, element = tensor.weights, elements.BY_PZKM.get(tensor.data_type)
        if not (weights and element and weights.buffer and weights.encoding == Encoding.RAW_DATA):
            return None
        if (_rare_of_tensor(tensor), _rare_of_weights(weights)) != _NOTHING_RARE:
            return None
        start = self._tensor_starts.get((tensor.shape, element.onnx))
        if start is None:
            start = TENSOR.write({"dims": _constant_dims(tensor), "onnx_data_type": element.onnx})
            self._tensor_starts[tensor.shape, element.onnx] = start
        name = b"" if tensor.name is None else _TENSOR_NAME + _delimited(tensor.name)
        return b"".join((start, name, _RAW_DATA, varint(len(weights.buffer)), weights.buffer))

    def _tensor(self, tensor: records.Tensor, name: str | None = None) -> bytes:
        if name is None and (data := self._small_tensor(tensor)):
            return data
        weights = tensor.weights or records.Weights(encoding=Encoding.NONE)
        values = self.values(tensor) | self.values(weights)
        if name is not None:
            values["name"] = to_bytes(name)
        values["dims"] = _constant_dims(tensor)
        if element := elements.BY_PZKM.get(tensor.data_type):
            values["onnx_data_type"] = element.onnx
        if not 0 <= weights.encoding <= Encoding.NONE:
            raise PzkmError(f"a tensor has encoding {weights.encoding}, which this pzkm lacks; upgrade pzkm")
        if weights.encoding != Encoding.NONE:
            blob = self._contents.blob(weights)
            if weights.segment is None and weights.encoding != Encoding.EXTERNAL:
                embed(values, Reference(blob, weights.encoding))
            else:
                self.store.refer(values, blob, weights.encoding)
        return joined(TENSOR.parts(values))

    def _sparse_initializer(self, tensor: records.Tensor) -> bytes:
        sparse = tensor.sparse
        assert sparse is not None
        values = self.values(sparse, skip=["values"])
        if sparse.values is not None:
            values["values"] = self._tensor(sparse.values, tensor.name)
        return self.write(sparse, values)

    def _nodes(self, graph: records.Graph) -> list[bytes]:
        """Write the nodes. They are most of a graph, so their usual fields take a short way."""
        names = [_delimited(tensor.name or "") for tensor in graph.tensor_buffer]
        # A node's type and attributes, which most nodes have in common with others.
        operations: dict[tuple[str | None, records.Attributes | None], bytes] = {}
        nodes, size = [], 0
        for layer in graph.layer_buffer:
            parts: list[bytes] = []
            for connect in layer.input_id:
                parts += _INPUT, names[connect.tensor_id]
            for connect in layer.output_id:
                parts += _OUTPUT, names[connect.tensor_id]
            if layer.name is not None:
                parts += _NAME, _delimited(layer.name)
            if (operation := operations.get((layer.type, layer.attrs))) is None:
                operation = operations[layer.type, layer.attrs] = self._operation(layer)
            parts.append(operation)
            described = layer.domain is not None or layer.overload is not None or layer.doc_string is not None
            if described or layer.metadata_props or layer.device_configurations or layer.unknown:
                parts.append(_NODE.write(self.values(layer, skip=_NODE_FIELDS)))
            nodes.append(node := b"".join(parts) if len(parts) < 64 else self._join(parts))
            size += len(node)
            if size > self._allowance:
                self._check_size(size)
        return nodes

    def _operation(self, layer: records.Layer) -> bytes:
        attributes = [self.message(attribute) for attribute in layer.attrs.buffer] if layer.attrs else []
        op_type = [] if layer.type is None else [_TYPE, _delimited(layer.type)]
        return self._join(op_type + _NODE.parts({"attribute": attributes}))

    def _declarations(self, graph: records.Graph, declared: Sequence[records.ValueInfo]) -> list[bytes]:
        types: dict[tuple[int, records.TensorShape | None], bytes] = {}
        messages, size = [], 0
        for value in declared:
            tensor = graph.tensor_buffer[value.tensor_id]
            values = self.values(value)
            if tensor.name is not None:
                values["name"] = to_bytes(tensor.name)
            if value.type is None and not value.untyped:
                key = tensor.data_type, tensor.shape
                if key not in types:
                    element = elements.BY_PZKM.get(tensor.data_type)
                    dense = records.TensorOf(element.onnx if element else tensor.onnx_data_type, tensor.shape)
                    types[key] = self.message(records.Type(dense))
                values["type"] = types[key]
            messages.append(self.write(value, values))
            self._check_size(size := size + len(messages[-1]))
        return messages

    def graph(self, graph: records.Graph) -> bytes:
        lists = ("input", "output", "value_info")
        values = self.values(graph, skip=lists)
        values |= {field: self._declarations(graph, getattr(graph, field)) for field in lists}
        tensors = graph.tensor_buffer
        initializers = [self._tensor(tensors[id]) for id in graph.initializer]
        values["initializer"] = write_messages(_GRAPH.rules["initializer"].number, initializers)
        values["sparse_initializer"] = [self._sparse_initializer(tensors[id]) for id in graph.sparse_initializer]
        values["node"] = write_messages(_GRAPH.rules["node"].number, self._nodes(graph))
        return self.write(graph, values)

    def _function(self, function: records.Function) -> bytes:
        body = function.body or records.Graph()
        values = self.values(function)
        names = [to_bytes(tensor.name or "") for tensor in body.tensor_buffer]
        for field in ("input", "output"):
            values[field] = [names[port.tensor_id] for port in getattr(body, field)]
        values["node"] = self._nodes(body)
        values["value_info"] = self._declarations(body, body.value_info)
        return self.write(function, values)


def to_skeleton(contents: Contents) -> Skeleton:
    """Return the ONNX form of a model whose references have been checked. 2021 layers are lowered."""
    with errors_in_file(contents.path):
        if contents.is_2021:
            from pzkm.converters.legacy2021 import lower

            return lower(contents)
        exporter = _Exporter(contents)
        with collector_paused():
            values = exporter.values(contents.model, skip=["graph"])
            values["graph"] = exporter.graph(main_graph(contents.model))
            data = exporter.write(contents.model, values)
    exporter.store.files = contents.files
    return Skeleton(data, exporter.store, contents.path)
