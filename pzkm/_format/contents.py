"""A whole model in memory as PzkM records, with its weights left where they are."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, Protocol

from pzkm._core import elements
from pzkm._core.blobs import SMALL, Blob, in_memory
from pzkm._core.errors import PzkmError, quoted
from pzkm.schema import records

Dim = int | str | None


class Closable(Protocol):
    def close(self) -> None: ...


class Contents:
    """`model.segments` is not used: `Weights.segment` is an index into `blobs`."""

    def __init__(self, model: records.PModel, path: str | None = None) -> None:
        self.model = model
        self.path = path
        self.blobs: list[Blob] = []
        self.files: list[Closable] = []
        self.compressed = False
        self.graph_length = 0  # of the FlatBuffer, if it came from one
        self.version: str | None = None  # of the format, likewise

    @property
    def is_2021(self) -> bool:
        return self.model.graph is None

    def blob(self, weights: records.Weights) -> Blob:
        return in_memory(weights.buffer) if weights.segment is None else self.blobs[weights.segment]

    def store(self, weights: records.Weights, blob: Blob, *, inline: bool = True) -> None:
        """Give `weights` these bytes. With `inline`, small ones are read into the record."""
        if inline and blob.size < SMALL:
            blob.check()
            weights.buffer = bytes(blob.read())
        else:
            weights.segment = len(self.blobs)
            self.blobs.append(blob)

    def __enter__(self) -> Contents:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        for file in self.files:
            file.close()


def now() -> records.time:
    """Return the creation time for a new file: `SOURCE_DATE_EPOCH`, or the present."""
    epoch = os.environ.get("SOURCE_DATE_EPOCH", "").strip()
    try:
        moment = time.gmtime(int(epoch) if epoch else None)
        if not 1 <= moment.tm_year <= 9999:
            raise ValueError
    except (ValueError, OverflowError, OSError):
        raise PzkmError(f"SOURCE_DATE_EPOCH must be seconds since 1970, not {quoted(epoch)}") from None
    return records.time(*moment[:6])


def dims_of(shape: records.TensorShape | None) -> Sequence[Dim]:
    if shape is None:
        return ()
    if shape.dim:
        return [dim.dim_param if dim.dim_value is None else dim.dim_value for dim in shape.dim]
    return shape.dims


def shape_of(dims: Sequence[int | records.Dimension], unknown: bytes = b"") -> records.TensorShape:
    """Return the record for a shape, which lists its axes in full only if `dims` cannot hold them."""
    numbers = [dim if isinstance(dim, int) else dim.dim_value for dim in dims]
    plain = [number if number is not None and 0 <= number < 2**32 else 0 for number in numbers]
    full = [records.Dimension(dim) if isinstance(dim, int) else dim for dim in dims]
    if plain == numbers and not any(dim.denotation is not None or dim.unknown for dim in full):
        full = []
    return records.TensorShape(plain, full, unknown)


def describe_weights(tensor: records.Tensor) -> None:
    """Fill in the fields of a constant's `Weights` that follow from its type and shape."""
    element = elements.BY_PZKM.get(tensor.data_type)
    if tensor.weights is not None:
        tensor.weights.ele_bytes = element.nbytes(1) if element else 0
        tensor.weights.ele_num = elements.count(dims_of(tensor.shape)) or 0


def expected_bytes(tensor: records.Tensor) -> int | None:
    """Return how many bytes a tensor's shape and type call for, if they say."""
    element, count = elements.BY_PZKM.get(tensor.data_type), elements.count(dims_of(tensor.shape))
    return element.nbytes(count) if element and element.bits and count is not None else None


def main_graph(model: records.PModel) -> records.Graph:
    """Return the main graph in one piece, like any other. Changing the result changes nothing else."""
    rest = model.graph
    if rest is None:
        return records.Graph(
            model.model_name,
            model.tensor_buffer,
            model.layer_buffer,
            input=[records.ValueInfo(id) for id in model.model_runtime_input_id],
            output=[records.ValueInfo(id) for id in model.model_runtime_output_id],
            initializer=[tensor.id for tensor in model.tensor_buffer if tensor.weights is not None],
        )
    graph = copy(rest)
    graph.name = model.model_name or rest.name
    graph.tensor_buffer, graph.layer_buffer = model.tensor_buffer, model.layer_buffer
    return graph


def name_order(tensors: Sequence[records.Tensor]) -> list[int]:
    names: list[Any] = [tensor.name or "" for tensor in tensors]
    if not all(map(str.isascii, names)):
        names = [name.encode("utf-8", "surrogateescape") for name in names]
    return sorted(range(len(names)), key=names.__getitem__)


def runtime_ids(graph: records.Graph) -> tuple[list[int], list[int]]:
    """Return the ids of the tensors that a caller must feed, and of those that it gets."""
    constants = {*graph.initializer, *graph.sparse_initializer}
    inputs = [value.tensor_id for value in graph.input if value.tensor_id not in constants]
    return inputs, [value.tensor_id for value in graph.output]


