"""Cutting out the part of a model between named tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import cast

from onnx import FunctionProto, GraphProto, ModelProto, ValueInfoProto

from pzkm._core.errors import PzkmError, StrPath, errors_in_file, listed, quoted, warn
from pzkm._core.guard import guarded
from pzkm._core.parallel import collector_paused
from pzkm._core.source import ModelLike
from pzkm._edits.locate import Locator, Place
from pzkm._graph.document import Document, load
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.ir import nested_nodes
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.order import running_order, upstream
from pzkm._graph.shapes import Shapes
from pzkm._graph.types import has_rank, is_typed
from pzkm.converters.formats import check_target

_GRAPH_CONTENTS = (
    "node", "initializer", "sparse_initializer", "input", "output", "value_info", "quantization_annotation",
)  # fmt: skip


class Cutter:
    """Makes models of parts of one model, each in a time that follows the size of the part."""

    def __init__(self, doc: Document, index: MutableGraph, note: Callable[[str], None]) -> None:
        self.doc, self.index, self._note = doc, index, note
        self.shapes = Shapes(doc, index)
        self._vague: set[Value] = set()
        self._order: dict[Node, int] = {}
        self._places = {value: place for place, value in enumerate(index.values())}
        self._functions = {scope: place for place, scope in enumerate(index.functions.values())}
        self._shell = ModelProto()
        self._shell.CopyFrom(doc.proto)
        for field in _GRAPH_CONTENTS:
            self._shell.graph.ClearField(field)
        self._shell.ClearField("functions")
        self._shell.ClearField("training_info")

    def _note_vague(self, values: Iterable[Value]) -> None:
        new = [v for v in dict.fromkeys(values) if v not in self._vague and not self._is_port(v)]
        if vague := [value for value in new if not has_rank(self.shapes.type_proto(value))]:
            self._vague.update(vague)
            names = listed(value.name for value in vague)
            self._note(f"the shape of {names} is not known; ONNX's checker wants one, so use set_shape")

    def _is_port(self, value: Value) -> bool:
        main = self.index.main
        return value.scope is main and (value.is_input or main in value.output_of) and bool(value.infos)

    def declaration(self, value: Value, as_input: bool = False) -> ValueInfoProto:
        """Return a tensor's entry as an input or output. The model's own stay, but a runtime checks only inputs."""
        info = ValueInfoProto()
        info.CopyFrom(value.infos[0] if value.infos else ValueInfoProto(name=value.name))
        is_kept = self._is_port(value) and (value.is_input or not as_input)
        if not is_kept and is_typed(kind := self.shapes.type_proto(value)):
            info.type.CopyFrom(kind)
        return info

    def _rank(self, node: Node) -> tuple[int, ...]:
        """A node of a subgraph runs where the node that holds it would have."""
        if node not in self._order:
            self._order |= {member: place for place, member in enumerate(running_order(node.scope))}
        owner = node.scope.owner
        return (*(self._rank(owner) if owner else ()), self._order[node])

    def model(
        self, nodes: Iterable[Node], met: Iterable[Value], inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> ModelProto:
        """Return the model of `nodes`. `met` has all that they read."""
        model = ModelProto()
        model.CopyFrom(self._shell)
        graph, given = model.graph, set(inputs)
        nodes = sorted(nodes, key=self._rank)
        self._note_vague([*inputs, *outputs])
        for value in inputs:
            graph.input.append(self.declaration(value, as_input=True))
            if not is_typed(graph.input[-1].type) and not value.is_input:
                raise PzkmError(
                    f"the type of {quoted(value.name)} cannot be inferred; declare it with `pzkm edit` "
                    "(set_type and set_shape)"
                )
        graph.output.extend(map(self.declaration, outputs))
        values = {*met, *inputs, *(value for node in nodes for value in node.writes)}
        # A subgraph may reuse the name of a later outer tensor, which in a part need no longer be later.
        inner = (value for node in nested_nodes(nodes) for value in node.writes)
        self.index.unshadow(v for v in inner if v.scope.parent and v.scope.parent.lookup(v.name) in values)
        for node in nodes:
            graph.node.append(node.proto)
            for slot, output in enumerate(node.outputs):
                if output in given:  # the node is needed for another of its outputs
                    graph.node[-1].output[slot] = self.index.names.fresh(f"{node.proto.output[slot]}_unused")
        self._describe(graph, values, given, {*inputs, *outputs})
        called = sorted(self.index.called(nodes), key=self._functions.__getitem__)
        model.functions.extend(cast(FunctionProto, scope.body) for scope in called)
        imported = {entry.domain for entry in model.opset_import} | {"", "ai.onnx"}
        for scope in {node.scope.root for node in nodes} - {self.index.main}:
            entries = cast(FunctionProto, scope.body).opset_import
            model.opset_import.extend(entry for entry in entries if entry.domain not in imported)
        return model

    def _describe(self, graph: GraphProto, values: set[Value], given: set[Value], ends: set[Value]) -> None:
        """Bring the weights, types and quantization parameters of `values` along."""
        for value in sorted((value for value in values if value.annotations), key=self._places.__getitem__):
            for annotation in value.annotations:
                graph.quantization_annotation.append(annotation.proto)
                values.update(parameter for parameter in annotation.parameters if parameter.is_weight)
        for value in sorted(values, key=self._places.__getitem__):
            if value.is_weight and value not in given:
                if value.initializer is not None:
                    graph.initializer.append(value.initializer)
                elif value.sparse is not None:
                    graph.sparse_initializer.append(value.sparse)
                if value.is_input and value.scope is self.index.main:
                    graph.input.append(value.infos[0])
                    continue
            if value.infos and value not in ends:
                graph.value_info.append(value.infos[0])

    def separate(self, nodes: set[Node], met: Iterable[Value], ends: Sequence[Value]) -> None:
        """Rename, in the source, whatever would share a name once several graphs have become one."""
        if len({value.scope for value in met}) == 1:
            return
        inner = [scope for node in nodes for top in node.subgraphs for scope in top.inward()]
        values = [*ends, *met, *(value for node in sorted(nodes, key=self._rank) for value in node.writes)]
        seen: set[str] = set()
        for value in dict.fromkeys(values):
            if value.name in seen:
                self.index.rename(value, self.index.names.fresh(value.name))
            seen.add(value.name)
        lifted = {value.name for value in values if value.scope.parent}
        flat = set(values)
        for value in [v for scope in inner for v in scope.values.values() if v.name in lifted and v not in flat]:
            self.index.rename(value, self.index.names.fresh(value.name))
        owners: dict[str, Scope] = {}
        for node in sorted(nodes, key=self._rank):
            if node.proto.name and owners.setdefault(node.proto.name, node.scope) is not node.scope:
                self.index.rename_node(node, self.index.node_names.fresh(node.proto.name))


def _check(nodes: set[Node], met: list[Value], given: set[Value], outputs: list[Value]) -> None:
    if len({value.scope.root for value in (*given, *outputs)}) > 1:
        raise PzkmError("a cut cannot cross the border of a function; run the pass inline_functions first")
    if undefined := [value.name for value in met if not value.defined and value not in given]:
        raise PzkmError(f"the part needs {listed(undefined)}, which nothing produces; add it to the inputs")
    for value in given:
        if any(scope.owner in nodes for scope in value.scope.outward()):
            raise PzkmError(
                f"{quoted(value.name)} is inside {value.scope.label}, which the outputs need whole; "
                "choose outputs inside it too"
            )
    for node in (*nodes, *nested_nodes(nodes)):
        if node.scope.root.graph is None and any(a.ref_attr_name for a in node.proto.attribute):
            raise PzkmError(f"{node.label} takes an attribute from its caller; run the pass inline_functions first")


def extracted(
    doc: Document, inputs: Sequence[str], outputs: Sequence[str], graph: Place, note: Callable[[str], None]
) -> Document:
    """Return the part between the tensors. `doc` may have some of its tensors renamed."""
    if not inputs and not outputs and not graph:
        return doc
    with collector_paused():
        index = MutableGraph(doc.proto)
        find = Locator(index)
        starts, ends = (list(dict.fromkeys(find.value(n, graph) for n in names)) for names in (inputs, outputs))
        home = max((v.scope for v in starts), key=lambda s: len(list(s.outward())), default=find.scope(graph))
        ends = ends or list(dict.fromkeys(home.outputs))
        if not ends:
            raise PzkmError("the model has no outputs, so name some")
        given = set(starts)
        nodes, met = upstream(ends, given)
        _check(nodes, met, given, ends)
        reached = set(met)
        needed = [v for scope in index.scopes for v in scope.inputs if v in reached and not v.is_weight]
        missing = list(dict.fromkeys(value for value in needed if value not in given))
        if starts and missing:
            raise PzkmError(
                f"the inputs do not suffice: the outputs also need {listed((v.name for v in missing), 20)}; "
                f"add {'them' if missing[1:] else 'it'} to the inputs"
            )
        if idle := [value.name for value in starts if value not in reached]:
            note(f"the outputs do not depend on {listed(idle)}")
        starts = starts or missing
        cutter = Cutter(doc, index, note)
        cutter.separate(nodes, met, [*starts, *ends])
        return doc.with_proto(cutter.model(nodes, met, starts, ends))


def names_of(names: Sequence[str] | None) -> list[str]:
    """Take a single name, as well as a list of them."""
    return [names] if isinstance(names, str) else list(names or ())


def extract(
    src: ModelLike,
    dst: StrPath,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    *,
    graph: str | list[str] | None = None,
    compress: bool | None = None,
    external_data: bool = False,
    force: bool = False,
) -> None:
    """Write the part of `src` that computes the tensors `outputs` from the tensors `inputs`.

    Either side defaults to the model's own. The tensors may lie inside a subgraph, and `graph` says in
    which if several have the same names. Only the weights that the part needs are read.
    """
    check_target(dst, compress=bool(compress), external_data=external_data)
    with guarded(dst, force), load(src) as doc, errors_in_file(src):
        extracted(doc, names_of(inputs), names_of(outputs), graph, warn).save(dst, compress, external_data)
