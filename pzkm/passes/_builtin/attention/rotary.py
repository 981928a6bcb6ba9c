"""Turning rotary embeddings into the operator.

However it is spelled, a rotation gives each pair of channels (a, b) the values a cos - b sin and b cos + a sin. So
each channel of a candidate is written out as a sum of products, and the sums are compared with that.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from onnx import TensorProto

from pzkm._core.arrays import Array
from pzkm._graph.index import Node, Value
from pzkm.passes._builtin.attention.axes import LONGEST_CHAIN, RESHAPING, Axes, Layout, View, in_form, labelled
from pzkm.passes._builtin.attention.building import Builder
from pzkm.passes._builtin.attention.heads import JOINED, best_route_from
from pzkm.passes._builtin.attention.lanes import FAILURES, Opaque, labels, moved, objects, tail
from pzkm.passes._engine.sweep import Rewrite, RewriteContext

#: The roles that the axes of a rotated tensor may have. The tables of cosines and sines are the same for all heads.
_ROLES = {4: ("BHSD", "BSHD", "SBHD"), 3: ("SHD", "BSD")}


class Channel(NamedTuple):
    value: Value
    place: int


class Product(NamedTuple):
    sign: int
    data: Channel
    #: `None` for a channel that is passed on as it is.
    table: Channel | None = None


class Rotation(NamedTuple):
    data: Value
    #: The channels of `data` that make a head. The first of them are rotated.
    channels: range
    interleaved: bool
    #: A table and its channel for each pair.
    cosines: list[Channel]
    sines: list[Channel]
    #: -1 for a rotation in the other direction.
    sign: int


class _Sums:
    """Writes each channel as a tuple of `Product`s."""

    def __init__(self, axes: Axes, root: Node) -> None:
        self._axes, self._root = axes, root
        self._rows = axes.dims(root.outputs[0])[:-1]
        self._steps = 4 * LONGEST_CHAIN
        #: The nodes that were looked through.
        self.nodes: dict[Node, None] = {}

    def of(self, value: Value, count: int, arithmetic: Sequence[str] = ("Add", "Sub", "Mul")) -> Array:
        axes, node = self._axes, self._axes.maker(value, self._root)
        shape, found = tail(axes, value, count), None
        self._steps -= 1
        if self._steps < 0 or axes.dims(value)[:-count] != self._rows:
            raise Opaque
        if node is None or not node.inputs:
            pass
        elif node.is_op("Neg"):
            found = _negated(self.of(node.reads[0], count, arithmetic))
        elif node.is_op("Mul") and "Mul" in arithmetic:
            found = self._product(node, count)
        elif node.is_op("Add", "Sub") and node.is_op(*arithmetic) and _sums_products(axes, node):
            left, right = (self.of(term, count, ("Mul",)) for term in node.reads)
            found = left + (right if node.is_op("Add") else _negated(right)) if left.shape == right.shape else None
        else:
            found = moved(axes, node, value, count, lambda v, inner: self.of(v, inner, arithmetic), keeps_rows=True)
        if node is not None and found is not None:
            self.nodes[node] = None
            return found
        if count != 1:
            raise Opaque
        return objects([(Product(1, Channel(value, place)),) for place in range(shape[0])], shape)

    def _product(self, node: Node, count: int) -> Array | None:
        dims = self._axes.dims
        # A table is broadcast over the heads. If there is one head, it is the operand that came from a Cos or Sin.
        data, table = sorted(
            node.reads, key=lambda value: (dims(value) != dims(node.outputs[0]), self._is_table(value))
        )
        if count != 1 or dims(data) != dims(node.outputs[0]) or dims(table)[-1:] != dims(data)[-1:]:
            return None
        channels = self.of(data, 1, ())
        return objects(
            [(sums[0]._replace(table=Channel(table, at)),) for at, sums in enumerate(channels)], channels.shape
        )

    def _is_table(self, value: Value) -> bool:
        for _ in range(LONGEST_CHAIN):
            node = value.producer
            if node is None or node.is_op("Cos", "Sin", "Constant"):
                return True
            if not node.is_op(*RESHAPING, "Gather", "Slice", "Split", "Cast", "Concat", "Mul", "Tile", "Expand"):
                break
            value = node.reads[0]
        return False


def _negated(sums: Array) -> Array:
    return objects([tuple(term._replace(sign=-term.sign) for term in terms) for terms in sums.flat], sums.shape)


def _sums_products(axes: Axes, node: Node) -> bool:
    return all((maker := axes.maker(value, node)) is not None and maker.is_op("Mul") for value in node.reads)


def _roots(axes: Axes, node: Node) -> list[Node]:
    """Return the node and those that join its output with other channels, from the last to the first."""
    roots = [node]
    while len(roots) < 6 and len(readers := axes.readers(roots[-1].writes[0]) or []) == 1:
        if axes.work.op(readers[0]) not in (*RESHAPING, "Concat"):
            break
        roots += readers
    return roots[::-1]


def _rotations(sums: Array) -> Iterator[tuple[Rotation, list[tuple[Channel, Channel]]]]:
    """Yield the rotation that the sums are, with the pairs of table channels that must be equal for that."""
    count = sum(len(terms) == 2 for terms in sums)
    if not count or count % 2:
        return
    data, start = sums[0][0].data.value, min(term.data.place for term in sums[0])
    by_data = [{term.data: term for term in terms} for terms in sums]
    own = [Channel(data, start + place) for place in range(len(sums))]
    if any(terms != (Product(1, channel),) for terms, channel in zip(sums[count:], own[count:], strict=True)):
        return
    for interleaved in (False, True):
        pairs = [(2 * at, 2 * at + 1) if interleaved else (at, at + count // 2) for at in range(count // 2)]
        if any(by_data[place].keys() != {own[a], own[b]} for a, b in pairs for place in (a, b)):
            continue
        # For each pair: its two cosine terms, and then its two sine terms.
        rows = [[by_data[to][own[of]] for to, of in ((a, a), (b, b), (b, a), (a, b))] for a, b in pairs]
        sign = rows[0][2].sign
        tables = [[term.table for term in row if term.table] for row in rows]
        if all([term.sign for term in row] == [1, 1, sign, -sign] for row in rows) and {*map(len, tables)} == {4}:
            cosines, sines = ([row[at] for row in tables] for at in (0, 2))
            equal = [(row[at], row[at + 1]) for row in tables for at in (0, 2)]
            if all(len({channel.value for channel in table}) == 1 for table in (cosines, sines)):
                yield Rotation(data, range(start, start + len(sums)), interleaved, cosines, sines, sign), equal
            return


def _are_equal(axes: Axes, one: Channel, other: Channel) -> bool:
    with suppress(*FAILURES):
        return one == other or bool(labels(axes, one.value)[one.place] == labels(axes, other.value)[other.place])
    return False


def _layout(axes: Axes, rotation: Rotation) -> Layout | None:
    dims = axes.dims(rotation.data)
    tables = [(1,) * len(dims) + axes.dims(table[0].value) for table in (rotation.cosines, rotation.sines)]
    heads = {roles: roles.find("H") - len(dims) for roles in _ROLES.get(len(dims), ())}
    fitting = [roles for roles, axis in heads.items() if "H" not in roles or all(t[axis] == 1 for t in tables)]
    # Where a table has 1 on several axes, the heads are where the data has a fixed size above 1.
    fitting.sort(key=lambda roles: not ("H" in roles and isinstance(size := dims[heads[roles]], int) and size > 1))
    return labelled(fitting[0], (*dims[:-1], len(rotation.channels))) if fitting else None


def _at_node(work: RewriteContext, node: Node) -> None:
    if not (work.producer(node, 0, "Mul") and work.producer(node, 1, "Mul")):
        return
    axes = Axes.of(work)
    if axes.shapes[node.outputs[0]].element not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        return
    for root in _roots(axes, node):
        sums, found = _Sums(axes, root), None
        with suppress(*FAILURES):
            found = next(_rotations(sums.of(root.writes[0], 1)), None)
        if found is None:
            continue
        rotation, equal = found
        if not all(_are_equal(axes, *pair) for pair in equal):
            work.left[root] = "rotary embedding not fused: the two channels of a pair may get different angles"
        elif (layout := _layout(axes, rotation)) is None:
            work.left[root] = "rotary embedding not fused: its angles differ from head to head"
        elif work.has_operator(root, "RotaryEmbedding"):
            _fuse(axes, root, rotation, layout, list(sums.nodes))
        return


def _picked(build: Builder, value: Value, places: Sequence[int]) -> Value:
    """Return these channels of a tensor."""
    step = places[1] - places[0] if places[1:] else 1
    if list(places) == list(range(tail(build.axes, value, 1)[0])):
        return value
    if step > 0 and list(places) == list(range(places[0], places[-1] + 1, step)):
        return build.op("Slice", value, *(build.constant([n]) for n in (places[0], places[-1] + 1, -1, step)))
    return build.op("Gather", value, build.constant(places), axis=-1)


def _fuse(axes: Axes, root: Node, rotation: Rotation, layout: Layout, nodes: list[Node]) -> None:
    work, half, heads = axes.work, len(rotation.cosines), axes.size(layout, "H")
    tables = []
    for table in (rotation.cosines, rotation.sines):
        own = axes.broadcast(layout, table[0].value)
        own = own and (*own[:-1], *labelled("D", (half,)))
        tables.append(axes.moves(own, in_form(own, "B S D")) if own else None)
    data, route = rotation.data, None
    if isinstance(heads, int) and len(rotation.channels) == axes.dims(data)[-1]:
        before = max(axes.sources(View(data, layout), root), key=lambda source: len(source.nodes)).nodes
        is_private = (readers := axes.readers(data)) is not None and set(readers) <= set(nodes)
        needless = [before[0], *axes.exclusive(before[1:], before[0])] if before and is_private else []
        route = best_route_from(axes, View(data, layout), root, needless)
    # With joined heads, the Transpose moves behind the rotation, where an Attention can take it in.
    form = in_form(layout, JOINED if route and not any(m.op == "Transpose" for m in route.moves) else "B H S D")
    route = route if len(form) == 3 else None
    there, back = route.moves if route else axes.moves(layout, form), axes.moves(form, layout)
    if there is None or back is None or tables[0] is None or tables[1] is None:
        work.left[root] = "rotary embedding not fused: its axes cannot be followed"
        return
    build = Builder(axes, root)
    data = build.moved(route.value if route else _picked(build, data, rotation.channels), there)
    cosines, sines = (
        build.moved(_picked(build, table[0].value, [channel.place for channel in table]), moves or ())
        for table, moves in zip((rotation.cosines, rotation.sines), tables, strict=True)
    )
    sines = sines if rotation.sign > 0 else build.op("Neg", sines)
    attributes: dict[str, Any] = {
        "num_heads": heads if route else None,
        "interleaved": 1 if rotation.interleaved else None,
        "rotary_embedding_dim": 2 * half if 2 * half < len(rotation.channels) else None,
    }
    inputs = [data, *(_for_each_row(build, table, data) for table in (cosines, sines))]
    fused = work.emit(root, "RotaryEmbedding", inputs, [work.names.fresh(f"{data.name}_rotated")], **attributes)
    result = build.moved(fused.writes[0], back)
    build.release([node for node in (*nodes, *(route.nodes if route else ())) if node is not root])
    build.finish(result, [root, *nodes], fused)


def _for_each_row(build: Builder, table: Value, data: Value) -> Value:
    """Return the table for each sample and position, since RotaryEmbedding does not broadcast it."""
    axes, rank = build.axes, len(build.axes.dims(data))
    ours, theirs = (build.work.shapes[value].dims for value in (table, data))
    if ours and theirs and ours[:2] == (theirs[0], theirs[-2]):
        return table
    key = table, axes.dims(data)[0], axes.dims(data)[-2]
    return build.shared(key, lambda: build.op("Expand", table, build.shape([(data, 0), (data, rank - 2), 1])))


FUSE_ROTARY_EMBEDDING = Rewrite(
    "Turn each rotation of queries and keys into RotaryEmbedding.", _at_node, {"Add", "Sub"}
)
