"""Reading, wording and comparing ONNX types."""

from __future__ import annotations

from collections.abc import Iterable

from onnx import TensorProto, TypeProto

from pzkm._core import elements
from pzkm._core.errors import printable

Shape = list[int | str | None]
_SCHEMA_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items()}


def element_name(code: int) -> str:
    element = elements.BY_ONNX.get(code) if code else None
    return element.name if element else "?"


def element_of_schema_name(name: str) -> int:
    """Return the element type of `tensor(float)` and the like, or 0."""
    return next((code for code, known in _SCHEMA_NAMES.items() if name == f"tensor({known})"), 0)


def shape_of(kind: TypeProto | None) -> Shape | None:
    """Return a tensor's sizes (a number, a symbol or `None` each), or `None` if its rank is unknown."""
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in kind.tensor_type.shape.dim
    ]


def set_shape(kind: TypeProto, shape: Shape) -> None:
    """Give a tensor type these sizes. Denotations stay if the rank does."""
    target = kind.tensor_type.shape
    target.SetInParent()
    if len(target.dim) != len(shape):
        del target.dim[:]
        for _ in shape:
            target.dim.add()
    for dim, size in zip(target.dim, shape, strict=True):
        if size is None:
            dim.ClearField("value")
        elif isinstance(size, int):
            dim.dim_value = size
        elif dim.dim_param != size:
            dim.dim_param = size


def tensor_type(element: int, shape: Shape | None) -> TypeProto:
    kind = TypeProto()
    kind.tensor_type.elem_type = element
    if shape is not None:
        set_shape(kind, shape)
    return kind


def type_of(tensor: TensorProto) -> TypeProto:
    return tensor_type(tensor.data_type, list(tensor.dims))


def stated_shape(kind: TypeProto | None) -> Shape | None:
    """Return a tensor's sizes, with `None` for those that have only a name of ONNX's inference."""
    shape = shape_of(kind)
    return shape and [None if isinstance(size, str) and size.startswith("unk__") else size for size in shape]


def shape_text(shape: Iterable[object]) -> str:
    return "[" + ",".join("?" if size is None else printable(str(size)) for size in shape) + "]"


def describe(kind: TypeProto | None) -> str:
    """Return a type for people to read: `float32[batch,3]`, `sequence<int64>`, or `?`."""
    if kind is None:
        return "?"
    match kind.WhichOneof("value"):
        case "tensor_type":
            shape = shape_of(kind)
            return element_name(kind.tensor_type.elem_type) + ("" if shape is None else shape_text(shape))
        case "sparse_tensor_type":
            return f"sparse<{element_name(kind.sparse_tensor_type.elem_type)}>"
        case "sequence_type":
            return f"sequence<{describe(kind.sequence_type.elem_type)}>"
        case "optional_type":
            return f"optional<{describe(kind.optional_type.elem_type)}>"
        case "map_type":
            return f"map<{element_name(kind.map_type.key_type)},{describe(kind.map_type.value_type)}>"
        case "opaque_type":
            return "opaque"
    return "?"


def schema_name(kind: TypeProto | None) -> str | None:
    """Return a type as operator schemas spell it, `seq(tensor(float))`, or `None` if it is not known."""
    if kind is None:
        return None
    match kind.WhichOneof("value"):
        case "tensor_type":
            code = kind.tensor_type.elem_type
            return f"tensor({_SCHEMA_NAMES[code]})" if code and code in _SCHEMA_NAMES else None
        case "sequence_type":
            inner = schema_name(kind.sequence_type.elem_type)
            return inner and f"seq({inner})"
        case "optional_type":
            inner = schema_name(kind.optional_type.elem_type)
            return inner and f"optional({inner})"
    return None


def elements_differ(one: TypeProto | None, other: TypeProto | None) -> bool:
    """Whether both types are known, and differ in more than shape."""
    first, second = schema_name(one), schema_name(other)
    if first is not None and second is not None:
        return first != second
    # A map has no name in schemas, but it is no tensor.
    kinds = {kind.WhichOneof("value") for kind in (one, other) if kind is not None}
    return "tensor_type" in kinds and not kinds.isdisjoint(("sequence_type", "map_type"))


def shapes_differ(one: TypeProto | None, other: TypeProto | None) -> bool:
    """Whether no tensor can have both shapes. A symbol agrees with anything."""
    first, second = shape_of(one), shape_of(other)
    if first is None or second is None:
        return False
    return len(first) != len(second) or any(
        isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(first, second, strict=True)
    )


def is_typed(kind: TypeProto | None) -> bool:
    """Whether a runtime can take it for an input's type."""
    return kind is not None and kind.WhichOneof("value") is not None and not lacks_element(kind)


def lacks_element(kind: TypeProto) -> bool:
    return kind.HasField("tensor_type") and not kind.tensor_type.elem_type


def has_rank(kind: TypeProto) -> bool:
    """Whether ONNX's checker accepts it for an input or output of a model."""
    return is_typed(kind) and (not kind.HasField("tensor_type") or shape_of(kind) is not None)
