"""Turning each attention into one Attention node, in three steps.

First the nodes from the scores to the weighted values become an Attention with four axes. Then it takes in the
Concats of its cache, and then the Reshapes and Transposes that split and join its heads. The last two also serve an
Attention that was exported as such, once its heads are grouped.
"""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from pzkm._graph.index import Node, Value
from pzkm.passes._builtin.attention import masks
from pzkm.passes._builtin.attention.axes import Axes
from pzkm.passes._builtin.attention.building import Builder
from pzkm.passes._builtin.attention.finding import Attention, find
from pzkm.passes._builtin.attention.heads import group_heads, join_heads
from pzkm.passes._builtin.attention.masks import Mask, MaskBuilder, Unfusable
from pzkm.passes._engine.sweep import Rewrite, RewriteContext
from pzkm.passes._rules.definition import RuleDefinition
from pzkm.passes._rules.expressions import Operators
from pzkm.passes._rules.rewriting import rewrite_of

#: ONNX Runtime gives each head of each sample one thread. Up to this length, that still beats MatMuls on all threads.
_LONGEST_SINGLE_HEAD = 128


class _Cache(RuleDefinition):
    def pattern(
        self, op: Operators, q: Any, k: Any, v: Any, past_k: Any, past_v: Any, rest: Any, mask: Any = None
    ) -> Any:
        keys, values = (op.Concat(*pair, axis=2) | op.Concat(*pair, axis=-2) for pair in ((past_k, k), (past_v, v)))
        return op.Attention(q, keys, values, mask, is_causal=0, attributes=rest), keys, values

    def replacement(self, op: Operators, q: Any, k: Any, v: Any, past_k: Any, past_v: Any, rest: Any, mask: Any) -> Any:
        keys, values = (Axes.of(k.work).dims(each.value) for each in (k, v))
        # Keys and values must be divided at one place, and only the first part may be empty, as a cache is at first.
        if len(keys) != 4 or keys[2:3] != values[2:3] or (k.value.is_input and not past_k.value.is_input):
            return None
        return op.Attention(q, k, v, mask, past_k, past_v, outputs=3, **rest)


_CACHE = rewrite_of("", _Cache())


def _at_node(work: RewriteContext, node: Node) -> None:
    if node.is_op("Attention"):
        group_heads(Axes.of(work), node)
        _absorb(work, node)
        return
    axes = Axes.of(work)
    try:
        if (found := find(axes, node)) is None:
            return
        found.masks = masks.checked(axes, found.masks)
        _check_speed(axes, found)
    except Unfusable as reason:
        work.left[node] = f"attention not fused: {reason}"
        return
    if work.has_operator(node, "Attention"):
        _fuse(axes, found)
    else:
        splitting = (_upstream_moves(axes, each.source.view.value, node) for each in found.operands)
        work.known.setdefault(_add_gain, {})[node] = sum(splitting, found.replaced)


def _add_gain(work: RewriteContext) -> None:
    """Say what a newer opset would gain."""
    waiting: dict[Node, list[Node]] = work.known.get(_add_gain, {})
    count = len({node for nodes in waiting.values() for node in nodes})
    for node in waiting:
        work.left[node] += f"; that would turn about {count:,} nodes into {len(waiting):,}"


def _check_speed(axes: Axes, found: Attention) -> None:
    layout = found.operands[0].source.view.layout
    batch, heads, length = (axes.size(layout, role) for role in "BHS")
    is_short = isinstance(length, int) and length <= _LONGEST_SINGLE_HEAD
    if heads == 1 and not is_short and (batch == 1 or isinstance(batch, str)):
        raise Unfusable("it has one head, which ONNX Runtime's Attention would run on one thread, and so more slowly")


