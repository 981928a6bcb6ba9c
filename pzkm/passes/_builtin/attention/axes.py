"""Following the batch, the heads, the positions and the channels of a tensor through Reshapes and Transposes.

Each has a letter, its role: B for the batch, H for the heads, S for the queries' positions, T for the keys'
positions and D for a head's channels. A form such as "B S HD" gives the roles that each axis holds.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from onnx import TensorProto

from pzkm._core.traits import Trait, ops_with
from pzkm._graph.index import Node, Value
from pzkm._graph.shapes import Shapes, Term, Terms
from pzkm._graph.shapes.symbols import UnifyingSymbols
from pzkm.passes._engine.sweep import RewriteContext

RESHAPING = ops_with(Trait.RESHAPING)
REARRANGING = RESHAPING | {"Transpose"}
#: No exporter needs more nodes between two steps of an attention. The limit keeps each search short.
LONGEST_CHAIN = 32
_WIDENING = TensorProto.FLOAT16, TensorProto.FLOAT


class Piece(NamedTuple):
    """A role, or a factor of it that a Reshape has split off. A size of 1 has no piece."""

    role: str
    #: Sorts the pieces of one role from the outermost to the innermost.
    place: tuple[int, ...]
    size: Term


#: The pieces in each axis of a tensor.
Layout = tuple[tuple[Piece, ...], ...]


class View(NamedTuple):
    value: Value
    layout: Layout


class Move(NamedTuple):
    """A Reshape, Transpose, Squeeze or Unsqueeze, with its target, permutation or axes."""

    op: str
    numbers: tuple[int, ...]


class Source(NamedTuple):
    """An earlier tensor with the same items, apart from their order, a constant factor and repeated heads."""

    view: View
    factor: float
    #: The nodes in between, from the last to the first.
    nodes: tuple[Node, ...]


def labelled(roles: Sequence[str], dims: Terms) -> Layout:
    """Return the layout of a tensor with one role on each axis."""
    pairs = enumerate(zip(roles, dims, strict=True))
    return tuple(() if size == 1 else (Piece(role, (axis,), size),) for axis, (role, size) in pairs)


def pieces(layout: Layout, role: str) -> list[Piece]:
    return sorted(piece for axis in layout for piece in axis if piece.role == role)


def order_of(layout: Layout) -> str | None:
    """Return the roles from the outermost to the innermost, if each lies in one run and in its own order."""
    runs = [(role, list(run)) for role, run in groupby((p for axis in layout for p in axis), lambda p: p.role)]
    return "".join(role for role, _ in runs) if all(run == pieces(layout, role) for role, run in runs) else None


def in_form(layout: Layout, form: str) -> Layout:
    """Return the layout with the same pieces that has this form."""
    return tuple(tuple(piece for role in roles for piece in pieces(layout, role)) for roles in form.split())


class _Inner(Container[Value]):
    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and not (value.is_input and value.scope.owner is None)


class Axes:
    """Layouts, and the sizes that decide them.

    Sizes of one name, and varying sizes that are broadcast against each other, are taken to be equal. A run that
    breaks this cannot go wrong in silence: the fused operators compare the sizes of their inputs.
    """

    def __init__(self, work: RewriteContext) -> None:
        self.work, self.symbols = work, UnifyingSymbols()
        self.shapes = Shapes(work.doc, work, ignore=_Inner(), opaque=work.protection.values, symbols=self.symbols)
        for value in work.main.inputs:  # so that their symbols are the oldest
            self.shapes[value]

    @classmethod
    def of(cls, work: RewriteContext) -> Axes:
        if "axes" not in work.known:
            work.known["axes"] = cls(work)
        found: Axes = work.known["axes"]
        return found

    # Sizes and values

    def dims(self, value: Value | None) -> Terms:
        """Return the sizes, or none if the rank is unknown."""
        return tuple(self.symbols.product([size]) for size in self.shapes[value].dims or ())

    def sizes(self, layout: Layout) -> Terms:
        return tuple(self.symbols.product(piece.size for piece in axis) for axis in layout)

    def size(self, layout: Layout, role: str) -> Term:
        return self.symbols.product(piece.size for piece in pieces(layout, role))

    def maker(self, value: Value | None, reader: Node) -> Node | None:
        """Return the node that computes an input of `reader`, if a rewrite may look through it."""
        node = value.producer if value is not None and value.scope is reader.scope else None
        return node if node is not None and self.work.op(node) else None

    def readers(self, value: Value) -> list[Node] | None:
        """Return the nodes that need the tensor's items, or `None` if it is needed by name."""
        work = self.work
        if work.is_kept(value) or any(node.scope is not value.scope for node in value.consumers):
            return None
        return [node for node in value.consumers if not self.reads_no_items(node, value)]

    def reads_no_items(self, node: Node, value: Value) -> bool:
        """Whether the node needs only the tensor's shape or type."""
        op = self.work.op(node)
        return op == "Shape" or (op == "CastLike" and node.inputs[0] is not value and bool(self.shapes[value].element))

    def exclusive(self, nodes: Sequence[Node], reader: Node) -> list[Node]:
        """Return the start of a `Source`'s nodes that nothing but `reader` needs."""
        found: list[Node] = []
        for node in nodes:
            if self.readers(node.writes[0]) != [found[-1] if found else reader]:
                break
            found.append(node)
        return found

    def number(self, value: Value | None) -> float | None:
        """Return the value of a tensor that is known to hold one number."""
        if self.shapes[value].size != 1:
            return None
        array = self.shapes.array(value) if self.work.constant(value) is None else self.work.array(value)
        return None if array is None else float(array.item())

    def scaled(self, node: Node) -> tuple[Value, float] | None:
        """Return the tensor that a Mul or Div multiplies by a number, and that number."""
        if not node.is_op("Mul", "Div"):
            return None
        for data, other in (node.reads, node.reads[::-1]) if node.is_op("Mul") else (node.reads,):
            if (number := self.number(other)) and len(self.dims(other)) <= len(self.dims(data)):
                return data, number if node.is_op("Mul") else 1 / number
        return None

    # Layouts

    def broadcast(self, layout: Layout, value: Value) -> Layout | None:
        """Return the layout of a tensor that is broadcast to `layout`, or is the result of such a broadcast."""
        dims = self.dims(value)
        if self.shapes[value].dims is None or len(dims) > len(layout):
            return None
        found: list[tuple[Piece, ...]] = []
        for axis, size in zip(layout[len(layout) - len(dims) :], dims, strict=True):
            if size == 1:
                found.append(())
            elif len(axis) == 1:
                found.append((axis[0]._replace(size=size),))
            elif self.sizes((axis,)) == (size,):
                found.append(axis)
            else:
                return None
        return tuple(found)

    def across(self, node: Node, layout: Layout, backwards: bool = False) -> Layout | None:
        """Return the layout on the other side of a node that is `REARRANGING`."""
        other = node.inputs[0] if backwards else node.outputs[0]
        if not node.is_op("Transpose"):
            return None if self.shapes[other].dims is None else self._regrouped(layout, self.dims(other))
        order = node.attribute("perm") or list(reversed(range(len(layout))))
        if sorted(order) != list(range(len(layout))):
            return None
        return tuple(layout[order.index(axis) if backwards else order[axis]] for axis in range(len(layout)))

    def _regrouped(self, layout: Layout, dims: Terms) -> Layout | None:
        pending, found = deque(piece for axis in layout for piece in axis), []
        for size in dims:
            axis: list[Piece] = []
            while size != 1:
                if not pending:
                    return None
                piece = pending.popleft()
                if (rest := self.symbols.quotient([size], [piece.size])) != "":
                    axis.append(piece)
                    size = rest
                elif (rest := self.symbols.quotient([piece.size], [size])) != "":
                    axis.append(Piece(piece.role, (*piece.place, 0), size))
                    pending.appendleft(Piece(piece.role, (*piece.place, 1), rest))
                    size = 1
                else:
                    return None
            found.append(tuple(axis))
        return None if pending else tuple(found)

    def _unrepeated(self, node: Node, layout: Layout) -> Layout | None:
        """Return the layout before an Expand or Tile that does no more than repeat each head in place."""
        before = self.broadcast(layout, node.reads[0])
        if before is None:
            return None
        # A Tile may also repeat an axis as a whole, which does not keep each head's copies together.
        if any(
            size not in (1, new) for size, new in zip(self.sizes(before)[::-1], self.sizes(layout)[::-1], strict=False)
        ):
            return None
        kept = pieces(before, "H")
        others_stay = all(len(pieces(before, role)) == len(pieces(layout, role)) for role in "BSTD")
        is_outer = [piece.place for piece in kept] == [piece.place for piece in pieces(layout, "H")[: len(kept)]]
        return before if others_stay and is_outer else None

    def sources(
        self, view: View, reader: Node, *, scaled: bool = False, repeated: bool = False, widened: bool = False
    ) -> Iterator[Source]:
        """Yield the view itself, and then each tensor from which it is rearranged.

        On request, also look through a constant factor, a repetition of heads, and a Cast from float16 to float32.
        """
        source = Source(view, 1.0, ())
        for _ in range(LONGEST_CHAIN):
            yield source
            (value, layout), factor = source.view, source.factor
            if (node := self.maker(value, reader)) is None or not node.inputs:
                return
            data, before = node.reads[0], None
            if node.is_op(*REARRANGING):
                before = self.across(node, layout, backwards=True)
            elif node.is_op("Cast"):
                types = self.shapes[data].element, self.shapes[value].element
                before = layout if types[0] == types[1] or (widened and types == _WIDENING) else None
            elif repeated and node.is_op("Expand", "Tile"):
                before = self._unrepeated(node, layout)
            elif scaled and (product := self.scaled(node)):
                data, factor, before = product[0], factor * product[1], layout
            if before is None:
                return
            source = Source(View(data, before), factor, (*source.nodes, node))

    def moves(self, layout: Layout, wanted: Layout) -> list[Move] | None:
        """Return the nodes that turn one layout into another, if constant targets can say that."""
        order, wanted_order = order_of(layout), order_of(wanted)
        if order is None or wanted_order is None or sorted(order) != sorted(wanted_order):
            return None
        dims, target = self.sizes(layout), self.sizes(wanted)
        if order == wanted_order:
            return _reshaping(dims, target)
        ones = max(0, 4 - len(order))
        permutation = (*range(ones), *(ones + order.index(role) for role in wanted_order))
        apart = (*[1] * ones, *(self.size(layout, role) for role in order))
        first, last = _reshaping(dims, apart), _reshaping(tuple(apart[axis] for axis in permutation), target)
        return None if first is None or last is None else [*first, Move("Transpose", permutation), *last]


def _reshaping(dims: Terms, target: Terms) -> list[Move] | None:
    """A Reshape can copy a varying size only where it keeps its axis, so the axes may be aligned at either end."""
    added, removed = max(0, len(target) - len(dims)), max(0, len(dims) - len(target))
    for before, after in ((0, 0), (added, removed)):
        have, want = (*[1] * before, *dims), (*[1] * after, *target)
        sizes = tuple(
            size if isinstance(size, int) else 0 if have[axis : axis + 1] == (size,) else -1
            for axis, size in enumerate(want)
        )
        if sizes.count(-1) <= 1:
            moves = (
                Move("Unsqueeze", tuple(range(before))),
                Move("Reshape", sizes),
                Move("Squeeze", tuple(range(after))),
            )
            return [move for move, is_needed in zip(moves, (before, have != want, after), strict=True) if is_needed]
    return None
