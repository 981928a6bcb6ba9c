"""Bringing the types and shapes that a model declares into line with an edit.

Inference often knows less than a model declares, so a declaration changes only where inference tells
something else than it did before the edit.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnx import ModelProto, TypeProto, ValueInfoProto

from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Scope, Value
from pzkm._graph.shapes import Shapes
from pzkm._graph.types import Shape, elements_differ, is_typed, set_shape, shape_of


class _Flow:
    """Which tensors a tensor's type bears on directly, across the borders of subgraphs and functions."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._calls: dict[Scope, list[Node]] = {}
        for node in index.nodes() if index.functions else ():
            if callee := index.callee(node):
                self._calls.setdefault(callee, []).append(node)

    def after(self, value: Value) -> list[Value]:
        found: list[Value] = []
        for node in value.consumers:
            found += node.writes
            for scope in filter(None, (*node.subgraphs, self._index.callee(node))):
                found += scope.inputs[2 * node.is_op("Loop") :]  # the count and the condition are always scalars
        for scope in value.output_of:
            for node in [scope.owner] if scope.owner else self._calls.get(scope, ()):
                found += node.writes
        return found


def _is_fixed(shape: Shape | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)


def _holds_less(before: Shape | None, after: Shape | None) -> bool:
    """Whether something that was known of a shape is no longer so."""
    if before is None:
        return False
    if after is None or len(before) != len(after):
        return True
    return any(isinstance(old, int) and old != new for old, new in zip(before, after, strict=True))


def _agrees(info: ValueInfoProto, kind: TypeProto | None) -> bool:
    if kind is None or elements_differ(info.type, kind):
        return False
    return shape_of(info.type) in (None, shape_of(kind))


def _revised(declared: Shape, before: Shape | None, after: Shape | None, doubtful: bool) -> Shape:
    if after is not None and len(after) != len(declared):
        return declared if after == before else after
    unknown: Shape = [None] * len(declared)
    sizes: Shape = []
    earlier = before if before is not None and len(before) == len(declared) else unknown
    for size, old, new in zip(declared, earlier, after or unknown, strict=True):
        if new is not None:
            sizes.append(size if new == old else new)
        else:
            sizes.append(None if doubtful and isinstance(size, int) else size)
    return sizes


def _earlier(doc: Document, base: ModelProto, renamed: Mapping[str, str], values: set[Value]) -> dict[Value, TypeProto]:
    """Return what inference told of `values` before the edits, when their declarations are set aside."""
    index, by_key = Index(base), {value.key: value for value in values}
    same: dict[Value, Value] = {}
    for value in index.values():
        place, name = value.key
        if now := by_key.get((place, renamed.get(name, name))) or by_key.get(value.key):
            same[value] = now
    ignored = {value for value in same if not (value.is_input and value.scope is index.main)}
    shapes = Shapes(doc, index, ignore=ignored)
    return {now: shapes.type_proto(value, guess=False) for value, now in same.items()}


def refresh(doc: Document, index: Index, changed: Iterable[Value], base: bytes, renamed: Mapping[str, str]) -> None:
    """Revise the declarations of `changed` and of all that follows. `base` is the model before the edits.

    The model's inputs stay as they are, and so do the element types of its outputs, which callers rely on.
    """
    flow = _Flow(index)
    reached = list(dict.fromkeys(changed))
    affected = set(reached)
    for value in reached:
        for other in flow.after(value):
            if other not in affected:
                affected.add(other)
                reached.append(other)
    derived = {v for v in reached if v.producer or (v.is_input and v.scope is not index.main)}
    described = [value for value in reached if value.infos and value in derived]
    for value in reached:
        if value not in derived and value.defined:
            _mirror(value)
    if not described:
        return
    shapes = Shapes(doc, index, ignore=derived)
    after = {value: shapes.type_proto(value, guess=False) for value in described}
    described = [v for v in described if not all(_agrees(info, after.get(v)) for info in v.infos)]
    if not described:
        return
    after |= {value: shapes.type_proto(value, guess=False) for value in reached if value not in after}
    before = _earlier(doc, ModelProto.FromString(base), renamed, affected)
    pending = [v for v in reached if _holds_less(shape_of(before.get(v)), shape_of(after.get(v)))]
    doubtful = set(pending)
    for value in pending:
        for other in flow.after(value):
            if other not in doubtful and not _is_fixed(shape_of(after.get(other))):
                doubtful.add(other)
                pending.append(other)
    for value in described:
        _revise(value, index.main in value.output_of, before.get(value), after.get(value), value in doubtful)


def _mirror(value: Value) -> None:
    """An input or weight may be described a second time, in value_info or as an output."""
    kind = value.declared
    for info in value.infos if kind is not None else ():
        if kind is not None and info.type != kind:
            info.type.CopyFrom(kind)


def _is_scanned(value: Value) -> bool:
    """A Scan sets room aside for the outputs of its body, so like those of a model they have to keep a rank."""
    return any(scope.owner and scope.owner.is_op("Scan") for scope in value.output_of)


def _revise(value: Value, is_output: bool, before: TypeProto | None, after: TypeProto | None, doubtful: bool) -> None:
    for info in value.infos:
        kind = info.type
        if after is not None and is_typed(after) and elements_differ(kind, after):
            if kind.WhichOneof("value") != after.WhichOneof("value"):  # as when a ZipMap is removed
                kind.CopyFrom(after)
            elif not is_output and kind.HasField("tensor_type"):
                kind.tensor_type.elem_type = after.tensor_type.elem_type
            elif not is_output:
                kind.CopyFrom(after)
        if (declared := shape_of(kind)) is None:
            continue
        if doubtful and shape_of(after) is None and not (is_output or _is_scanned(value)):
            kind.tensor_type.ClearField("shape")
        elif (sizes := _revised(declared, shape_of(before), shape_of(after), doubtful)) != declared:
            set_shape(kind, sizes)
