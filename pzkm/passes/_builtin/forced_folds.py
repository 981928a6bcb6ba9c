"""The folds that `fold_constants` skips for size or rounding: reporting them, and making them all the same."""

from __future__ import annotations

from dataclasses import replace

from onnx import GraphProto, ModelProto, ValueInfoProto

from pzkm._core import elements
from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, option
from pzkm._graph.index import Node
from pzkm._graph.operators import operator_of
from pzkm._graph.randomness import is_random
from pzkm._graph.tied import is_embedding
from pzkm._running.runtime import CPU
from pzkm._running.staged import run_outputs
from pzkm.passes._builtin import fold
from pzkm.passes._engine.sweep import RewriteContext

# Quantized weights are small on purpose.
_NEVER = frozenset({"", "Constant", "Identity", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"})
_MOST_ITEMS = 2**28


def _is_skipped(work: RewriteContext, node: Node) -> bool:
    op, operator = work.op(node), operator_of(node)
    if (
        op in _NEVER
        or node.subgraphs
        or not fold.has_constant_inputs(work, node)
        or not (operator and operator.standard)
    ):
        return False
    infos = [work.shapes[value] for value in node.writes]
    if not infos or not all(fold.can_hold(work, *pair) for pair in zip(node.writes, infos, strict=True)):
        return False
    made = elements.BY_ONNX[infos[0].element]
    if op == "Cast" and (source := elements.BY_ONNX.get(work.shapes[node.inputs[0]].element)):
        return source.bits >= made.bits  # and so is a weight that is stored in a narrower type
    # What is left of a division of integers is one by zero, which may stop the process.
    is_undefined = op in ("Div", "Mod") and not made.is_float
    return not (is_undefined or is_random(work.doc, node)) and all((info.size or 0) <= _MOST_ITEMS for info in infos)


def _report(work: RewriteContext, reason: str) -> None:
    for node in (node for scope in work.main.inward() for node in scope.nodes):
        if _is_skipped(work, node) and not (node.is_op("Transpose") and is_embedding(node.reads[0])):
            work.left[node] = reason


def _evaluate(work: RewriteContext, node: Node) -> list[Array] | None:
    """ONNX Runtime's rounding is what users will meet, so it is asked where it is installed."""
    if not CPU.is_installed:
        return work.shapes.evaluate(node, [work.array(value) for value in node.inputs])
    graph = GraphProto(name="fold", node=[node.proto], output=[ValueInfoProto(name=v.name) for v in node.writes])
    for value in dict.fromkeys(node.reads):
        assert value.constant is not None
        graph.initializer.append(value.constant)
        graph.initializer[-1].name = value.name
    source = work.doc.proto
    model = ModelProto(ir_version=max(source.ir_version, 4), opset_import=source.opset_import, graph=graph)
    try:
        return list(run_outputs(work.doc.with_proto(model), [{}])[0].values())
    except PzkmError:
        return None


def _fold_all(work: RewriteContext, node: Node) -> None:
    changes = work.changes
    fold.fold(work, node)
    if work.changes == changes and ("unfoldable", node) not in work.known and _is_skipped(work, node):
        if (arrays := _evaluate(work, node)) is None:
            work.known["unfoldable", node] = True
        else:
            fold.replace_by_constants(work, node, [work.doc.tensor("", array) for array in arrays])


FOLD_CONSTANTS = replace(
    fold.FOLD_CONSTANTS,
    after=lambda work: _report(
        work, f"constant, but not folded for size or rounding ({option('fold_all', True)} does it)"
    ),
)
FOLD_ALL_CONSTANTS = replace(
    fold.FOLD_CONSTANTS,
    description="As fold_constants, even where the model grows or runtimes round differently.",
    at_node=_fold_all,
    after=lambda work: _report(work, "constant, but could not be computed"),
)
