"""Finding the attention around a Softmax: its two products, its scale and its masks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from onnx import TensorProto

from pzkm._core.traits import Trait, ops_with
from pzkm._graph.index import Node, Value
from pzkm.passes._builtin.attention.axes import (
    LONGEST_CHAIN,
    REARRANGING,
    Axes,
    Layout,
    Move,
    Piece,
    View,
    in_form,
    labelled,
    pieces,
)
from pzkm.passes._builtin.attention.heads import Operand, cheapest, unrepeated
from pzkm.passes._builtin.attention.masks import MaskTerm, Unfusable

_PRODUCTS = ("MatMul", "Einsum")
_LOST = "its axes cannot be followed through {}"


@dataclass
class Attention:
    softmax: Node
    #: From the product of the queries and the keys to the product with the values.
    nodes: list[Node]
    operands: list[Operand] = field(default_factory=list)
    scale: float = 1.0
    masks: list[MaskTerm] = field(default_factory=list)
    #: Whether a row without any key gives 0 rather than NaN, as in PyTorch's SDPA.
    zeroes_nan: bool = False
    #: What makes the last node's output of [batch, heads, positions, channels].
    moves: list[Move] = field(default_factory=list)

    @property
    def replaced(self) -> list[Node]:
        return [*self.nodes, *(node for operand in self.operands for node in operand.source.nodes)]


def find(axes: Axes, softmax: Node) -> Attention | None:
    """Return the attention, or `None` if the Softmax weighs no values. Raises `Unfusable` for one that must stay."""
    after = _path_to_values(axes, softmax)
    if after is None:
        return None
    reasons = []
    for before in _paths_from_scores(axes, softmax, [softmax], set()):
        for queries in (0, 1):
            try:
                return _Reader(axes, Attention(softmax, [*before, *after])).read(queries)
            except Unfusable as reason:
                reasons.append(reason)
    raise reasons[0] if reasons else Unfusable("its scores are no product of queries and keys")


def _is_product(node: Node) -> bool:
    return node.is_op(*_PRODUCTS) and len(node.reads) == 2


def _is_elementwise_or_moving(node: Node) -> bool:
    """What may lie between the products. It is more than can be fused, so that a note can name the obstacle."""
    kinds = Trait.BROADCASTING | Trait.QUANTIZING
    return node.is_op(*ops_with(kinds), *REARRANGING, "Cast", "Clip", "Dropout", "Slice", "Concat", "Tanh")


def _path_to_values(axes: Axes, softmax: Node) -> list[Node] | None:
    paths, met = [[softmax]], set[Node]()
    for path in paths:
        for node in path[-1].writes[0].consumers:
            if node not in met and node.scope is softmax.scope and axes.work.op(node) and len(met) < LONGEST_CHAIN:
                met.add(node)
                if _is_product(node) and all(value.constant is None for value in node.reads):
                    return [*path[1:], node]
                if _is_elementwise_or_moving(node):
                    paths.append([*path, node])
    return None


def _paths_from_scores(axes: Axes, node: Node, path: list[Node], met: set[Node]) -> Iterator[list[Node]]:
    for value in node.reads:
        maker = axes.maker(value, node)
        if maker is None or maker in met or len(path) > LONGEST_CHAIN:
            continue
        met.add(maker)
        if _is_product(maker):
            yield [maker, *path]
        elif _is_elementwise_or_moving(maker):
            yield from _paths_from_scores(axes, maker, [maker, *path], met)


class _Reader:
    """Reads a path of nodes as an attention, with one of the first product's inputs as the queries."""

    def __init__(self, axes: Axes, found: Attention) -> None:
        self._axes, self._found = axes, found

    def read(self, slot: int) -> Attention:
        axes, found = self._axes, self._found
        first, last = found.nodes[0], found.nodes[-1]
        queries, keys, layout = self._scores(first, slot)
        is_normalized = False
        for previous, node in zip(found.nodes, found.nodes[1:], strict=False):
            value = previous.writes[0]
            self._check_readers(value, node)
            if node is not last:
                layout = self._step(node, View(value, layout), is_normalized)
                is_normalized |= node is found.softmax
        values, output = self._weighted(last, View(value, layout))
        if axes.shapes[queries.value].element not in (TensorProto.FLOAT, TensorProto.FLOAT16):
            raise Unfusable("it is neither float32 nor float16")
        found.operands = self._operands(queries, keys, values)
        found.scale *= found.operands[0].source.factor * found.operands[1].source.factor
        if not 0 < found.scale < math.inf:
            raise Unfusable("its scale is not positive")
        if (moves := axes.moves(in_form(output, "B H S D"), output)) is None:
            raise Unfusable(_LOST.format(f"its last {last.proto.op_type}"))
        found.moves = moves
        return found

    def _check_readers(self, value: Value, node: Node) -> None:
        is_guard = node.is_op("Where") and self._is_guard(node)
        expected = {node, node.reads[0].producer} if is_guard else {node}
        if set(self._axes.readers(value) or ()) != expected or node.reads.count(value) > 1:
            raise Unfusable("its scores or weights are also needed elsewhere")

    # The two products

    def _labels(self, node: Node) -> tuple[list[str], str]:
        """Return a product as Einsum writes it: a letter for each axis of the inputs, and of the output."""
        ranks = [len(self._axes.dims(value)) for value in node.reads]
        if min(ranks) < 2:
            raise Unfusable("the rank of its queries, keys or values is not known, or below 2")
        equation = node.attribute("equation", b"...ij,...jk->...ik").decode("latin-1").replace(" ", "")
        left, arrow, result = equation.replace("...", ".").partition("->")
        terms = left.split(",")
        if not arrow or len(terms) != 2:
            raise Unfusable(_LOST.format("an Einsum"))
        counts = [rank - len(term) + 1 if "." in term else 0 for rank, term in zip(ranks, terms, strict=True)]
        dots = "".join(chr(0x100 + place) for place in range(max(counts)))
        inputs = [term.replace(".", dots[len(dots) - count :]) for term, count in zip(terms, counts, strict=True)]
        result = result.replace(".", dots)
        is_plain = all(len(set(term)) == len(term) == rank for term, rank in zip(inputs, ranks, strict=True))
        summed = set("".join(inputs)) - set(result)
        if not is_plain or len(summed) != 1 or not all(summed <= set(term) for term in inputs):
            raise Unfusable(_LOST.format("an Einsum"))
        return inputs, result

    def _view(self, node: Node, value: Value, labels: str, by_label: dict[str, tuple[Piece, ...]], rest: str) -> View:
        """Return an input of a product. The axis whose label is new has the role `rest`."""
        dims = self._axes.dims(value)
        new = [(label, size) for label, size in zip(labels, dims, strict=False) if label not in by_label]
        for label, size in new[:1]:
            (by_label[label],) = labelled(rest, (size,))
        layout = self._axes.broadcast(tuple(by_label[label] for label in labels), value) if len(new) < 2 else None
        if layout is None:
            raise Unfusable(_LOST.format(f"a {node.proto.op_type}"))
        return View(value, layout)

    def _scores(self, node: Node, slot: int) -> tuple[View, View, Layout]:
        inputs, result = self._labels(node)
        ours, theirs = inputs[slot], inputs[1 - slot]
        rows = [label for label in ours if label in result and label not in theirs][-1:]
        columns = [label for label in theirs if label in result and label not in ours][-1:]
        dims = self._axes.dims(node.outputs[0])
        if not rows or not columns or len(dims) != len(result):
            raise Unfusable(_LOST.format(f"a {node.proto.op_type}"))
        leading = [label for label in result if label not in (*rows, *columns)]
        roles = dict.fromkeys(leading, "H") | dict.fromkeys(leading[:1], "B") | {rows[0]: "S", columns[0]: "T"}
        by_label = dict(zip(result, labelled([roles[label] for label in result], dims), strict=True))
        if len(leading) == 1 and by_label[leading[0]]:
            joined = self._view(node, node.reads[slot], ours, by_label, "D")
            by_label[leading[0]] = self._batch_and_heads(by_label[leading[0]][0], joined, node)
        queries = self._view(node, node.reads[slot], ours, by_label, "D")
        keys = self._view(node, node.reads[1 - slot], theirs, by_label, "D")
        return queries, keys, tuple(by_label[label] for label in result)

    def _batch_and_heads(self, joined: Piece, queries: View, reader: Node) -> tuple[Piece, ...]:
        """Split an axis that holds both, as the queries were before they were joined."""
        axes, heads = self._axes, None
        for source in axes.sources(queries, reader, scaled=True):
            layout = source.view.layout
            is_in_channels = any({"B", "D"} <= {piece.role for piece in axis} for axis in layout)
            if (parts := pieces(layout, "B"))[1:] or is_in_channels:
                heads = parts[-1].size
                break
        batch = axes.symbols.quotient([joined.size], [heads or 1])
        return sum(labelled("BH", (batch, heads or 1)), ())

    def _weighted(self, node: Node, weights: View) -> tuple[View, Layout]:
        inputs, result = self._labels(node)
        slot = node.reads.index(weights.value)
        by_label = dict(zip(inputs[slot], weights.layout, strict=True))
        summed = next(label for label in by_label if label not in result)
        if list(by_label[summed]) != pieces(weights.layout, "T"):
            raise Unfusable("it does not sum over the keys")
        values = self._view(node, node.reads[1 - slot], inputs[1 - slot], by_label, "D")
        if pieces(values.layout, "S"):
            raise Unfusable("its values differ for each query")
        return values, tuple(by_label[label] for label in result)

    def _operands(self, queries: View, keys: View, values: View) -> list[Operand]:
        axes, nodes = self._axes, self._found.nodes
        heads = [piece.place for piece in pieces(queries.layout, "H")]
        for view in (keys, values):
            if (own := [piece.place for piece in pieces(view.layout, "H")]) != heads[: len(own)]:
                raise Unfusable("its heads are not grouped as Attention groups them")
        found = cheapest(axes, axes.sources(queries, nodes[0], scaled=True), "B H S D")
        pair = unrepeated(
            axes,
            axes.sources(keys, nodes[0], scaled=True, repeated=True),
            axes.sources(values, nodes[-1], repeated=True, widened=True),
        )
        if not found or not pair:
            raise Unfusable(_LOST.format("the Reshapes of its inputs"))
        return [*found.values(), *pair]

    # What lies between them

    def _step(self, node: Node, view: View, is_normalized: bool) -> Layout:
        axes, op, layout = self._axes, node.proto.op_type, view.layout
        after: Layout | None = layout
        if node is self._found.softmax:
            axis = node.attribute("axis", -1 if axes.work.opset() >= 13 else 1) % len(layout)
            summed = layout[axis : axis + 1] if axes.work.opset() >= 13 else layout[axis:]
            if list(sum(summed, ())) != pieces(layout, "T"):
                raise Unfusable("its Softmax is not over the keys")
        elif op in REARRANGING:
            after = axes.across(node, layout)
        elif op == "Cast" and node.attribute("to") in (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE):
            pass
        elif is_normalized and op == "Where" and (self._is_guard(node) or self._is_mask_guard(node, view)):
            self._found.zeroes_nan = True
        elif is_normalized or not self._read_score_step(node, view):
            raise Unfusable(self._obstacle(node, is_normalized))
        else:
            after = axes.broadcast(layout, node.writes[0])
        if after is None:
            raise Unfusable(_LOST.format(f"a {op}"))
        return after

    @staticmethod
    def _obstacle(node: Node, is_normalized: bool) -> str:
        if node.is_op("Tanh") and not is_normalized:
            return "its scores are capped by a Tanh, which ONNX Runtime 1.24's Attention would apply after the mask"
        return (
            f"its {'weights' if is_normalized else 'scores'} pass through a {node.proto.op_type} that Attention lacks"
        )

    def _is_guard(self, where: Node) -> bool:
        """Whether the node is Where(IsNaN(x), 0, x)."""
        test = self._axes.maker(where.inputs[0], where)
        if test is None or not test.is_op("IsNaN") or test.inputs[0] is not where.inputs[2]:
            return False
        return self._axes.number(where.inputs[1]) == 0 and self._axes.readers(test.writes[0]) == [where]

    def _is_mask_guard(self, where: Node, weights: View) -> bool:
        """Whether the node is Where(Equal(ReduceMax(mask), -inf), 0, x), as in ONNX's definition of Attention."""
        axes, masks = self._axes, self._found.masks
        test = axes.maker(where.inputs[0], where)
        top = (
            test
            and test.is_op("Equal")
            and axes.number(test.inputs[1]) == -math.inf
            and axes.maker(test.inputs[0], test)
        )
        if not (top and top.is_op("ReduceMax") and top.attribute("keepdims", 1) and axes.number(where.inputs[1]) == 0):
            return False
        if list(weights.layout[-1]) != pieces(weights.layout, "T") or axes.shapes.integers(top, 1, "axes") != (-1,):
            return False
        is_rearranged = any(node.is_op(*REARRANGING) for node in self._found.nodes)
        return not is_rearranged and [(t.kind, t.value, t.number) for t in masks] == [("add", top.inputs[0], 1)]

    def _read_score_step(self, node: Node, scores: View) -> bool:
        """Take note of a scale or a mask. Returns whether the node is one."""
        axes, found = self._axes, self._found
        slot = node.inputs.index(scores.value)
        others = [value for value in node.reads if value is not scores.value]
        if (product := axes.scaled(node)) and product[0] is scores.value and product[1] > 0:
            found.scale *= product[1]
            found.masks = [term.times(product[1]) for term in found.masks]
        elif node.is_op("Add", "Sum") or (node.is_op("Sub") and slot == 0):
            sign = -1 if node.is_op("Sub") else 1
            found.masks += [MaskTerm("add", *self._term(other, scores.layout), sign) for other in others]
        elif node.is_op("Where") and slot and (fill := self._uniform(others[1], node)) is not None:
            found.masks.append(MaskTerm("keep" if slot == 1 else "hide", *self._term(others[0], scores.layout), fill))
        elif node.is_op("Max", "Clip") and (floor := self._floor(node, others)) is not None:
            found.masks.append(MaskTerm("floor", others[0], [], floor))
        else:
            return False
        return True

    def _floor(self, node: Node, others: Sequence[Value]) -> float | None:
        is_floor = len(others) == 1 and (node.is_op("Max") or node.input(1) is others[0])
        return self._axes.number(others[0]) if is_floor else None

    def _uniform(self, value: Value, reader: Node) -> float | None:
        """Return the number that fills a tensor."""
        node = self._axes.maker(value, reader)
        if node is not None and node.is_op("ConstantOfShape") and (fill := node.attribute("value")) is not None:
            return float(self._axes.work.doc.array(fill).item())
        return self._axes.number(node.inputs[0] if node is not None and node.is_op("Expand") else value)

    def _term(self, value: Value, scores: Layout) -> tuple[Value, list[Move]]:
        """Return a mask, and what gives it the four axes of the scores, or 1 in their place."""
        axes = self._axes
        layout = axes.broadcast(scores, value)
        if layout is not None and all(len(pieces(layout, r)) in (0, len(pieces(scores, r))) for r in "BHST"):
            moves = axes.moves(layout, in_form(layout, "B H S T"))
            if moves is not None:
                return value, moves
        raise Unfusable("a mask's axes are not those of the batch, the heads, the queries and the keys")
