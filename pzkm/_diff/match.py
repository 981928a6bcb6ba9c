"""Telling which node of one graph is which of another, though names or wiring have changed."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.order import running_order


class Matching:
    """Pairs of nodes, and of the tensors that were renamed, over all the graphs that are compared."""

    def __init__(self) -> None:
        self.renamed: dict[Value, str] = {}

    def name(self, value: Value | None) -> str:
        """Return the name that a tensor of the first model has in the second."""
        return "" if value is None else self.renamed.get(value, value.name)

    def _note(self, old: Value | None, new: Value | None) -> None:
        """A name that only the first graph has, in the place of one that only the second has, was renamed."""
        if old and new and old.name not in new.scope.values and new.name not in old.scope.values:
            self.renamed.setdefault(old, new.name)

    def nodes(self, first: Scope, second: Scope) -> dict[Node, Node]:
        for old, new in zip(first.inputs, second.inputs, strict=False):
            self._note(old, new)
        pairs: dict[Node, Node] = {}
        left = dict.fromkeys(second.nodes)

        def pair(old: Node, new: Node) -> None:
            pairs[old] = new
            del left[new]
            for outputs in zip(old.outputs, new.outputs, strict=False):
                self._note(*outputs)

        def by(
            key: Callable[[Node], Hashable],
            old_key: Callable[[Node], Hashable] | None = None,
            *,
            alone: bool = False,
        ) -> None:
            if not left or len(pairs) == len(first.nodes):
                return
            waiting: dict[Hashable, list[Node]] = {}
            for node in reversed(left):
                waiting.setdefault(key(node), []).append(node)
            for node in running_order(first):
                found = node not in pairs and (wanted := (old_key or key)(node)) and waiting.get(wanted)
                if found and not (alone and len(found) > 1):
                    pair(node, found.pop())

        def wiring(names: Callable[[Value | None], str]) -> Callable[[Node], Hashable]:
            return lambda node: (node.proto.op_type, *((v and v.is_weight) or names(v) for v in node.inputs))

        by(lambda node: (node.proto.name, *node.proto.output))
        by(lambda node: node.proto.name and (node.proto.name, node.proto.op_type), alone=True)
        by(lambda node: (node.writes and (node.writes[0].name, node.proto.op_type)) or None)
        by(lambda node: node.proto.name, alone=True)
        by(wiring(lambda value: value.name if value else ""), wiring(self.name))
        by(lambda node: (node.writes and node.writes[0].name) or None)
        taken = set(self.renamed.values())
        for old_node, new_node in pairs.items():
            for read, now in zip(old_node.inputs, new_node.inputs, strict=False):
                if read and now and read.is_weight and now.is_weight and now.name not in taken:
                    self._note(read, now)
                    taken.add(self.name(read))
        return pairs