def _fuse(axes: Axes, found: Attention) -> None:
    work, last = axes.work, found.nodes[-1]
    build, element = Builder(axes, last), axes.shapes[found.operands[0].source.view.value].element
    q, k, v = (build.cast(build.moved(each.source.view.value, each.moves), element) for each in found.operands)
    makers = [node for value in (k, v) if (node := axes.maker(value, last))]
    caches = [node for node in makers if node.is_op("Concat") and node.attribute("axis") in (2, -2)]
    mask = MaskBuilder(build, element).build(found.masks, found.zeroes_nan)
    temporary = [*caches, *_upstream_moves(axes, q, last), *_upstream_moves(axes, k, last)]
    bias = mask.bias and _expanded(build, mask.bias, q, k, temporary)
    q, k, v = _with_one_batch(build, [q, k, v], has_cache=bool(caches))
    is_upcast = element != axes.shapes[found.softmax.inputs[0]].element == TensorProto.FLOAT
    attributes: dict[str, Any] = {"scale": found.scale, "softmax_precision": TensorProto.FLOAT if is_upcast else None}
    output = work.names.fresh(f"{last.writes[0].name}_heads")
    fused = work.emit(last, "Attention", [q, k, v, *filter(None, [bias])], [output], **attributes)
    result = build.moved(build.cast(fused.writes[0], axes.shapes[last.outputs[0]].element), found.moves)
    build.release([*(node for node in found.replaced if not node.removed), *caches])
    build.finish(result, [found.softmax, *found.nodes], fused)
    if mask.query_rows or mask.output_rows:
        _scale_rows(axes, _absorb(work, fused, is_per_head=axes.dims(mask.bias)[1] != 1), mask)


def _upstream_moves(axes: Axes, value: Value, reader: Node) -> list[Node]:
    """Return the Transpose and Reshape that split the heads, whose outputs may not be there for long."""
    nodes: list[Node] = []
    while len(nodes) < 2 and (node := axes.maker(value, reader)) and node.is_op("Transpose", "Reshape"):
        nodes.append(node)
        value = node.reads[0]
    return nodes


def _expanded(build: Builder, bias: Value, q: Value, k: Value, through: list[Node]) -> Value:
    """Return the mask with a row for each query and a column for each key, which ONNX Runtime does not broadcast."""
    proved = [build.work.shapes[value].dims or () for value in (bias, q, k)]
    if all(len(dims) == 4 for dims in proved) and proved[0][2:] == (proved[1][2], proved[2][2]):
        return bias
    key = bias, build.axes.dims(q)[2], build.axes.dims(k)[2]
    return build.shared(key, lambda: build.op("Expand", bias, build.shape([(q, 2), (k, 2)], through)))


def _with_one_batch(build: Builder, operands: list[Value], has_cache: bool) -> list[Value]:
    """Broadcast the batch where the model allows it to differ, as MatMul did and Attention does not."""
    axes = build.axes
    batches = {axes.dims(value)[0] for value in operands}
    proved = {(build.work.shapes[value].dims or [value.name])[0] for value in operands}
    # However a cache names its batch, its Concat needs that to be the batch of the new tokens.
    if len(proved) == 1 or (len(batches) == 1 and (has_cache or not axes.symbols.is_ambiguous(*batches))):
        return operands
    batch = build.op("Max", *(build.shape([(value, 0), 1, 1, 1]) for value in operands))
    return [build.op("Expand", value, batch) for value in operands]


def _absorb(work: RewriteContext, node: Node, is_per_head: bool = False) -> Node:
    """Have an Attention take in its cache and, unless it is to be scaled per head, its heads. Returns the new node."""
    output = node.outputs[0]
    assert _CACHE.at_node is not None
    _CACHE.at_node(work, node)
    node = (output and output.producer) or node
    if not is_per_head:
        join_heads(Axes.of(work), node)
    return node


def _scale_rows(axes: Axes, fused: Node, mask: Mask) -> None:
    work, build, q = axes.work, Builder(axes, fused), fused.reads[0]

    def factor(rows: Value) -> Value:
        return rows if len(axes.dims(q)) == 4 else build.op("Squeeze", rows, build.constant([1]))

    if mask.query_rows:
        work.set_input(fused, 0, build.op("Mul", q, factor(mask.query_rows)))
    if mask.output_rows:
        unmasked = work.names.fresh(f"{fused.writes[0].name}_unmasked")
        work.emit(fused, "Mul", [unmasked, factor(mask.output_rows)], fused.outputs[:1], after=True)
        work.set_outputs(fused, [unmasked, *fused.outputs[1:]])


FUSE_ATTENTION = Rewrite(
    "Turn each attention, with its masks, grouped heads and cache, into the operator.",
    _at_node,
    {"Softmax", "Attention"},
    after=_add_gain,
)
