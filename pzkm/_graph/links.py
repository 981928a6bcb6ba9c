"""The bookkeeping under `MutableGraph`: how definitions and uses come and go, and how the protos follow."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from google.protobuf.message import Message
from onnx import FunctionProto, ModelProto, NodeProto

from pzkm._graph.index import Index, subgraphs
from pzkm._graph.ir import Annotation, Declaration, Node, Scope, Value
from pzkm._graph.names import Names
from pzkm._graph.protos import keep_only, remove_where

_FIELDS = ("input", "output", "value_info")


class Links(Index):
    """A name always means what it would in a new index: the nearest definition, or else an undefined value."""

    def __init__(self, model: ModelProto) -> None:
        super().__init__(model)
        #: Fresh names for tensors and for nodes. That of a removed tensor is not used again until `release`.
        self.names, self.node_names = Names(self.name_counts.get), Names(self.nodes_named)
        #: Grows with every change.
        self.changes = 0
        self._by_name: dict[str, list[Node]] | None = None
        self._reordered: set[Scope] = set()
        # By scope and list, the entries that `commit` will take out, by `id`.
        self._dropped: dict[Scope, dict[str, dict[int, Message]]] = {}

    @property
    def model(self) -> ModelProto:
        """The model, with all changes committed."""
        self.commit()
        return self._model

    def commit(self, scopes: Iterable[Scope] | None = None) -> None:
        """Bring the protos' lists up to date. Until then they hold what was removed, and new nodes stand last."""
        for scope in {*self._reordered, *self._dropped} if scopes is None else scopes:
            if scope in self._reordered:
                self._reordered.remove(scope)
                keep_only(scope.body.node, [node.proto for node in scope.nodes])
            for field, doomed in self._dropped.pop(scope, {}).items():
                remove_where(getattr(scope.body, field), lambda item: id(item) in doomed)  # noqa: B023

    def nodes_named(self, name: str) -> list[Node]:
        if self._by_name is None:
            self._by_name = {}
            for node in self.nodes():
                self._file_name(node)
        return self._by_name.get(name, [])

    def on_add(self, item: Node | Message) -> None:
        """Called with each node, weight and declaration that comes."""
        self.changes += 1

    def on_remove(self, item: Node | Message) -> None:
        """Called with each node, weight and declaration that goes."""
        self.changes += 1

    def _file_name(self, node: Node) -> None:
        if self._by_name is not None and (name := node.proto.name):
            self._by_name.setdefault(name, []).append(node)

    def _unfile_name(self, node: Node) -> None:
        if self._by_name is not None and (name := node.proto.name):
            self._by_name[name].remove(node)

    def _drop(self, scope: Scope, field: str, message: Message) -> None:
        self._dropped.setdefault(scope, {}).setdefault(field, {})[id(message)] = message
        self.on_remove(message)

    def _claim(self, scope: Scope, name: str) -> Value:
        """Return the value to define `name` with. The uses of that name in `scope` come over from an outer one."""
        outer, value = scope.lookup(name), self._own_value(scope, name)
        if outer is not None and outer is not value:
            self._relink(outer, value, within=scope)
            self._settle([outer])
        return value

    def _relink(self, old: Value, new: Value, within: Scope | None = None) -> None:
        """Make the uses of `old`, or those in `within`, uses of `new`, which may be `old` under a new name."""

        def moves(scope: Scope) -> bool:
            if inside := within is None or within in scope.outward():
                scope.forget_captures()
            return inside

        for node in [node for node in old.consumers if moves(node.scope)]:
            self._relink_reader(node, old, new)
        for scope in list(filter(moves, old.output_of)):
            old.output_of = tuple(other for other in old.output_of if other is not scope)
            outputs, scope.outputs = scope.outputs, []
            for value in outputs:
                self._link_result(scope, new if value is old else value)
            self._write_ports(scope)
        for declaration in [each for each in old.declarations if moves(each.scope)]:
            old.declarations = tuple(other for other in old.declarations if other is not declaration)
            declaration.proto.name = new.name
            self._link_declaration(new, declaration)
        for annotation in {*old.annotations, *old.scope.parameters.get(old, ())}:
            if moves(annotation.scope):
                self._relink_annotation(annotation, old, new)

    @staticmethod
    def _relink_reader(node: Node, old: Value, new: Value) -> None:
        del old.consumers[node]
        new.consumers[node] = None
        for slot, read in enumerate(node.inputs):
            if read is old:
                node.inputs[slot], node.proto.input[slot] = new, new.name

    @staticmethod
    def _relink_annotation(annotation: Annotation, old: Value, new: Value) -> None:
        if annotation.target is old:
            old.annotations = tuple(other for other in old.annotations if other is not annotation)
            new.annotations += (annotation,)
            annotation.target, annotation.proto.tensor_name = new, new.name
        if old in annotation.parameters:
            _release_parameter(old, annotation)
            new.scope.parameters.setdefault(new, {})[annotation] = None
            annotation.parameters = [new if value is old else value for value in annotation.parameters]
            for entry, value in zip(annotation.proto.quant_parameter_tensor_names, annotation.parameters, strict=True):
                entry.value = value.name

    @staticmethod
    def _link_declaration(value: Value, declaration: Declaration) -> None:
        def place(each: Declaration) -> tuple[bool, int]:
            return each.scope is not value.scope, _FIELDS.index(each.field)

        value.declarations = tuple(sorted((*value.declarations, declaration), key=place))

    @staticmethod
    def _write_ports(scope: Scope) -> None:
        """A function lists its inputs and outputs as bare names."""
        if isinstance(scope.body, FunctionProto):
            scope.body.input[:] = [value.name for value in scope.inputs]
            scope.body.output[:] = [value.name for value in scope.outputs]

    def _drop_declarations(self, value: Value, field: str, scope: Scope | None = None) -> None:
        for declaration in value.declarations:
            if declaration.field == field and scope in (None, declaration.scope):
                value.declarations = tuple(other for other in value.declarations if other is not declaration)
                self._drop(*declaration)

    def _drop_annotation(self, annotation: Annotation) -> list[Value]:
        """Returns the parameters that it named."""
        self._drop(annotation.scope, "quantization_annotation", annotation.proto)
        return self._unlink_annotation(annotation)

    @staticmethod
    def _unlink_annotation(annotation: Annotation) -> list[Value]:
        scope, target = annotation.scope, annotation.target
        del scope.annotations[annotation]
        target.annotations = tuple(other for other in target.annotations if other is not annotation)
        for value in set(annotation.parameters):
            _release_parameter(value, annotation)
        scope.forget_captures()
        return annotation.parameters

    def _unlink_reads(self, node: Node) -> list[Value]:
        """Take the node from among the consumers, and its subgraphs out. Returns the values that lost a use."""
        released = [value for value in node.inputs if value is not None]
        for value in released:
            value.consumers.pop(node, None)
        node.scope.forget_captures()
        return released + self._unload(node.subgraphs) if node.subgraphs else released

    def _unload(self, tops: Iterable[Scope]) -> list[Value]:
        """Take whole scopes out. Returns the outer values that they used."""
        released: list[Value] = []
        scopes = [scope for top in tops for scope in top.inward()]
        for scope in scopes:
            for node in scope.nodes:
                self._retire(node)
                for value in filter(None, node.inputs):
                    value.consumers.pop(node, None)
                    released.append(value)
            for annotation in list(scope.annotations):
                released += (annotation.target, *self._drop_annotation(annotation))
            for value in scope.outputs:
                value.output_of = tuple(other for other in value.output_of if other is not scope)
            declared = filter(None, (scope.lookup(info.name) for info in scope.body.value_info))
            for value in (*scope.outputs, *declared):
                for field in _FIELDS:
                    self._drop_declarations(value, field, scope)
                released.append(value)
        for scope in scopes:
            for value in list(scope.values.values()):
                if value.initializer is not None:
                    self.on_remove(value.initializer)
                self._discard(value)
            self._reordered.discard(scope)
            self._dropped.pop(scope, None)
        self._scopes = None
        return [value for value in released if not value.removed]

    def _retire(self, node: Node) -> None:
        node.removed = True
        self._unfile_name(node)
        self.on_remove(node)

    @staticmethod
    def _unlink_output(node: Node, value: Value) -> None:
        writers = [value.producer, *value.duplicate_producers]
        writers.remove(node)
        value.producer, value.duplicate_producers = (writers[0] if writers else None), tuple(filter(None, writers[1:]))
        value.definitions -= 1

    def _undefined(self, values: Iterable[Value]) -> list[Value]:
        """Tidy up after values that lost a definition. Returns the parameters that their annotations named."""
        values, released = list(values), list[Value]()
        for value in values:
            if not value.defined and not value.used:
                self._drop_declarations(value, "value_info")
                for annotation in value.annotations:
                    released += self._drop_annotation(annotation)
        self._settle((*values, *released))
        return released

    def _settle(self, values: Iterable[Value]) -> None:
        """An undefined value belongs to the outermost scope, and exists only while something names it."""
        for value in values:
            if value.definitions or value.removed:
                continue
            if not (value.used or value.declarations or value.annotations):
                self._discard(value)
            elif (parent := value.scope.parent) is not None:
                self._discard(value)
                self._relink(value, self._resolve(parent, value.name))

    def _discard(self, value: Value) -> None:
        del value.scope.values[value.name]
        self.name_counts[value.name] -= 1
        self.names.reserve(value.name)
        value.removed = True

    def _rebind(self, node: Node, copy: NodeProto) -> None:
        """Point a node and all that is in its subgraphs at a copy of its proto, which was committed."""
        node.proto = copy
        for scope, (_, body) in zip(node.subgraphs, subgraphs(copy), strict=True):
            scope.parent = node.scope
            lists = (*_FIELDS, "initializer", "sparse_initializer", "quantization_annotation")
            pairs = [
                pair for field in lists for pair in zip(*(getattr(b, field) for b in (scope.body, body)), strict=True)
            ]
            twins: dict[int, Any] = {id(old): new for old, new in pairs}
            for value in scope.values.values():
                value.initializer, value.sparse = twins.get(id(value.initializer)), twins.get(id(value.sparse))
            for value in {self._resolve(scope, info.name) for field in _FIELDS for info in getattr(body, field)}:
                value.declarations = tuple(
                    d._replace(proto=twins.get(id(d.proto), d.proto)) for d in value.declarations
                )
            for annotation in scope.annotations:
                annotation.proto = twins[id(annotation.proto)]
            scope.body = body
            for inner, proto in zip(scope.nodes, body.node, strict=True):
                self._rebind(inner, proto)


def _release_parameter(value: Value, annotation: Annotation) -> None:
    holders = value.scope.parameters[value]
    del holders[annotation]
    if not holders:
        del value.scope.parameters[value]
