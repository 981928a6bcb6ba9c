"""Changing the batch size, and repairing the constants that hard-code the old one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import numpy as np
from onnx import TensorProto

from pzkm._core.errors import PzkmError, option
from pzkm._core.guard import forced
from pzkm._edits.batch_axes import declared_sizes, given_axes, guessed_axes
from pzkm._edits.batch_flow import BatchAxis, BatchFlow, HardcodedBatch, Repeat
from pzkm._edits.batch_proof import SAMPLES, BatchProof, BatchVerdict
from pzkm._edits.fields import Batch, Members
from pzkm._edits.interface import substitute
from pzkm._edits.session import EditSession
from pzkm._edits.weights import overwrite
from pzkm._graph.index import Node, Value
from pzkm._graph.protos import remove_where
from pzkm._graph.shapes import Shapes
from pzkm._graph.types import Shape, set_shape, shape_of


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


def _repair(session: EditSession, hardcoded: HardcodedBatch, old: int, new: int | str) -> None:
    node, place = hardcoded.node, hardcoded.place
    items = hardcoded.items.copy()
    flat = items.reshape(-1)
    if isinstance(new, int):
        flat[place] = int(flat[place]) // old * new
    elif hardcoded.user.is_op("Expand"):
        flat[place] = 1
    elif hardcoded.user.is_op("Resize"):
        if not _resize_by_scales(session, hardcoded):
            _compute_target(session, hardcoded, old)
        return
    elif hardcoded.can_copy:
        flat[place] = 0
    else:
        if -1 in hardcoded.whole:
            size = hardcoded.after[hardcoded.whole.index(-1)] if hardcoded.after else None
            if node is not hardcoded.user or not isinstance(size, int):
                _compute_target(session, hardcoded, old)
                return
            flat[hardcoded.whole.index(-1)] = size
        flat[place] = -1
    _replace(session, node, hardcoded.slot, items)


def _resize_by_scales(session: EditSession, hardcoded: HardcodedBatch) -> bool:
    """Sizes cannot leave an axis alone, but scales can. They do the same only if they are exact."""
    node = hardcoded.user
    pairs = list(zip(hardcoded.before or (), hardcoded.after or (), strict=False))
    scales = [b / a for a, b in pairs if isinstance(a, int) and isinstance(b, int) and a]
    exact = all(math.isfinite(scale) and float(np.float32(scale)) == scale for scale in scales)
    if not pairs or len(scales) < len(pairs) or not exact or node.attribute("axes"):
        return False
    session.pending.orphans.add(node.proto.input[3])
    session.graph.set_inputs(node, node.inputs[:3])
    _replace(session, node, 2, np.array(scales, np.float32))
    return True


def _compute_target(session: EditSession, hardcoded: HardcodedBatch, old: int) -> None:
    """Have the model work the item out at run time, from the size of the batch."""
    node, items, user = hardcoded.node, hardcoded.items, hardcoded.user
    factor, rest = divmod(int(items.flat[hardcoded.place]), old)
    if rest or items.dtype != np.int64 or node.scope is not user.scope or hardcoded.data_size != old:
        raise PzkmError(f"{user.label} hard-codes the batch size, and can only take a number")
    session.pending.orphans.add(node.proto.input[hardcoded.slot])
    target = _with_batch(session, node, items, hardcoded.place, user.reads[0], hardcoded.data_axis, factor)
    session.graph.set_input(node, hardcoded.slot, target)


def _with_batch(
    session: EditSession, reader: Node, items: np.ndarray, place: int, data: Value, axis: int, factor: int = 1
) -> Value:
    """Return a tensor of `items`, whose item at `place` is `factor` times the size of `data` along `axis`."""
    graph, stem = session.graph, f"{reader.proto.output[0]}_sizes"
    session.will_change(reader.proto.output, moved=True)
    shape = graph.compute(reader, "Shape", [data], stem)
    size = graph.compute(reader, "Gather", [shape, _constant(session, reader, np.array([axis]))], stem)
    if factor != 1:
        size = graph.compute(reader, "Mul", [size, _constant(session, reader, np.array(factor))], stem)
    head, tail = (
        [_constant(session, reader, part)] if part.size else [] for part in (items[:place], items[place + 1 :])
    )
    return graph.compute(reader, "Concat", [*head, size, *tail], stem, axis=0)


def _constant(session: EditSession, reader: Node, sizes: np.ndarray) -> Value:
    tensor = session.doc.tensor(session.graph.names.fresh(f"{reader.proto.output[0]}_sizes"), sizes.astype(np.int64))
    return session.graph.add_constant(reader.scope, tensor, before=reader)


def _repeat(session: EditSession, repeat: Repeat, new: int | str) -> None:
    node, part = repeat.node, repeat.node.inputs[repeat.slot]
    assert part is not None
    session.will_change(node.proto.output, moved=True)
    sizes = np.ones(repeat.rank, np.int64)
    if isinstance(new, int):
        sizes[repeat.axis] = new
        target = _constant(session, node, sizes)
    else:
        target = _with_batch(session, node, sizes, repeat.axis, repeat.data, repeat.data_axis)
    session.graph.set_input(
        node, repeat.slot, session.graph.compute(node, "Expand", [part, target], f"{part.name}_expand")
    )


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
    main = session.graph.main
    chosen = {
        tensor.name: axis for tensor, axis in (guessed_axes(main) if axes is None else given_axes(main, axes)).items()
    }
    olds = {declared_sizes(main.values[name])[axis] for name, axis in chosen.items()}
    if olds == {value} and isinstance(value, int):
        return
    fixed = [size for size in olds if isinstance(size, int) and size > 0]
    old = fixed[0] if len(fixed) == 1 else 1
    if value == 1 and not fixed:  # one sample cannot disturb another
        _change(session, chosen, value, old, repair=False)
        return
    proof = BatchProof(session.copy().finish(), chosen, old)

    def trial(repair: bool) -> tuple[BatchVerdict, list[str]]:
        """Make the change on a copy, for a batch that is quick to run."""
        copy = session.copy()
        places, doubts = _change(copy, chosen, SAMPLES * old if isinstance(value, int) else value, old, repair)
        return proof.judge(copy.finish(), places), doubts

    # A model whose batch has a name should take any batch as it is. Some were traced with a batch of 1, though.
    repair = len(fixed) == 1
    verdict, doubts = trial(repair)
    if not fixed and (verdict.failure or verdict.displaced):
        with suppress(PzkmError):
            second = trial(repair=True)
            if not (second[0].failure or second[0].displaced):
                (verdict, doubts), repair = second, True
    _change(session, chosen, value, old, repair)
    if verdict.failure:
        fault = "; ".join((f"the batch is wrong: {verdict.failure}", *doubts))
        if not forced():
            raise PzkmError(f"{fault}; to write it all the same, give {option('force', True)}")
        session.warnings.append(fault)
    elif doubts and not verdict.complete:
        session.warnings.append("; ".join(("the batch could not be proved in ONNX Runtime", *doubts)))


def _change(
    session: EditSession, axes: Mapping[str, int], new: int | str, old: int, repair: bool
) -> tuple[dict[str, BatchAxis], list[str]]:
    """Set the batch. Returns where each output has it, and where it may have gone wrong."""
    with _fixed_defaults(session):
        session.refresh()
        graph, main = session.graph, session.graph.main
        chosen = {main.values[name]: axis for name, axis in axes.items()}
        olds = {declared_sizes(tensor)[axis] for tensor, axis in chosen.items()}
        traced = {tensor.name: _with_size(tensor, axis, old) for tensor, axis in chosen.items()}
        flow = BatchFlow(graph, Shapes(session.committed(), graph, traced), chosen, old)
        doubts = flow.doubts(repaired=repair)
        session.will_change(axes)
        for tensor, axis in chosen.items():
            sizes = _with_size(tensor, axis, new)
            for info in tensor.infos:
                set_shape(info.type, sizes)
        kept = {size for tensor in main.inputs if tensor not in chosen for size in declared_sizes(tensor)}
        substitute(graph, {size: new for size in olds if isinstance(size, str) and size not in kept})
        plain = {tensor: flow.axes[tensor].axis for tensor in main.outputs if repair and flow.is_plain(tensor)}
        if repair:
            _repair_all(session, flow, old, new)
        session.refresh()
        # Inference cannot follow a symbol through every Reshape, but the flow has.
        for tensor, axis in plain.items():
            for info in tensor.infos:
                shape = shape_of(info.type) or []
                if axis < len(shape) and shape[axis] is None:
                    set_shape(info.type, [*shape[:axis], new, *shape[axis + 1 :]])
        return {tensor.name: flow.axes[tensor] for tensor in main.outputs if tensor in flow.axes}, doubts


def _with_size(tensor: Value, axis: int, size: int | str) -> Shape:
    sizes = declared_sizes(tensor)
    sizes[axis] = size
    return sizes


def _repair_all(session: EditSession, flow: BatchFlow, old: int, new: int | str) -> None:
    for hardcoded in flow.hardcoded.values():
        _repair(session, hardcoded, old, new)
    for node, ends, end in flow.spans:
        _replace(session, node, 2, np.where(np.arange(ends.size) == end, np.iinfo(ends.dtype).max, ends))
    for node, slot in flow.zero_states:
        session.will_change(node.proto.output)
        session.release(session.graph.set_input(node, slot, None))
    for repeat in flow.repeats:
        _repeat(session, repeat, new)
