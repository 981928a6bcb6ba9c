"""The one way to change a model's graph."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
    helper,
)

from pzkm._graph.ir import Declaration, Node, Scope, Value, nested_nodes
from pzkm._graph.links import Links
from pzkm._graph.order import running_order
from pzkm._graph.protos import appended, remove_where

#: A tensor, a name that may not be defined yet, or for an omitted input or output `None` or "".
Port = Value | str | None


def _name(port: Port) -> str:
    return port.name if isinstance(port, Value) else port or ""


def attribute_protos(attributes: Mapping[str, Any]) -> list[AttributeProto]:
    """Return those that are not `None`. An empty list is one of integers."""
    return [
        helper.make_attribute(
            name, value, attr_type=AttributeProto.INTS if isinstance(value, list) and not value else None
        )
        for name, value in attributes.items()
        if value is not None
    ]


class MutableGraph(Links):
    """An index that changes its model in place, and after every change equals one built afresh.

        graph = MutableGraph(doc.proto)
        graph.redirect(node.outputs[0], node.inputs[0])
        graph.remove_unused(node.writes)
        graph.commit()

    A change takes a time that follows what it touches, not the size of the graph. For that, the protos' lists
    catch up only on `commit`, which reading `model` does too. Nothing is checked: a graph may be broken on the
    way. Methods that remove something return the values that lost a use, to give to `remove_unused`.
    """

    # Nodes

    def add_node(self, scope: Scope, proto: NodeProto, before: Node | None = None, after: Node | None = None) -> Node:
        """Add a copy of a node, by default as the last."""
        node = Node(appended(scope.body.node, proto), scope)
        scope.link(node, before, after)
        if before or after:
            self._reordered.add(scope)
        self._link_outputs(node, [self._claim(scope, name) if name else None for name in proto.output])
        self._link_reads(node)
        self._file_name(node)
        self._load_subgraphs(node)
        self.on_add(node)
        return node

    def emit(
        self,
        place: Node,
        op: str,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        /,
        after: bool = False,
        **attributes: Any,
    ) -> Node:
        """Add a node before another, or `after` it. An attribute that is `None` is left out.

        `name` and `domain` are the node's own, as in `onnx.helper.make_node`.
        """
        for value in inputs:
            self._uncover(place.scope, value)
        name, domain = attributes.pop("name", None), attributes.pop("domain", None)
        proto = helper.make_node(op, list(map(_name, inputs)), list(map(_name, outputs)), name, domain=domain)
        proto.attribute.extend(attribute_protos(dict(sorted(attributes.items()))))
        return self.add_node(place.scope, proto, *((None, place) if after else (place, None)))

    def compute(self, before: Node, op: str, inputs: Sequence[Port], stem: str, /, **attributes: Any) -> Value:
        """`emit` a node with one output, and return that output, which has a fresh name."""
        return self.emit(before, op, inputs, [self.names.fresh(stem)], **attributes).writes[0]

    def remove_nodes(self, nodes: Iterable[Node]) -> list[Value]:
        """Remove nodes, and what describes their outputs. An output that is still used becomes undefined."""
        released, written = list[Value](), list[Value]()
        for node in nodes:
            if not node.removed:
                self._retire(node)
                released += self._unlink_reads(node)
                node.scope.unlink(node)
                self._reordered.add(node.scope)
                for value in node.writes:
                    self._unlink_output(node, value)
                    written.append(value)
        parameters = self._undefined(value for value in written if not value.removed)
        self._settle(released)
        return released + parameters

    def set_inputs(self, node: Node, inputs: Sequence[Port]) -> list[Value]:
        for value in inputs:
            self._uncover(node.scope, value)
        released = [value for value in node.inputs if value is not None]
        for value in released:
            value.consumers.pop(node, None)
        node.proto.input[:] = list(map(_name, inputs))
        self._link_reads(node)
        node.scope.forget_captures()
        self._settle(released)
        self.changes += 1
        return released

    def set_input(self, node: Node, slot: int, value: Port) -> list[Value]:
        """Set one input. Omitted ones fill a gap before it, and are left off the end."""
        inputs: list[Port] = [*node.inputs, *[None] * (slot + 1 - len(node.inputs))]
        inputs[slot] = value
        while not value and inputs and not inputs[-1]:
            inputs.pop()
        return self.set_inputs(node, inputs)

    def set_outputs(self, node: Node, outputs: Sequence[Port]) -> list[Value]:
        """Make the node write these. What it wrote before is treated as by `remove_nodes`."""
        old, names = node.writes, list(map(_name, outputs))
        node.proto.output[:] = names
        for value in old:
            self._unlink_output(node, value)
        self._link_outputs(node, [self._claim(node.scope, name) if name else None for name in names])
        node.forget_signature()
        self.changes += 1
        return self._undefined(old)

    def set_operator(self, node: Node, op_type: str, domain: str | None = None) -> None:
        node.proto.op_type = op_type
        node.proto.ClearField("overload")
        if domain is not None and domain != node.domain:
            node.proto.domain = domain
        node.forget_signature()
        self.changes += 1

    def set_attributes(self, node: Node, attributes: Sequence[AttributeProto], remove: Collection[str] = ()) -> None:
        """Remove attributes by name, and then add `attributes`, each in the place of one with its name.

        If a subgraph comes or goes, all the node's subgraphs are indexed anew.
        """
        touched = {*remove, *(attribute.name for attribute in attributes)}
        changed = (*attributes, *(entry for entry in node.proto.attribute if entry.name in touched))
        reload = any(entry.HasField("g") or entry.graphs for entry in changed)
        if reload:
            self.commit(scope for top in node.subgraphs for scope in top.inward())
            self._settle(self._unload(node.subgraphs))
        remove_where(node.proto.attribute, lambda entry: entry.name in remove)
        for attribute in attributes:
            present = node.attribute_proto(attribute.name)
            (present or node.proto.attribute.add()).CopyFrom(attribute)
        if reload:
            self._load_subgraphs(node)
        node.forget_signature()
        self.changes += 1

    def _load_subgraphs(self, node: Node) -> None:
        node.scope.forget_captures()
        if self._link_subgraphs(node):
            self._load(node.subgraphs)
            self._scopes = None
            for inner in nested_nodes([node]):
                self._file_name(inner)
                self.on_add(inner)

    def rename_node(self, node: Node, name: str) -> None:
        self._unfile_name(node)
        node.proto.name = name
        self._file_name(node)

    def sort_nodes(self, scopes: Iterable[Scope] | None = None) -> bool:
        """Put the nodes of `scopes`, by default all, in running order. Returns whether any moved."""
        moved = False
        for scope in self.scopes if scopes is None else scopes:
            if (order := running_order(scope)) != scope.nodes:
                for node in order:
                    scope.unlink(node)
                    scope.link(node)
                scope.forget_captures()
                self._reordered.add(scope)
                self._scopes, moved = None, True
        return moved

    # Weights

    def set_weight(self, scope: Scope, tensor: TensorProto | SparseTensorProto) -> Value:
        """Add a copy of a weight to a graph, in the place of any weight of its name."""
        graph = _graph_of(scope)
        if isinstance(tensor, TensorProto):
            value, tensor = self._claim(scope, tensor.name), appended(graph.initializer, tensor)
        else:
            value, tensor = self._claim(scope, tensor.values.name), appended(graph.sparse_initializer, tensor)
        self._drop_weights(value, spared=tensor)
        self._link_weight(value, tensor)
        self.on_add(tensor)
        return value

    def add_constant(self, scope: Scope, tensor: TensorProto, before: Node | None = None) -> Value:
        """Add a weight as the model's IR version wants it, or a Constant node where the scope can have no weight."""
        if scope.graph is None or (scope is not self.main and not self.main.overridable):
            node = helper.make_node("Constant", [], [tensor.name], value=tensor)
            return self.add_node(scope, node, before).writes[0]
        value = self.set_weight(scope, tensor)
        if not scope.overridable and not value.is_input:
            self.add_input(scope, ValueInfoProto(name=value.name, type=value.declared))
        return value

    def allow_bare_weights(self) -> None:
        """Raise the IR version to 4, from which a weight need not be an input, and one that is can be overridden."""
        self._model.ir_version, self.main.overridable = max(self._model.ir_version, 4), True

    def remove_weight(self, value: Value) -> list[Value]:
        """An input whose default it was stays. Otherwise the value is treated as by `remove_nodes`."""
        self._drop_weights(value)
        return self._undefined([value])

    def _weights(self, value: Value) -> list[TensorProto | SparseTensorProto]:
        """Return the entries that give the value data. Only a faulty model has several."""
        if value.definitions <= 1 + (value.producer is not None) or not value.is_weight:
            return [tensor for tensor in (value.initializer, value.sparse) if tensor is not None]
        self.commit([value.scope])
        graph = _graph_of(value.scope)
        dense = [tensor for tensor in graph.initializer if tensor.name == value.name]
        return [*dense, *(sparse for sparse in graph.sparse_initializer if sparse.values.name == value.name)]

    def _drop_weights(self, value: Value, spared: object = None) -> None:
        if tensors := [tensor for tensor in self._weights(value) if tensor is not spared]:
            value.definitions -= len(tensors) - value.is_input
            value.initializer = value.sparse = None
        for tensor in tensors:
            self._drop(value.scope, "initializer" if isinstance(tensor, TensorProto) else "sparse_initializer", tensor)

    # Inputs, outputs, declarations and annotations

    def add_input(self, scope: Scope, info: ValueInfoProto) -> Value:
        value = self._claim(scope, info.name)
        self._link_input(value)
        self._add_port(value, scope, "input", info)
        return value

    def remove_input(self, value: Value) -> list[Value]:
        """An input with a default becomes a weight."""
        scope = value.scope
        value.definitions -= scope.inputs.count(value) - value.is_weight
        scope.inputs, value.is_input = [other for other in scope.inputs if other is not value], False
        self._drop_declarations(value, "input")
        self._write_ports(scope)
        return self._undefined([value])

    def add_output(self, scope: Scope, info: ValueInfoProto) -> Value:
        value = self._resolve(scope, info.name)
        self._link_result(scope, value)
        self._add_port(value, scope, "output", info)
        return value

    def remove_output(self, scope: Scope, value: Value) -> list[Value]:
        scope.outputs = [other for other in scope.outputs if other is not value]
        value.output_of = tuple(other for other in value.output_of if other is not scope)
        self._drop_declarations(value, "output", scope)
        self._write_ports(scope)
        scope.forget_captures()
        self._settle([value])
        return [value]

    def _add_port(self, value: Value, scope: Scope, field: Literal["input", "output"], info: ValueInfoProto) -> None:
        if scope.graph is not None:
            self._link_declaration(value, Declaration(scope, field, appended(getattr(scope.graph, field), info)))
        self._write_ports(scope)
        scope.forget_captures()
        self.on_add(info)

    def declare(self, scope: Scope, info: ValueInfoProto) -> ValueInfoProto:
        """Add a copy of a value_info entry, and return it."""
        entry = appended(scope.body.value_info, info)
        self._link_declaration(self._resolve(scope, info.name), Declaration(scope, "value_info", entry))
        self.on_add(entry)
        return entry

    def undeclare(self, value: Value, scope: Scope | None = None) -> None:
        """Remove a tensor's value_info entries, from all scopes or from one."""
        self._drop_declarations(value, "value_info", scope)
        self._settle([value])

    def annotate(self, value: Value, parameters: Mapping[str, Value]) -> list[Value]:
        """Give a tensor these quantization parameters, by their keys, in the place of any that it had."""
        places = [(annotation.scope, annotation.proto) for annotation in value.annotations]
        released = [named for annotation in value.annotations for named in self._unlink_annotation(annotation)]
        annotations = _graph_of(value.scope).quantization_annotation
        for scope, proto in places or [(value.scope, annotations.add(tensor_name=value.name))]:
            proto.ClearField("quant_parameter_tensor_names")
            for key, parameter in parameters.items():
                self._uncover(scope, parameter)
                proto.quant_parameter_tensor_names.add(key=key, value=parameter.name)
            proto.tensor_name = value.name
            self._link_annotation(scope, proto)
            scope.forget_captures()
        self._settle(released)
        return released

    def remove_annotations(self, value: Value) -> list[Value]:
        released = [named for annotation in value.annotations for named in self._drop_annotation(annotation)]
        self._settle([value, *released])
        return released

    # Names and uses

    def clash(self, scope: Scope, name: str) -> Value | None:
        """Return a tensor that stands in the way of defining `name` in `scope`: outside, in or inside it."""
        if not self.name_counts[name]:
            return None
        inner = (other.values.get(name) for other in self.scopes if scope in other.outward())
        return next((value for value in (scope.lookup(name), *inner) if value and value.defined), None)

    def rename(self, value: Value, new: str) -> None:
        """Rename a tensor wherever it is named. Nothing may `clash`; what waits for `new` gets this tensor."""
        old, scope, awaited = value.name, value.scope, value.scope.lookup(new)
        for tensor in self._weights(value):
            (tensor if isinstance(tensor, TensorProto) else tensor.values).name = new
        writers = list(filter(None, (value.producer, *value.duplicate_producers)))
        for node in writers:
            node.proto.output[:] = [new if name == old else name for name in node.proto.output]
        for node in (*writers, *value.consumers):
            for spec in (spec for entry in node.proto.device_configurations for spec in entry.sharding_spec):
                spec.tensor_name = new if spec.tensor_name == old else spec.tensor_name
        if scope is self.main:
            _rename_in_training(self._model, old, new)
        self._discard(value)
        value.name, value.removed = new, False
        self._relink(value, value)
        if awaited is not None:
            self._relink(awaited, value, within=scope)
            self._settle([awaited])
        scope.values[new] = value
        self.name_counts[new] += 1
        self.changes += 1
        self._write_ports(scope)

    def unshadow(self, values: Iterable[Value]) -> None:
        """Give those of `values` fresh names that a subgraph names like an outer tensor."""
        for value in list(values):
            outer = value.scope.parent and value.scope.parent.lookup(value.name)
            if outer and (outer.defined or outer.used):
                self.rename(value, self.names.fresh(value.name))

    def _uncover(self, scope: Scope, value: Port) -> None:
        """Rename what hides an outer tensor from `scope`."""
        if isinstance(value, Value) and value.scope is not scope and value.scope in scope.outward():
            while (inner := scope.lookup(value.name)) and inner.scope not in value.scope.outward():
                self.rename(inner, self.names.fresh(inner.name))

    def redirect(self, old: Value, new: Value) -> None:
        """Make the nodes that read `old` read `new`, which they must be able to see. Graphs' outputs stay."""
        for node in list(old.consumers) if old is not new else ():
            self._uncover(node.scope, new)
            self._relink_reader(node, old, new)
            node.scope.forget_captures()
            self.changes += 1
        self._settle([old])

    def can_replace(self, old: Value, new: Value) -> bool:
        """Whether `replace` can do without `old`, whose name may be needed, as that of an output is."""
        return not self.is_kept(old) or (new.producer is not None and new.scope is old.scope and not self.is_kept(new))

    def replace(self, old: Value, new: Value) -> list[Value]:
        """Let `new` take the place of `old`, whose node the caller then removes.

        Where the name of `old` is needed, the node of `new` writes `old`, and it is `new` that goes.
        """
        if not self.is_kept(old):
            self.redirect(old, new)
            return []
        released = self.remove_annotations(old) if new.annotations else []
        for annotation in new.annotations:
            self._relink_annotation(annotation, new, old)
        return released + self.take_over(old, new)

    def take_over(self, old: Value, new: Value) -> list[Value]:
        """Have the node of `new` write `old` in its place. The caller then removes the node that wrote `old`."""
        assert new.producer is not None
        self.redirect(new, old)
        return self.set_outputs(new.producer, [old if v is new else v for v in new.producer.outputs])

    def is_kept(self, value: Value) -> bool:
        """Whether something other than a node needs the value under its name."""
        return bool(value.output_of) or value in value.scope.parameters

    def is_used(self, value: Value | None) -> bool:
        return value is not None and (bool(value.consumers) or self.is_kept(value))

    def remove_unused(self, values: Iterable[Value]) -> None:
        """Remove those of `values` that nothing uses, and in turn what only they needed. Inputs stay."""
        pending = list(values)
        while pending:
            value = pending.pop()
            if value.removed or self.is_used(value):
                continue
            if (node := value.producer) is not None:
                if not any(map(self.is_used, node.outputs)):
                    pending += self.remove_nodes([node])
            elif value.is_weight and not (value.is_input and value.scope.overridable):
                if value.is_input:
                    self.remove_input(value)
                pending += self.remove_weight(value)

    # Across scopes

    def move_out(self, value: Value, scope: Scope) -> None:
        """Make a subgraph's weight, with what describes it, belong to a graph further out."""
        if self.name_counts[value.name] > 1:
            self.rename(value, self.names.fresh(value.name))
        home, weights = value.scope, self._weights(value)
        self._drop_weights(value)
        del home.values[value.name]
        value.scope, scope.values[value.name] = scope, value
        if value in home.parameters:
            scope.parameters[value] = home.parameters.pop(value)
        for tensor in weights[-1:]:
            self.set_weight(scope, tensor)
        infos = [each.proto for each in value.declarations if each[:2] == (home, "value_info")]
        self._drop_declarations(value, "value_info", home)
        for info in infos:
            self.declare(scope, info)
        home.forget_captures()

    def hoist(self, branch: Scope) -> None:
        """Move the nodes and weights of a subgraph without inputs to the graph around it, before its node."""
        owner = branch.owner
        assert owner is not None and not branch.inputs
        scope = owner.scope
        for value in list(branch.values.values()):
            self.move_out(value, scope)
        for annotation in list(branch.annotations):
            self._link_annotation(scope, appended(_graph_of(scope).quantization_annotation, annotation.proto))
            self._drop_annotation(annotation)
        for node in branch.nodes:
            if len(self.nodes_named(node.proto.name)) > 1:  # ONNX Runtime refuses two nodes of one name in a graph
                self.rename_node(node, self.node_names.fresh(node.proto.name))
            self.commit(inner for top in node.subgraphs for inner in top.inward())
            self.on_remove(node)
            branch.unlink(node)
            node.scope = scope
            scope.link(node, before=owner)
            self._rebind(node, appended(scope.body.node, node.proto))
            self.on_add(node)
            if node.subgraphs:
                self._scopes = None
        self._reordered |= {branch, scope}
        branch.forget_captures()

    def import_domain(self, scope: Scope, domain: str, version: int) -> None:
        """Have the model, and the function that `scope` lies in, import a domain that they do not import yet."""
        function = scope.root.body
        for holder in (self._model, function) if isinstance(function, FunctionProto) else (self._model,):
            if not any(entry.domain in (domain, domain or "ai.onnx") for entry in holder.opset_import):
                holder.opset_import.add(domain=domain, version=version)
        for root in self._roots:  # a subgraph shares the table of its root
            root.opsets.setdefault(domain, version)

    def set_opset(self, root: Scope, version: int) -> None:
        """Have the model or a function import that version of ONNX's own operators. No node is adapted."""
        holder = root.body if isinstance(root.body, FunctionProto) else self._model
        entries = [entry for entry in holder.opset_import if entry.domain in ("", "ai.onnx")]
        for entry in entries or [holder.opset_import.add(domain="")]:
            entry.version = version
        root.opsets[""] = version
        self.changes += 1

    def remove_functions(self, functions: Collection[Scope]) -> None:
        bodies = {id(scope.body) for scope in functions}
        self._unload(functions)
        self._roots = [scope for scope in self._roots if scope not in functions]
        self.functions = {key: scope for key, scope in self.functions.items() if scope not in functions}
        remove_where(self._model.functions, lambda body: id(body) in bodies)


def _graph_of(scope: Scope) -> GraphProto:
    assert scope.graph is not None, "a function has no weights and no annotations"
    return scope.graph


def _rename_in_training(model: ModelProto, old: str, new: str) -> None:
    """A training step runs as a continuation of the main graph, and binds its initializers by name."""
    for training in model.training_info:
        for binding in (*training.initialization_binding, *training.update_binding):
            if binding.key == old:
                binding.key = new
        for binding in training.update_binding:
            if binding.value == old:
                binding.value = new
        if training.HasField("algorithm"):
            step = MutableGraph(ModelProto(graph=training.algorithm))
            if (value := step.main.values.get(old)) and not value.defined:
                step.rename(value, new)
                training.algorithm.CopyFrom(step.model.graph)
