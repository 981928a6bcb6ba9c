"""Types and shapes from ONNX's own inference, without the weights."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import cast

from google.protobuf.message import DecodeError
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    checker,
    helper,
    shape_inference,
)

from pzkm._core.errors import PzkmError
from pzkm._core.parallel import collector_paused
from pzkm._graph.document import Document
from pzkm._graph.index import Body, Index, Node, Scope, Value, subgraphs
from pzkm._graph.operators import STANDARD_DOMAINS, Operator
from pzkm._graph.order import running_order
from pzkm._graph.protos import remove_where

Types = dict[Value, TypeProto]

#: What ONNX's C++ side raises for a node or a model that it cannot make sense of.
ONNX_ERRORS = (
    shape_inference.InferenceError,
    checker.ValidationError,
    DecodeError,
    RuntimeError,
    ValueError,
    IndexError,
    TypeError,
    OverflowError,
)


def small_constant(doc: Document, tensor: TensorProto | None) -> TensorProto | None:
    """Return the tensor with its data, if it could decide a shape (sizes, axes, scales) and can be read."""
    if tensor is None or len(tensor.dims) > 1:
        return None
    limit = 1024 if tensor.data_type in (TensorProto.INT64, TensorProto.INT32) else 16
    if math.prod(tensor.dims) > limit:
        return None
    if not doc.is_reference(tensor):
        return tensor
    with suppress(PzkmError):  # whoever needs the values will report a missing or damaged file
        data = b"".join(bytes(chunk) for chunk in doc.chunks(tensor))
        return TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
    return None


def infer_node(
    scope: Scope, operator: Operator, proto: NodeProto, types: dict[str, TypeProto], data: dict[str, TensorProto]
) -> dict[str, TypeProto]:
    """Return the types of one node's outputs. Raises one of `ONNX_ERRORS` if its inputs do not suit it."""
    opsets = [helper.make_opsetid(d, version) for d, version in scope.opsets.items() if d in STANDARD_DOMAINS]
    return shape_inference.infer_node_outputs(operator.schema, proto, types, data, opset_imports=opsets)


def infer(doc: Document, index: Index, *, ignore: Collection[Value] = ()) -> Types:
    """Return the best known type of every tensor that has one, in subgraphs too. `doc` is not changed.

    Nodes may be unsorted, and faults only leave types unknown. Declared types are believed, except those
    of `ignore`. An initializer that callers may override decides no shape. Sizes that inference names
    itself (`unk__3`) are equal where their names are. A function's body has the types of its first call.
    """
    with collector_paused():
        types = _infer_graph(doc, index, ignore)
        callers = index.main.inward() if index.functions else []
        seen: set[Scope] = set()
        for scope in callers:  # grows by each function that is called
            for node in scope.nodes:
                if (callee := index.callee(node)) and callee not in seen:
                    seen.add(callee)
                    types |= infer_call(doc, index, node, callee, types, ignore)
                    callers += callee.inward()
        for value in index.values():
            if value not in types and value not in ignore and (declared := value.declared):
                types[value] = declared
    return types


def _infer_graph(doc: Document, index: Index, ignore: Collection[Value]) -> Types:
    orders: dict[Scope, list[int]] = {}
    scratch = stand_in(doc, index, orders, ignore)
    with suppress(*ONNX_ERRORS):
        scratch = shape_inference.infer_shapes(scratch, data_prop=True)
    types: Types = {}
    for scope, graph in _pairs(index.main, scratch.graph, orders):
        for info in (*graph.value_info, *graph.output, *graph.input):
            if (value := scope.values.get(info.name)) and info.type.WhichOneof("value"):
                types[value] = info.type
    for value in index.values():
        if value.is_weight and not value.is_input and (declared := value.declared):
            types[value] = declared
    return types


