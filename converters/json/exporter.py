"""From PzkM records to JSON, under the schema's names (docs/json.md)."""

from __future__ import annotations

import base64
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TextIO

from pzkm._core import elements, progress
from pzkm._core.atomic import replacing
from pzkm._core.blobs import SMALL, in_memory
from pzkm._core.errors import StrPath, errors_in_file
from pzkm._core.parallel import collector_paused
from pzkm._format import attributes2021, describe, header
from pzkm._format.contents import Contents, dims_of, expected_bytes
from pzkm.converters.json import values as json_values
from pzkm.converters.json.layout import Layout
from pzkm.schema import records
from pzkm.schema.records import Encoding

Json = dict[str, Any]

#: The element type of each field that the records hold as bytes.
NUMBER_FIELDS = {
    name: elements.BY_NAME[element]
    for name, element in {
        **dict.fromkeys(("f", "floats", "float_data"), "float32"),
        "double_data": "float64",
        "int32_data": "int32",
        "int64_data": "int64",
        "uint64_data": "uint64",
    }.items()
}
_LAYOUT = ("segment", "segments", "packed", "transposes", "members")
#: For each table, the fields that a dump holds. The others follow from them, or belong to the file's layout.
DUMPED = {
    kind: {f.name: f for f in fields if not f.derived and f.name not in _LAYOUT}
    for kind, fields in records.FIELDS.items()
}
_ALWAYS = {"id", "tensor_id", "tesor_type", "data_type", "data_layout", "encoding", *records.time.__slots__}
# A name is repeated beside each use of its id, unless that could multiply the size of the dump.
_LONGEST_LABEL = 512


def _base64(data: bytes) -> Json:
    return {"base64": base64.b64encode(data).decode()}


def text_json(text: str) -> str | Json:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return _base64(text.encode("utf-8", "surrogateescape"))
    return text


