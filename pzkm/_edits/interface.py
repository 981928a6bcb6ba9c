"""Operations on the inputs and outputs of a graph, and on what is declared of a tensor."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import ModelProto, TypeProto, ValueInfoProto

from pzkm._core.errors import PzkmError, listed, quoted, suggest
from pzkm._edits.fields import Dtype, Name, Place, Shape
from pzkm._edits.session import EditSession
from pzkm._graph import types
from pzkm._graph.index import Index, Scope, Value
from pzkm._graph.shapes import Shapes
from pzkm._graph.types import has_rank, is_typed


def _declaration(
    session: EditSession,
    name: str,
    value: Value | None,
    dtype: Dtype | None,
    shape: Shape | None,
    scope: Scope,
    found: TypeProto | None = None,
) -> ValueInfoProto:
    """Return the entry for a new input or output: as given, and otherwise as `found` or inferred."""
    info = ValueInfoProto(name=name)
    if value is not None and value.infos:
        info.CopyFrom(value.infos[0])
        info.ClearField("type")
    if dtype is not None:
        info.type.tensor_type.elem_type = dtype.onnx
    if shape is not None:
        types.set_shape(info.type, shape)
    if value is not None and not has_rank(info.type):
        if found is None:
            found = session.shapes().type_proto(value) if value.defined else _former_type(session, value)
        if not info.HasField("type"):
            info.type.MergeFrom(found)
        elif dtype is None:
            info.type.tensor_type.elem_type = found.tensor_type.elem_type
        elif (known := types.shape_of(found)) is not None:
            types.set_shape(info.type, known)
    if scope is session.graph.main and not has_rank(info.type):
        if not is_typed(info.type):
            raise PzkmError(f"the type of {quoted(name)} cannot be inferred; give 'dtype' and 'shape'")
        session.warnings.append(f"the shape of {quoted(name)} is not known, and ONNX's checker wants one; give 'shape'")
    return info


def _former_type(session: EditSession, value: Value) -> TypeProto:
    """Return the type that a tensor had before its node was removed, or else what its readers tell."""
    model = ModelProto.FromString(session.pending.intact)
    index = Index(model)
    for twin in index.values():
        if twin.key == value.key and twin.defined:
            return Shapes(session.doc, index).type_proto(twin)
    return session.shapes().type_proto(value)


def _visible(session: EditSession, name: str, graph: Place | None) -> Value:
    scope, value = session.find.scope(graph), session.find.value(name, graph)
    if scope.lookup(name) is not value:
        raise PzkmError(f"{quoted(name)} exists only inside {value.scope.label}; name that as 'graph', or use extract")
    return value


def add_output(
    session: EditSession,
    name: Name,
    dtype: Dtype | None = None,
    shape: Shape | None = None,
    graph: Place | None = None,
) -> None:
    session.refresh()
    index = session.graph
    scope, value = session.find.scope(graph), _visible(session, name, graph)
    if scope in value.output_of:
        raise PzkmError(f"{quoted(name)} is already an output")
    if scope is index.main and value.defined and dtype is None and shape is None:
        session.add_probe(value, _declaration(session, name, value, None, None, scope))
        return
    index.add_output(scope, _declaration(session, name, value, dtype, shape, scope))
    if scope.graph is None:  # runtimes want a call to list every output of its function
        for call in list(index.nodes()):
            if index.callee(call) is scope and len(call.outputs) == len(scope.outputs) - 1:
                index.set_outputs(call, [*call.outputs, index.names.fresh(name)])


def add_input(
    session: EditSession,
    name: Name,
    dtype: Dtype | None = None,
    shape: Shape | None = None,
    graph: Place | None = None,
) -> None:
    """Add a new input, or make a weight or a node's output one."""
    scope = session.find.scope(graph)
    value = scope.values.get(name)
    if value is not None and not (value.defined or value.used):
        value = None
    # A new input or a weight needs no inference, so a long list of them is quick.
    is_plain = scope is session.graph.main and (value is None or value.is_weight)
    if not is_plain:
        session.refresh()
    if value is None:
        if dtype is None and scope is session.graph.main:
            _visible(session, name, graph)
        session.claim(scope, name)
    elif value.is_input and not value.is_weight:
        raise PzkmError(f"{quoted(name)} is already an input")
    info = _declaration(session, name, value, dtype, shape, scope, value.declared if is_plain and value else None)
    session.will_change([name])
    if value is not None and value.is_input:
        session.graph.remove_input(value)
    _cut_off(session, session.graph.add_input(scope, info))


