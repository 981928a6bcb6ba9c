"""The policy of rewrites: what they may touch, how much they may add, and what they leave behind."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from google.protobuf.message import Message
from onnx import TensorProto

from pzkm._core.arrays import Array
from pzkm._graph.document import Document
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.mutable import MutableGraph, Port, attribute_protos
from pzkm._graph.protos import inherit_notes
from pzkm._graph.size import count_nodes, model_bytes, node_bytes, tensor_bytes
from pzkm.passes._engine.protection import Protection

# Bytes by which one rewrite may grow a model. All together may add as much, and a hundredth of its size.
_GROWTH = 4096
#: A rewrite that would need more of the weights in memory than this is left to the runtime.
MOST_BYTES_READ = 2**27


class Workspace(MutableGraph):
    """Rewrites `doc` in place. Call `finish` at the end.

    A name always keeps its meaning: what computes something else gets a new name. So declared types, and
    what is known about a value, stay true. Whatever a rewrite leaves unread is removed at once.
    """

    def __init__(self, doc: Document, spared: Collection[str] = ()) -> None:
        super().__init__(doc.proto)
        self.doc = doc
        #: The nodes that were added since a walk last emptied this list.
        self.added: list[Node] = []
        self.node_count, self.bytes = count_nodes(doc.proto), model_bytes(doc)
        self.most_bytes = self.bytes + self.bytes // 100 + _GROWTH
        scopes = self.main.inward()
        self.protection = Protection(self, scopes, spared)
        # Rewrites move definitions and reads, so no name may depend on its place.
        self.unshadow(value for scope in scopes[1:] for value in scope.values.values())
        self.sort_nodes(scopes)
        self.changes = 0
        #: Graphs in which a rewrite may have put a node after one that reads it. Each round ends by sorting them.
        self.unsorted: set[Scope] = set()

    def finish(self) -> None:
        if self.changes and not self.main.overridable:
            # Until IR 4 every initializer had to be listed as an input too, though it was none.
            for value in [value for value in self.main.inputs if value.is_weight]:
                self.remove_input(value)
            self.allow_bare_weights()
        self.commit()

    def _size(self, item: Node | Message) -> int:
        if isinstance(item, Node):
            return node_bytes(self.doc, item.proto)
        return tensor_bytes(self.doc, item) if isinstance(item, TensorProto) else item.ByteSize()

    def on_add(self, item: Node | Message) -> None:
        super().on_add(item)
        self.bytes += self._size(item)
        if isinstance(item, Node):
            self.node_count += 1
            self.added.append(item)

    def on_remove(self, item: Node | Message) -> None:
        super().on_remove(item)
        self.bytes -= self._size(item)
        self.node_count -= isinstance(item, Node)

    def is_kept(self, value: Value) -> bool:
        return super().is_kept(value) or value in self.protection.held

    def op(self, node: Node) -> str:
        """Return the type of a standard operator that may be rewritten, and "" for any other node."""
        return "" if node.domain or node in self.protection.nodes else node.proto.op_type

    def opset(self) -> int:
        return self.main.opsets.get("", 0)

    def producer(self, node: Node, slot: int, *ops: str) -> Node | None:
        """Return the node that makes that input of `node`, if it is one of `ops` and in the same graph."""
        value = node.input(slot)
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

    def is_private(self, value: Value | None, *nodes: Node) -> bool:
        """Whether nothing but `nodes` needs the value."""
        if value is None or self.is_kept(value) or len(value.consumers) > len(nodes):
            return False
        return all(reader in nodes for reader in value.consumers)

    def affords(self, added: int, *nodes: Node) -> bool:
        """Whether `added` bytes may take the place of `nodes` and of the constants that only they read."""
        private = {v for node in nodes for v in node.inputs if self.is_private(v, *nodes)}
        freed = sum(self.doc.nbytes(tensor) for v in private if (tensor := self.constant(v)) is not None)
        return added - freed <= max(0, min(_GROWTH, self.most_bytes - self.bytes))

    def new_constant(self, scope: Scope, stem: str, array: Array, like: Value | None = None) -> Value:
        """Return a new initializer, with the doc string and metadata of the constant that it is `like`."""
        tensor = self.doc.tensor(self.names.fresh(stem), array)
        if (old := self.constant(like)) is not None:
            inherit_notes(tensor, old)
        return self.set_weight(scope, tensor)

    def rewire(self, node: Node, inputs: Sequence[Port]) -> None:
        """Give the node other inputs, and remove what only the old ones needed."""
        self.remove_unused(self.set_inputs(node, inputs))

    def update(self, node: Node, /, **attributes: Any) -> None:
        """Set attributes of the node; `None` removes one."""
        self.set_attributes(node, attribute_protos(attributes), remove=attributes)

    def become(self, node: Node, op: str, inputs: Sequence[Port], /, **attributes: Any) -> None:
        """Make `node` another operator, with the same name, notes and outputs."""
        self.set_operator(node, op)
        self.set_attributes(node, [], remove=[entry.name for entry in node.proto.attribute])
        self.update(node, **attributes)
        self.rewire(node, inputs)

    def bypass(self, node: Node, equal: Value) -> None:
        """Do without `node`, whose only used output is the first, and equal to an earlier value."""
        output, source = node.outputs[0], equal.producer
        assert output is not None
        is_protected = source in self.protection.nodes or equal in self.protection.values
        if self.can_replace(output, equal) and not (is_protected and self.is_kept(output)):
            if source is not None and self.is_kept(output):
                inherit_notes(source.proto, node.proto)
            self.replace(output, equal)
            self.remove(node)
        elif node.proto.op_type != "Identity" and len(node.outputs) == 1:
            self.become(node, "Identity", [equal])

    def remove(self, node: Node) -> None:
        """Remove the node, with the outputs that only it produces and whatever only it needed."""
        self.remove_unused(self.remove_nodes([node]))
