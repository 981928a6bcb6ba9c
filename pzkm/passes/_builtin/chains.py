"""Merging runs of Transpose, of Reshape, Flatten, Squeeze and Unsqueeze, and of Slice."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pzkm._core.traits import Trait, ops_with
from pzkm._graph.index import Node, Value
from pzkm._graph.protos import inherit_notes
from pzkm._graph.shapes import Term, Terms, numbers
from pzkm.passes._engine.sweep import Rewrite, RewriteContext

_RESHAPING = tuple(sorted(ops_with(Trait.RESHAPING) - {"Identity"}))
_LARGEST = 2**63 - 1
# An attention mask goes from [batch, keys] to [batch, 1, 1, keys] by two Unsqueezes. ONNX Runtime finds the
# attention by these two, and does not fuse it once they are merged.
_MASK_AXES = ((1,), (2,))

#: A start, an end and a step.
Bounds = tuple[int, int, int]


def _skip(work: RewriteContext, node: Node, inner: Node, op: str, **lists: Sequence[int]) -> None:
    """Make `node` read past `inner`. `lists` become its further inputs."""
    output = node.writes[0]
    inputs: list[Value | None] = [inner.inputs[0]]
    for name, items in lists.items():
        inputs.append(work.new_constant(node.scope, f"{output.name}_{name}", np.array(items, np.int64)))
    inherit_notes(node.proto, inner.proto)
    work.become(node, op, inputs)


def _order(work: RewriteContext, node: Node) -> list[int] | None:
    order, dims = node.attribute("perm"), work.shapes[node.inputs[0]].dims
    if order is None and dims is not None:
        return list(reversed(range(len(dims))))
    return order if order and sorted(order) == list(range(len(order))) else None


def _merge_transposes(work: RewriteContext, node: Node) -> None:
    inner = work.producer(node, 0, "Transpose")
    if inner is None:
        return
    first, second = _order(work, inner), _order(work, node)
    if first is None or second is None or len(first) != len(second):
        return
    order = [first[axis] for axis in second]
    if order == sorted(order):
        work.bypass(node, inner.reads[0])
    else:
        _skip(work, node, inner, "Transpose")
        work.update(node, perm=order)


def fixed_target(terms: Terms, dims: Terms | None) -> tuple[int, ...] | None:
    """Return a constant Reshape target that means `terms` for an input of `dims`, if there is one."""
    copied: list[Term] = [
        0 if isinstance(term, str) and dims and axis < len(dims) and dims[axis] == term else term
        for axis, term in enumerate(terms)
    ]
    if (known := numbers(copied)) is not None:
        return known
    # A -1 beside a size that may be 0 would be undefined for an empty tensor.
    if sum(isinstance(term, str) or term <= 0 for term in terms) == 1:
        return tuple(-1 if isinstance(term, str) else term for term in terms)
    return None


def _merge_reshapes(work: RewriteContext, node: Node) -> None:
    inner = work.producer(node, 0, *_RESHAPING)
    if inner is None or work.opset() < 5:
        return
    source = inner.reads[0]
    before, between, after = (work.shapes[value].dims for value in (source, inner.outputs[0], node.outputs[0]))
    ops = {inner.proto.op_type, node.proto.op_type}
    first, second = (work.shapes.integers(member, 1, "axes") for member in (inner, node))
    if (before is not None and before == after) or (ops == {"Squeeze", "Unsqueeze"} and first and first == second):
        work.bypass(node, source)
    elif ops in ({"Squeeze"}, {"Unsqueeze"}) and first and second:
        op = node.proto.op_type
        if op == "Unsqueeze" and (first, second) == _MASK_AXES and (before is None or len(before) == 2):
            return
        wide, narrow, widest = (first, second, before) if op == "Squeeze" else (second, first, after)
        if (axes := _joined_axes(wide, narrow, widest)) is None:
            return
        if work.opset() >= 13:
            _skip(work, node, inner, op, axes=axes)
        else:
            _skip(work, node, inner, op)
            work.update(node, axes=axes)
    elif node.is_op("Reshape") and _copies_alike(work, node, before, between):
        inherit_notes(node.proto, inner.proto)
        work.rewire(node, [source, node.inputs[1]])
    elif after is not None and 0 not in after and (target := fixed_target(after, before)) is not None:
        _skip(work, node, inner, "Reshape", shape=target)


def _copies_alike(work: RewriteContext, node: Node, one: Terms | None, other: Terms | None) -> bool:
    """Whether the Reshape's target means the same for inputs of either shape."""
    if node.attribute("allowzero"):
        return True
    target = work.shapes[node.inputs[1]].items
    return target is not None and all(
        (isinstance(term, int) and term != 0)
        or (one and other and axis < min(len(one), len(other)) and one[axis] == other[axis])
        for axis, term in enumerate(target)
    )


