"""The IR version that a model needs. Old runtimes refuse a newer one, whatever the model holds."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import FunctionProto, TensorProto, TypeProto, helper

from pzkm._graph.index import Index, Scope
from pzkm._graph.mutable import MutableGraph

# The last element type that each IR version knows. ONNX numbers the types in the order in which they came.
_LAST_ELEMENT = {4: TensorProto.BFLOAT16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26, 14: 28}


def least_ir_version(index: Index) -> int:
    """Return the oldest IR version, from 4, that has the model's opsets, element types and features."""
    model = index.model
    return max(
        4,
        helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True),
        7 if model.training_info else 0,
        11 if model.configuration else 0,
        *(version for scope in index.scopes for version in _needs(scope)),
    )


def set_ir_version(graph: MutableGraph, version: int) -> None:
    """Before IR 4 every weight was listed as an input. From 4 that would let callers override it, so it ends."""
    if version >= 4 and not graph.main.overridable:
        for value in [value for value in graph.main.inputs if value.is_weight]:
            graph.remove_input(value)
        graph.allow_bare_weights()
    graph.model.ir_version = version


def allow_element(graph: MutableGraph, element: int) -> None:
    """Raise the IR version if it is older than this element type."""
    if element >= TensorProto.BFLOAT16 and (needed := _element_needs(element)) > graph.model.ir_version:
        set_ir_version(graph, needed)


def _needs(scope: Scope) -> Iterator[int]:
    if isinstance(body := scope.body, FunctionProto):
        yield 10 if body.overload or body.value_info else 9 if body.attribute_proto else 8
    if scope.annotations:
        yield 5
    for value in scope.values.values():
        if value.sparse is not None:
            yield max(6, _element_needs(value.sparse.values.data_type))
        if (tensor := value.initializer or value.constant) is not None:
            yield _element_needs(tensor.data_type)
        yield from (_type_needs(info.type) for info in value.infos)


def _type_needs(kind: TypeProto) -> int:
    match kind.WhichOneof("value"):
        case "optional_type":
            return max(8, _type_needs(kind.optional_type.elem_type))
        case "sequence_type":
            return _type_needs(kind.sequence_type.elem_type)
        case "sparse_tensor_type":
            return 8
    return _element_needs(kind.tensor_type.elem_type)


def _element_needs(element: int) -> int:
    return next((version for version, last in _LAST_ELEMENT.items() if element <= last), max(_LAST_ELEMENT))
