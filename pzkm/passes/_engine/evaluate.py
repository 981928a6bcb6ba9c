"""Running one node on known inputs, with ONNX's reference evaluator."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto

from pzkm._core.arrays import Array
from pzkm._graph.index import Node
from pzkm.passes._engine.workspace import Workspace


def detached(work: Workspace, node: Node) -> NodeProto:
    """Return a copy of the node that names its ports by position, and holds the data of its attributes."""
    proto = NodeProto(op_type=node.proto.op_type, domain=node.domain, attribute=node.proto.attribute)
    proto.input.extend(f"i{slot}" if value else "" for slot, value in enumerate(node.inputs))
    proto.output.extend(f"o{slot}" if value else "" for slot, value in enumerate(node.outputs))
    for entry in proto.attribute:
        if entry.name == "axes" and node.is_op("Squeeze", "Unsqueeze"):
            entry.ints.sort()  # before opset 11, ONNX's inference and evaluator assume that they are
        if work.doc.is_reference(entry.t):
            work.doc.materialize(entry.t)
    return proto


def has_early_negative_axis(work: Workspace, node: Node) -> bool:
    """Whether it counts axes from the end before opset 11. Runtimes allow that, but ONNX's tools misread it."""
    return work.opset() < 11 and node.is_op("Squeeze", "Unsqueeze") and min(node.attribute("axes") or [0]) < 0


class Evaluator:
    def __init__(self, work: Workspace) -> None:
        self._work = work
        self._built: dict[tuple[object, ...], Any] = {}

    def run(self, node: Node, inputs: Sequence[Array | None]) -> list[Array] | None:
        """Return the node's outputs, or `None` where the result is undefined or the evaluator gives up."""
        from onnx.reference import ReferenceEvaluator

        if node.proto.op_type == "Slice" and _slices_from_before_the_start(inputs):
            return None
        if node.attribute("broadcast"):  # the explicit broadcasting of opsets 1 to 6
            return None
        key = (node.signature, *(array is None for array in inputs))
        feeds = {f"i{slot}": array for slot, array in enumerate(inputs) if array is not None}
        proto = None if key in self._built else detached(self._work, node)
        try:
            # What a division by zero or a cast out of range gives is for the runtime to decide.
            with np.errstate(all="raise", under="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if proto is not None:
                    graph = GraphProto(node=[proto], input=[ValueInfoProto(name=name) for name in feeds])
                    graph.output.extend(ValueInfoProto(name=name) for name in proto.output if name)
                    self._built[key] = ReferenceEvaluator(graph, opsets={"": self._work.opset()})
                return [np.asarray(array) for array in self._built[key].run(None, feeds)]
        except Exception:  # each operator fails in its own way; the node then stays as it is
            return None


def _slices_from_before_the_start(inputs: Sequence[Array | None]) -> bool:
    """Whether a Slice steps backwards from a bound on which numpy, ONNX and its runtimes disagree."""
    data, starts, ends, axes, steps = (*inputs, None, None, None, None)[:5]
    if data is None or starts is None or ends is None or steps is None:
        return False
    places = range(starts.size) if axes is None else axes.flat
    return any(
        step < 0 and (not -data.ndim <= axis < data.ndim or start < -data.shape[axis] or end >= 2**31 - 1)
        for start, end, axis, step in zip(starts.flat, ends.flat, places, steps.flat, strict=False)
    )
