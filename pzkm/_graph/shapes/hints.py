"""What declarations and neighbouring operators suggest, where the analysis is blind."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pzkm._graph.index import Node, Value
from pzkm._graph.operators import operator_of
from pzkm._graph.shapes.info import TensorInfo, Term, Terms, Trust, numbers
from pzkm._graph.shapes.operation import Operation

if TYPE_CHECKING:
    from pzkm._graph.shapes.service import Shapes


def with_declaration(op: Operation, found: TensorInfo, declared: TensorInfo) -> TensorInfo:
    """Complete what was found of one of the operation's outputs."""
    operator = op.signature.operator
    is_foreign = operator is None or not operator.standard
    if op.trust is Trust.PROOF and not is_foreign:
        return found
    if found.container or (found.element and declared.container):
        return found
    dims = declared.dims
    if op.trust is Trust.DECLARATIONS:
        dims = _merged(found.dims, dims)
    elif op.trust is Trust.PROOF or not is_foreign or _is_traced(op, declared):
        # Declared sizes outlive a change to the model's inputs, which a rank seldom does.
        dims = declared.rank_only().dims
    return TensorInfo(found.element or declared.element, dims, found.items, declared.container)


def _is_traced(op: Operation, declared: TensorInfo) -> bool:
    """Whether a declaration has fixed sizes alone, though the node's inputs vary."""
    return declared.size is not None and any(numbers(info.dims or ()) is None for info in op.inputs)


def _merged(inferred: Terms | None, declared: Terms | None) -> Terms | None:
    """Merge as ONNX Runtime does: a number beats a symbol, and what conflicts is unknown."""
    if inferred is None or declared is None:
        return declared if inferred is None else inferred
    if len(inferred) != len(declared):
        return None

    def size(one: Term, other: Term) -> Term:
        if isinstance(one, int) and isinstance(other, int):
            return one if one == other else ""
        return other if isinstance(other, int) else one

    return tuple(map(size, inferred, declared))


def element_from_neighbours(shapes: Shapes, value: Value) -> int:
    """Follow ports that must have the same element type until one's is known."""
    pending, seen = [value], {value}
    for current in pending:
        if element := shapes[current].element:
            return element
        for node in filter(None, (current.producer, *current.consumers)):
            others = [other for other in _same_type(node, current) if other not in seen]
            seen.update(others)
            pending += others
    return 0


def _same_type(node: Node, value: Value) -> list[Value]:
    operator = operator_of(node)
    if operator is None:
        return []
    ports = [(operator.input(slot), other) for slot, other in enumerate(node.inputs)]
    ports += [(operator.output(slot), other) for slot, other in enumerate(node.outputs)]
    groups = {port.group for port, other in ports if port and port.group and other is value}
    return [other for port, other in ports if port and other and port.group in groups]


def rank_from_readers(shapes: Shapes, value: Value) -> Terms | None:
    """A convolution's data has the rank of its kernel."""
    for node in value.consumers:
        if node.is_op("Conv", "ConvTranspose") and node.inputs[1:] and node.inputs[0] is value:
            return shapes[node.inputs[1]].rank_only().dims
    return None
