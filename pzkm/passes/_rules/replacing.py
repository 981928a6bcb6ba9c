"""Putting a replacement in the place of a match."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto

from pzkm._core import elements
from pzkm._core.errors import PzkmError, quoted, suggest
from pzkm._graph.index import Node, Value
from pzkm._graph.operators import Operator, operator
from pzkm._graph.protos import inherit_notes
from pzkm.passes._engine.sweep import RewriteContext
from pzkm.passes._rules.expressions import Call, Derived, Either, Operand, Output


class Replacer:
    """The outputs of the match keep their names and their readers."""

    def __init__(self, work: RewriteContext, nodes: tuple[Node, ...]) -> None:
        self._work, self._nodes, self._last = work, nodes, nodes[0]
        self._stem = self._last.writes[0].name
        self._made: dict[tuple[Call, int], Value] = {}

    def replace(self, outputs: Sequence[Value], expressions: Sequence[Any]) -> None:
        (first, *others), last = expressions, self._last
        if not others and outputs[0] is last.outputs[0] and not (isinstance(first, Call) and first.outputs > 1):
            self._replace_last(first)
            return
        work, writers = self._work, [old.producer for old in outputs]
        results = [self._value(each, work.shapes[old].element) for old, each in zip(outputs, expressions, strict=True)]
        for slot, (old, new) in enumerate(zip(outputs, results, strict=True)):
            if new is None:
                raise PzkmError(f"the replacement has None for output {slot + 1} of the pattern")
            if new not in self._made.values() or new in results[slot + 1 :]:
                new = work.compute(last, "Identity", [new], new.name)
            work.take_over(old, new)
        work.remove_unused(work.remove_nodes(self._nodes))
        for old, node in zip(outputs, writers, strict=True):
            heir = old.producer
            if heir is None or node is None:  # nothing read it
                continue
            inherit_notes(heir.proto, node.proto)
            if node.proto.name and not heir.proto.name and not work.nodes_named(node.proto.name):
                work.rename_node(heir, node.proto.name)
        work.unsorted.add(last.scope)

    def _replace_last(self, expression: Any) -> None:
        """The last node of the match becomes the replacement's last."""
        work, last = self._work, self._last
        if not isinstance(expression, Call):
            value = self._value(expression, work.shapes[last.outputs[0]].element)
            assert value is not None
            work.bypass(last, value)
            return
        inputs, attributes = self._arguments(expression)
        for node in self._nodes[1:]:
            inherit_notes(last.proto, node.proto)
        namesake = next((node for node in self._nodes if node.proto.op_type == expression.op_type), self._nodes[-1])
        if namesake.proto.name:
            work.rename_node(last, namesake.proto.name)
        work.set_outputs(last, last.outputs[:1])
        work.set_operator(last, expression.op_type, expression.domain)
        work.become(last, expression.op_type, inputs, **attributes)

    def _arguments(self, call: Call) -> tuple[list[Value | None], dict[str, Any]]:
        work, scope = self._work, self._last.scope
        if call.domain:
            work.import_domain(scope, call.domain, 1)
        known = operator(call.op_type, call.domain, scope.opsets[call.domain])
        given, attributes = list(call.inputs), {}
        slots = {port.name: slot for slot, port in enumerate(known.inputs if known else ())}
        for name, value in call.keywords.items():
            if name in slots:
                given += [None] * (slots[name] + 1 - len(given))
                given[slots[name]] = value
            elif value is not None:
                attributes[name] = _attribute(call, known, name, value)
        while given and given[-1] is None:
            given.pop()
        inputs = [self._value(item, 0) if isinstance(item, Call | Output | Operand) else None for item in given]
        for slot, item in enumerate(given):
            inputs[slot] = inputs[slot] or self._value(item, self._element(known, slot, inputs))
        return inputs, attributes

    def _element(self, known: Operator | None, slot: int, inputs: list[Value | None]) -> int:
        """Return the type that a constant must have at an input: that of a tensor at an input of the same group."""
        port = known and known.input(slot)
        for other, value in enumerate(inputs):
            if known and port and value and (sibling := known.input(other)) and sibling.group == port.group:
                return self._work.shapes[value].element
        return 0

    def _value(self, item: Any, element: int) -> Value | None:
        work, last = self._work, self._last
        if item is None or isinstance(item, Operand):
            return None if item is None else item.value
        if isinstance(item, Call | Output):
            call, slot = (item.call, item.slot) if isinstance(item, Output) else (item, 0)
            if (call, 0) not in self._made:
                inputs, attributes = self._arguments(call)
                names = [work.names.fresh(f"{self._stem}_{call.op_type.lower()}") for _ in range(call.outputs)]
                node = work.emit(last, call.op_type, inputs, names, domain=call.domain or None, **attributes)
                self._made |= {(call, place): value for place, value in enumerate(node.writes)}
            return self._made[call, slot]
        if isinstance(item, Either):
            raise PzkmError("alternatives belong in a pattern, not in a replacement")
        origin = item.origin if isinstance(item, Derived) else None
        array = np.asarray(item.array if isinstance(item, Derived) else item)
        if array.dtype == object:
            raise PzkmError(f"a replacement is made of tensors, numbers and arrays, not of a {type(item).__name__}")
        if element:
            array = array.astype(elements.BY_ONNX[element].dtype(), copy=False)
        elif array.dtype == np.float64 and not isinstance(item, np.ndarray | Derived):
            array = array.astype(np.float32)
        stem = f"{origin.name}_fused" if origin else f"{self._stem}_constant"
        return work.new_constant(last.scope, stem, array, like=origin)


def _attribute(call: Call, known: Operator | None, name: str, value: Any) -> Any:
    if known is not None and name not in known.attributes:
        hint = suggest(name, [*known.attributes, *(port.name for port in known.inputs)])
        raise PzkmError(f"{call.op_type} has no attribute or input {quoted(name)} in the model's opset{hint}")
    kind = known.attributes[name] if known else None
    if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        return np.asarray(value, float).tolist()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
