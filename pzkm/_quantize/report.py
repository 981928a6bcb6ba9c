"""What `pzkm.quantize` returns, and `pzkm quantize --json` prints."""

from __future__ import annotations

from pzkm._core.errors import quoted
from pzkm._core.reports import QuantizedNode, QuantizedOutput, QuantizedWeight, QuantizeReport, finite
from pzkm._core.traits import LINEAR_OPS
from pzkm._graph.document import Document
from pzkm._graph.fingerprint import fingerprint
from pzkm._graph.index import Node
from pzkm._quantize.assess import Assessment
from pzkm._quantize.calibrate import is_chosen
from pzkm._quantize.plan import UNTOUCHED, Candidates
from pzkm._quantize.rewrite import Result
from pzkm._quantize.storage import can_dequantize
from pzkm._quantize.unfit import Cause, Unfit
from pzkm._quantize.uses import Use
from pzkm._quantize.weights import Weight

RAISED = "raised to meet the bound"


def summary(source: Document, result: Document, found: Assessment) -> QuantizeReport:
    """Return the report, with no sizes yet and nothing of layers and weights."""
    verdict, outputs = found.verdict, list[QuantizedOutput]()
    for row in map(verdict.row, verdict.listed) if verdict else ():
        aligned = found.aligned.get(row["name"])
        outputs.append({**row, "worst": row["error"], "aligned_error": finite(aligned.error) if aligned else None})
    before, after = found.original_cost, verdict.cost if verdict else None
    return {
        "kind": "quantize",
        "model": fingerprint(source.proto),
        "other_model": fingerprint(result.proto),
        "bytes_before": 0,
        "bytes_after": 0,
        "error": finite(verdict.error) if verdict else None,
        "outputs": outputs,
        "inputs": verdict.sets.report() if verdict else None,
        "metric_before": found.scores[0],
        "metric_after": finite(found.scores[1]),
        "seconds_before": before.seconds if before else None,
        "seconds_after": after.seconds if after else None,
        "peak_bytes_before": before.peak_bytes if before else None,
        "peak_bytes_after": after.peak_bytes if after else None,
        "layers": 0,
        "integer_layers": 0,
        "notes": found.notes,
        "nodes": [],
        "weights": [],
    }


def full(source: Document, candidates: Candidates, result: Result, found: Assessment) -> QuantizeReport:
    readers = {use.node for weight in candidates.weights for use in weight.uses}
    layers = {node for node in readers if node.proto.op_type in LINEAR_OPS or node.is_op("Einsum")}
    return {
        **summary(source, result.doc, found),
        "layers": len(layers),
        "integer_layers": len(layers & result.integer_nodes),
        "nodes": _node_rows(candidates, result, found),
        "weights": _weight_rows(candidates, result),
    }


def notes(candidates: Candidates, result: Result) -> list[str]:
    """Return what the user should know of a result, beyond its size and error."""
    found = []
    if any(precision.storage == "int4" for precision in result.plan.values()):
        found.append("The result needs ONNX Runtime or OpenVINO, since MatMulNBits is no standard operator.")
    smallest = (precision for weight, precision in candidates.smallest().items() if weight not in candidates.chosen)
    asked = [precision.storage == candidates.weights_type for precision in smallest]
    if not all(asked):
        found.append("Only matrices that nothing but MatMul and Gemm reads get int4; other weights get int8.")
    eight_bits = (weight for weight, precision in result.plan.items() if precision.storage == "int8")
    small = ((w, use) for w in eight_bits if candidates.originals[w].stays_small for use in w.uses)
    if any(use.node not in result.integer_nodes and can_dequantize(weight, use) for weight, use in small):
        found.append("Tokens are slow in ONNX Runtime before 1.25, which restores int8 weights in each run.")
    uses = (use for weight in result.plan for use in weight.uses)
    parted = any(not use.is_direct and use.node.proto.op_type in LINEAR_OPS for use in uses)
    if parted and (candidates.weights_type, candidates.activations) != ("int8", "none"):
        found.append(
            "Weights that are sliced or joined as the model loads are only stored in int8; run optimize first."
        )
    if candidates.activations == "none" or not result.plan:
        return found
    is_static = candidates.activations == "static"
    layers = {
        use.node
        for weight, precision in result.plan.items()
        for use in weight.uses
        if precision == candidates.ladder(weight)[0]
        and weight not in candidates.chosen
        and not use.node.is_op("Gather", "Add")
    }
    last = {use.node for weight in result.plan if weight.is_output_layer for use in weight.uses} & layers
    for node in sorted(last - result.integer_nodes, key=lambda node: node.position):
        found.append(f"The output layer {quoted(node.title)} is given floats, as a few of its inputs dwarf the rest.")
    unfit = _unfit_layers(candidates, result)
    if floats := layers - result.integer_nodes - unfit.keys() - last:
        able = "float32 Conv, MatMul and Gemm in the main graph" if is_static else "float32 MatMul and Gemm"
        found.append(
            f"Floats are still used in {len(floats):,} of the {len(layers):,} layers with a quantized weight: "
            f"{candidates.activations} applies to {able}, other than a language model's output layer."
        )
    for cause in Cause:
        if alike := [each for each in unfit.values() if each.cause is cause]:
            count = f"{len(alike):,} of the {len(layers):,} layers"
            others = ", and likewise for other tensors" if len({each.origin for each in alike}) > 1 else ""
            found.append(f"Float activations are kept in {count}: {alike[0]}{others}.")
    if is_static and candidates.weights_type == "int4" and any(asked):
        found.append("Products with int4 weights quantize their activations as they run, without calibration.")
    readers = (reader for value in result.placement.rounded_for_all for reader in value.consumers)
    if any(reader.is_op("BatchNormalization") for reader in readers):
        found.append("BatchNormalization stays in floats between integer nodes; run optimize first, to fold it.")
    chosen = filter(is_chosen, candidates.index.values())
    if is_static and (unused := [value for value in chosen if value not in result.placement.pinned]):
        found.append(
            f"The parameters of {quoted(unused[0].name)}{' and others' if len(unused) > 1 else ''} stay annotations: "
            "what is excluded, is not float32 or decides a size is not rounded."
        )
    return found


