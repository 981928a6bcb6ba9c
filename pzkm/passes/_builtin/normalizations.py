"""Turning normalizations that were exported as arithmetic back into their operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from pzkm.passes._builtin.activations import COMMON_FLOATS
from pzkm.passes._rules.definition import RuleDefinition
from pzkm.passes._rules.expressions import Call, Operand, Operators
from pzkm.passes._rules.rewriting import rewrite_of


def _over_root_mean_square(op: Operators, value: Any, axes: Any, epsilon: Any) -> list[Any]:
    """Return the ways in which exporters divide a value by its root mean square."""
    forms = []
    for square in (value**2, value * value):
        mean = op.ReduceMean(square, axes=axes) + epsilon
        root = op.Sqrt(mean)
        forms += [value / root, value * op.Reciprocal(root), value * (1 / root), value * mean**-0.5]
    return forms


def _first_axis(x: Operand, axes: list[int] | None) -> int | None:
    """Return the first of `axes`, counted from the end, if they are all the axes from there on."""
    from_end = sorted(axis - len(x.shape) if axis >= 0 and x.shape else axis for axis in axes or ())
    return from_end[0] if from_end and from_end == list(range(-len(from_end), 0)) else None


def _spans(parameter: Operand, x: Operand, axis: int) -> bool:
    """Whether a scale or a bias has one value for each normalized element, which all runtimes take."""
    return x.shape is not None and parameter.shape == x.shape[axis:]


class _Normalization(RuleDefinition):
    def __init__(self, op_type: str) -> None:
        self._op_type = op_type

    def _normalized(self, op: Operators, *inputs: Any, **attributes: Any) -> Any:
        return getattr(op, self._op_type)(*inputs, **attributes)


class _FromArithmetic(_Normalization):
    """The scale starts as ones, and `_WithScale` then brings in the model's own."""

    def pattern(self, op: Operators, x: Any, axes: Any, epsilon: Any) -> Any:
        centred = x - op.ReduceMean(x, axes=axes) if self._op_type == "LayerNormalization" else x
        return _over_root_mean_square(op, centred, axes, epsilon)

    def replacement(self, op: Operators, x: Operand, axes: list[int] | None, epsilon: Operand) -> Any:
        axis = _first_axis(x, axes)
        if axis is None or x.shape is None or x.dtype not in COMMON_FLOATS or len(x.shape) < -axis:
            return None
        sizes = [size for size in x.shape[axis:] if isinstance(size, int)]
        if len(sizes) < -axis or epsilon.shape not in ((), (1,)) or epsilon.array is None:
            return None
        return self._normalized(op, x, np.ones(sizes, x.dtype), axis=axis, epsilon=epsilon.array.item())


class _WithScale(_Normalization):
    def pattern(self, op: Operators, x: Any, ones: Any, scale: Any, axis: Any, others: Any) -> Any:
        return self._normalized(op, x, ones, axis=axis, attributes=others) * scale

    def replacement(
        self, op: Operators, x: Operand, ones: Operand, scale: Operand, axis: int, others: dict[str, Any]
    ) -> Any:
        if not _spans(scale, x, axis) or ones.array is None or (ones.array != 1).any():
            return None
        return self._normalized(op, x, scale, axis=axis, **others)


class _WithBias(RuleDefinition):
    def pattern(self, op: Operators, x: Any, scale: Any, bias: Any, axis: Any, others: Any) -> Any:
        return op.LayerNormalization(x, scale, axis=axis, attributes=others) + bias

    def replacement(
        self, op: Operators, x: Operand, scale: Operand, bias: Operand, axis: int, others: dict[str, Any]
    ) -> Call | None:
        return op.LayerNormalization(x, scale, bias, axis=axis, **others) if _spans(bias, x, axis) else None


FUSE_LAYER_NORM = rewrite_of(
    "Turn LayerNormalization's arithmetic into the operator.",
    _FromArithmetic("LayerNormalization"),
    _WithScale("LayerNormalization"),
    _WithBias(),
    limited=False,
)
FUSE_RMS_NORM = rewrite_of(
    "Turn RMSNormalization's arithmetic into the operator.",
    _FromArithmetic("RMSNormalization"),
    _WithScale("RMSNormalization"),
    limited=False,
)