def infer_call(
    doc: Document, index: Index, call: Node, callee: Scope, types: Types, ignore: Collection[Value]
) -> Types:
    """Infer a function's body as a model of its own, which has the inputs and attributes of `call`."""
    function = callee.body
    assert isinstance(function, FunctionProto)
    model = ModelProto(ir_version=index.model.ir_version)
    for domain, version in callee.opsets.items():
        model.opset_import.add(domain=domain, version=version)
    model.functions.extend(cast(FunctionProto, scope.body) for scope in index.called(callee.nodes))
    model.graph.node.extend(function.node)
    model.graph.value_info.extend(function.value_info)
    for name, given in zip_longest(function.input, call.inputs[: len(function.input)]):
        model.graph.input.add(name=name, type=types.get(given) if given else None)
    inner = Index(model)
    attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.proto.attribute)}
    same: dict[Value, Value] = {}
    for scope, original in zip(inner.main.inward(), callee.inward(), strict=True):
        same |= {value: original.values[name] for name, value in scope.values.items() if name in original.values}
        for attribute in (attribute for node in scope.nodes for attribute in node.proto.attribute):
            bound = attributes.get(attribute.ref_attr_name)
            if bound is not None and not (bound.HasField("g") or bound.graphs):
                name = attribute.name
                attribute.CopyFrom(bound)
                attribute.name = name
    found = _infer_graph(doc, inner, {value for value, original in same.items() if original in ignore})
    return {same[value]: kind for value, kind in found.items() if value in same}


def stand_in(doc: Document, index: Index, orders: dict[Scope, list[int]], ignore: Collection[Value] = ()) -> ModelProto:
    """Return a sorted copy of the model that holds what inference reads. `orders` records the sorting."""
    scratch = ModelProto()
    scratch.CopyFrom(index.model)
    roots = [scope for scope in index.scopes if scope.parent is None]
    bodies: list[Body] = [scratch.graph, *scratch.functions]
    pending = list(zip(roots, bodies, strict=True))
    for scope, body in pending:
        protos = list(body.node)
        for node, proto in zip(scope.nodes, protos, strict=True):
            if node.subgraphs:
                pending += zip(node.subgraphs, (graph for _, graph in subgraphs(proto)), strict=True)
            elif proto.op_type == "Constant":
                for attribute in proto.attribute:
                    _fill(doc, attribute.t)
            if proto.domain == "ai.onnx":
                proto.domain = ""
        order = running_order(scope)
        if order != scope.nodes:
            places = orders[scope] = [0] * len(order)
            for place, node in enumerate(order):
                places[node.position] = place
            by_id = dict(zip(map(id, protos), places, strict=True))
            body.node.sort(key=lambda proto: by_id[id(proto)])
        if isinstance(body, GraphProto):
            _prepare(doc, scope, body, ignore)
    for entry in scratch.opset_import:
        if entry.domain == "ai.onnx":
            entry.domain = ""
    return scratch


def _prepare(doc: Document, scope: Scope, graph: GraphProto, ignore: Collection[Value]) -> None:
    if scope.overridable:
        remove_where(graph.initializer, lambda tensor: scope.values[tensor.name].is_input)
    for tensor in graph.initializer:
        _fill(doc, tensor)
    if ignore:
        remove_where(graph.value_info, lambda info: scope.lookup(info.name) in ignore)
        for info in (*graph.input, *graph.output):
            if scope.lookup(info.name) in ignore:
                info.ClearField("type")
    # Operators take a sparse initializer as a dense tensor, which inference does not know.
    for sparse in graph.sparse_initializer:
        value = scope.values[sparse.values.name]
        if not value.is_input:
            graph.value_info.add(name=value.name, type=value.declared)
    graph.ClearField("sparse_initializer")
    # Some exporters write -1 for a size that varies.
    for info in (*graph.input, *graph.output):
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_value < 0:
                dim.ClearField("dim_value")


def _fill(doc: Document, tensor: TensorProto) -> None:
    if doc.is_reference(tensor) and (small := small_constant(doc, tensor)):
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        tensor.raw_data = small.raw_data


def _pairs(main: Scope, graph: GraphProto, orders: dict[Scope, list[int]]) -> Iterator[tuple[Scope, GraphProto]]:
    """Match each scope under the main graph with its graph in the sorted copy."""
    pending = [(main, graph)]
    for scope, body in pending:
        yield scope, body
        places = orders.get(scope)
        for node in scope.nodes:
            if node.subgraphs:
                proto = body.node[places[node.position] if places else node.position]
                pending += zip(node.subgraphs, (inner for _, inner in subgraphs(proto)), strict=True)
