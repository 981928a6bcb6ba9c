"""Writing a workspace's changes to the protos."""

from __future__ import annotations

from typing import Any

from onnx import NodeProto

from pzkm._graph.index import Scope, Value
from pzkm._graph.rewire import remove_where
from pzkm.passes._engine.nodes import graph_of
from pzkm.passes._engine.workspace import Workspace


def commit(work: Workspace) -> None:
    """Make the model what the workspace describes. The workspace must not be used afterwards."""
    _write_graph(work, work.main)
    model = work.doc.proto
    if work.changes and not work.main.overridable:
        # Until IR 4 every initializer had to be listed as an input too, though it was none.
        weights = {value.name for value in work.main.inputs if value.is_weight}
        remove_where(model.graph.input, lambda info: info.name in weights)
        model.ir_version = 4


def _write_graph(work: Workspace, scope: Scope) -> None:
    graph = graph_of(scope)
    protos: list[NodeProto] = []
    for node in scope.nodes:
        if node in work.gone:
            continue
        for inner in node.subgraphs:
            _write_graph(work, inner)
        proto = node.proto
        _write_names(proto.input, node.inputs)
        _write_names(proto.output, node.outputs)
        if node in work.unplaced:
            proto = graph.node.add()
            proto.CopyFrom(node.proto)
        protos.append(proto)
    places = {id(proto): place for place, proto in enumerate(protos)}
    graph.node.sort(key=lambda proto: places.get(id(proto), len(protos)))
    del graph.node[len(protos) :]
    lists: Any = (graph.initializer, graph.sparse_initializer, graph.value_info)
    for items in (*lists, graph.quantization_annotation):
        remove_where(items, lambda item: id(item) in work.dropped)


def _write_names(names: Any, values: list[Value | None]) -> None:
    new = [value.name if value else "" for value in values]
    old = names[:]
    if len(old) != len(new):
        names[:] = new
    elif old != new:
        # One by one, since protobuf refuses to write back a name that is not UTF-8.
        for slot, name in enumerate(new):
            if old[slot] != name:
                names[slot] = name