def _cut_off(session: EditSession, value: Value) -> None:
    """Part a new input from where it came from before. What served only to compute it goes in the end."""
    graph = session.graph
    graph.undeclare(value, value.scope)
    graph.remove_weight(value)
    if (node := value.producer) is not None:
        spare = graph.names.fresh(f"{value.name}_unused")
        graph.set_outputs(node, [spare if output is value else output for output in node.outputs])
        session.pending.orphans.add(spare)


def own_port(scope: Scope, side: str, name: str) -> Value:
    values = {value.name: value for value in (scope.inputs if side == "input" else scope.outputs)}
    if name not in values:
        hint = suggest(name, values) or f"; it has {listed(values) or 'none'}"
        raise PzkmError(f"{scope.label} has no {side} {quoted(name)}{hint}")
    return values[name]


def remove_input(session: EditSession, name: Name, graph: Place | None = None) -> None:
    """Remove an input. One with a default becomes a weight."""
    scope = session.find.scope(graph)
    value = own_port(scope, "input", name)
    if value.is_weight and not scope.overridable:
        session.graph.allow_bare_weights()
        session.warnings.append("the model is now of IR version 4, as before that every weight was an input")
    session.release(session.graph.remove_input(value))


def remove_output(session: EditSession, name: Name, graph: Place | None = None) -> None:
    if (
        not graph
        and name in session.pending.dropped
        and all(v.name != name for v in session.graph.main.outputs if v.defined)
    ):
        session.pending.dropped.remove(name)
        return
    session.end_with_loose_ends()
    scope = session.find.scope(graph)
    value = own_port(scope, "output", name)
    session.pending.ends = []
    session.remove_output(scope, value)


def _described(session: EditSession, name: str, graph: Place | None) -> Value:
    """Return a tensor that has a declaration, which is up to date unless the tensor is an input."""
    session.end_with_loose_ends()
    value = session.find.value(name, graph)
    if value.is_weight and not (value.is_input and value.scope.overridable):
        raise PzkmError(f"{quoted(name)} is a weight; use set_weight, with 'shape' or 'dtype'")
    if not value.is_input:
        session.refresh()
    if not value.infos:
        session.graph.declare(value.scope, ValueInfoProto(name=name, type=session.shapes().type_proto(value)))
    if any(info.type.WhichOneof("value") not in (None, "tensor_type") for info in value.infos):
        raise PzkmError(f"{quoted(name)} is {types.describe(value.declared)}, not a tensor")
    session.will_change([name] if value.is_input else [])
    return value


def substitute(index: Index, sizes: Mapping[str, int | str]) -> None:
    """Replace symbols wherever the main graph or a subgraph declares them."""
    for scope in index.main.inward() if sizes else ():
        for info in (info for value in scope.values.values() for info in value.infos):
            _substitute(info.type, sizes)


def _substitute(kind: TypeProto, sizes: Mapping[str, int | str]) -> None:
    while (field := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        kind = getattr(kind, field).elem_type
    for dim in kind.tensor_type.shape.dim:
        if dim.dim_param in sizes:
            size = sizes[dim.dim_param]
            setattr(dim, "dim_value" if isinstance(size, int) else "dim_param", size)


def set_shape(session: EditSession, name: Name, shape: Shape, graph: Place | None = None) -> None:
    value = _described(session, name, graph)
    old = types.shape_of(value.declared) or []
    for info in value.infos:
        types.set_shape(info.type, shape)
    main = session.graph.main
    if value in main.inputs and len(old) == len(shape):
        # A symbol that no input has any more stands for the size that took its place.
        kept = {size for other in main.inputs for size in types.shape_of(other.declared) or ()}
        pairs = {(a, b) for a, b in zip(old, shape, strict=True) if isinstance(a, str) and a not in kept}
        sizes = {a: b for a, b in pairs if b is not None and sum(a == other for other, _ in pairs) == 1}
        substitute(session.graph, sizes)


def set_type(session: EditSession, name: Name, dtype: Dtype, graph: Place | None = None) -> None:
    for info in _described(session, name, graph).infos:
        info.type.tensor_type.elem_type = dtype.onnx