def _joined_axes(wide: Sequence[int], narrow: Sequence[int], dims: Terms | None) -> list[int] | None:
    """Return as axes of a tensor of `dims`: `wide`, and `narrow`, which counts without those of `wide`."""
    if dims is None and min(*wide, *narrow) < 0:
        return None
    rank = len(dims) if dims is not None else min(max(*wide, *narrow) + len(wide) + 1, 1024)
    if not all(-rank <= axis < rank for axis in wide):
        return None
    taken = {axis % rank for axis in wide}
    rest = [axis for axis in range(rank) if axis not in taken]
    if not all(-len(rest) <= axis < len(rest) for axis in narrow):
        return None
    return sorted(taken | {rest[axis] for axis in narrow})


def _bounds(work: RewriteContext, node: Node, rank: int | None) -> dict[int, Bounds] | None:
    """Return the constant bounds of a Slice by axis."""
    integers = work.shapes.integers
    starts, ends = integers(node, 1, "starts"), integers(node, 2, "ends")
    if not starts or not ends:
        return None
    axes = integers(node, 3, "axes") if node.input(3) or node.attribute("axes") else range(len(starts))
    steps = integers(node, 4, "steps") if node.input(4) else [1] * len(starts)
    if axes is None or steps is None or not len(starts) == len(ends) == len(axes) == len(steps):
        return None
    if not all(axis >= 0 if rank is None else -rank <= axis < rank for axis in axes):
        return None
    found = {
        axis % rank if rank else axis: (start, end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }
    return found if len(found) == len(axes) else None


def _composed(first: Bounds, second: Bounds, size: Term | None) -> Bounds | None:
    """Return one slice of an axis that does what two do in turn."""
    if min(first[2], second[2]) < 1:
        return None
    if not isinstance(size, int):
        if min(*first, *second) < 0:
            return None
        size = _LARGEST  # bounds that count from the start mean the same for any length
    kept = range(size)[slice(*first)][slice(*second)]
    return min(kept.start, size), min(kept.stop, size), min(kept.step, 2**31 - 1)


def _merge_slices(work: RewriteContext, node: Node) -> None:
    inner = work.producer(node, 0, "Slice")
    if inner is None:
        return
    dims = work.shapes[inner.inputs[0]].dims
    merged, second = (_bounds(work, member, None if dims is None else len(dims)) for member in (inner, node))
    if merged is None or second is None:
        return
    for axis, bounds in second.items():
        both = _composed(merged[axis], bounds, dims[axis] if dims else None) if axis in merged else bounds
        if both is None:
            return
        merged[axis] = both
    axes = sorted(merged)
    starts, ends, steps = map(list, zip(*(merged[axis] for axis in axes), strict=True))
    if work.opset() >= 10:
        _skip(work, node, inner, "Slice", starts=starts, ends=ends, axes=axes, steps=steps)
    else:
        _skip(work, node, inner, "Slice")
        work.update(node, starts=starts, ends=ends, axes=axes)


MERGE_TRANSPOSES = Rewrite("Merge a run of Transposes into one, or none.", _merge_transposes, {"Transpose"})
MERGE_RESHAPES = Rewrite("Merge a run of Reshape, Flatten, Squeeze and Unsqueeze.", _merge_reshapes, _RESHAPING)
MERGE_SLICES = Rewrite("Merge a run of Slices into one.", _merge_slices, {"Slice"})
