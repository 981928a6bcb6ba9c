"""From a JSON dump, possibly edited, back to PzkM records (docs/json.md)."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

from pzkm._core import elements
from pzkm._core.blobs import in_memory
from pzkm._core.errors import PzkmError, printable, quoted, suggest, warn_of_file
from pzkm._core.parallel import collector_paused
from pzkm._core.source import Source
from pzkm._format import attributes2021, header
from pzkm._format.contents import (
    Contents,
    describe_weights,
    dims_of,
    expected_bytes,
    main_graph,
    now,
    reference_faults,
    runtime_ids,
    shape_of,
)
from pzkm.converters.json import fields
from pzkm.converters.json.blobs import Lifted
from pzkm.converters.json.exporter import DUMPED, NUMBER_FIELDS
from pzkm.converters.json.fields import Json, members
from pzkm.converters.json.validation import FieldError, each, integer, unknown_field, within
from pzkm.schema import limits, records
from pzkm.schema.records import DataLayout, DataType, Encoding, TensorType

R = TypeVar("R")
Reader = Callable[[Any], Any]

_DUMP_KEYS = {"format_version", "tensor_buffer", "layer_buffer"}
_DERIVED = {kind: {field.name for field in all if field.derived} for kind, all in records.FIELDS.items()}


class _Tensors:
    """A graph's tensors, by the ids that the JSON gives them, which after an edit need not be positions."""

    def __init__(self, tensors: Sequence[records.Tensor]) -> None:
        self.all = tensors
        self._positions: dict[int, int] = {}
        for position, tensor in enumerate(tensors):
            if tensor.id >= 0 and self._positions.setdefault(tensor.id, position) != position:
                raise FieldError(f"another tensor already has id {tensor.id}", "tensor_buffer", position, "id")
            tensor.id = position

    @cached_property
    def by_name(self) -> dict[str | None, int]:
        return {tensor.name: tensor.id for tensor in reversed(self.all)}

    def position(self, id: Any) -> int:
        if (found := self._positions.get(integer(id, "I"))) is None:
            raise FieldError(f"no tensor of this graph has id {id}")
        return found


