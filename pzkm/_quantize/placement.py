"""Choosing the nodes that compute in integers under static quantization, and the tensors rounded around them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container
from dataclasses import dataclass, field

from pzkm._graph.index import Index, Node, Value
from pzkm._graph.order import running_order

# These have integer kernels. They are worth it only where their inputs are integers already.
_FOLLOWERS = ("Add", "AveragePool", "GlobalAveragePool", "Concat")
# These move or pick values, so their output keeps the parameters of their input.
_MOVERS = ("MaxPool", "Flatten", "Reshape", "Transpose", "Squeeze", "Unsqueeze")


@dataclass
class Placement:
    #: The nodes that read rounded activations, in running order, each with the inputs that it reads so.
    readers: dict[Node, list[Value]] = field(default_factory=dict)
    #: The integer nodes whose result is rounded for everything that reads it, each with that tensor.
    results: dict[Node, Value] = field(default_factory=dict)
    #: The tensors that are rounded for everything that reads them because the user gave them parameters.
    pinned: Collection[Value] = ()
    #: Tensors that take the parameters of another.
    inherited: dict[Value, Value] = field(default_factory=dict)

    @property
    def tensors(self) -> list[Value]:
        inputs = (value for values in self.readers.values() for value in values)
        return list(dict.fromkeys((*inputs, *self.results.values(), *self.pinned)))


def _result(node: Node, excluded: Container[Node | Value], pinned: Container[Value]) -> Value:
    """Return the tensor to round for a node: that after a Relu or Clip, which the rounding then does for free."""
    value = node.writes[0]
    if len(value.consumers) == 1 and not value.output_of and value not in pinned:
        (reader,) = value.consumers
        clips = reader.is_op("Relu", "Clip") and reader.inputs[0] is value and reader.scope is node.scope
        if clips and reader not in excluded:
            return reader.writes[0]
    return value


def place(
    index: Index,
    weighted: Collection[Node],
    excluded: Container[Node | Value],
    pinned: Collection[Value],
    can_round: Callable[[Value], bool],
) -> Placement:
    """Return where to round so that the `weighted` nodes, and those that lie between them, run in integers.

    A matrix product can give floats, so its result is rounded only if it is `pinned`.
    """
    placement, integers = Placement(pinned=pinned), set(pinned)
    for node in (node for scope in index.scopes for node in running_order(scope)):
        if node in weighted or node.is_op(*_MOVERS):
            inputs = list(filter(None, node.inputs[:1]))
        elif node.is_op(*_FOLLOWERS):
            inputs = node.reads
        else:
            continue
        if not inputs or len(node.writes) != 1 or node in excluded:
            continue
        if not (can_round(inputs[0]) if node in weighted else integers.issuperset(inputs)):
            continue
        result = node.writes[0] if node.is_op(*_MOVERS) else _result(node, excluded, pinned)
        if node.is_op("MatMul", "Gemm") and result not in pinned:
            placement.readers[node] = inputs
        elif can_round(result) and (node in weighted or result.consumers or result in pinned):
            placement.readers[node], placement.results[node] = inputs, result
            integers.add(result)
            if node.is_op(*_MOVERS) and result not in pinned:
                placement.inherited[result] = placement.inherited.get(inputs[0], inputs[0])
    return placement
