"""Letting an Attention split, repeat and join its heads itself, in place of the nodes around it that do so."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from onnx import TensorProto

from pzkm._graph.index import Node, Value
from pzkm._graph.shapes import Term
from pzkm.passes._builtin.attention.axes import LONGEST_CHAIN, REARRANGING, Axes, Move, Source, View, in_form, labelled
from pzkm.passes._builtin.attention.building import Builder

JOINED = "B S HD"


class Operand(NamedTuple):
    source: Source
    #: What makes [batch, heads, positions, channels] of it.
    moves: list[Move]


def cheapest(axes: Axes, sources: Iterable[Source], form: str) -> dict[Term, Operand]:
    """Return, for each number of heads from the most to the fewest, the source that leaves the fewest nodes."""
    best: dict[Term, Operand] = {}
    for source in sources:
        layout = source.view.layout
        if (moves := axes.moves(layout, in_form(layout, form))) is not None:
            old = best.setdefault(heads := axes.size(layout, "H"), Operand(source, moves))
            if len(moves) <= len(old.moves) or source.factor != old.source.factor:
                best[heads] = Operand(source, moves)
    return best


def unrepeated(axes: Axes, keys: Iterable[Source], values: Iterable[Source]) -> list[Operand]:
    """Return the keys and the values with the fewest heads that both can have, or nothing."""
    ours, theirs = (cheapest(axes, sources, "B H T D") for sources in (keys, values))
    return next(([ours[heads], theirs[heads]] for heads in reversed(ours) if heads in theirs), [])


def group_heads(axes: Axes, node: Node) -> None:
    """Give an Attention without a cache its keys and values from before their heads are repeated."""
    dims = [axes.dims(value) for value in node.reads[1:3]]
    if any(len(each) != 4 for each in dims) or any(node.inputs[4:]) or any(node.outputs[1:3]):
        return
    views = [View(value, labelled("BHTD", each)) for value, each in zip(node.reads[1:], dims, strict=False)]
    pair = unrepeated(axes, *(axes.sources(view, node, repeated=True) for view in views))
    if pair and axes.size(pair[0].source.view.layout, "H") != dims[0][1]:
        build = Builder(axes, node)
        build.release([each for operand in pair for each in operand.source.nodes])
        inputs = [build.moved(operand.source.view.value, operand.moves) for operand in pair]
        axes.work.rewire(node, [node.inputs[0], *inputs, *node.inputs[3:]])
        axes.work.update(node, q_num_heads=None, kv_num_heads=None)


class Route(NamedTuple):
    """A way between a tensor and its form with joined heads."""

    value: Value
    moves: list[Move]
    #: The nodes that it makes needless.
    nodes: list[Node]

    @property
    def cost(self) -> tuple[int, int]:
        """The Transposes that it adds, which copy their data, and all nodes."""
        added = sum(move.op == "Transpose" for move in self.moves)
        return added - sum(node.is_op("Transpose") for node in self.nodes), len(self.moves) - len(self.nodes)


def best_route_from(axes: Axes, view: View, reader: Node, needless: list[Node] | None = None) -> Route | None:
    """Return the cheapest way to get `view` as [batch, positions, heads x channels] from an earlier tensor.

    `needless` are the nodes before the view that may go. By default, those that only `reader` needs.
    """
    routes = []
    for (value, layout), _, nodes in axes.sources(view, reader):
        if (moves := axes.moves(layout, in_form(layout, JOINED))) is not None:
            gone = axes.exclusive(nodes, reader) if needless is None else [n for n in nodes if n in needless]
            routes.append(Route(value, moves, gone))
    return min(routes, key=lambda route: route.cost, default=None)


def _best_route_to(axes: Axes, output: View) -> Route | None:
    """Return the cheapest way from the joined form of an output to a later tensor."""
    routes, nodes = [], list[Node]()
    value, layout = output
    element = axes.shapes[value].element
    exact = (element, TensorProto.FLOAT) if element == TensorProto.FLOAT16 else (element,)
    for _ in range(LONGEST_CHAIN):
        if (moves := axes.moves(in_form(layout, JOINED), layout)) is not None:
            routes.append(Route(value, moves, nodes))
        readers = axes.readers(value) or []
        if len(readers) != 1 or not axes.work.op(node := readers[0]) or node.inputs[0] is not value:
            break
        is_exact_cast = node.is_op("Cast") and node.attribute("to") in exact
        following = axes.across(node, layout) if node.is_op(*REARRANGING) else layout if is_exact_cast else None
        if following is None:
            break
        value, layout, nodes = node.writes[0], following, [*nodes, node]
    return min(routes, key=lambda route: route.cost, default=None)


def join_heads(axes: Axes, node: Node) -> None:
    """Give an Attention inputs and an output of three axes, if that saves nodes and adds no Transpose."""
    work, values = axes.work, [*node.reads[:3], node.outputs[0]]
    q, k, v = dims = [axes.dims(value) for value in node.reads[:3]]
    if any(len(each) != 4 or not isinstance(each[1], int) for each in dims) or values[3] is None or k[1] != v[1]:
        return
    views = [View(value, labelled("BHSD", each)) for value, each in zip(node.reads, dims, strict=False)]
    found = [best_route_from(axes, view, node) for view in views]
    found.append(_best_route_to(axes, View(values[3], labelled("BHSD", (*q[:3], v[3])))))
    routes = [route for route in found if route is not None and route.cost[0] <= 0]
    if len(routes) < 4 or sum(route.cost[1] for route in routes) >= 0 or not routes[3].nodes:
        return
    last = routes[3].nodes[-1]
    build = Builder(axes, last)
    build.release([node, *(each for route in routes for each in route.nodes if each is not last)])
    inputs = [build.moved(route.value, route.moves) for route in routes[:3]]
    work.set_outputs(node, [work.names.fresh(f"{values[3].name}_joined"), *node.outputs[1:]])
    work.update(node, q_num_heads=q[1], kv_num_heads=k[1])
    work.rewire(node, [*inputs, *node.inputs[3:]])
    result = build.cast(build.moved(node.writes[0], routes[3].moves), axes.shapes[last.outputs[0]].element)
    build.finish(result, [node], node)
