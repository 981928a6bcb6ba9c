"""Producers and consumers of every tensor in a model, scope by scope."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorAnnotation, TensorProto

from pzkm._core.parallel import collector_paused
from pzkm._graph.ir import Annotation, Body, Declaration, Node, Scope, Value

__all__ = ["Body", "Index", "Node", "Scope", "Value", "bodies", "subgraphs"]

FunctionKey = tuple[str, str, str]


class Index:
    """A model's connections, for reading. It is built in linear time, and points into the model's protos.

    To change a model, use `MutableGraph`, which is an index that stays current.
    """

    def __init__(self, model: ModelProto) -> None:
        self._model = model
        #: In how many scopes each name means a tensor.
        self.name_counts: Counter[str] = Counter()
        opsets = _opsets(model)
        self.main = Scope(model.graph, None, "", opsets)
        self.main.overridable = model.ir_version >= 4
        bodies = [Scope(body, None, "", opsets | _opsets(body)) for body in model.functions]
        self.functions: dict[FunctionKey, Scope] = {
            (body.domain, body.name, body.overload): scope for body, scope in zip(model.functions, bodies, strict=True)
        }
        self._roots = [self.main, *bodies]
        with collector_paused():
            self._scopes: list[Scope] | None = self._load(self._roots)

    @property
    def model(self) -> ModelProto:
        return self._model

    @property
    def scopes(self) -> list[Scope]:
        """The main graph, the functions and then all subgraphs, each after the one around it."""
        if self._scopes is None:
            self._scopes = list(self._roots)
            for scope in self._scopes:
                self._scopes += (inner for node in scope.nodes for inner in node.subgraphs)
        return self._scopes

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

    def _load(self, tops: Iterable[Scope]) -> list[Scope]:
        """Index new scopes from their protos, and return them with all that are nested in them."""
        scopes = list(tops)
        for scope in scopes:  # grows as subgraphs are found
            scopes += self._load_definitions(scope)
        for scope in scopes:
            self._load_uses(scope)
        return scopes

    def _load_definitions(self, scope: Scope) -> list[Scope]:
        body, inner = scope.body, list[Scope]()
        for name in (info.name for info in body.input) if isinstance(body, GraphProto) else body.input:
            self._link_input(self._own_value(scope, name))
        if isinstance(body, GraphProto):
            for tensor in body.initializer:
                self._link_weight(self._own_value(scope, tensor.name), tensor)
            for sparse in body.sparse_initializer:
                self._link_weight(self._own_value(scope, sparse.values.name), sparse)
        for proto in body.node:
            node = Node(proto, scope)
            scope.link(node)
            self._link_outputs(node, [self._own_value(scope, name) if name else None for name in proto.output[:]])
            if proto.attribute:
                inner += self._link_subgraphs(node)
        return inner

    def _load_uses(self, scope: Scope) -> None:
        body = scope.body
        for node in scope.nodes:
            self._link_reads(node)
        for name in (info.name for info in body.output) if isinstance(body, GraphProto) else body.output:
            self._link_result(scope, self._resolve(scope, name))
        for field in ("input", "output", "value_info") if isinstance(body, GraphProto) else ("value_info",):
            for info in getattr(body, field):
                self._resolve(scope, info.name).declarations += (Declaration(scope, field, info),)
        for proto in body.quantization_annotation if isinstance(body, GraphProto) else ():
            self._link_annotation(scope, proto)

    def _own_value(self, scope: Scope, name: str) -> Value:
        value = scope.values.get(name)
        if value is None:
            value = scope.values[name] = Value(name, scope)
            self.name_counts[name] = self.name_counts.get(name, 0) + 1
        return value

    def _resolve(self, scope: Scope, name: str) -> Value:
        return scope.values.get(name) or scope.lookup(name) or self._own_value(scope.root, name)

    @staticmethod
    def _link_input(value: Value) -> None:
        value.definitions += value.is_input or not value.is_weight  # an input and its default count once
        value.is_input = True
        value.scope.inputs.append(value)

    @staticmethod
    def _link_weight(value: Value, tensor: TensorProto | SparseTensorProto) -> None:
        value.definitions += value.is_weight or not value.is_input
        if isinstance(tensor, TensorProto):
            value.initializer = tensor
        else:
            value.sparse = tensor

    @staticmethod
    def _link_outputs(node: Node, outputs: list[Value | None]) -> None:
        node.outputs = outputs
        for value in outputs:
            if value is not None:
                value.definitions += 1
                if value.producer is None:
                    value.producer = node
                else:
                    value.duplicate_producers += (node,)

    @staticmethod
    def _link_subgraphs(node: Node) -> tuple[Scope, ...]:
        node.subgraphs = tuple([Scope(graph, node, key, node.scope.opsets) for key, graph in subgraphs(node.proto)])
        return node.subgraphs

    def _link_reads(self, node: Node) -> None:
        scope, own = node.scope, node.scope.values.get
        node.inputs = [(own(name) or self._resolve(scope, name)) if name else None for name in node.proto.input[:]]
        for value in node.inputs:
            if value is not None:
                value.consumers[node] = None

    @staticmethod
    def _link_result(scope: Scope, value: Value) -> None:
        scope.outputs.append(value)
        if scope not in value.output_of:
            value.output_of += (scope,)

    def _link_annotation(self, scope: Scope, proto: TensorAnnotation) -> None:
        parameters = [self._resolve(scope, entry.value) for entry in proto.quant_parameter_tensor_names]
        annotation = Annotation(scope, proto, self._resolve(scope, proto.tensor_name), parameters)
        scope.annotations[annotation] = None
        annotation.target.annotations += (annotation,)
        for value in parameters:
            value.scope.parameters.setdefault(value, {})[annotation] = None


def subgraphs(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    """Yield the graphs in a node's attributes, each with the name that `Scope.attribute` gives it."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.name, attribute.g
        elif attribute.graphs:
            for position, graph in enumerate(attribute.graphs):
                yield f"{attribute.name}[{position}]", graph


def bodies(model: ModelProto) -> Iterator[Body]:
    """Yield the main graph, the functions, and the subgraphs of all of them."""
    found: list[Body] = [model.graph, *model.functions]
    for body in found:
        yield body
        found += (graph for node in body.node if node.attribute for _, graph in subgraphs(node))


def _opsets(holder: ModelProto | FunctionProto) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in holder.opset_import}
