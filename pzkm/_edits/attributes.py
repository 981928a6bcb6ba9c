"""Operations on attributes, and attributes from JSON."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Annotated, Any, cast

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, TensorProto, TypeProto, helper, parser

from pzkm._core.errors import PzkmError, printable, quoted, suggest
from pzkm._edits import fields, literals
from pzkm._edits.fields import Json, Name, Place, expected, one_of, read_field
from pzkm._edits.session import EditSession
from pzkm._edits.weights import reshape
from pzkm._graph.index import Index, Node
from pzkm._graph.operators import operator_of
from pzkm._graph.types import tensor_type

#: The kinds that JSON can give, by the names that an edit uses.
KINDS: dict[str, int] = {
    name: AttributeProto.AttributeType.Value(name.upper())
    for single in ("int", "float", "string", "tensor", "graph", "type_proto")
    for name in (single, f"{single}s")
}
KIND_NAMES = {code: name for name, code in KINDS.items()}
_FLOAT32_LIMIT = 2.0**128 - 2.0**103  # from here on, a number rounds to infinity
Kind = Annotated[str, one_of(*KINDS)]


def known_attributes(index: Index, node: Node) -> dict[str, int] | None:
    """Return the kinds of the attributes that the node's schema or function has; `None` if it has neither."""
    if callee := index.callee(node):
        assert isinstance(callee.body, FunctionProto)
        uses = (a for scope in callee.inward() for inner in scope.nodes for a in inner.proto.attribute)
        kinds: dict[str, int] = {use.ref_attr_name: use.type for use in uses}
        defaults = {attribute.name: attribute.type for attribute in callee.body.attribute_proto}
        return {name: kinds.get(name, AttributeProto.UNDEFINED) for name in callee.body.attribute} | defaults
    operator = operator_of(node)
    return operator.attributes if operator else None


def _integer(value: object) -> int:
    return int(value) if isinstance(value, bool) else fields.integer(value)


