"""The tensors, nodes and graphs of a model. `Index` builds them, and only `MutableGraph` changes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorAnnotation,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
)

from pzkm._core.errors import quoted
from pzkm._graph.types import tensor_type, type_of

Body = GraphProto | FunctionProto

_NO_PROTO = NodeProto()


class Declaration(NamedTuple):
    """An entry that states a tensor's type, and the list that it stands in."""

    scope: Scope
    field: Literal["input", "output", "value_info"]
    proto: ValueInfoProto


@dataclass(eq=False)
class Annotation:
    """A quantization annotation: the tensor that it is about, and the one that each of its entries names."""

    scope: Scope
    proto: TensorAnnotation
    target: Value
    parameters: list[Value]


class Value:
    """A tensor: one name in the scope that defines it.

    A name that is read, returned, declared or annotated but defined nowhere is a value too, in the outermost
    scope, with `defined` false.
    """

    __slots__ = (
        "annotations",
        "consumers",
        "declarations",
        "definitions",
        "duplicate_producers",
        "initializer",
        "is_input",
        "name",
        "output_of",
        "producer",
        "removed",
        "scope",
        "sparse",
    )

    def __init__(self, name: str, scope: Scope) -> None:
        self.name = name
        self.scope = scope
        self.definitions = 0
        self.producer: Node | None = None
        #: Further nodes that write it, which a sound model does not have.
        self.duplicate_producers: tuple[Node, ...] = ()
        self.is_input = False
        self.initializer: TensorProto | None = None
        self.sparse: SparseTensorProto | None = None
        #: The ordered set of nodes that list it as an input, in this scope or in one nested in it.
        self.consumers: dict[Node, None] = {}
        #: Scopes that list it as an output.
        self.output_of: tuple[Scope, ...] = ()
        #: Outer scopes come first, and in each the inputs, then the outputs, then value_info.
        self.declarations: tuple[Declaration, ...] = ()
        self.annotations: tuple[Annotation, ...] = ()
        self.removed = False

    @property
    def infos(self) -> tuple[ValueInfoProto, ...]:
        """Every input, output and value_info entry that describes it."""
        return tuple([declaration.proto for declaration in self.declarations]) if self.declarations else ()

    @property
    def defined(self) -> bool:
        return self.definitions > 0

    @property
    def key(self) -> tuple[str, str]:
        """What to know it by in another index, of a copy of the model or of an edited one."""
        scope = self.scope
        if scope.owner is None:
            return "" if scope.graph else scope.body.name, self.name
        return f"{scope.owner.proto.output[:1]}{scope.attribute}", self.name

    @property
    def is_weight(self) -> bool:
        return self.initializer is not None or self.sparse is not None

    @property
    def used(self) -> bool:
        """Whether a node reads it, a scope returns it, or it is a quantization parameter."""
        return bool(self.consumers or self.output_of) or self in self.scope.parameters

    @property
    def constant(self) -> TensorProto | None:
        """Its dense data, if callers cannot override it: an initializer, or a Constant node's value."""
        node = self.producer
        if node is None:
            return None if self.is_input and self.scope.overridable else self.initializer
        if not node.is_op("Constant") or len(node.proto.attribute) != 1:
            return None
        attribute = node.proto.attribute[0]
        if attribute.ref_attr_name:
            return None
        match attribute.name:
            case "value":
                return attribute.t
            case "value_int":
                return TensorProto(data_type=TensorProto.INT64, int64_data=[attribute.i])
            case "value_ints":
                ints = attribute.ints
                return TensorProto(data_type=TensorProto.INT64, dims=[len(ints)], int64_data=ints)
            case "value_float":
                return TensorProto(data_type=TensorProto.FLOAT, float_data=[attribute.f])
            case "value_floats":
                floats = attribute.floats
                return TensorProto(data_type=TensorProto.FLOAT, dims=[len(floats)], float_data=floats)
        return None

    @property
    def declared(self) -> TypeProto | None:
        """The type that the model states for it, without inference."""
        if not self.is_input and self.initializer is not None:
            return type_of(self.initializer)
        if not self.is_input and self.sparse is not None:
            return tensor_type(self.sparse.values.data_type, list(self.sparse.dims))
        return next((info.type for info in self.infos if info.type.WhichOneof("value")), None)

    def __repr__(self) -> str:
        return f"<tensor {quoted(self.name)}>"