def _converter(field: records.Field, table: Callable[[Any], Json]) -> Callable[[Any], Any]:
    if element := NUMBER_FIELDS.get(field.name):
        return lambda data: (json_values.to_list(data, element, len(data) * 8 // element.bits) or [None])[
            slice(None) if field.vector else 0
        ]
    if field.vector and field.type == "ubyte":
        return _base64
    names = dict(enumerate(records.ENUMS.get(field.target, ())))
    one: Callable[[Any], Any] = {"string": text_json, "table": table}.get(field.type) or (lambda n: names.get(n, n))
    return (lambda items: list(map(one, items))) if field.vector else one


class _Exporter:
    def __init__(self, contents: Contents, weights: bool) -> None:
        self._contents, self._with_weights = contents, weights
        self._special: dict[type, Callable[[Any], Json]] = {
            records.AttrMeta: self._attribute,
            records.Graph: lambda graph: self._graph(graph, graph.tensor_buffer),
            records.Tensor: self._tensor,
            records.TensorShape: self._shape,
        }
        self._plans = {
            kind: [(f.name, f.vector, f.default, _converter(f, self._table)) for f in fields.values()]
            for kind, fields in DUMPED.items()
        }

    def _table(self, record: Any) -> Json:
        return self._special.get(type(record), self._fields)(record)

    def _fields(self, record: Any, **own: Callable[[Any], Any] | None) -> Json:
        """Return the fields that are set. `own` gives another converter for a field, or None to omit it."""
        found = {}
        for name, vector, default, convert in self._plans[type(record)]:
            value = getattr(record, name)
            if (value if vector else (value != default or name in _ALWAYS)) and (use := own.get(name, convert)):
                found[name] = use(value)
        return found

    def _shape(self, shape: records.TensorShape) -> Json:
        def axis(dim: records.Dimension) -> Any:
            fields = self._fields(dim)
            if len(fields) == 1 and (dim.dim_value is not None or isinstance(fields.get("dim_param"), str)):
                return fields.popitem()[1]
            return fields or None

        return {"dims": [axis(dim) for dim in shape.dim] or list(shape.dims)} | self._fields(shape, dims=None, dim=None)

    def _attribute(self, attribute: records.AttrMeta) -> Json:
        if not self._contents.is_2021:
            return self._fields(attribute)
        value = attributes2021.decode(attribute)
        items = [
            json_values.strict(v) if isinstance(v, float) else v
            for v in (value if isinstance(value, list) else [value])
        ]
        return {"key": text_json(attribute.key or ""), "value": items if isinstance(value, list) else items[0]}

    def _tensor(self, tensor: records.Tensor) -> Json:
        return self._fields(tensor, weights=lambda weights: self._weights(tensor, weights))

    def _weights(self, tensor: records.Tensor, weights: records.Weights) -> Json:
        blob = in_memory(b"") if weights.encoding == Encoding.NONE else self._contents.blob(weights)
        typed = [name for name in ("string_data", *NUMBER_FIELDS) if getattr(weights, name, None)]
        size = blob.size + describe.typed_bytes(weights)
        inline = weights.segment is None and size < SMALL
        if not (inline or self._with_weights):
            summary = {"ele_num": elements.count(dims_of(tensor.shape)), "omitted_bytes": size}
            return self._fields(weights, buffer=None, **dict.fromkeys(typed)) | summary
        found = self._fields(weights, buffer=None)
        if weights.encoding != Encoding.NONE:
            element, count = elements.BY_PZKM.get(tensor.data_type), elements.count(dims_of(tensor.shape))
            values = json_values.to_list(weights.buffer, element, count or 0) if inline and element else None
            if blob.size != expected_bytes(tensor):
                found["byte_length"], values = blob.size, None
            found |= {"base64": blob} if values is None else {"values": values}
        return found

    def _graph(self, graph: records.Graph | records.PModel, tensors: Sequence[records.Tensor]) -> Json:
        def labelled(record: records.Connect | records.ValueInfo) -> Json:
            name = tensors[record.tensor_id].name
            label = {"tensor": text_json(name)} if name is not None and len(name) <= _LONGEST_LABEL else {}
            return {"tensor_id": record.tensor_id} | label | self._fields(record)

        known: dict[records.Connect, Json] = {}

        def connects(items: Sequence[records.Connect]) -> list[Json]:
            return [known.get(item) or known.setdefault(item, labelled(item)) for item in items]

        return self._fields(
            graph,
            tensor_buffer=lambda items: map(self._tensor, items),
            layer_buffer=lambda items: (self._fields(i, input_id=connects, output_id=connects) for i in items),
            graph=lambda rest: self._graph(rest, tensors),
            **dict.fromkeys(("input", "output", "value_info"), lambda items: map(labelled, items)),
        )

    def model(self) -> Json:
        model = self._contents.model
        found = self._graph(model, model.tensor_buffer)
        found.pop("format_version", None)
        tail = {"graph": found.pop("graph")} if "graph" in found else {}
        tail |= {name: found.pop(name, []) for name in ("tensor_buffer", "layer_buffer")}
        tail |= {name: found.pop(name) for name in ("functions", "training_info") if name in found}
        counts = {"all_tensor_num": len(model.tensor_buffer), "layer_num": len(model.layer_buffer)}
        return {"format_version": 0 if self._contents.is_2021 else header.MAJOR} | found | counts | tail


def model_json(contents: Contents, *, weights: bool) -> Json:
    """Return the dump, in which long lists are iterators and weights are blobs."""
    with errors_in_file(contents.path), collector_paused():
        for blob in contents.blobs if weights else ():
            blob.check()
        return _Exporter(contents, weights).model()


class Dump(NamedTuple):
    value: Json
    #: The bytes in its blobs.
    size: int
    path: str | None

    @classmethod
    def of(cls, contents: Contents, *, weights: bool) -> Dump:
        size = sum(blob.size for blob in contents.blobs) if weights else 0
        return cls(model_json(contents, weights=weights), size, contents.path)

    def _write(self, write: Callable[[str], object], ascii: bool) -> None:
        with errors_in_file(self.path), collector_paused(), progress.task("Writing", self.size) as advance:
            Layout(write, advance, ascii=ascii).document(self.value)

    def write_file(self, path: StrPath) -> None:
        with replacing(path) as file:
            self._write(lambda text: file.write(text.encode()), ascii=False)

    def write_stream(self, stream: TextIO | None) -> None:
        stream = stream or sys.stdout
        encoding = (getattr(stream, "encoding", None) or "utf-8").lower()
        self._write(stream.write, ascii=not encoding.startswith("utf"))