def _float(value: object) -> float:
    value = literals.number(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise expected("a number", value)
    if _FLOAT32_LIMIT <= abs(cast(float, value)) < math.inf:
        raise expected("a number that fits float32", value)
    return float(value)


def _members(value: object, *keys: str) -> tuple[Mapping[str, Any], Any, Any]:
    """Return an object that has no other members than `keys`, with its "dtype" and "shape"."""
    if not isinstance(value, Mapping) or keys[0] not in value or not set(value) <= set(keys):
        raise expected(f"an object with {', '.join(map(quoted, keys))}", value)
    dtype, shape = value.get("dtype"), value.get("shape")
    return (
        value,
        None if dtype is None else read_field("dtype", fields.element, dtype),
        None if shape is None else read_field("shape", fields.shape, shape),
    )


def _type(value: object) -> TypeProto:
    _, element, shape = _members(value, "dtype", "shape")
    return tensor_type(element.onnx if element else 0, shape)


def _graph(value: object) -> GraphProto:
    try:
        return parser.parse_graph(fields.text(value))
    except (parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        raise PzkmError(f"is not a graph in ONNX's text syntax: {printable(str(error)[:200])}") from None


def _kind_of(value: object) -> int:
    items = list(value) if isinstance(value, list | tuple) else [value]
    plural = "s" * isinstance(value, list | tuple)
    for name, allowed in (("int", numbers.Integral), ("float", numbers.Real), ("string", str)):
        if all(isinstance(item, allowed) for item in items):
            return KINDS[name + plural]
    if all(isinstance(item, Mapping | np.ndarray) for item in items):
        return KINDS["tensor" + plural]
    raise expected('a number, a string, a list of either, or {"values": ...}', value)


def build_attribute(
    session: EditSession, node: Node, name: str, value: object, kind: str | None = None
) -> AttributeProto:
    """Return an attribute for `node`. Its kind is `kind`, the schema's, the present one's, or the value's."""
    present = node.attribute_proto(name)
    known = known_attributes(session.graph, node)
    code = (known or {}).get(name)
    if code and kind and KINDS[kind] != code:
        raise PzkmError(f"the attribute {quoted(name)} of {node.label} is of kind {KIND_NAMES.get(code)}, not {kind}")

    def tensor(item: object) -> TensorProto:
        members, element, shape = _members(
            item if isinstance(item, Mapping) else {"values": item}, "values", "dtype", "shape"
        )
        if element is None and present is not None and present.t.data_type and not hasattr(item, "dtype"):
            element = fields.element(TensorProto.DataType.Name(present.t.data_type))
        try:
            result = session.doc.tensor("", literals.from_values(members["values"], element))
            reshape(result, shape)
        except PzkmError as error:
            raise PzkmError(f"is no tensor: {error}") from None
        result.ClearField("name")
        return result

    def integer(item: object) -> int:
        names_type = isinstance(item, str) and (name == "to" or name.endswith(("dtype", "_type")))
        return fields.element(item).onnx if names_type else _integer(item)

    def build(given: object) -> AttributeProto:
        wanted = code or (kind and KINDS[kind]) or (present and present.type) or _kind_of(given)
        if wanted not in KIND_NAMES:
            raise PzkmError("is a sparse tensor, which an edit cannot give")
        word = KIND_NAMES[wanted]
        readers: dict[str, Callable[[object], Any]] = {
            "int": integer,
            "float": _float,
            "string": fields.text,
            "tensor": tensor,
            "graph": _graph,
            "type_proto": _type,
        }
        read = readers[word.removesuffix("s")]
        if isinstance(given, np.ndarray) and not word.startswith("tensor"):
            given = given.tolist()
        if not word.endswith("s"):
            return helper.make_attribute(name, read(given))
        if not isinstance(given, list | tuple):
            raise expected(f"a list ({word})", given)
        return helper.make_attribute(name, list(map(read, given)), attr_type=wanted)

    try:
        attribute = build(value)
    except PzkmError as error:
        raise PzkmError(f"the attribute {quoted(name)} of {node.label} {error}") from None
    if known is not None and name not in known and present is None:
        session.warnings.append(
            f"{printable(node.proto.op_type)} has no attribute {quoted(name)} in its schema, "
            f"so runtimes may refuse the model{suggest(name, known)}"
        )
    return attribute


def _chosen(session: EditSession, node: str | None, op_type: str | None, graph: Place | None) -> list[Node]:
    if (node is None) == (op_type is None):
        raise PzkmError("give either 'node' or 'type'")
    if node is not None:
        return [session.find.node(node, graph)]
    scopes = session.graph.scopes if graph is None else session.find.scope(graph).inward()
    nodes = [node for scope in scopes for node in scope.nodes]
    chosen = [node for node in nodes if op_type in ("*", node.proto.op_type)]
    if not chosen and op_type != "*":
        hint = suggest(str(op_type), {node.proto.op_type for node in nodes})
        raise PzkmError(f"there is no node of type {quoted(op_type)}{hint}")
    return chosen


def set_attribute(
    session: EditSession,
    name: Name,
    value: Json,
    node: Name | None = None,
    type: Name | None = None,
    kind: Kind | None = None,
    graph: Place | None = None,
) -> None:
    nodes = _chosen(session, node, type, graph)
    warned = len(session.warnings)
    built = [build_attribute(session, target, name, value, kind) for target in nodes]
    if len(set(session.warnings[warned:])) > 1:
        count = len(session.warnings) - warned
        session.warnings[warned:] = [
            f"{count} nodes have no {quoted(name)} in their schemas, so runtimes may refuse the model"
        ]
    for target, attribute in zip(nodes, built, strict=True):
        is_graph = attribute.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS)
        session.will_change(target.proto.output, moved=is_graph)
        present = target.attribute_proto(name)
        if present is not None and present.HasField("doc_string"):
            attribute.doc_string = present.doc_string
        session.graph.set_attributes(target, [attribute])


def remove_attribute(
    session: EditSession, name: Name, node: Name | None = None, type: Name | None = None, graph: Place | None = None
) -> None:
    nodes = _chosen(session, node, type, graph)
    holders = [target for target in nodes if any(entry.name == name for entry in target.proto.attribute)]
    if not holders:
        hint = suggest(name, {entry.name for target in nodes for entry in target.proto.attribute})
        who = f"{nodes[0].label} has no" if node else "no such node has an"
        raise PzkmError(f"{who} attribute {quoted(name)}{hint}")
    for target in holders:
        session.will_change(target.proto.output)
        session.graph.set_attributes(target, [], remove=[name])
