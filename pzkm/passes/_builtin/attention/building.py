"""Adding the nodes around a fused operator, so that all layers share those that they have in common."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from pzkm._core import elements
from pzkm._graph.index import Node, Value
from pzkm._graph.protos import inherit_notes
from pzkm._graph.shapes import numbers
from pzkm.passes._builtin.attention.axes import Axes, Move


class Builder:
    """Adds nodes before the node `last`, which the fusion replaces."""

    def __init__(self, axes: Axes, last: Node) -> None:
        self.axes, self.work, self._last = axes, axes.work, last
        self.work.unsorted.add(last.scope)

    def shared(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Return what an earlier layer has made under this key, or make it."""
        seen, key = self.work.seen, (Builder, self._last.scope, key)
        if key not in seen or seen[key].removed:
            seen[key] = make()
        value: Value = seen[key]
        return value

    def op(self, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
        stem = f"{next(filter(None, inputs)).name}_{op_type.lower()}"
        key = (op_type, inputs, repr(attributes))
        return self.shared(key, lambda: self.work.compute(self._last, op_type, inputs, stem, **attributes))

    def constant(self, values: Any, element: int = TensorProto.INT64) -> Value:
        array = np.array(values, elements.BY_ONNX[element].dtype())
        key = (element, array.shape, array.tobytes())
        return self.shared(key, lambda: self.work.new_constant(self._last.scope, "constant", array))

    def cast(self, value: Value, element: int) -> Value:
        return value if self.axes.shapes[value].element == element else self.op("Cast", value, to=element)

    def moved(self, value: Value, moves: Iterable[Move]) -> Value:
        for op, items in moves:
            value = self.op(op, value, perm=items) if op == "Transpose" else self.op(op, value, self.constant(items))
        return value

    def finish(self, result: Value, replaced: Sequence[Node], fused: Node) -> None:
        """Put `result` in the place of the last node's output. The `fused` node gets the name of `replaced[0]`."""
        name = replaced[0].proto.name
        for node in replaced:
            inherit_notes(fused.proto, node.proto)
        self.work.take_over(self._last.writes[0], result)
        self.work.remove(self._last)
        if name and not self.work.nodes_named(name):
            self.work.rename_node(fused, name)

    # Sizes at run time

    def shape(self, sizes: Sequence[tuple[Value, int] | int], through: Collection[Node] = ()) -> Value:
        """Return a vector of numbers and of the sizes of tensors' axes. No output of `through` is read for it."""
        fixed = numbers([size if isinstance(size, int) else self.axes.dims(size[0])[size[1]] for size in sizes])
        if fixed is not None:
            return self.constant(fixed)
        parts = [self.constant([size]) if isinstance(size, int) else self._size(*size, through) for size in sizes]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def _size(self, value: Value, axis: int, through: Collection[Node]) -> Value:
        axes, node = self.axes, value.producer
        size = axes.dims(value)[axis]
        if isinstance(size, int):
            return self.constant([size])
        if node is not None and node in through:
            if node.is_op("Concat") and node.attribute("axis") % len(axes.dims(value)) == axis:
                return reduce(lambda a, b: self.op("Add", a, b), (self._size(v, axis, through) for v in node.reads))
            # The axes of a mask or a table may be broadcast, so the data comes first.
            for source in sorted(
                node.reads, key=lambda v: (v.producer not in through, axes.dims(v) != axes.dims(value))
            ):
                if (found := self._derived(value, axis, source, through)) is not None:
                    return found
        return self.op("Shape", value, start=axis, end=axis + 1)

    def _derived(self, value: Value, place: int, source: Value, through: Collection[Node]) -> Value | None:
        """Return a size of `value` that is one of the source's, or a constant multiple or fraction of one."""
        quotient, size = self.axes.symbols.quotient, self.axes.dims(value)[place]
        proved = (self.work.shapes[value].dims or ())[place : place + 1]
        theirs = self.work.shapes[source].dims or ()
        for axis, other in sorted(enumerate(self.axes.dims(source)), key=lambda at: theirs[at[0] :][:1] != proved):
            for op, ratio in (("Mul", quotient([size], [other])), ("Div", quotient([other], [size]))):
                if isinstance(ratio, int):
                    found = self._size(source, axis, through)
                    return found if ratio == 1 else self.op(op, found, self.constant([ratio]))
        return None

    def release(self, nodes: Collection[Node]) -> None:
        """Let what needs only the shape or the type of an output of `nodes` do without it, so that they can go."""
        axes, work = self.axes, self.work
        for value in [value for node in nodes for value in node.writes]:
            for reader in [n for n in value.consumers if axes.reads_no_items(n, value) and n.scope is value.scope]:
                if reader.is_op("CastLike"):
                    work.become(reader, "Cast", reader.inputs[:1], to=axes.shapes[value].element)
                elif wanted := range(len(axes.dims(value)))[reader.attribute("start", 0) : reader.attribute("end")]:
                    shape = self.shape([(value, axis) for axis in wanted], nodes)
                    if shape.producer is not reader:
                        work.bypass(reader, shape)