def _unfit_layers(candidates: Candidates, result: Result) -> dict[Node, Unfit]:
    """Return the layers that static quantization left in floats for what calibration showed."""
    unfit = candidates.calibration.unfit if candidates.calibration else {}
    return {node: unfit[value] for node, value in result.placement.refused.items() if value in unfit}


def _node_rows(candidates: Candidates, result: Result, found: Assessment) -> list[QuantizedNode]:
    """Return a row for each node that has a weight or now computes in integers, those that err most first.

    A node that could not be watched, as in a subgraph, has the error of its weight, and says so.
    After a search, the effect on the outputs decides the order.
    """
    measured, effects = found.nodes, dict[Node, float]()
    for weight, effect in found.effects.items():
        effects |= {use.node: max(effect, effects.get(use.node, 0)) for use in weight.uses if not _is_tied(weight, use)}

    def row(node: Node, precision: str) -> QuantizedNode:
        activations = candidates.activations if node in result.integer_nodes else "none"
        return {
            "name": node.title,
            "output": node.first_output,
            "type": node.proto.op_type,
            "precision": precision,
            "activations": "dynamic" if precision == "int4" and activations != "none" else activations,
            "error": None if measured is None else finite(measured.get(node, None if node in changed else 0.0)),
            "effect": finite(effects.get(node)),
            "estimated": False,
            "reason": None,
        }

    changed, unfit = result.nodes, _unfit_layers(candidates, result)
    rows = {node: row(node, "int8") for node in result.placement.readers}
    # Of a node's several weights, one that has changed comes last, and so gives the row.
    for weight in sorted(candidates.weights, key=lambda weight: result.plan.get(weight, UNTOUCHED) != UNTOUCHED):
        precision = result.plan.get(weight, UNTOUCHED)
        for node in (use.node for use in weight.uses):
            rows[node] = row(node, weight.element.name if precision == UNTOUCHED else precision.storage)
            is_raised = precision != candidates.ladder(weight)[0]
            rows[node]["reason"] = RAISED if is_raised else str(unfit[node]) if node in unfit else weight.reason
            if measured is not None and node not in measured and precision != UNTOUCHED:
                rows[node] |= {"error": finite(candidates.rounding_error(weight, precision)), "estimated": True}
    nodes = [node for node in candidates.index.nodes() if node in rows]
    return [rows[node] for node in sorted(nodes, key=lambda node: (-effects.get(node, 0), -(rows[node]["error"] or 0)))]


def _is_tied(weight: Weight, use: Use) -> bool:
    """Whether it looks rows up in a weight that a layer multiplies by too. The effect is put down to that layer."""
    return use.node.is_op("Gather") and not all(other.node.is_op("Gather") for other in weight.uses)


def _weight_rows(candidates: Candidates, result: Result) -> list[QuantizedWeight]:
    rows: list[QuantizedWeight] = []
    for weight in candidates.weights:
        precision = result.plan.get(weight, UNTOUCHED)
        is_left = precision == UNTOUCHED
        rows.append(
            {
                "name": weight.value.name,
                "precision": weight.element.name if is_left else precision.storage,
                "bytes_before": candidates.size(weight, UNTOUCHED),
                "bytes_after": candidates.size(weight, precision),
                "reason": (weight.reason or RAISED) if is_left and weight not in candidates.chosen else None,
            }
        )
    return rows
