"""Deciding which nodes go into which part of a split."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

from google.protobuf.message import Message
from onnx import ModelProto

from pzkm._core.errors import PzkmError, listed, quoted
from pzkm._edits.extract import Cutter
from pzkm._edits.locate import Locator
from pzkm._graph.document import Document, all_tensors
from pzkm._graph.index import Node, Value
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.operators import operator_of
from pzkm._graph.order import cycles, running_order, upstream

# How far a cut may stray from the best balance to find a narrow place, as a share of a part's size.
_LEEWAY = 0.15
# More than can cross any other gap.
_INSIDE_UNIT = 2**32


def _is_inside_quantized_unit(value: Value) -> bool:
    """A runtime makes one integer kernel of DequantizeLinear, an operator and QuantizeLinear."""
    if value.producer is not None and value.producer.proto.op_type == "DequantizeLinear":
        return True
    readers = list(value.consumers)
    if len(readers) == 1 and readers[0].is_op("Relu", "Clip"):  # which the kernel takes in too
        readers = [reader for output in readers[0].writes for reader in output.consumers]
    return any(reader.proto.op_type == "QuantizeLinear" for reader in readers)


def _as_needed(nodes: list[Node]) -> list[Node]:
    """Reorder sorted nodes so that each runs only when it is needed, which keeps few tensors waiting."""
    depths: dict[Node | None, int] = {}
    for node in nodes:
        depths[node] = 1 + max((depths.get(value.producer, 0) for value in node.reads), default=0)
    order: list[Node] = []
    entered: set[Node] = set()
    pending = [(node, False) for node in sorted(nodes, key=depths.__getitem__)]
    while pending:  # depth first, and the longest way first
        node, ready = pending.pop()
        if ready:
            order.append(node)
        elif node not in entered:
            entered.add(node)
            needs = [value.producer for value in node.reads if value.producer and value.producer in depths]
            pending += [(node, True), *((other, False) for other in sorted(needs, key=depths.__getitem__))]
    return order


class SplitPlan:
    """The nodes that the outputs need, in running order. Constants are left out: each part gets its own."""

    def __init__(self, doc: Document, index: MutableGraph) -> None:
        self.doc, self.index = doc, index
        main = index.main
        if loops := cycles(main):
            raise PzkmError(f"{loops[0][0].label} is on a cycle, so the nodes have no running order")
        live, met = upstream(main.outputs)
        if undefined := [value.name for value in met if not value.defined]:
            raise PzkmError(f"nothing produces {listed(undefined)}")
        self.constants = {value for value in main.values.values() if value.is_weight}
        self.nodes: list[Node] = []
        for node in filter(live.__contains__, running_order(main)):
            operator = operator_of(node)
            repeatable = operator is not None and not operator.takes_seed and not node.subgraphs
            if repeatable and self.constants.issuperset(node.reads):
                self.constants.update(node.writes)
            else:
                self.nodes.append(node)
        self.nodes = _as_needed(self.nodes)

    def at(self, names: Sequence[str]) -> list[list[Node]]:
        """End a part at each tensor. Tensors that do not depend on each other make one cut."""
        find = Locator(self.index)
        cuts = dict.fromkeys(find.value(name) for name in names)
        members = set(self.nodes)
        for value in cuts:
            if value.scope is not self.index.main:
                raise PzkmError(f"{quoted(value.name)} is inside {value.scope.label}, which cannot be split")
            if value.producer not in members:
                what = "an input" if value.is_input else "constant" if value in self.constants else "unused"
                raise PzkmError(f"{quoted(value.name)} is {what}, so there is nothing to split there")
        passed: dict[Node | None, int] = {}  # the most cuts on a way to a node
        for node in self.nodes:
            passed[node] = max((passed.get(v.producer, 0) + (v in cuts) for v in node.reads), default=0)
        last = max(passed[value.producer] for value in cuts) + 1
        part = {value.producer: passed[value.producer] for value in cuts}
        parts: list[list[Node]] = [[] for _ in range(last + 1)]
        for node in reversed(self.nodes):
            number = part.setdefault(node, last)
            parts[number].append(node)
            for value in node.reads:
                part[value.producer] = min(part.get(value.producer, last), number)
        if not parts[last]:
            ends = listed(value.name for value in cuts if passed[value.producer] == last - 1)
            raise PzkmError(f"nothing follows {ends}, so there is nothing to split there")
        return parts

    def _costs(self) -> list[int]:
        """Return the bytes of the weights that each node is the first to need, plus one for itself."""
        seen: set[Value] = set()
        costs = []
        for node in self.nodes:
            fresh = [value for value in node.reads if value in self.constants]
            makers, met = upstream(fresh, seen)
            holders: list[Message] = [maker.proto for maker in (node, *makers) if maker.subgraphs or not maker.inputs]
            holders += [scope.body for scope in self.index.called([node])]
            tensors = [tensor for holder in holders for tensor in all_tensors(holder)]
            for value in met:
                if value not in seen:
                    tensors += filter(None, [value.initializer, value.sparse.values if value.sparse else None])
            seen.update(met)
            costs.append(1 + sum(map(self.doc.nbytes, tensors)))
        return costs

    def _widths(self, cutter: Cutter) -> list[int]:
        """Return how many tensors cross the gap after each node. Some count more than others."""
        places = {node: place for place, node in enumerate(self.nodes)}
        ends = {value: place for place, node in enumerate(self.nodes) for value in node.reads}
        steps = [0] * len(self.nodes)
        for value, end in ends.items():
            if value.producer in places:
                width = 1 if cutter.shapes[value].dims is not None else 8
                width += _INSIDE_UNIT * _is_inside_quantized_unit(value)
                steps[places[value.producer]] += width
                steps[end] -= width
        return list(accumulate(steps))

    def evenly(self, count: int, cutter: Cutter) -> list[list[Node]]:
        """Cut into parts of about equal weight size, where few tensors cross."""
        nodes = self.nodes
        if count > len(nodes):
            have = "1 node" if len(nodes) == 1 else f"{len(nodes)} nodes"
            raise PzkmError(f"the model has only {have} to share out, too few for {count} parts")
        totals, widths = list(accumulate(self._costs())), self._widths(cutter)
        parts, start = [], 0
        for left in range(count, 1, -1):
            done = totals[start - 1] if start else 0
            share = (totals[-1] - done) / left
            goal, stop = done + share, len(nodes) - left + 1
            near = bisect_left(totals, goal, start, stop)
            reach = min(abs(totals[gap] - goal) for gap in (near - 1, near) if start <= gap < stop)
            # A part should hold weights if it can, even where the next weight alone is above its share.
            if near < stop and totals[max(near - 1, start)] - done < _LEEWAY * share:
                goal, reach = totals[near], 0
            reach += _LEEWAY * share
            gaps: Sequence[int] = range(
                bisect_left(totals, goal - reach, start, stop),
                bisect_right(totals, goal + reach, start, stop),
            )
            if all(widths[gap] >= _INSIDE_UNIT for gap in gaps):  # so the nearest gap between units it is
                free = [gap for gap in range(start, stop) if widths[gap] < _INSIDE_UNIT]
                gaps = sorted(free, key=lambda gap: abs(totals[gap] - goal))[:1] or gaps
            _, _, gap = min((widths[gap], abs(totals[gap] - goal), gap) for gap in gaps)
            parts.append(nodes[start : gap + 1])
            start = gap + 1
        return [*parts, nodes[start:]]

    def models(self, parts: list[list[Node]], cutter: Cutter) -> list[ModelProto]:
        main = self.index.main
        home: dict[Node | None, int] = {node: number for number, part in enumerate(parts) for node in part}
        inputs: list[dict[Value, None]] = [{} for _ in parts]
        outputs: list[dict[Value, None]] = [{} for _ in parts]
        for node in self.nodes:
            for value in node.reads:
                if value not in self.constants and home.get(value.producer) != home[node]:
                    inputs[home[node]][value] = None
                    if value.producer:
                        outputs[home[value.producer]][value] = None
        for value in main.outputs:
            outputs[home.get(value.producer, -1)][value] = None
            if value.producer is None and not value.is_weight:
                inputs[-1][value] = None
        models = []
        for starts, ends in zip(inputs, outputs, strict=True):
            nodes, met = upstream(ends, starts)
            models.append(cutter.model(nodes, met, list(starts), list(ends)))
        return models
