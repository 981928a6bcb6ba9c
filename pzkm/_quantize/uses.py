"""Following a constant to the nodes that use it as a weight."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from typing import NamedTuple

from onnx import TensorProto

from pzkm._core.traits import Trait, ops_with
from pzkm._graph.document import Document
from pzkm._graph.index import Node, Value
from pzkm._graph.order import reachable
from pzkm._graph.shapes import Shapes

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
_DATA_MOVEMENT_OPS = ops_with(Trait.DATA_MOVEMENT) | {"Resize"}
_AXIS_KEEPING_OPS = ("Slice", "Split", "Concat", "Resize", "Tile")
# What a table of positions is added for. An exported normalisation starts with ReduceMean.
_LAYER_OPS = ops_with(Trait.PRODUCT | Trait.NORMALIZATION | Trait.ATTENTION) | {"ReduceMean"}
_NARROWEST_TABLE = 16


class Use(NamedTuple):
    """A node that reads a weight, itself or through nodes that move or cast its values."""

    node: Node
    slot: int
    #: The stored tensor's axis that holds this node's output channels, or for a Gather its rows.
    axis: int
    #: The stored axes, in the order in which the node sees them.
    order: tuple[int, ...]
    is_cast: bool
    #: Whether the node sees the whole weight, with at most its axes in another order.
    is_direct: bool = True

    @property
    def is_transposed(self) -> bool:
        return self.order != tuple(sorted(self.order))

    @property
    def is_product(self) -> bool:
        """Whether it multiplies an activation by the weight, as a matrix of its own type."""
        is_matrix = self.slot == 1 and len(self.order) == 2 and self.is_direct and not self.is_cast
        return is_matrix and self.node.is_op("MatMul", "Gemm") and self.node.inputs[0] is not self.node.inputs[1]

    @property
    def is_lookup(self) -> bool:
        """Whether it picks rows of the weight as it is stored."""
        return self.node.is_op("Gather") and self.is_direct and not (self.is_cast or self.is_transposed)


class Alias(NamedTuple):
    """A tensor that holds values of the weight."""

    value: Value
    #: For each of its axes the weight's, or after a reshape the one that it most likely comes from.
    order: tuple[int, ...]
    is_cast: bool = False
    is_direct: bool = True


class Readers(NamedTuple):
    uses: list[Use]
    #: Nodes that compute with the weight, but not as with a weight.
    others: list[Node]
    #: Whether a graph returns it.
    is_returned: bool
    #: The nodes that pass it on to the rest.
    between: list[Node]


def _channel_axis(node: Node, slot: int, rank: int) -> int | None:
    """Return the axis of output channels, if this input of the node is a weight that can be quantized."""
    if node.domain or rank < 2 or any(entry.ref_attr_name for entry in node.proto.attribute):
        return None
    match node.proto.op_type, slot:
        case "MatMul", 0:
            return rank - 2
        case "MatMul", 1:
            return rank - 1
        case "Gemm", 0:
            return 1 if node.attribute("transA") else 0
        case "Gemm", 1:
            return 0 if node.attribute("transB") else 1
        case "Conv", 1:
            return 0
        case ("ConvTranspose", 1) | ("LSTM" | "GRU" | "RNN", 1 | 2):
            return 1
        case "Gather", 0 if node.attribute("axis", 0) in (0, -rank):
            return 0
        case "Einsum", _:
            return _einsum_axis(node.attribute("equation", b"").decode(errors="replace"), slot, rank)
        case "Add", _ if _feeds_layer(node):
            return rank - 2
    return None


def _einsum_axis(equation: str, slot: int, rank: int) -> int | None:
    """Return the last axis that only this operand has, if another is summed over with some other operand."""
    operands, arrow, result = equation.replace(" ", "").partition("->")
    terms = operands.split(",")
    if slot >= len(terms) or len(terms[slot]) != rank:
        return None
    own, others = terms[slot], "".join(terms[:slot] + terms[slot + 1 :])
    if not any(label in others and label not in result for label in own):
        return None
    kept = [axis for axis, label in enumerate(own) if label not in others and (label in result or not arrow)]
    return kept[-1] if kept else 0


def _feeds_layer(node: Node) -> bool:
    """Whether a sum goes on to a transformer's layer, as positions do. A mask or a grid of coordinates does not."""
    ends: set[str] = set()

    def following(value: Value) -> list[Value]:
        ends.update(reader.proto.op_type for reader in value.consumers)
        passing = (reader for reader in value.consumers if reader.is_op("Add", "Dropout", "Cast", *_DATA_MOVEMENT_OPS))
        return [] if ends & _LAYER_OPS else [reader.writes[0] for reader in passing if reader.writes]

    reachable(node.writes, following)
    return bool(ends & _LAYER_OPS)