class _Importer:
    def __init__(self, lifted: Lifted, path: str | None) -> None:
        self.contents = Contents(records.PModel(), path)
        self.stale: dict[str, str | None] = {}
        self._lifted = lifted
        self._depth = -1
        self._is_2021 = False
        self._text = partial(fields.text, lifted=lifted)
        self._special: dict[type, Reader] = {
            records.AttrMeta: self._attribute,
            records.Graph: self._graph,
            records.Tensor: self._constant,
            records.TensorShape: self._shape,
        }
        self._readers = {kind: {f.name: self._reader(f) for f in all.values()} for kind, all in DUMPED.items()}

    def _reader(self, field: records.Field) -> Reader:
        if element := NUMBER_FIELDS.get(field.name):
            return partial(fields.numbers if field.vector else fields.number, element=element)
        if field.vector and field.type == "ubyte":
            return partial(fields.data, lifted=self._lifted)
        one: Reader = self._text if field.type == "string" else partial(fields.scalar, field=field)
        if field.type == "table":
            kind = records.TABLES[field.target]
            one = self._special.get(kind) or (lambda value: self._fill(kind(), members(value)))
        return partial(each, read=one) if field.vector else one

    def _fill(self, record: R, values: Json, /, **own: Reader) -> R:
        self._depth += 1
        if self._depth >= limits.MAX_DEPTH:
            raise FieldError(f"the graph is nested more than {limits.MAX_DEPTH} tables deep")
        readers = self._readers[type(record)]
        for key, value in values.items():
            if key in readers:
                setattr(record, key, within(key, own.get(key) or readers[key], value))
            elif key not in _DERIVED[type(record)]:
                raise unknown_field(key, [*readers, *own])
        self._depth -= 1
        return record

    def _shape(self, value: Any) -> records.TensorShape:
        def axis(item: Any) -> int | records.Dimension:
            if item is None or isinstance(item, dict):
                return self._fill(records.Dimension(), members(item or {}))
            return records.Dimension(None, self._text(item)) if isinstance(item, str) else integer(item, "q")

        shape = self._fill(records.TensorShape(), members(value), dims=partial(each, read=axis))
        return shape_of(shape.dim or shape.dims, shape.unknown)

    def _attribute(self, value: Any) -> records.AttrMeta:
        values = members(value)
        old = values.pop("value", None) if self._is_2021 else None
        attribute = self._fill(records.AttrMeta(), values)
        if old is not None:
            try:
                attributes2021.encode(attribute, old)
            except (struct.error, OverflowError):
                raise FieldError("expected a 32-bit number, a list of them, or a name", "value") from None
        return attribute

    def _tensor(self, value: Any) -> records.Tensor:
        values = members(value)
        weights = values.pop("weights", None)
        kind = TensorType.DYNAMIC if weights is None and "sparse" not in values else TensorType.CONST
        tensor = self._fill(records.Tensor(-1, None, kind, DataType.UNDEFINED, DataLayout.ND), values)
        if weights is not None:
            self._depth += 1
            tensor.weights = within("weights", self._weights, tensor, weights)
            self._depth -= 1
            describe_weights(tensor)
        return tensor

    def _constant(self, value: Any) -> records.Tensor:
        tensor = self._tensor(value)
        tensor.id = max(tensor.id, 0)
        return tensor

    def _weights(self, tensor: records.Tensor, value: Any) -> records.Weights:
        values = members(value)
        if "omitted_bytes" in values:
            raise FieldError("this dump has no weights; make it again with `pzkm dump --weights`")
        listed, encoded, length = (values.pop(key, None) for key in ("values", "base64", "byte_length"))
        given = (listed is not None) + (encoded is not None)
        weights = records.Weights(encoding=Encoding.RAW_DATA if given else Encoding.NONE)
        self._fill(weights, values, values=str, base64=str)
        if not 0 <= weights.encoding <= Encoding.NONE:
            raise FieldError(f"expected one of {', '.join(records.ENUMS['Encoding'])}", "encoding")
        if given != (weights.encoding != Encoding.NONE) or weights.buffer or not values.keys() | range(given):
            raise FieldError("expected either 'values' or 'base64', or with the encoding NONE neither")
        if not given:
            return weights
        element, dims = elements.BY_PZKM.get(tensor.data_type), dims_of(tensor.shape)
        if not all(isinstance(size, int) for size in dims):
            raise FieldError("a tensor with values needs a number for each axis of its shape")
        if encoded is not None:
            blob = fields.blob(encoded, self._lifted)
            if blob.size != (wanted := expected_bytes(tensor) if length is None else length):
                raise FieldError(
                    f"there are {blob.size} bytes, but the shape and type call for {printable(str(wanted))}"
                )
        elif element is None or not element.bits:
            raise FieldError("'values' needs a data_type of numbers; strings go in 'string_data'")
        else:
            blob = in_memory(within("values", fields.numbers, listed, element))
            if (count := elements.count(dims)) is None or len(listed) != count * (1 + ("complex" in element.name)):
                raise FieldError(f"there are {len(listed)} values, which does not fit the shape {dims[:9]!a}", "values")
        self.contents.store(weights, blob)
        return weights

    def _reference(self, kind: type[R], tensors: _Tensors, value: Any) -> R:
        """Read a connection or declaration, which gives its tensor by id, by name or by both."""
        values = members(value)
        id, label = values.pop("tensor_id", None), values.pop("tensor", None)
        name = None if label is None else within("tensor", self._text, label)
        record = self._fill(kind(), values, tensor=str) if values else kind()
        if id is not None:
            position = within("tensor_id", tensors.position, id)
            if name is not None and name != (actual := tensors.all[position].name):
                if name in tensors.by_name:
                    raise FieldError(f"tensor_id {id} is {quoted(actual)}, not {quoted(name)}; remove one of the two")
                self.stale[name] = actual
        elif name is None or name not in tensors.by_name:
            hint = suggest(name or "", filter(None, tensors.by_name))
            raise FieldError(f"expected a tensor_id, or a name from tensor_buffer rather than {quoted(name)}{hint}")
        else:
            position = tensors.by_name[name]
        record.tensor_id = position  # type: ignore[attr-defined]
        return record

    def _graph_fields(self, record: R, values: Json, tensors: _Tensors) -> R:
        connects = partial(each, read=partial(self._reference, records.Connect, tensors))
        declarations = partial(each, read=partial(self._reference, records.ValueInfo, tensors))
        ids = partial(each, read=tensors.position)

        def layers(items: Any) -> list[records.Layer]:
            found = each(
                items,
                lambda i: self._fill(records.Layer(), members(i), input_id=connects, output_id=connects),
            )
            for position, layer in enumerate(found):
                layer.id = position
            return found

        own: dict[str, Reader] = {
            "tensor_buffer": lambda items: tensors.all,
            "layer_buffer": layers,
            "graph": lambda rest: self._graph_fields(records.Graph(), members(rest), tensors),
            **dict.fromkeys(("input", "output", "value_info"), declarations),
            **dict.fromkeys(("initializer", "sparse_initializer"), ids),
            **dict.fromkeys(("model_runtime_input_id", "model_runtime_output_id"), ids),
        }
        return self._fill(record, values, **{key: own[key] for key in own if key in DUMPED[type(record)]})

    def _tensors(self, values: Json) -> _Tensors:
        self._depth += 1
        tensors = _Tensors(within("tensor_buffer", each, values.get("tensor_buffer", []), self._tensor))
        self._depth -= 1
        return tensors

    def _graph(self, value: Any) -> records.Graph:
        values = members(value)
        graph = self._graph_fields(records.Graph(), values, self._tensors(values))
        _check_listed(graph)
        return graph

    def model(self, value: Any) -> records.PModel:
        if not isinstance(value, dict) or not value.keys() & _DUMP_KEYS:
            raise PzkmError("this JSON is not a dump of a model; make one with `pzkm dump --weights`")
        values = members(value)
        version = within("format_version", integer, values.get("format_version", header.MAJOR), "H")
        if version > header.MAJOR or values.get("required_features"):
            raise PzkmError(f"this dump (format version {version}) needs a newer pzkm; upgrade pzkm")
        self._is_2021 = not version
        model = self._graph_fields(records.PModel(), values, self._tensors(values))
        model.create_time = model.create_time or now()
        if (model.graph is None) != self._is_2021:
            raise FieldError("a dump of format version 1 needs the field 'graph', and one of 2021 has none")
        if model.graph is not None:
            if model.graph.tensor_buffer or model.graph.layer_buffer:
                raise FieldError("the main graph's tensors and layers belong at the top level", "graph")
            if model.model_name and model.graph.name not in (None, "", model.model_name):
                raise FieldError("the main graph's name is 'model_name', at the top level", "graph", "name")
            _check_listed(graph := main_graph(model))
            for key, ids in zip(("model_runtime_input_id", "model_runtime_output_id"), runtime_ids(graph), strict=True):
                if key in values and getattr(model, key) != ids:
                    raise FieldError("this disagrees with graph.input or graph.output; correct or remove it", key)
                setattr(model, key, ids)
        return model


