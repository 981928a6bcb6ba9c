"""How large a model is, without reading its weights."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from pzkm._graph.document import Document
from pzkm._graph.index import bodies, subgraphs


def count_nodes(model: ModelProto) -> int:
    return sum(len(body.node) for body in bodies(model))


def _attribute_tensors(node: NodeProto) -> Iterator[TensorProto]:
    for attribute in node.attribute:
        if attribute.HasField("t"):
            yield attribute.t
        elif attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        elif attribute.tensors:
            yield from attribute.tensors


def _referred(doc: Document, tensor: TensorProto) -> int:
    return doc.nbytes(tensor) if doc.is_reference(tensor) else 0


def tensor_bytes(doc: Document, tensor: TensorProto) -> int:
    return tensor.ByteSize() + _referred(doc, tensor)


def node_bytes(doc: Document, node: NodeProto) -> int:
    """Return the size of a node, less its subgraphs."""
    own = node.ByteSize() - sum(graph.ByteSize() for _, graph in subgraphs(node))
    return own + sum(_referred(doc, tensor) for tensor in _attribute_tensors(node))


def model_bytes(doc: Document) -> int:
    """Return about the size of the model as one ONNX file."""
    total = doc.proto.ByteSize()
    for body in bodies(doc.proto):
        tensors = [tensor for node in body.node if node.attribute for tensor in _attribute_tensors(node)]
        if isinstance(body, GraphProto):
            tensors += body.initializer
            tensors += (part for sparse in body.sparse_initializer for part in (sparse.values, sparse.indices))
        total += sum(_referred(doc, tensor) for tensor in tensors)
    return total
