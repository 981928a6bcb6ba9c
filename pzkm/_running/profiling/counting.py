"""What each node of the main graph costs, from shapes alone. No weight is read."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from onnx import AttributeProto, FunctionProto, TensorProto, helper

from pzkm._core.packed_weights import PACKED_DOMAIN, unpacked_counts
from pzkm._core.traits import PACKED_WEIGHT_INPUT
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Scope, Value
from pzkm._graph.order import running_order, upstream
from pzkm._graph.shapes import Shapes, TensorInfo, numbers
from pzkm._running.profiling.macs import Operands, UncountableError, count_macs, has_macs
from pzkm._running.stages import Schedule

Attributes = Mapping[str, AttributeProto]

_MOST_DEPTH, _MOST_CALLS = 50, 10_000


@dataclass
class NodeCost:
    node: Node
    #: `None` where `uncounted` gives the reason.
    macs: int | None = 0
    uncounted: str | None = None
    #: Of the weights that this node is the first to use.
    parameters: int = 0
    weight_bytes: int = 0
    #: Of its outputs; `None` if a size is unknown.
    activation_bytes: int | None = 0


@dataclass
class Costs:
    nodes: dict[Node, NodeCost] = field(default_factory=dict)
    peak_bytes: int = 0
    peak_node: Node | None = None
    #: The tensors whose size is unknown, and which the peak therefore leaves out.
    unsized: list[Value] = field(default_factory=list)


def count(
    doc: Document, index: Index, shapes: Shapes, seen: Mapping[Value, TensorInfo], ran: Container[Scope] = ()
) -> Costs:
    """Return the costs. What a run has `seen` goes before `shapes`, and an If counts as the branch that `ran`."""
    main = index.main
    schedule = Schedule(index, [*main.outputs, *(value for node in main.nodes for value in node.writes)])
    costs, counter = Costs(), _MacCounter(index, seen, ran)
    for node in running_order(main):
        cost = costs.nodes[node] = NodeCost(node)
        try:
            cost.macs = counter.of_node(node, shapes, {}, 0)
        except UncountableError as error:
            cost.macs, cost.uncounted = None, str(error)
    _add_weights(doc, index, costs, schedule.steps)
    inputs = [value for value in main.inputs if not value.is_weight]
    activations = [*inputs, *(value for node in schedule.steps for value in node.writes)]
    sizes = {value: (seen.get(value) or shapes[value]).nbytes for value in activations}
    costs.unsized = [value for value, size in sizes.items() if size is None]
    for node in schedule.steps:
        known = [size for value in node.writes if (size := sizes[value]) is not None]
        costs.nodes[node].activation_bytes = sum(known) if len(known) == len(node.writes) else None
    costs.peak_bytes, costs.peak_node = _peak(main, schedule.steps, sizes)
    return costs


def _peak(main: Scope, steps: list[Node], sizes: Mapping[Value, int | None]) -> tuple[int, Node | None]:
    """A tensor lives from its node to its last reader, and an output to the end. No node works in place."""
    first = {value: place for place, node in enumerate(steps) for value in node.writes}
    last = first | {value: place for place, node in enumerate(steps) for value in node.reads}
    last |= dict.fromkeys(main.outputs, max(len(steps) - 1, 0))
    changes = [0] * (len(steps) + 2)
    for value, size in sizes.items():
        changes[first.get(value, 0)] += size or 0
        changes[last.get(value, 0) + 1] -= size or 0
    live = list(accumulate(changes))
    peak = max(live)
    return peak, steps[live.index(peak)] if steps else None


def _add_weights(doc: Document, index: Index, costs: Costs, steps: list[Node]) -> None:
    """Give each weight to the first node that uses it on an activation, so a quantized one goes to its Conv."""
    counted: set[Value] = {value for node in steps for value in node.writes}
    entered: set[Scope] = set()
    unpacked = _unpacked_counts(index.nodes())
    stepping = set(steps)
    for node in (*steps, *(node for node in costs.nodes if node not in stepping)):
        _, met = upstream([*node.reads, *node.writes], stop=counted)
        functions = index.called([node]) - entered
        entered |= functions
        met += (v for scope in (*node.subgraphs, *functions) for inner in scope.inward() for v in inner.values.values())
        cost = costs.nodes[node]
        for value in met:
            if value not in counted and (tensor := _tensor(value)) is not None:
                cost.parameters += unpacked.get(value, math.prod(tensor.dims))
                cost.weight_bytes += doc.nbytes(tensor) + (doc.nbytes(value.sparse.indices) if value.sparse else 0)
            counted.add(value)
        if node.domain == "ai.onnx.ml":  # these keep their weights in attributes
            cost.parameters += sum(len(entry.floats) for entry in node.proto.attribute)
            cost.weight_bytes += sum(entry.ByteSize() for entry in node.proto.attribute)


def _tensor(value: Value) -> TensorProto | None:
    return value.sparse.values if value.sparse is not None else value.initializer or value.constant


def _unpacked_counts(nodes: Iterable[Node]) -> dict[Value | None, int]:
    def count_bytes(value: Value | None) -> int | None:
        tensor = None if value is None else _tensor(value)
        return math.prod(tensor.dims) if tensor is not None and tensor.data_type == TensorProto.UINT8 else None

    counts: dict[Value | None, int] = {}
    for node in nodes:
        if node.proto.op_type in PACKED_WEIGHT_INPUT and node.domain == PACKED_DOMAIN:
            numbers = {entry.name: entry.i for entry in node.proto.attribute}
            counts |= unpacked_counts(node.proto.op_type, node.inputs, numbers, count_bytes)
    return counts


class _MacCounter:
    """Counts a node with its subgraphs and the functions that it calls."""

    def __init__(self, index: Index, seen: Mapping[Value, TensorInfo], ran: Container[Scope]) -> None:
        self._index, self._seen, self._ran = index, seen, ran
        self._calls: dict[tuple[object, ...], int] = {}

    def of_node(self, node: Node, shapes: Shapes, bound: Attributes, depth: int) -> int:
        callee = self._index.callee(node)
        if not (callee or node.subgraphs or has_macs(node.proto.op_type, node.domain)):
            return 0
        entries = {
            entry.name: bound[entry.ref_attr_name] if entry.ref_attr_name else entry
            for entry in node.proto.attribute
            if not entry.ref_attr_name or entry.ref_attr_name in bound
        }
        if callee is not None:
            return self._of_call(node, callee, shapes, entries, depth)
        attributes = {name: helper.get_attribute_value(entry) for name, entry in entries.items()}
        if node.subgraphs:
            bodies = {scope.attribute: self._of_scope(scope, shapes, bound, depth) for scope in self._run(node, shapes)}
            return self._of_control_flow(node, shapes, attributes, bodies)
        inputs, outputs = (
            {slot: numbers(self._info(value, shapes).dims) for slot, value in enumerate(values) if value is not None}
            for values in (node.inputs, node.outputs)
        )
        return count_macs(node.proto.op_type, node.domain, Operands(inputs, outputs, attributes))

    def _info(self, value: Value | None, shapes: Shapes) -> TensorInfo:
        return self._seen[value] if value is not None and value in self._seen else shapes[value]

    def _run(self, node: Node, shapes: Shapes) -> Sequence[Scope]:
        """Return the subgraphs that may run: of an If, the branch that it takes, if that is known."""
        if not node.is_op("If"):
            return node.subgraphs
        if known := numbers(self._info(node.input(0), shapes).items):
            return [scope for scope in node.subgraphs if (scope.attribute == "then_branch") == bool(known[0])]
        return [scope for scope in node.subgraphs if scope in self._ran] or node.subgraphs

    def _of_scope(self, scope: Scope, shapes: Shapes, bound: Attributes, depth: int) -> int:
        total = 0
        for node in scope.nodes:
            try:
                total += self.of_node(node, shapes, bound, depth)
            except UncountableError as error:
                is_innermost = not (node.subgraphs or self._index.callee(node))
                raise UncountableError(f"of a {node.proto.op_type} in it, {error}" if is_innermost else error) from None
        return total

    def _of_call(self, node: Node, callee: Scope, shapes: Shapes, given: Attributes, depth: int) -> int:
        assert isinstance(callee.body, FunctionProto)
        pairs = zip(callee.inputs, node.inputs, strict=False)
        inputs = {formal: self._info(value, shapes) for formal, value in pairs if value is not None}
        key = (callee, *inputs.values(), *(entry.SerializeToString() for entry in given.values()))
        if key not in self._calls:
            if depth >= _MOST_DEPTH or len(self._calls) >= _MOST_CALLS:
                raise UncountableError("its calls are too many or too deep to follow")
            bound = {entry.name: entry for entry in callee.body.attribute_proto} | dict(given)
            self._calls[key] = self._of_scope(callee, shapes.of_body(callee, inputs, bound), bound, depth + 1)
        return self._calls[key]

    def _of_control_flow(
        self, node: Node, shapes: Shapes, attributes: Mapping[str, Any], bodies: dict[str, int]
    ) -> int:
        known = numbers(self._info(node.input(0), shapes).items)
        if node.is_op("If"):
            return max(bodies.values(), default=0)
        if not (body := sum(bodies.values())):
            return 0
        if node.is_op("Loop") and known and _never_breaks(node, shapes):
            return max(known[0], 0) * body
        if node.is_op("Scan") and node.scope.opsets.get("", 0) >= 9:
            dims = numbers(self._info(node.inputs[-1], shapes).dims)
            if dims is not None:
                return int(dims[(attributes.get("scan_input_axes") or [0])[-1]] * body)
        raise UncountableError("how often its body runs depends on values")


def _never_breaks(loop: Node, shapes: Shapes) -> bool:
    if loop.input(1) is None:
        return True
    body = loop.subgraphs[0]
    condition = body.outputs[0] if body.outputs else None
    while condition is not None and condition.producer is not None and condition.producer.is_op("Identity"):
        condition = condition.producer.input(0)
    return shapes[loop.input(1)].items == (1,) and (condition in body.inputs[1:2] or shapes[condition].items == (1,))