class Node:
    """A node and its tensors. An omitted optional input or output is `None`."""

    __slots__ = (
        "_next",
        "_position",
        "_previous",
        "_signature",
        "inputs",
        "outputs",
        "proto",
        "removed",
        "scope",
        "subgraphs",
    )

    def __init__(self, proto: NodeProto, scope: Scope) -> None:
        self.proto = proto
        self.scope = scope
        self.inputs: list[Value | None] = []
        self.outputs: list[Value | None] = []
        self.subgraphs: tuple[Scope, ...] = ()
        self.removed = False
        self._previous = self._next = self
        self._position = 0
        self._signature: tuple[object, ...] | None = None

    @property
    def position(self) -> int:
        """Its place in `scope.nodes`."""
        return self._position if self.scope.nodes else 0

    @property
    def captures(self) -> tuple[Value, ...]:
        """What its subgraphs, at any depth, read from outside themselves."""
        return tuple({value: None for scope in self.subgraphs for value in scope.captures}) if self.subgraphs else ()

    @property
    def signature(self) -> tuple[object, ...]:
        """What, with its inputs, decides the outputs of a node without subgraphs."""
        if self._signature is None:
            proto = self.proto
            attributes = sorted(attribute.SerializeToString() for attribute in proto.attribute)
            ports = tuple(value is not None for value in self.outputs)
            self._signature = (proto.op_type, self.domain, proto.overload, ports, *attributes)
        return self._signature

    def forget_signature(self) -> None:
        self._signature = None

    def input(self, slot: int) -> Value | None:
        """Return an input, or `None` if it is omitted."""
        return self.inputs[slot] if slot < len(self.inputs) else None

    def attribute_proto(self, name: str) -> AttributeProto | None:
        for entry in self.proto.attribute:
            if entry.name == name:
                return entry
        return None

    def attribute(self, name: str, default: Any = None) -> Any:
        entry = self.attribute_proto(name)
        return default if entry is None else helper.get_attribute_value(entry)

    @property
    def first_output(self) -> str:
        return next(filter(None, self.proto.output), "")

    @property
    def title(self) -> str:
        """How a report lists it: by its name, or else by its first output's."""
        return self.proto.name or self.first_output or f"#{self.position}"

    @property
    def reads(self) -> list[Value]:
        """Everything that must exist before it can run: inputs, then captures."""
        return [*filter(None, self.inputs), *(self.captures if self.subgraphs else ())]

    @property
    def writes(self) -> list[Value]:
        return list(filter(None, self.outputs))

    @property
    def domain(self) -> str:
        """Its domain, with "" for both spellings of ONNX's own."""
        domain = self.proto.domain
        return "" if domain == "ai.onnx" else domain

    def is_op(self, *types: str) -> bool:
        """Whether it is one of these operators of ONNX's own domain."""
        return self.proto.op_type in types and not self.domain

    @property
    def label(self) -> str:
        """How a message refers to it."""
        proto = self.proto
        kind = quoted(proto.op_type)[1:-1]
        if proto.name:
            return f"{kind} node {quoted(proto.name)}"
        output = self.first_output
        return f"{kind} node of {quoted(output)}" if output else f"{kind} node {self.position}"

    def __repr__(self) -> str:
        return f"<{self.label}>"