def _check_listed(graph: records.Graph) -> None:
    """Refuse values that export would leave behind, and constants without any."""
    for key, field in (("initializer", "weights"), ("sparse_initializer", "sparse")):
        listed = Counter(getattr(graph, key))
        for position, tensor in enumerate(graph.tensor_buffer):
            has_values = getattr(tensor, field) is not None
            if listed[position] != has_values:
                cause = f"it has values, so the graph's '{key}' must list its id once"
                cause = cause if has_values else f"the graph's '{key}' lists its id, but it has no '{field}'"
                raise FieldError(cause, "tensor_buffer", position)


def read(source: Source) -> Contents | None:
    """Return the model in a dump, or None if the JSON is ONNX's own form."""
    with collector_paused():
        lifted = Lifted(source)
        if isinstance(lifted.value, dict) and "graph" in lifted.value and not lifted.value.keys() & _DUMP_KEYS:
            return None
        if isinstance(lifted.value, dict) and "members" in lifted.value:
            raise PzkmError("this is the dump of a bundle, and only that of one model converts back")
        importer = _Importer(lifted, source.path)
        contents = importer.contents
        try:
            contents.model = importer.model(lifted.value)
        except FieldError as error:
            raise error.at_json_path() from None
        except RecursionError:
            raise PzkmError("the JSON is nested too deeply") from None
    for fault in reference_faults(contents.model, len(contents.blobs)):
        raise PzkmError(fault)
    for label, name in list(importer.stale.items())[:5]:
        warn_of_file(source, f"uses labelled {quoted(label)} follow their tensor_id to {quoted(name)}")
    contents.version = "2021" if contents.is_2021 else None
    contents.files += source, lifted.spool
    return contents
