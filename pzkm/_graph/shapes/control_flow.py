"""What passes into and out of the subgraphs of If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import AttributeProto, GraphProto, TensorProto, TypeProto

from pzkm._graph.index import Node
from pzkm._graph.shapes.info import TensorInfo, Trust, common_dims, info_of
from pzkm._graph.shapes.operation import Operation


def hollow(attribute: AttributeProto, results: Sequence[TensorInfo]) -> AttributeProto:
    """Return a subgraph without its nodes, and with the types of its ports alone, for ONNX to check those."""
    graph = GraphProto(name="subgraph")
    for slot, info in enumerate(attribute.g.input):
        graph.input.add(name=f"i{slot}", type=_shapeless(info.type).type_proto())
    for slot, result in enumerate(results):
        graph.output.add(name=f"o{slot}", type=_shapeless(result.type_proto()).type_proto())
    return AttributeProto(name=attribute.name, type=AttributeProto.GRAPH, g=graph)


def _shapeless(kind: TypeProto) -> TensorInfo:
    return info_of(kind, Trust.PROOF)._replace(dims=None)


def body_input(owner: Node, slot: int, outer: TensorInfo, declared: TensorInfo, trust: Trust) -> TensorInfo:
    """Return what is known of a subgraph's input, from the node's input at the same place and its declaration."""
    typed = declared if declared.is_typed else TensorInfo(outer.element, None, None, outer.container)
    if owner.is_op("Scan") and owner.scope.opsets.get("", 0) >= 9 and outer.dims is not None:
        dims, scanned = list(outer.dims), slot - len(owner.inputs) + _attribute(owner, "num_scan_inputs").i
        axes = _attribute(owner, "scan_input_axes").ints
        if scanned >= 0 and dims:
            del dims[(axes[scanned] if scanned < len(axes) else 0) % len(dims)]
        return TensorInfo(typed.element, tuple(dims))
    if trust is Trust.PROOF:  # what a Loop carries may change its shape on the way, and even its rank
        return typed.rank_only() if owner.is_op("Scan") else typed._replace(dims=None)
    if not declared.is_typed and owner.is_op("Loop") and slot < 2:
        return TensorInfo(TensorProto.BOOL if slot else TensorProto.INT64)
    # A number that the first round does not bear out is left over from a traced run.
    is_stale = trust is Trust.HINTS and slot >= 2 and typed.dims and outer.dims and len(typed.dims) == len(outer.dims)
    return typed._replace(dims=common_dims(typed.dims, outer.dims)) if is_stale else typed


def _attribute(node: Node, name: str) -> AttributeProto:
    return node.attribute_proto(name) or AttributeProto()


def ruled_out(op: Operation) -> str | None:
    """Return the branch of an If that its known condition rules out."""
    branches: dict[object, str] = {(0,): "then_branch", (1,): "else_branch"}
    return branches.get(op.input(0).items) if op.type == "If" else None


def node_outputs(node: Node, op: Operation, results: Sequence[Sequence[TensorInfo]]) -> list[TensorInfo]:
    """Return the outputs of a node whose subgraphs give `results`."""
    if op.type == "If" and len(results) == 2:
        if op.trust is Trust.HINTS and (dead := ruled_out(op)):
            return list(results[node.subgraphs[0].attribute == dead])
        return [_either(*pair) for pair in zip(*results, strict=False)]
    if op.type not in ("Loop", "Scan") or op.signature.domain:
        return op.outputs
    is_loop = op.type == "Loop"
    made = results[0][is_loop:]
    if op.trust is Trust.PROOF or (not is_loop and op.opset < 9):  # after no round, a runtime makes shapes up
        return [TensorInfo(info.element, container=info.container) for info in made]
    carried = op.inputs[2:] if is_loop else op.inputs[: -op.attribute("num_scan_inputs", 1)]
    outputs = [_either(first, last) for first, last in zip(carried, made, strict=False)]
    scanned = op.dims(len(carried))
    rounds = "" if is_loop or not scanned else scanned[op.per_axis("scan_input_axes", 0, 1)[0] % len(scanned)]
    stacked = made[len(carried) :]
    for info, axis in zip(stacked, op.per_axis("scan_output_axes", 0, len(stacked)), strict=True):
        dims = list(info.dims or ())
        dims.insert(axis % (len(dims) + 1), rounds)
        outputs.append(TensorInfo(info.element, None if info.dims is None else tuple(dims)))
    return outputs


def _either(one: TensorInfo, other: TensorInfo) -> TensorInfo:
    if one.container or other.container:
        return one if one == other else _shapeless((other if other.container else one).type_proto())
    return TensorInfo(one.element or other.element, common_dims(one.dims, other.dims))