class Scope:
    """The main graph, a subgraph or a function body."""

    def __init__(self, body: Body, owner: Node | None, attribute: str, opsets: dict[str, int]) -> None:
        self.body = body
        #: The node that holds this subgraph, and the attribute: "body", or "branches[1]" in a list.
        self.owner = owner
        self.attribute = attribute
        self.parent: Scope | None = owner.scope if owner else None
        self.root: Scope = self.parent.root if self.parent else self
        #: Operator set versions by domain, with "" for ONNX's own.
        self.opsets = opsets
        #: Whether an initializer that is also an input is only a default. Before IR 4 all were inputs.
        self.overridable = True
        self.values: dict[str, Value] = {}
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        #: The ordered set of its quantization annotations.
        self.annotations: dict[Annotation, None] = {}
        #: Values of this scope that are a scale, zero point or axis, each with the annotations that say so.
        self.parameters: dict[Value, dict[Annotation, None]] = {}
        # The nodes are a ring through this sentinel, so that one comes or goes in constant time.
        self._end = Node(_NO_PROTO, self)
        self._nodes: list[Node] | None = None
        self._captures: tuple[Value, ...] | None = None

    @property
    def nodes(self) -> list[Node]:
        """A list that later changes leave as it is. The first access after a change takes linear time."""
        if self._nodes is None:
            self._nodes = nodes = list[Node]()
            node = self._end._next
            while node is not self._end:
                node._position = len(nodes)
                nodes.append(node)
                node = node._next
        return self._nodes

    def link(self, node: Node, before: Node | None = None, after: Node | None = None) -> None:
        """Give a node its place in the order, by default the last."""
        following = after._next if after else before or self._end
        node._previous, node._next = following._previous, following
        following._previous._next = following._previous = node
        self._nodes = None

    def unlink(self, node: Node) -> None:
        node._previous._next, node._next._previous = node._next, node._previous
        self._nodes = None

    @property
    def captures(self) -> tuple[Value, ...]:
        """What it and the scopes nested in it read from outside it."""
        if self._captures is None:
            used = [value for node in self.nodes for value in node.inputs if value is not None]
            used += self.outputs
            used += (value for annotation in self.annotations for value in annotation.parameters)
            used += (value for node in reversed(self.nodes) for value in node.captures)
            self._captures = tuple({value: None for value in used if value.scope is not self})
        return self._captures

    def forget_captures(self) -> None:
        scope = self
        while scope.parent is not None:
            scope._captures, scope = None, scope.parent
        scope._captures = None

    @property
    def graph(self) -> GraphProto | None:
        """The body, unless it is a function, which has no initializers and no annotations."""
        return self.body if isinstance(self.body, GraphProto) else None

    def lookup(self, name: str) -> Value | None:
        """Return what `name` means here: this scope's tensor, or the nearest outer one."""
        scope: Scope | None = self
        while scope is not None:
            value = scope.values.get(name)
            if value is not None:
                return value
            scope = scope.parent
        return None

    def outward(self) -> Iterator[Scope]:
        """Yield this scope and those around it."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def inward(self) -> list[Scope]:
        """Return this scope and all that are nested in it, outer ones first."""
        scopes = [self]
        for scope in scopes:
            scopes.extend(inner for node in scope.nodes for inner in node.subgraphs)
        return scopes

    def holder(self, node: Node) -> Node | None:
        """Return the node of this scope that is `node` or contains it."""
        current: Node | None = node
        while current is not None and current.scope is not self:
            current = current.scope.owner
        return current

    @property
    def label(self) -> str:
        """How a message refers to it."""
        if self.owner is not None:
            return f"{quoted(self.attribute)[1:-1]} of {self.owner.label}"
        return "the main graph" if self.graph is not None else f"function {quoted(self.body.name)}"

    def __repr__(self) -> str:
        return f"<{self.label}>"


def nested_nodes(nodes: Iterable[Node]) -> list[Node]:
    """Return the nodes in the subgraphs of `nodes`, at any depth."""
    return [inner for node in nodes for top in node.subgraphs for scope in top.inward() for inner in scope.nodes]
