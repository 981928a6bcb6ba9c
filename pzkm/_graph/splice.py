"""Adding and removing nodes, weights, inputs and outputs without building the index anew.

Producers, consumers and names stay current. `Node.position`, `Node.captures` and `Index.annotations` do not.
"""

from __future__ import annotations

from collections.abc import Collection

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from pzkm._graph.index import Index, Node, Scope, Value
from pzkm._graph.rewire import forget, remove_nodes, remove_where

# Finding one node in a list is quick next to sorting the list, which removing many at once takes.
_FEW = 16


def value_named(scope: Scope, name: str) -> Value:
    """Return what `name` means in `scope`: a tensor, or an undefined value for one that is yet to come."""
    return scope.lookup(name) or scope.root.values.setdefault(name, Value(name, scope.root))


def _define(scope: Scope, name: str) -> Value:
    value = scope.values.setdefault(name, Value(name, scope))
    value.definitions += 1
    return value


def append_node(scope: Scope, proto: NodeProto) -> Node:
    """Add a copy of a node that has no subgraphs."""
    scope.body.node.append(proto)
    node = Node(scope.body.node[-1], scope, len(scope.nodes))
    scope.nodes.append(node)
    node.outputs = [_define(scope, name) if name else None for name in proto.output]
    node.inputs = [value_named(scope, name) if name else None for name in proto.input]
    for value in node.writes:
        value.producer = node
    for value in dict.fromkeys(node.reads):
        value.consumers.append(node)
    return node


def append_initializer(index: Index, scope: Scope, tensor: TensorProto) -> Value:
    """Add a copy of a weight to a graph. Before IR 4, every initializer had to be an input too."""
    graph = scope.graph
    assert graph is not None
    value = _define(scope, tensor.name)
    graph.initializer.append(tensor)
    value.initializer = graph.initializer[-1]
    if scope is index.main and not scope.overridable:
        value.infos = (graph.input.add(name=tensor.name, type=value.declared),)
        value.is_input = True
        scope.inputs.append(value)
    return value


def append_constant(index: Index, scope: Scope, tensor: TensorProto) -> Value:
    """Add a weight, or where the scope cannot have one a Constant node, which is not put in order."""
    if scope is index.main or (scope.graph is not None and index.model.ir_version >= 4):
        return append_initializer(index, scope, tensor)
    return append_node(scope, helper.make_node("Constant", [], [tensor.name], value=tensor)).writes[0]


def append_input(index: Index, info: ValueInfoProto) -> None:
    """Add an input to the main graph, in the place of any weight of that name."""
    main, graph = index.main, index.model.graph
    if value := main.values.get(info.name):
        _undeclare(value, graph.input, graph.value_info)
        remove_where(graph.initializer, lambda tensor: tensor.name == info.name)
        remove_where(graph.sparse_initializer, lambda sparse: sparse.values.name == info.name)
        main.inputs = [other for other in main.inputs if other is not value]
    value = _define(main, info.name)
    graph.input.append(info)
    value.definitions, value.is_input, value.initializer, value.sparse = 1, True, None, None
    value.infos = (graph.input[-1], *value.infos)
    main.inputs.append(value)


def append_output(value: Value, info: ValueInfoProto) -> None:
    """Make a tensor an output of the graph that defines it."""
    scope, graph = value.scope, value.scope.graph
    assert graph is not None
    graph.output.append(info)
    scope.outputs.append(value)
    value.output_of += (scope,)
    value.infos = (*value.infos[: value.is_input], graph.output[-1], *value.infos[value.is_input :])


def remove_output(value: Value) -> None:
    """Undo `append_output`."""
    scope = value.scope
    assert scope.graph is not None
    _undeclare(value, scope.graph.output)
    scope.outputs.remove(value)
    value.output_of = tuple(other for other in value.output_of if other is not scope)


def _undeclare(value: Value, *lists: RepeatedCompositeFieldContainer[ValueInfoProto]) -> None:
    for infos in lists:
        gone = {id(info) for info in infos if info.name == value.name}
        value.infos = tuple(info for info in value.infos if id(info) not in gone)
        remove_where(infos, lambda info: info.name == value.name)


def take_out(nodes: Collection[Node]) -> None:
    """Remove nodes, and what describes their outputs. An output that is still used becomes undefined."""
    gone = set(nodes)
    by_scope: dict[Scope, list[Node]] = {}
    for node in nodes:
        by_scope.setdefault(node.scope, []).append(node)
    for value in {value for node in nodes for value in node.inputs if value}:
        value.consumers = [reader for reader in value.consumers if reader not in gone]
    for scope, members in by_scope.items():
        if len(members) > _FEW:
            remove_nodes(members)
            scope.nodes = [node for node in scope.nodes if node not in gone]
        else:
            for node in members:
                place = scope.nodes.index(node)
                del scope.nodes[place], scope.body.node[place]
        lost = []
        for value in (value for node in members for value in node.writes):
            value.producer = None
            value.definitions -= 1
            if not value.defined and not value.used:
                lost.append(scope.values.pop(value.name))
        if any(value.infos for value in lost) or (scope.graph and scope.graph.quantization_annotation):
            forget(scope, {value.name for value in lost})