def _attributes(graph: records.Graph, each_use: bool = False) -> Iterator[tuple[records.Layer, records.AttrMeta]]:
    """Yield a graph's attributes. Without `each_use`, a set that layers share comes once."""
    seen = set()
    for layer in graph.layer_buffer:
        if layer.attrs is not None and (each_use or layer.attrs not in seen):
            seen.add(layer.attrs)
            for attribute in layer.attrs.buffer:
                yield layer, attribute


def subgraphs(attribute: records.AttrMeta) -> Sequence[records.Graph]:
    return attribute.graphs if attribute.g is None else [attribute.g, *attribute.graphs]


def all_graphs(model: records.PModel, each_use: bool = False) -> list[records.Graph]:
    """Return every graph, the main one first. Without `each_use`, one that layers share comes once."""
    found = [main_graph(model)]
    for function in model.functions:
        found += [function.body] if function.body else []
        found += [graph for default in function.attribute_proto for graph in subgraphs(default)]
    for training in model.training_info:
        found += [graph for graph in (training.initialization, training.algorithm) if graph]
    seen = set(found)
    for graph in found:
        for _, attribute in _attributes(graph, each_use):
            for inner in subgraphs(attribute):
                if each_use or inner not in seen:
                    seen.add(inner)
                    found.append(inner)
    return found


def all_attributes(model: records.PModel) -> list[records.AttrMeta]:
    """Return the attributes of all layers, and the functions' defaults. One that is shared comes once."""
    used = [attribute for graph in all_graphs(model) for _, attribute in _attributes(graph)]
    return list(dict.fromkeys(used + [default for function in model.functions for default in function.attribute_proto]))


def _dense(what: str, item: records.Tensor | records.SparseTensor | None) -> Iterator[tuple[str, records.Tensor]]:
    if isinstance(item, records.SparseTensor):
        yield from _dense(what, item.values)
        yield from _dense(what, item.indices)
    elif item is not None:
        if item.weights is not None:
            yield what, item
        yield from _dense(what, item.sparse)


def _held_by(attribute: records.AttrMeta) -> list[records.Tensor | records.SparseTensor]:
    held = (attribute.t, attribute.sparse_tensor, *attribute.tensors, *attribute.sparse_tensors)
    return [item for item in held if item is not None]


def constants(model: records.PModel, each_use: bool = False) -> Iterator[tuple[str, records.Tensor]]:
    """Yield every tensor that has weights, wherever it is, after the words that name it in a message."""
    for graph in all_graphs(model, each_use):
        for tensor in graph.tensor_buffer:
            if tensor.weights is not None or tensor.sparse is not None:
                yield from _dense(f"tensor {quoted(tensor.name)}", tensor)
        for layer, attribute in _attributes(graph, each_use):
            for item in _held_by(attribute):
                output = layer.output_id[0].tensor_id if layer.output_id else len(graph.tensor_buffer)
                name = graph.tensor_buffer[output].name if output < len(graph.tensor_buffer) else layer.name
                yield from _dense(f"tensor {quoted(name)} (attribute {quoted(attribute.key)})", item)
    for function in model.functions:
        for default in function.attribute_proto:
            for item in _held_by(default):
                yield from _dense(f"attribute {quoted(default.key)} of function {quoted(function.name)}", item)


def stored_tensors(model: records.PModel) -> Iterator[tuple[int, records.Tensor]]:
    """Yield every tensor whose weights are in a segment, after the segment's index."""
    for _, tensor in constants(model):
        if tensor.weights and tensor.weights.segment is not None:
            yield tensor.weights.segment, tensor


def reference_faults(model: records.PModel, segment_count: int) -> Iterator[str]:
    """Yield a message for each id or index that refers to nothing."""
    for position, graph in enumerate(all_graphs(model)):
        tensors = graph.tensor_buffer
        where = f" of graph {quoted(graph.name)}" if position else ""
        count = len(tensors)
        for layer in graph.layer_buffer:
            for connect in (*layer.input_id, *layer.output_id):
                if connect.tensor_id >= count:
                    name = quoted(layer.name or layer.type)
                    yield f"layer {name}{where} refers to tensor id {connect.tensor_id}, which does not exist"
        declared = [value.tensor_id for value in (*graph.input, *graph.output, *graph.value_info)]
        if not position:
            declared += [*model.model_runtime_input_id, *model.model_runtime_output_id]
        for id in dict.fromkeys((*declared, *graph.initializer, *graph.sparse_initializer)):
            if id >= len(tensors):
                yield f"an input, output or constant{where} refers to tensor id {id}, which does not exist"
        for ids, field in ((graph.initializer, "weights"), (graph.sparse_initializer, "sparse")):
            if len(set(ids)) < len(ids):
                yield f"a constant{where} is listed twice"
            for id in ids:
                if id < len(tensors) and getattr(tensors[id], field) is None:
                    yield f"tensor {quoted(tensors[id].name)}{where} is listed as a constant but has no values"
    for what, tensor in constants(model):
        if tensor.weights and tensor.weights.segment is not None and tensor.weights.segment >= segment_count:
            yield f"{what} refers to segment {tensor.weights.segment}, which does not exist"
