"""Producers and consumers of every tensor in a model, scope by scope."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from google.protobuf.message import Message
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
)

from pzkm._core.errors import quoted
from pzkm._core.parallel import collector_paused
from pzkm._graph.types import tensor_type, type_of

Body = GraphProto | FunctionProto


class Value:
    """A tensor: one name in the scope that defines it.

    A name that is read but defined nowhere is a value too, in the outermost scope, with `defined` false.
    """

    __slots__ = (
        "consumers",
        "definitions",
        "infos",
        "initializer",
        "is_input",
        "name",
        "output_of",
        "producer",
        "scope",
        "sparse",
    )

    def __init__(self, name: str, scope: Scope) -> None:
        self.name = name
        self.scope = scope
        self.definitions = 0
        self.producer: Node | None = None
        self.is_input = False
        self.initializer: TensorProto | None = None
        self.sparse: SparseTensorProto | None = None
        #: Nodes that list it as an input, each once, in this scope or in one nested in it.
        self.consumers: list[Node] = []
        #: Scopes that list it as an output.
        self.output_of: tuple[Scope, ...] = ()
        #: Every input, output and value_info entry that describes it.
        self.infos: tuple[ValueInfoProto, ...] = ()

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

    __slots__ = ("captures", "inputs", "outputs", "position", "proto", "scope", "subgraphs")

    def __init__(self, proto: NodeProto, scope: Scope, position: int) -> None:
        self.proto = proto
        self.scope = scope
        self.position = position
        self.inputs: list[Value | None] = []
        self.outputs: list[Value | None] = []
        self.subgraphs: tuple[Scope, ...] = ()
        #: What its subgraphs, at any depth, read from outside themselves.
        self.captures: tuple[Value, ...] = ()

    @property
    def reads(self) -> list[Value]:
        """Everything that must exist before it can run: inputs, then captures."""
        return [*filter(None, self.inputs), *self.captures]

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
        output = next(filter(None, proto.output), None)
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
        self.nodes: list[Node] = []
        self.values: dict[str, Value] = {}
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        #: Values of this scope that a quantization annotation names as a scale, zero point or axis.
        self.parameters: set[Value] = set()
        #: Names that have a value_info entry here, but no tensor.
        self.strays: set[str] = set()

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


FunctionKey = tuple[str, str, str]


class Index:
    """A snapshot of a model's connections, built in linear time.

    It points into `model`, so changing a `.proto` changes the model. The helpers in `rewire` and `splice`
    say how far they keep it current; after any other change, build a new one.
    """

    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self._annotations: dict[Value, list[tuple[Message, str]]] | None = None
        opsets = _opsets(model)
        self.main = Scope(model.graph, None, "", opsets)
        self.main.overridable = model.ir_version >= 4
        bodies = [Scope(body, None, "", opsets | _opsets(body)) for body in model.functions]
        self.functions: dict[FunctionKey, Scope] = {
            (body.domain, body.name, body.overload): scope for body, scope in zip(model.functions, bodies, strict=True)
        }
        #: Every scope, each after the one around it.
        self.scopes = [self.main, *bodies]
        with collector_paused():
            for scope in self.scopes:  # grows as subgraphs are found
                self._define(scope)
            captured = {scope: self._connect(scope) for scope in self.scopes}
        for scope in reversed(self.scopes):
            if scope.owner is not None and scope.parent is not None:
                outer = captured[scope]
                scope.owner.captures = tuple(dict.fromkeys((*outer, *scope.owner.captures)))
                captured[scope.parent].update((v, None) for v in outer if v.scope is not scope.parent)

    def nodes(self) -> Iterator[Node]:
        for scope in self.scopes:
            yield from scope.nodes

    def values(self) -> Iterator[Value]:
        for scope in self.scopes:
            yield from scope.values.values()

    def callee(self, node: Node) -> Scope | None:
        """Return the model's own function that `node` calls, if it calls one."""
        if not self.functions:
            return None
        return self.functions.get((node.proto.domain, node.proto.op_type, node.proto.overload))

    def called(self, nodes: Iterable[Node]) -> set[Scope]:
        """Return the functions that `nodes` call, themselves or through subgraphs and other functions."""
        found: set[Scope] = set()
        pending = list(nodes) if self.functions else []
        while pending:
            node = pending.pop()
            pending += (inner for scope in node.subgraphs for inner in scope.nodes)
            if (callee := self.callee(node)) and callee not in found:
                found.add(callee)
                pending += callee.nodes
        return found

    def annotations(self) -> dict[Value, list[tuple[Message, str]]]:
        """Return, for each tensor that quantization annotations name, the (message, field) that do."""
        if self._annotations is None:
            self._annotations = {}
            for scope in self.scopes:
                for annotation in scope.graph.quantization_annotation if scope.graph else ():
                    places: list[tuple[Message, str]] = [(annotation, "tensor_name")]
                    places += [(entry, "value") for entry in annotation.quant_parameter_tensor_names]
                    for place in places:
                        if value := scope.lookup(getattr(*place)):
                            self._annotations.setdefault(value, []).append(place)
        return self._annotations

    def _define(self, scope: Scope) -> None:
        values = scope.values

        def define(name: str) -> Value:
            value = values.get(name)
            if value is None:
                value = values[name] = Value(name, scope)
            value.definitions += 1
            return value

        body = scope.body
        for name in (info.name for info in body.input) if isinstance(body, GraphProto) else body.input:
            value = define(name)
            value.is_input = True
            scope.inputs.append(value)
        if isinstance(body, GraphProto):
            for tensor in body.initializer:
                value = define(tensor.name)
                value.definitions -= value.is_input and not value.is_weight  # an input's default
                value.initializer = tensor
            for sparse in body.sparse_initializer:
                value = define(sparse.values.name)
                value.definitions -= value.is_input and not value.is_weight
                value.sparse = sparse
        for position, proto in enumerate(body.node):
            node = Node(proto, scope, position)
            scope.nodes.append(node)
            for name in proto.output[:]:
                output = define(name) if name else None
                node.outputs.append(output)
                if output is not None and output.producer is None:
                    output.producer = node
            if proto.attribute:
                node.subgraphs = tuple(Scope(g, node, key, scope.opsets) for key, g in subgraphs(proto))
                self.scopes.extend(node.subgraphs)

    @staticmethod
    def _connect(scope: Scope) -> dict[Value, None]:
        """Link the scope's readers to their values. Returns the values that it takes from outside."""
        values, captured = scope.values, dict[Value, None]()

        def resolve(name: str) -> Value:
            value = scope.lookup(name)
            if value is None:
                value = scope.root.values[name] = Value(name, scope.root)
            if value.scope is not scope:
                captured[value] = None
            return value

        for node in scope.nodes:
            for name in node.proto.input[:]:
                value = (values.get(name) or resolve(name)) if name else None
                node.inputs.append(value)
                if value is not None and (not value.consumers or value.consumers[-1] is not node):
                    value.consumers.append(node)
        body = scope.body
        for name in (info.name for info in body.output) if isinstance(body, GraphProto) else body.output:
            value = resolve(name)
            scope.outputs.append(value)
            if scope not in value.output_of:
                value.output_of += (scope,)
        infos = list(body.value_info)
        if isinstance(body, GraphProto):
            infos = [*body.input, *body.output, *infos]
            for annotation in body.quantization_annotation:
                for entry in annotation.quant_parameter_tensor_names:
                    if value := scope.lookup(entry.value):
                        value.scope.parameters.add(resolve(entry.value))
        for info in infos:
            if value := values.get(info.name) or scope.lookup(info.name):
                value.infos += (info,)
            else:
                scope.strays.add(info.name)
        return captured


def subgraphs(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    """Yield the graphs in a node's attributes, each with the name that `Scope.attribute` gives it."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g
        elif attribute.graphs:
            for position, graph in enumerate(attribute.graphs):
                yield f"{attribute.name}[{position}]", graph


def _opsets(holder: ModelProto | FunctionProto) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in holder.opset_import}
