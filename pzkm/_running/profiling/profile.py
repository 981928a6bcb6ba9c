"""`pzkm.profile`: what a model costs, by node, operator type and name scope."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pzkm._core.arrays import element_of
from pzkm._core.errors import PzkmError, errors_in_file, import_extra
from pzkm._core.source import ModelLike
from pzkm._graph.document import Document, load
from pzkm._graph.index import Index, Value
from pzkm._graph.input_shapes import InputShapes
from pzkm._graph.modules import module_path
from pzkm._graph.shapes import Shapes, TensorInfo
from pzkm._graph.types import shape_of
from pzkm._running import feeds
from pzkm._running.feeds import Inputs, Values
from pzkm._running.inputs import given_sets, input_sets, required_inputs
from pzkm._running.profiling.counting import Costs, NodeCost, count
from pzkm._running.profiling.timing import Timing, time_model
from pzkm._running.samples import usual_shapes
from pzkm._running.staged import StagedRun

Row = dict[str, Any]

_SUMMED = ("macs", "parameters", "weight_bytes", "activation_bytes")
_MOST_SCOPE_DEPTH = 12


def profile(
    path: ModelLike, inputs: Inputs | None = None, *, input_shapes: InputShapes | None = None, run: bool = True
) -> dict[str, Any]:
    """Return what `pzkm profile --json` prints: multiply-adds, parameters, bytes and time, in total and in parts.

    Sizes that the model leaves free come from `inputs` (arrays by name, or an .npz file) or `input_shapes`, and
    are otherwise made up. Without `run`, nothing is timed, no weight is read and ONNX Runtime is not needed.
    """
    if run:
        import_extra("onnxruntime", "onnxruntime")
    with load(path) as doc, errors_in_file(doc.path):
        values: Values | None = None
        if inputs is not None:
            values = next(iter(given_sets(doc, feeds.first_source(inputs, input_shapes))))
        elif run:
            values = _made_up(doc, input_shapes)
        declared = required_inputs(doc, input_shapes)
        sizes = usual_shapes(declared) if values is None else feeds.shapes_of(values)
        index = Index(doc.proto)
        shapes = Shapes(doc, index, sizes)
        costs, timing = count(doc, index, shapes, {}), None
        if run and values is not None:
            if costs.unsized:
                costs = count(doc, index, shapes, _seen(doc, index, values, costs.unsized))
            timing = time_model(doc, index, values, {node: cost.macs or 0 for node, cost in costs.nodes.items()})
    free = [info.name for info in declared if not all(isinstance(n, int) for n in shape_of(info.type) or ())]
    described = {"made_up": inputs is None, "shapes": sizes, "assumed": free if inputs is None else []}
    return _report(costs, timing, described)


def _made_up(doc: Document, shapes: InputShapes | None) -> Values:
    try:
        return next(iter(input_sets(doc, None, shapes)))
    except PzkmError as error:
        if "ONNX Runtime cannot" in str(error):
            error.args = (f"{error}\n--no-run counts without running the model.",)
        raise


def _seen(doc: Document, index: Index, inputs: Values, unsized: list[Value]) -> dict[Value, TensorInfo]:
    """Return the shapes that depend on values, as one run has them."""
    return {
        index.main.values[name]: TensorInfo(element_of(value).onnx, value.shape)
        for _, name, value in StagedRun(doc, [inputs], [value.name for value in unsized])
        if isinstance(value, np.ndarray)
    }


def _report(costs: Costs, timing: Timing | None, inputs: Row) -> Row:
    seconds = None if timing is None else statistics.median(timing.runs)
    nodes = [_node_row(cost, timing, seconds) for cost in costs.nodes.values()]
    types, scopes, uncounted = defaultdict(list), defaultdict(list), defaultdict(list)
    for row, cost in zip(nodes, costs.nodes.values(), strict=True):
        types[row["type"]].append(row)
        parts = row["scope"].split("/") if row["scope"] else []
        for depth in range(len(parts)):
            scopes["/".join(parts[: depth + 1])].append(row)
        if cost.uncounted:
            uncounted[row["type"], cost.uncounted].append(row["name"])
    return {
        **{key: sum(row[key] or 0 for row in nodes) for key in _SUMMED},
        "peak_activation_bytes": costs.peak_bytes,
        "peak_node": costs.peak_node and costs.peak_node.title,
        "unsized_tensors": len(costs.unsized),
        "uncounted": [{"type": kind, "reason": reason, "nodes": names} for (kind, reason), names in uncounted.items()],
        "seconds": seconds,
        "latency": timing and _spread(timing.runs),
        "untraced_share": timing and timing.untraced,
        "inputs": inputs,
        "types": [{"type": name, **totals(rows)} for name, rows in types.items()],
        "scopes": [{"scope": name, **totals(rows)} for name, rows in scopes.items()],
        "nodes": nodes,
    }


def totals(rows: Iterable[Mapping[str, Any]]) -> Row:
    """Add up rows of nodes. `uncounted` is how many of them the multiply-adds leave out."""
    rows = list(rows)
    is_timed = all(row["seconds"] is not None for row in rows)
    return {
        "nodes": len(rows),
        **{key: sum(row[key] or 0 for row in rows) for key in _SUMMED},
        "uncounted": sum(row["macs"] is None for row in rows),
        "seconds": sum(row["seconds"] for row in rows) if is_timed else None,
    }


def _spread(runs: list[float]) -> Row:
    low, median, high = np.percentile(runs, [10, 50, 90]).tolist()
    return {"runs": len(runs), "min": min(runs), "p10": low, "median": median, "p90": high, "max": max(runs)}


def _node_row(cost: NodeCost, timing: Timing | None, seconds: float | None) -> Row:
    node = cost.node
    share = None if timing is None else timing.shares.get(node, 0.0)
    return {
        "name": node.title,
        "type": node.proto.op_type,
        "output": node.first_output,
        "scope": "/".join(module_path(node)[:_MOST_SCOPE_DEPTH]),
        **{key: getattr(cost, key) for key in _SUMMED},
        "seconds": None if share is None or seconds is None else share * seconds,
        "share": share,
        "kernel": timing and timing.kernels.get(node),
    }
