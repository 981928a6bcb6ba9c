"""Tied weights: an output layer that an exporter has stored as a transposed copy of the embedding."""

from __future__ import annotations

from collections.abc import Container, Iterable

from onnx import TensorProto

from pzkm._core import elements
from pzkm._core.errors import errors_in_file
from pzkm._format.transposed import Matrix, find_transposes
from pzkm._graph.document import Document
from pzkm._graph.index import Value
from pzkm._graph.mutable import MutableGraph

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
#: A smaller copy takes little more than the node that would replace it.
_LEAST_BYTES = 2048


def _matrix(doc: Document, value: Value) -> TensorProto | None:
    tensor = value.constant
    if tensor is None or len(tensor.dims) != 2 or tensor.data_type not in _FLOATS or value.annotations:
        return None
    size = elements.BY_ONNX[tensor.data_type].nbytes(elements.count(tensor.dims) or 0)
    return tensor if _LEAST_BYTES <= size == doc.nbytes(tensor) else None


def is_embedding(value: Value) -> bool:
    """Whether a Gather looks up rows of the matrix."""
    lookups = (node for node in value.consumers if node.is_op("Gather") and node.input(0) is value)
    return any(node.attribute("axis", 0) in (0, -2) for node in lookups)


def _find_tied(doc: Document, values: Iterable[Value]) -> dict[Value, Value]:
    """Return those of `values` that are the transpose of an embedding among them, each with that embedding.

    A weight is read only if its shape and its first items fit, and then a part at a time.
    """
    tensors = {value: tensor for value in values if (tensor := _matrix(doc, value)) is not None}
    tables = [value for value in tensors if is_embedding(value)]
    found: dict[Value, Value] = {}
    for table in tables:
        kind, (rows, columns) = tensors[table].data_type, tensors[table].dims
        fitting = (v for v, tensor in tensors.items() if (tensor.data_type, *tensor.dims) == (kind, columns, rows))
        group = [table, *(v for v in fitting if v not in tables and table.scope in v.scope.outward())]
        shapes, width = ((rows, columns), (columns, rows)), elements.BY_ONNX[kind].nbytes(1)
        blobs = {key: (doc.blob(tensors[v]), Matrix(*shapes[key > 0], width)) for key, v in enumerate(group)}
        with errors_in_file(doc.path):
            found |= {group[copy]: table for copy, original in find_transposes(blobs).items() if original == 0}
    return found


def tie_weights(doc: Document, graph: MutableGraph, spared: Container[Value] = ()) -> bool:
    """Put a Transpose of the embedding in the place of each copy, under the copy's name. Returns whether any was.

    A runtime folds the Transpose as it loads the model, and then holds and runs what it did before. A Gemm with
    `transB` would keep all of a mapped embedding in memory.
    """
    # Before IR 4, every weight is also an input.
    values = [value for value in graph.values() if value.consumers and not value.is_input and value not in spared]
    tied = _find_tied(doc, values)
    for copy, table in tied.items():
        constant_node = copy.producer
        graph.emit(copy.scope.nodes[0], "Transpose", [table], [copy], perm=[1, 0])
        if constant_node is None:
            graph.remove_weight(copy)
        else:
            graph.remove_nodes([constant_node])
    graph.sort_nodes({copy.scope for copy in tied})
    return bool(tied)


def with_tied_weights(doc: Document) -> Document:
    """Return the model after `tie_weights`. `doc` stays as it is, and is itself the result if nothing is tied."""
    result = doc.copy()
    graph = MutableGraph(result.proto)
    if not tie_weights(result, graph):
        return doc
    graph.commit()
    return result
