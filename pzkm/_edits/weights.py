"""Operations on weights."""

from __future__ import annotations

import math

from onnx import TensorProto

from pzkm._core import elements
from pzkm._core.errors import PzkmError, quoted
from pzkm._edits import literals
from pzkm._edits.fields import Dtype, Json, Name, Path, Place, Shape
from pzkm._edits.session import EditSession
from pzkm._graph.document import Document
from pzkm._graph.index import Value
from pzkm._graph.opset import allow_element
from pzkm._graph.types import element_name, shape_text, type_of


def _given(
    doc: Document,
    name: str,
    sources: tuple[object, str | None, str | None],
    dtype: Dtype | None,
    hint: Dtype | None,
) -> TensorProto:
    """Return the tensor that one of values, file and npy gives. Plain numbers take the type `hint`."""
    values, file, npy = sources
    if sum(source is not None for source in sources) != 1:
        raise PzkmError("give either 'values' or 'file'")
    if values is not None:
        return doc.tensor(name, literals.from_values(values, dtype or (None if hasattr(values, "dtype") else hint)))
    array = literals.Npy.open(file) if file else literals.Npy.decode(npy or "")
    return array.tensor(doc, name, dtype or array.element)


def reshape(tensor: TensorProto, shape: Shape | None) -> None:
    """Lay flat values out in `shape`. Nested ones must have it already."""
    if shape is None:
        return
    if elements.count(shape) != math.prod(tensor.dims) or (len(tensor.dims) > 1 and list(tensor.dims) != shape):
        raise PzkmError(f"values of the shape {shape_text(tensor.dims)} do not make the shape {shape_text(shape)}")
    tensor.dims[:] = [size for size in shape if isinstance(size, int)]


def stored(value: Value) -> TensorProto | None:
    """Return a weight's or a Constant's tensor. For a sparse one, only its type and shape."""
    sparse, node = value.sparse, value.producer
    if node and node.is_op("Constant") and node.proto.attribute and node.proto.attribute[0].HasField("sparse_tensor"):
        sparse = node.proto.attribute[0].sparse_tensor
    if sparse is not None:
        return TensorProto(data_type=sparse.values.data_type, dims=sparse.dims)
    return value.initializer or value.constant


def overwrite(session: EditSession, value: Value, tensor: TensorProto) -> None:
    """Give a weight or Constant other values. Its name, doc string and metadata stay."""
    if value.producer is not None:
        attribute = value.producer.proto.attribute[0]
        if attribute.name != "value":
            attribute.Clear()
            attribute.name, attribute.type = "value", attribute.TENSOR
        target = attribute.t
        value.producer.forget_signature()
    elif value.initializer is not None:
        target = value.initializer
    else:
        session.graph.set_weight(value.scope, TensorProto(name=value.name))
        overwrite(session, value, tensor)
        return
    for field, _ in target.ListFields():
        if field.name not in ("name", "doc_string", "metadata_props"):
            target.ClearField(field.name)
    tensor.ClearField("name")
    target.MergeFrom(tensor)


def set_weight(
    session: EditSession,
    name: Name,
    values: Json = None,
    file: Path | None = None,
    npy: Name | None = None,
    dtype: Dtype | None = None,
    shape: Shape | None = None,
    graph: Place | None = None,
) -> None:
    value = session.find.value(name, graph)
    old = stored(value)
    if old is None:
        what = f"the output of {value.producer.label}" if value.producer else "an input"
        raise PzkmError(f"{quoted(name)} is not a weight, but {what}")
    new = _given(session.doc, name, (values, file, npy), dtype, elements.BY_ONNX.get(old.data_type))
    reshape(new, shape)
    if shape is None and new.dims != old.dims:
        raise PzkmError(
            f"{quoted(name)} has the shape {shape_text(old.dims)}, but the new values have "
            f"{shape_text(new.dims)}; give 'shape' if that is meant"
        )
    if dtype is None and new.data_type != old.data_type:
        raise PzkmError(
            f"{quoted(name)} has the type {element_name(old.data_type)}, but the new values have "
            f"{element_name(new.data_type)}; give 'dtype' to convert them"
        )
    retyped = (new.dims, new.data_type) != (old.dims, old.data_type)
    if retyped or len(new.dims) <= 1:  # a short list may be a shape, axes or scales
        session.will_change([name])
    if retyped and not value.scope.overridable:
        for info in value.infos:  # before IR 4 a weight was declared as an input too
            info.type.CopyFrom(type_of(new))
    overwrite(session, value, new)
    allow_element(session.graph, new.data_type)


def add_weight(
    session: EditSession,
    name: Name,
    values: Json = None,
    file: Path | None = None,
    npy: Name | None = None,
    dtype: Dtype | None = None,
    shape: Shape | None = None,
    graph: Place | None = None,
) -> None:
    scope = session.find.scope(graph)
    session.claim(scope, name)
    tensor = _given(session.doc, name, (values, file, npy), dtype, None)
    reshape(tensor, shape)
    session.will_change([name])
    allow_element(session.graph, tensor.data_type)
    if session.graph.add_constant(scope, tensor).producer:
        session.pending.moved.add(name)
