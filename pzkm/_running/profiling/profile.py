"""`pzkm.profile`: what a model costs, by node, operator type and name scope."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from pzkm._core.arrays import element_of
from pzkm._core.errors import StrPath, errors_in_file, option
from pzkm._core.reports import Latency, ProfiledNode, ProfileInputs, ProfileReport, Totals
from pzkm._core.source import ModelLike
from pzkm._graph.document import Document, load
from pzkm._graph.fingerprint import fingerprint
from pzkm._graph.index import Index, Value
from pzkm._graph.input_shapes import InputShapes
from pzkm._graph.modules import module_path
from pzkm._graph.shapes import Shapes, TensorInfo
from pzkm._graph.types import shape_of
from pzkm._running import feeds, input_files
from pzkm._running.feeds import Inputs, Values
from pzkm._running.inputs import input_sets, required_inputs
from pzkm._running.ports import Ports
from pzkm._running.profiling.counting import Costs, NodeCost, count
from pzkm._running.profiling.timing import Timing, time_model
from pzkm._running.runtime import CPU, Runtime, RuntimeRefusal, RuntimeTimeout, time_limit
from pzkm._running.samples import usual_shapes
from pzkm._running.staged import StagedRun

_MOST_SCOPE_DEPTH = 12


def profile(
    path: ModelLike,
    inputs: Inputs | None = None,
    *,
    input_shapes: InputShapes | None = None,
    run: bool = True,
    runtime: str = "cpu",
    timeout: float | None = None,
    tokenizer: StrPath | None = None,
) -> ProfileReport:
    """Return what `pzkm profile --json` prints: multiply-adds, parameters, bytes and time, in total and in parts.

    Sizes that the model leaves free come from `inputs` (arrays by name, or a file) or `input_shapes`, and
    are otherwise made up. Without `run`, nothing is timed, no weight is read and ONNX Runtime is not needed.
    `runtime` is what it is timed in, and `timeout` bounds each load and run, in seconds.
    """
    input_files.check_options(inputs, input_shapes, tokenizer)
    chosen = Runtime.named(runtime)
    if run:
        chosen.require()
    with time_limit(timeout, made_up=inputs is None), load(path) as doc, errors_in_file(doc.path):
        values: Values | None = None
        if inputs is not None:
            values = input_files.read_first(inputs, Ports.declared_in(doc.proto), path, tokenizer)
        elif run:
            values = _made_up(doc, input_shapes)
        declared = required_inputs(doc, input_shapes)
        sizes = usual_shapes(declared) if values is None else feeds.shapes_of(values)
        index = Index(doc.proto)
        shapes = Shapes(doc, index, sizes)
        costs, timing = count(doc, index, shapes, {}), None
        if run and values is not None:
            conditions = [value for node in index.main.nodes if node.is_op("If") and (value := node.input(0))]
            if seen := _seen(doc, index, values, [*costs.unsized, *conditions]):
                costs = count(doc, index, shapes, seen)
            timing = time_model(doc, index, values, {n: cost.macs or 0 for n, cost in costs.nodes.items()}, chosen)
            if any(scope.owner for scope in timing.ran):
                costs = count(doc, index, shapes, seen, timing.ran)
    free = [info.name for info in declared if not all(isinstance(n, int) for n in shape_of(info.type) or ())]
    described = ProfileInputs(made_up=inputs is None, shapes=sizes, assumed=free if inputs is None else [])
    return _report(doc, chosen, costs, timing, described)


def _made_up(doc: Document, shapes: InputShapes | None) -> Values:
    try:
        return next(iter(input_sets(doc, None, shapes)))
    except (RuntimeRefusal, RuntimeTimeout) as error:
        error.args = (f"{error}\n{option('run', False)} counts without running the model.",)
        raise


def _seen(doc: Document, index: Index, inputs: Values, unknown: list[Value]) -> dict[Value, TensorInfo]:
    """Return the shapes and conditions that depend on values, as one run has them."""
    run = StagedRun(doc, [inputs], [value.name for value in unknown]) if unknown and CPU.is_installed else ()
    return {
        index.main.values[name]: TensorInfo(
            element_of(value).onnx,
            value.shape,
            (int(value.item()),) if value.dtype == bool and value.size == 1 else None,
        )
        for _, name, value in run
        if isinstance(value, np.ndarray)
    }


def _report(
    doc: Document, runtime: Runtime, costs: Costs, timing: Timing | None, inputs: ProfileInputs
) -> ProfileReport:
    latency = None if timing is None else _spread(timing.runs)
    seconds = None if latency is None else latency["median"]
    nodes = [_node_row(cost, timing, seconds) for cost in costs.nodes.values()]
    types, scopes, uncounted = defaultdict(list), defaultdict(list), defaultdict(list)
    for row, cost in zip(nodes, costs.nodes.values(), strict=True):
        types[row["type"]].append(row)
        parts = row["scope"].split("/") if row["scope"] else []
        for depth in range(len(parts)):
            scopes["/".join(parts[: depth + 1])].append(row)
        if cost.uncounted:
            uncounted[row["type"], cost.uncounted].append(row["name"])
    total = totals(nodes)
    return {
        "kind": "profile",
        "model": fingerprint(doc.proto),
        "runtime": runtime.name,
        "macs": total["macs"],
        "parameters": total["parameters"],
        "weight_bytes": total["weight_bytes"],
        "activation_bytes": total["activation_bytes"],
        "peak_activation_bytes": costs.peak_bytes,
        "peak_node": costs.peak_node.title if costs.peak_node else None,
        "unsized_tensors": len(costs.unsized),
        "uncounted": [{"type": kind, "reason": reason, "nodes": names} for (kind, reason), names in uncounted.items()],
        "seconds": seconds,
        "latency": latency,
        "untraced_share": timing.untraced if timing else None,
        "inputs": inputs,
        "notes": list(timing.notes if timing else ()),
        "types": [{"type": name, **totals(rows)} for name, rows in types.items()],
        "scopes": [{"scope": name, **totals(rows)} for name, rows in scopes.items()],
        "nodes": nodes,
    }


def totals(rows: Iterable[ProfiledNode]) -> Totals:
    rows = list(rows)
    times = [row["seconds"] for row in rows if row["seconds"] is not None]
    return {
        "nodes": len(rows),
        "macs": sum(row["macs"] or 0 for row in rows),
        "parameters": sum(row["parameters"] for row in rows),
        "weight_bytes": sum(row["weight_bytes"] for row in rows),
        "activation_bytes": sum(row["activation_bytes"] or 0 for row in rows),
        "uncounted": sum(row["macs"] is None for row in rows),
        "seconds": sum(times) if len(times) == len(rows) else None,
    }


def _spread(runs: list[float]) -> Latency:
    low, median, high = np.percentile(runs, [10, 50, 90]).tolist()
    return {"runs": len(runs), "min": min(runs), "p10": low, "median": median, "p90": high, "max": max(runs)}


def _node_row(cost: NodeCost, timing: Timing | None, seconds: float | None) -> ProfiledNode:
    node = cost.node
    share = None if timing is None or timing.shares is None else timing.shares.get(node, 0.0)
    return {
        "name": node.title,
        "type": node.proto.op_type,
        "output": node.first_output,
        "scope": "/".join(module_path(node)[:_MOST_SCOPE_DEPTH]),
        "macs": cost.macs,
        "parameters": cost.parameters,
        "weight_bytes": cost.weight_bytes,
        "activation_bytes": cost.activation_bytes,
        "seconds": None if share is None or seconds is None else share * seconds,
        "share": share,
        "kernel": timing.kernels.get(node) if timing else None,
    }
