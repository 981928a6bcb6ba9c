"""Running one node on known inputs, with ONNX's reference evaluator."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto

from pzkm._core.arrays import Array
from pzkm._graph.shapes.operation import Signature


class Evaluator:
    def __init__(self) -> None:
        self._built: dict[Signature, Any] = {}

    def run(self, signature: Signature, inputs: Sequence[Array | None]) -> list[Array] | None:
        """Return the node's outputs, or `None` where the result is undefined or the evaluator gives up."""
        from onnx.reference import ReferenceEvaluator

        if not signature.is_inferable or _is_disputed(signature, inputs):
            return None
        feeds = {f"i{slot}": array for slot, array in enumerate(inputs) if array is not None}
        try:
            # What a division by zero or a cast out of range gives is for the runtime to decide.
            with np.errstate(all="raise", under="ignore"), warnings.catch_warnings(action="ignore"):
                if signature not in self._built:
                    graph = GraphProto(node=[signature.proto], input=[ValueInfoProto(name=name) for name in feeds])
                    graph.output.extend(ValueInfoProto(name=name) for name in signature.proto.output if name)
                    self._built[signature] = ReferenceEvaluator(graph, opsets={"": signature.opset})
                if signature.type == "Clip" and feeds["i0"].dtype.kind == "f":
                    feeds["i0"] = _within_default_bounds(signature, feeds["i0"])
                return [np.asarray(array) for array in self._built[signature].run(None, feeds)]
        except Exception:  # each operator fails in its own way; the node then stays as it is
            return None


def _within_default_bounds(signature: Signature, data: Array) -> Array:
    """A bound that Clip is not given is the type's most extreme finite number. The evaluator takes it for infinite."""
    limits, given = np.finfo(data.dtype), (*signature.inputs, False, False)
    low = -np.inf if given[1] or "min" in signature.attributes else limits.min
    high = np.inf if given[2] or "max" in signature.attributes else limits.max
    return np.asarray(np.clip(data, low, high), data.dtype)


def _is_disputed(signature: Signature, inputs: Sequence[Array | None]) -> bool:
    """Whether the evaluator and ONNX Runtime compute different things from these inputs."""
    first, second, ends, axes, steps = (*inputs, *[None] * 5)[:5]
    if signature.attributes.get("broadcast"):  # the explicit broadcasting of opsets 1 to 6
        return True
    if first is None:
        return False
    match signature.type:
        case "OneHot":  # indices with fractions are rounded differently
            return any(array is not None and bool((array != np.trunc(array)).any()) for array in (first, second))
        case "MatMul" | "Gemm" | "Einsum":  # numpy's BLAS may skip a product with 0, which here is NaN
            return not all(array is None or np.isfinite(array).all() for array in inputs)
        case "Squeeze":
            return signature.attributes.get("axes") == [] or (second is not None and not second.size)
        case "Slice" if second is not None and ends is not None and steps is not None:
            # Stepping backwards from before the start, or to the largest integer.
            places = range(second.size) if axes is None else axes.flat
            return any(
                step < 0 and (not -first.ndim <= axis < first.ndim or start < -first.shape[axis] or end >= 2**31 - 1)
                for start, end, axis, step in zip(second.flat, ends.flat, places, steps.flat, strict=False)
            )
    return False
