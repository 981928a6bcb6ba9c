"""Changing the batch size: finding the inputs' batch axes, and repairing what bakes the old size in."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from onnx import TensorProto

from pzkm._core.errors import PzkmError, quoted
from pzkm._edits.batch_flow import Baked, BatchFlow
from pzkm._edits.fields import Batch, Members, integer, read_field
from pzkm._edits.interface import own_port, substitute
from pzkm._edits.locate import listed
from pzkm._edits.session import EditSession
from pzkm._edits.weights import overwrite
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.protos import remove_where
from pzkm._graph.types import Shape, describe, element_name, set_shape, shape_of

# What exporters call a size that nobody has named. Two inputs then share a batch under different names.
_MADE_UP_NAME = re.compile(r"(?i)unk__\d+|.*_dim_\d+|.*dynamic_axes_\d+|s\d+|\?|none")


def _sizes(value: Value) -> Shape:
    return shape_of(value.declared) or []


def _usual_axis(value: Value) -> int:
    """The batch comes first, except in the sequence and the states of a recurrent layer."""
    for node in value.consumers:
        if node.is_op("LSTM", "GRU", "RNN") and len(_sizes(value)) == 3:
            batch_first = any(attribute.name == "layout" and attribute.i for attribute in node.proto.attribute)
            return 0 if batch_first else 1
    return 0


def _named_axis(value: Value) -> int | None:
    for axis, dim in enumerate(value.infos[0].type.tensor_type.shape.dim):
        if dim.denotation == "DATA_BATCH" or "batch" in str(dim.dim_param).lower():
            return axis
    return None


def _holds_settings(value: Value) -> bool:
    """Whether an input of fixed length is a few parameters rather than one number for each sample."""
    sizes = _sizes(value)
    if len(sizes) != 1 or not isinstance(sizes[0], int) or value.declared is None:
        return False
    if sizes == [1] and "float" in element_name(value.declared.tensor_type.elem_type):
        return True

    def picks(node: Node) -> bool:
        if node.is_op("Reshape", "Expand", "Tile", "Resize", "TopK"):
            return node.inputs[0] is not value
        if node.is_op("Add", "Sub", "Mul", "Div"):  # which would spread it along the last axis
            return any(len(_sizes(other)) > 1 for other in node.reads)
        fixed = all(other is None or other.constant is not None for other in node.inputs[1:])
        return node.is_op("Gather", "Slice", "Split", "Squeeze") and fixed

    return bool(value.consumers) and all(map(picks, value.consumers))


def _batch_axes(main: Scope) -> dict[Value, int]:
    inputs = [value for value in main.inputs if not value.is_weight and _sizes(value)]
    if len(inputs) == 1:
        return {inputs[0]: _usual_axis(inputs[0]) if (axis := _named_axis(inputs[0])) is None else axis}
    named = {value: axis for value in inputs if (axis := _named_axis(value)) is not None}
    if named:
        old = next(_sizes(value)[axis] for value, axis in named.items())
    else:
        data = [value for value in inputs if len(_sizes(value)) > 1]
        data = data or [value for value in inputs if not _holds_settings(value)]
        if not data:
            raise PzkmError("no input has an axis that looks like a batch; give 'axes', such as {\"x\": 0}")
        firsts = [_sizes(value)[_usual_axis(value)] for value in data]
        old = next((size for size in firsts if str(size).lower() in ("n", "b", "bs")), firsts[0])

    def unnamed(size: int | str | None) -> bool:
        return size is None or (isinstance(size, str) and bool(_MADE_UP_NAME.fullmatch(size)))

    axes = {}
    for value in inputs:
        sizes, axis = _sizes(value), _usual_axis(value)
        if value in named:
            axes[value] = named[value]
        elif isinstance(old, str) and old in sizes:
            axes[value] = sizes.index(old)
        elif (sizes[axis] == old and not _holds_settings(value)) or (not isinstance(old, int) and unnamed(sizes[axis])):
            axes[value] = axis
    return axes


def _given_axes(main: Scope, axes: Members) -> dict[Value, int]:
    found = {}
    for name, given in axes.items():
        value, axis = own_port(main, "input", name), read_field(name, integer, given)
        if not -len(_sizes(value)) <= axis < len(_sizes(value)):
            raise PzkmError(f"{quoted(name)} is {describe(value.declared)}, which has no axis {axis}")
        found[value] = axis % len(_sizes(value))
    if not found:
        raise PzkmError("'axes' must name at least one input")
    return found


def _replace(session: EditSession, node: Node, slot: int, array: np.ndarray) -> None:
    """Give a node another constant. The old one changes in place only if nothing else reads it."""
    value = node.inputs[slot]
    session.will_change(node.proto.output, moved=node.scope.graph is None or not session.graph.main.overridable)
    if value and value.constant and len(value.consumers) == 1 and not value.output_of and node.inputs.count(value) == 1:
        overwrite(session, value, session.doc.tensor("", array))
        return
    if value:
        session.pending.orphans.add(value.name)
    # Named after its reader: to number the copies of one constant would take quadratic time.
    stem = f"{node.proto.output[0]}_{'sizes' if value else 'scales'}"
    tensor = session.doc.tensor(session.graph.names.fresh(stem), array)
    session.graph.set_input(node, slot, session.graph.add_constant(node.scope, tensor))


def _repair(session: EditSession, baked: Baked, old: int, new: int | str) -> None:
    node, place = baked.node, baked.place
    items = baked.items.copy()
    flat = items.reshape(-1)
    if isinstance(new, int):
        flat[place] = int(flat[place]) // old * new
    elif baked.user.is_op("Expand"):
        flat[place] = 1
    elif baked.user.is_op("Resize"):
        _resize_by_scales(session, baked)
        return
    elif baked.can_copy:
        flat[place] = 0
    else:
        if -1 in baked.whole:
            size = baked.after[baked.whole.index(-1)] if baked.after else None
            if node is not baked.user or not isinstance(size, int):
                raise PzkmError(f"{baked.user.label} bakes the batch size in, and can only take a number")
            flat[baked.whole.index(-1)] = size
        flat[place] = -1
    _replace(session, node, baked.slot, items)


def _resize_by_scales(session: EditSession, baked: Baked) -> None:
    """Sizes cannot leave an axis alone, but scales can. They do the same only if they are exact."""
    node = baked.user
    pairs = list(zip(baked.before or (), baked.after or (), strict=False))
    scales = [b / a for a, b in pairs if isinstance(a, int) and isinstance(b, int) and a]
    exact = all(math.isfinite(scale) and float(np.float32(scale)) == scale for scale in scales)
    if not pairs or len(scales) < len(pairs) or not exact:
        raise PzkmError(f"{node.label} bakes the batch size into its sizes, and can only take a number")
    session.pending.orphans.add(node.proto.input[3])
    session.graph.set_inputs(node, node.inputs[:3])
    _replace(session, node, 2, np.array(scales, np.float32))


def _repeat(session: EditSession, flow: BatchFlow, node: Node, slot: int, data: Value, new: int | str) -> None:
    """Repeat an input of a Concat for each sample of `data`."""
    scope, part = node.scope, node.inputs[slot]
    assert part is not None
    session.will_change(node.proto.output, moved=True)
    mask = (np.arange(flow.rank(data)) == flow.axes[data].axis).astype(np.int64)

    def constant(array: np.ndarray) -> Value:
        return session.graph.add_constant(
            scope, session.doc.tensor(session.graph.names.fresh(f"{part.name}_sizes"), array)
        )

    def made(op: str, *inputs: Value) -> Value:
        return session.graph.compute(node, op, inputs, f"{part.name}_{op.lower()}")

    if isinstance(new, int):
        target = constant(mask * new + 1 - mask)
    else:
        target = made("Add", made("Mul", made("Shape", data), constant(mask)), constant(1 - mask))
    session.graph.set_input(node, slot, made("Expand", part, target))


@contextmanager
def _fixed_defaults(session: EditSession) -> Iterator[None]:
    """Take the defaults of integer inputs for constants: some exporters list every weight as an input."""
    main, graph = session.graph.main, session.graph.model.graph
    names = {tensor.name for tensor in graph.initializer if tensor.data_type in (TensorProto.INT32, TensorProto.INT64)}
    hidden = {place: info for place, info in enumerate(graph.input) if main.overridable and info.name in names}
    if hidden:
        session.refresh()
        remove_where(graph.input, lambda info: info.name in names)
        session.replace(session.doc)
    yield
    if hidden:
        session.replace(session.committed())
    for place, info in hidden.items():
        graph.input.insert(place, info)


def set_batch(session: EditSession, value: Batch, axes: Members | None = None) -> None:
    with _fixed_defaults(session):
        _set_batch(session, value, axes)


def _set_batch(session: EditSession, value: int | str, axes: Members | None) -> None:
    shapes, main = session.shapes(), session.graph.main
    chosen = _batch_axes(main) if axes is None else _given_axes(main, axes)
    olds = list(dict.fromkeys(_sizes(tensor)[axis] for tensor, axis in chosen.items()))
    if olds == [value]:
        return
    old = olds[0] if len(olds) == 1 and isinstance(olds[0], int) and olds[0] > 0 else None
    flow = BatchFlow(session.doc, session.graph, shapes, chosen, old)
    session.will_change(tensor.name for tensor in chosen)
    for tensor, axis in chosen.items():
        sizes = _sizes(tensor)
        sizes[axis] = value
        for info in tensor.infos:
            set_shape(info.type, sizes)
    kept = {size for tensor in main.inputs if tensor not in chosen for size in _sizes(tensor)}
    symbols = {size: value for size in olds if isinstance(size, str) and size not in kept}
    substitute(session.graph, symbols)
    for baked in flow.baked.values():
        assert old is not None
        _repair(session, baked, old, value)
    for node, ends, end in flow.spans:
        _replace(session, node, 2, np.where(np.arange(ends.size) == end, np.iinfo(ends.dtype).max, ends))
    for node, slot, data in flow.joins:
        _repeat(session, flow, node, slot, data, value)
    if flow.rigid:
        session.warnings.append(f"what makes {listed(flow.rigid)} works only with the old batch size")
    carriers = {tensor.name: flow.axes[tensor].axis for tensor in main.outputs if flow.is_plain(tensor)}
    session.refresh()
    # Inference cannot follow a symbol through a Reshape, but the flow has.
    for info in session.doc.proto.graph.output:
        shape, place = shape_of(info.type) or [], carriers.get(info.name)
        if place is not None and place < len(shape) and shape[place] is None:
            shape[place] = value
            set_shape(info.type, shape)