def producer_before(value: Value, passing: Container[str]) -> Node | None:
    """Return the node that computes a tensor, looking back through the first inputs of the `passing` operators."""

    def earlier(value: Value) -> list[Value]:
        return value.producer.reads[:1] if value.producer and value.producer.proto.op_type in passing else []

    return list(reachable([value], earlier))[-1].producer


def reshaped_dims(doc: Document, node: Node, dims: list[int]) -> list[int] | None:
    """Return the shape that a Reshape gives a tensor, if it is constant."""
    shape = node.input(1) if node.is_op("Reshape") and len(node.writes) == 1 else None
    if shape is None or shape.constant is None or shape.constant.data_type != TensorProto.INT64:
        return None
    given = doc.array(shape.constant).reshape(-1).tolist()
    found = [dims[axis] if size == 0 and axis < len(dims) else size for axis, size in enumerate(given)]
    if found.count(-1) == 1 and (rest := -math.prod(found)):
        found[found.index(-1)] = math.prod(dims) // rest
    return found if math.prod(found) == math.prod(dims) and min(found, default=0) > 0 else None


def _passed_on(node: Node, alias: Alias, shapes: Shapes) -> Iterator[Alias]:
    """Yield the outputs of a node that only moves or casts a weight's values."""
    order = alias.order
    if any(value.definitions != 1 for value in node.writes):
        return
    if node.is_op("Identity", "Transpose"):
        perm = node.attribute("perm", range(len(order))[::-1]) if node.is_op("Transpose") else range(len(order))
        if sorted(perm) == list(range(len(order))):
            yield from (alias._replace(value=v, order=tuple(order[axis] for axis in perm)) for v in node.writes)
    elif node.is_op("Cast") and node.attribute("to") in FLOATS:
        yield from (alias._replace(value=value, is_cast=True) for value in node.writes)
    elif node.is_op(*_DATA_MOVEMENT_OPS) and order and (node.is_op("Concat") or alias.value not in node.inputs[1:]):
        # Rows that are looked up in the whole weight make it an embedding.
        if node.is_op("Gather") and alias.is_direct:
            return
        for value in node.writes:
            rank = len(order if node.is_op(*_AXIS_KEEPING_OPS) else shapes[value].dims or order)
            moved = order if rank == len(order) else (order[0],) * (rank - 1) + order[-1:]
            yield Alias(value, moved, alias.is_cast, is_direct=False)


def find_readers(value: Value, dims: list[int], shapes: Shapes) -> Readers:
    """Sort the nodes that read a weight into its uses and the others."""
    aliases, uses, others = [Alias(value, tuple(range(len(dims))))], [], []
    seen = {value}
    for alias in aliases:
        for node in alias.value.consumers:
            if passed := list(_passed_on(node, alias, shapes)):
                aliases += (found for found in passed if found.value not in seen)
                seen.update(found.value for found in passed)
            elif not node.is_op("Shape", "Size"):
                for slot in (slot for slot, read in enumerate(node.inputs) if read is alias.value):
                    axis = _channel_axis(node, slot, len(alias.order)) if node.writes and len(dims) > 1 else None
                    if axis is None or (node.is_op("Add") and not _is_table(dims)):
                        others.append(node)
                    else:
                        stored = (
                            max(range(len(dims) - 1), key=dims.__getitem__) if node.is_op("Add") else alias.order[axis]
                        )
                        uses.append(Use(node, slot, stored, alias.order, alias.is_cast, alias.is_direct))
    between = [alias.value.producer for alias in aliases[1:] if alias.value.producer]
    return Readers(uses, others, any(alias.value.output_of for alias in aliases), between)


def _is_table(dims: list[int]) -> bool:
    return dims[-1] >= _NARROWEST_TABLE and math.prod(dims[:-1]) > 1
