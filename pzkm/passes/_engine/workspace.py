"""A graph under rewriting: an `Index` that stays current at a cost that does not grow with the graph."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from google.protobuf.message import Message
from onnx import TensorProto, helper

from pzkm._core.arrays import Array
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Scope, Value
from pzkm._graph.order import sort_nodes
from pzkm._graph.rewire import Names, remove_where, rename
from pzkm.passes._engine.nodes import graph_of, inherit_notes, operand
from pzkm.passes._engine.protection import Protection
from pzkm.passes._measure import count_nodes, model_bytes, node_bytes, tensor_bytes

# Bytes by which one rewrite may grow a model. All together may add as much, and a hundredth of its size.
_GROWTH = 4096
#: A rewrite that would need more of the weights in memory than this is left to the runtime.
MOST_BYTES_READ = 2**27


class Workspace:
    """Rewrites `doc` in place. The protos are consistent again after `commit`.

    A name always keeps its meaning: what computes something else gets a new name. So declared types, and
    what is known about a value, stay true. Whatever a rewrite leaves unread is removed at once.
    """

    def __init__(self, doc: Document, spared: Collection[str] = ()) -> None:
        self.doc = doc
        self.index = index = Index(doc.proto)
        self.main = index.main
        self.names = Names.of_values(index)
        self.node_names = Names.of_nodes(index)
        scopes = self.main.inward()
        self.protection = Protection(index, scopes, spared)
        self._unshadow(scopes)
        sort_nodes(index, scopes)
        self.name_counts = Counter(name for scope in scopes for name in scope.values)
        self.node_name_counts = Counter(node.proto.name for scope in scopes for node in scope.nodes)
        #: Who reads each value, and at which inputs. A node cannot leave `Value.consumers` in constant time.
        self.readers: dict[Value, dict[Node, list[int]]] = defaultdict(dict)
        for scope in scopes:
            for node in scope.nodes:
                self._connect(node)
        self.gone: set[Node | Value] = set()
        #: Nodes that take the place before the one being visited; the sweep collects them.
        self.inserted: list[Node] = []
        #: Nodes whose protos are not yet in the graph that they belong to.
        self.unplaced: set[Node] = set()
        #: Initializers, declarations and annotations that `commit` will take out, by `id`.
        self.dropped: dict[int, Message] = {}
        self._signatures: dict[Node, tuple[object, ...]] = {}
        self.changes = 0
        self.nodes = count_nodes(doc.proto)
        self.bytes = model_bytes(doc)
        self.most_bytes = self.bytes + self.bytes // 100 + _GROWTH

    def _unshadow(self, scopes: list[Scope]) -> None:
        """Rename what a subgraph names like an outer tensor, since rewrites move definitions and reads."""
        for scope in scopes:
            for value in list(scope.values.values()) if scope.parent else ():
                if scope.parent and scope.parent.lookup(value.name) and isinstance(value.name, str):
                    rename(self.index, value, self.names.fresh(value.name))

    def op(self, node: Node) -> str:
        """Return the type of a standard operator that may be rewritten, and "" for any other node."""
        return "" if node.domain or node in self.protection.nodes else node.proto.op_type

    def opset(self) -> int:
        return self.main.opsets.get("", 0)

    def scopes(self) -> list[Scope]:
        """Return the main graph and the subgraphs that are left, outer ones first."""
        found = [self.main]
        for scope in found:
            found += (inner for node in scope.nodes if node not in self.gone for inner in node.subgraphs)
        return found

    def signature(self, node: Node) -> tuple[object, ...]:
        """Return what, with its inputs, decides the node's outputs."""
        found = self._signatures.get(node)
        if found is None:
            proto = node.proto
            attributes = sorted(attribute.SerializeToString() for attribute in proto.attribute)
            ports = tuple(value is not None for value in node.outputs)
            found = self._signatures[node] = (proto.op_type, node.domain, proto.overload, ports, *attributes)
        return found

    def producer(self, node: Node, slot: int, *ops: str) -> Node | None:
        """Return the node that makes that input of `node`, if it is one of `ops` and in the same graph."""
        value = operand(node, slot)
        source = value.producer if value is not None and value.scope is node.scope else None
        return source if source is not None and self.op(source) in ops else None

    def constant(self, value: Value | None) -> TensorProto | None:
        """Return the value's tensor if it is the same in every run, and may be folded."""
        return None if value is None or value in self.protection.values else value.constant

    def array(self, value: Value | None, most: int | None = None) -> Array | None:
        """Read a constant, unless it has more than `most` bytes."""
        tensor = self.constant(value)
        if tensor is None or (most is not None and self.doc.nbytes(tensor) > most):
            return None
        return self.doc.array(tensor)

    def is_kept(self, value: Value) -> bool:
        """Whether something other than a node needs the value under its name."""
        return bool(value.output_of) or self.protection.holds[value] > 0

    def is_used(self, value: Value | None) -> bool:
        return value is not None and (bool(self.readers[value]) or self.is_kept(value))

    def is_private(self, value: Value | None, *nodes: Node) -> bool:
        """Whether nothing but `nodes` needs the value."""
        if value is None or self.is_kept(value) or len(self.readers[value]) > len(nodes):
            return False
        return all(reader in nodes for reader in self.readers[value])

    def affords(self, added: int, *nodes: Node) -> bool:
        """Whether `added` bytes may take the place of `nodes` and of the constants that only they read."""
        private = {v for node in nodes for v in node.inputs if self.is_private(v, *nodes)}
        freed = sum(self.doc.nbytes(tensor) for v in private if (tensor := self.constant(v)) is not None)
        return added - freed <= max(0, min(_GROWTH, self.most_bytes - self.bytes))

    def new_value(self, scope: Scope, stem: str) -> Value:
        value = Value(self.names.fresh(stem), scope)
        value.definitions = 1
        scope.values[value.name] = value
        return value

    def new_constant(self, scope: Scope, stem: str, array: Array, like: Value | None = None) -> Value:
        """Return a new initializer, with the doc string and metadata of the constant that it is `like`."""
        value = self.new_value(scope, stem)
        tensor = self.doc.tensor(value.name, array)
        if (old := self.constant(like)) is not None:
            inherit_notes(tensor, old)
        self.store(value, tensor)
        return value

    def store(self, value: Value, tensor: TensorProto) -> None:
        """Make `value` an initializer with a copy of `tensor`, in place of the one that it had."""
        if value.initializer is not None:
            self.bytes -= tensor_bytes(self.doc, value.initializer)
            self.drop(value.initializer)
        value.initializer = graph_of(value.scope).initializer.add()
        value.initializer.CopyFrom(tensor)
        value.initializer.name = value.name
        self.bytes += tensor_bytes(self.doc, value.initializer)
        self.changes += 1

    def move(self, value: Value, scope: Scope) -> None:
        """Make a value that is no input or annotated tensor belong to a graph further out."""
        del value.scope.values[value.name]
        if self.name_counts[value.name] > 1:
            value.name = self.names.fresh(value.name)
        value.scope, scope.values[value.name] = scope, value
        graph = graph_of(scope)
        if value.initializer is not None:
            self.store(value, value.initializer)
        if value.sparse is not None:
            value.sparse, old = graph.sparse_initializer.add(), value.sparse
            value.sparse.CopyFrom(old)
            value.sparse.values.name = value.name
        infos, value.infos = value.infos, ()
        self.drop(*infos)
        # What inference can find again is left behind: a branch often declares the shapes of one trace.
        custom = value.producer is not None and bool(value.producer.domain)
        for info in [info for info in infos if custom or info.doc_string or info.metadata_props][:1]:
            value.infos = (graph.value_info.add(),)
            value.infos[0].CopyFrom(info)
            value.infos[0].name = value.name

    def take_name(self, value: Value, removed: Value) -> None:
        """Give a new value the name and the notes of a removed one. No rewrite may follow."""
        value.name = removed.name
        if value.initializer is not None:
            value.initializer.name = value.name
        for old in removed.infos[:1]:
            info = graph_of(value.scope).value_info.add()
            info.CopyFrom(old)
            value.infos = (info,)

    def new_node(self, scope: Scope, op: str, inputs: Sequence[Value], output: Value, /, **attributes: Any) -> Node:
        """Return a node that computes `output`, and add it to `inserted`."""
        proto = helper.make_node(op, [value.name for value in inputs], [output.name], **attributes)
        node = output.producer = Node(proto, scope, 0)
        node.outputs = [output]
        self.set_inputs(node, inputs)
        self.inserted.append(node)
        self.unplaced.add(node)
        self.nodes += 1
        self.bytes += node_bytes(self.doc, proto)
        return node

    def set_inputs(self, node: Node, inputs: Sequence[Value | None]) -> None:
        old, node.inputs = node.inputs, list(inputs)
        for value in filter(None, old):
            self.readers[value].pop(node, None)
        self._connect(node)
        self.changes += 1
        self.collect(filter(None, old))

    def _connect(self, node: Node) -> None:
        for slot, value in enumerate(node.inputs):
            if value is not None:
                self.readers[value].setdefault(node, []).append(slot)

    def set_attributes(self, node: Node, **attributes: Any) -> None:
        """Set attributes of the node; `None` removes one."""
        remove_where(node.proto.attribute, lambda attribute: attribute.name in attributes)
        node.proto.attribute.extend(
            helper.make_attribute(name, value) for name, value in attributes.items() if value is not None
        )
        self._signatures.pop(node, None)
        self.changes += 1

    def become(self, node: Node, op: str, inputs: Sequence[Value | None], **attributes: Any) -> None:
        """Make `node` another operator, with the same name, notes and outputs."""
        node.proto.op_type = op
        del node.proto.attribute[:]
        self.set_attributes(node, **attributes)
        self.set_inputs(node, inputs)

    def fuse(self, first: Node, node: Node, op: str, inputs: Sequence[Value], **attributes: Any) -> None:
        """Make `node` one operator that does the work of `first` too, under the name of `first`."""
        inherit_notes(node.proto, first.proto)
        if first.proto.name and isinstance(first.proto.name, str):
            node.proto.name = first.proto.name
        self.become(node, op, inputs, **attributes)

    def redirect(self, old: Value, new: Value) -> None:
        """Make the readers of `old` read `new`, which must be equal and defined before them."""
        for node, slots in self.readers.pop(old, {}).items():
            for slot in slots:
                node.inputs[slot] = new
            self.readers[new].setdefault(node, []).extend(slots)
            self.changes += 1

    def bypass(self, node: Node, equal: Value) -> None:
        """Do without `node`, whose only used output is the first, and equal to an earlier value."""
        output, source = node.outputs[0], equal.producer
        assert output is not None
        if not self.is_kept(output):
            self.redirect(output, equal)
            self.remove(node)
        elif (
            source is not None
            and equal.scope is node.scope
            and source not in self.protection.nodes
            and equal not in self.protection.values
            and not self.is_kept(equal)
        ):
            # An output must keep its name, so the earlier node takes it over.
            source.outputs[source.outputs.index(equal)], output.producer = output, source
            node.outputs[0], equal.producer = equal, node
            inherit_notes(source.proto, node.proto)
            self.redirect(equal, output)
            self.remove(node)
        elif node.proto.op_type != "Identity" and len(node.outputs) == 1:
            self.become(node, "Identity", [equal])

    def remove(self, node: Node) -> None:
        """Remove the node, with the outputs that it still produces and whatever only it needed."""
        self.collect(self._detach(node))

    def collect(self, values: Iterable[Value]) -> None:
        """Remove those of `values` that nothing uses, and in turn what only they needed."""
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in self.gone or self.is_used(value):
                continue
            if (node := value.producer) is not None:
                if not any(map(self.is_used, node.outputs)):
                    pending += self._detach(node)
            elif value.is_weight and not (value.is_input and value.scope.overridable):
                pending += self._forget(value)

    def _detach(self, node: Node) -> list[Value]:
        """Take out the node and its subgraphs. Returns the values that lost a use."""
        released: list[Value] = []
        scopes = [scope for inner in node.subgraphs for scope in inner.inward()]
        for scope in scopes:
            for value in scope.outputs:
                value.output_of = tuple(other for other in value.output_of if other is not scope)
                released.append(value)
            released += scope.values.values()
        for member in (node, *(inner for scope in scopes for inner in scope.nodes)):
            if member in self.gone:
                continue
            self.gone.add(member)
            self.nodes -= 1
            self.bytes -= node_bytes(self.doc, member.proto)
            for read in filter(None, member.inputs):
                self.readers[read].pop(member, None)
                released.append(read)
            for output in member.outputs:
                if output is not None and output.producer is member:
                    released += self._forget(output)
        self.changes += 1
        return released

    def _forget(self, value: Value) -> list[Value]:
        self.gone.add(value)
        self.changes += 1
        if value.initializer is not None:
            self.bytes -= tensor_bytes(self.doc, value.initializer)
        self.bytes -= sum(info.ByteSize() for info in value.infos)
        annotations, parameters = self.protection.release(value)
        self.drop(value.initializer, value.sparse, *value.infos, *annotations)
        return parameters

    def drop(self, *messages: Message | None) -> None:
        """Have `commit` take these initializers, declarations or annotations out of their graphs."""
        self.dropped.update((id(message), message) for message in messages if message is not None)
