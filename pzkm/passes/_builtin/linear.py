"""Folding what follows a convolution or a matrix product into it."""

from __future__ import annotations

from typing import Any

import numpy as np

from pzkm._core.arrays import Array
from pzkm.passes._rules.definition import RuleDefinition
from pzkm.passes._rules.expressions import Call, Operand, Operators
from pzkm.passes._rules.rewriting import rewrite_of

# Runtimes have no Gemm for integers, though they have MatMul.
_FLOATS = ("float32", "float64", "float16")
_CONVOLUTIONS = ("Conv", "ConvTranspose")


class _MatMulAdd(RuleDefinition):
    def pattern(self, a: Any, b: Any, bias: Any) -> Any:
        return a @ b + bias

    def condition(self, a: Operand, b: Operand, bias: Operand) -> bool:
        if a.dtype not in _FLOATS or not a.shape or not b.shape or bias.shape is None:
            return False
        # Add may stretch either side; Gemm only its bias.
        fits = all(size in (1, full) for size, full in zip(bias.shape[::-1], (b.shape[-1], a.shape[0]), strict=False))
        return fits and len(a.shape) == len(b.shape) == 2 and len(bias.shape) <= 2

    def replacement(self, op: Operators, a: Operand, b: Operand, bias: Operand) -> Call:
        return op.Gemm(a, b, bias)


class _Layer:
    """A Conv, ConvTranspose or Gemm with constant weights, whose output is to be scaled and shifted by channel."""

    def __init__(self, op_type: str, x: Operand, w: Operand, b: Operand | None, attributes: dict[str, Any]) -> None:
        self._op_type, self._x, self._w, self._b, self._attributes = op_type, x, w, b, attributes
        self._sizes = [size for size in w.shape or () if isinstance(size, int)]
        self._groups: int = attributes.get("group", 1)
        #: 0 if the layer cannot be changed.
        self.channels = self._count_channels() if w.is_constant and w.dtype in _FLOATS and all(self._sizes) else 0
        if b is not None and (not b.is_constant or b.shape != (self.channels,) or attributes.get("beta", 1) != 1):
            self.channels = 0

    def _count_channels(self) -> int:
        sizes = self._sizes
        if self._op_type == "Gemm":
            # From opset 29 the left factor may have any rank, and its channels are then not the second axis.
            is_plain = len(sizes) == 2 and (self._x.work.opset() < 29 or len(self._x.shape or ()) == 2)
            return sizes[0 if self._attributes.get("transB") else 1] if is_plain else 0
        if len(sizes) < 3 or self._groups < 1 or sizes[0] % self._groups:
            return 0
        return sizes[0] if self._op_type == "Conv" else sizes[1] * self._groups

    def per_channel(self, operand: Operand) -> Array | None:
        """Return a constant as one number for each channel, if broadcasting it over the output is just that."""
        rank, shape = len(self._sizes), operand.shape
        if not self.channels or shape is None or len(shape) > rank or not operand.is_constant:
            return None
        batch, channels, *spatial = (1,) * (rank - len(shape)) + shape
        if channels not in (1, self.channels) or {batch, *spatial} != {1}:
            return None
        return np.broadcast_to(np.asarray(operand.array, np.float64).reshape(-1), self.channels)

    def bias(self) -> Array:
        return np.zeros(self.channels) if self._b is None else np.asarray(self._b.array, np.float64)

    def _scaled(self, kernel: Array, factor: Array) -> Array:
        if self._op_type == "ConvTranspose":  # the kernel is [groups * inputs, outputs of one group, ...]
            grouped = kernel.reshape(self._groups, -1, kernel.shape[1], kernel[0, 0].size)
            return np.asarray(grouped * factor.reshape(self._groups, 1, -1, 1))
        if self._op_type == "Gemm" and not self._attributes.get("transB"):
            return np.asarray(kernel * factor)
        return np.asarray(kernel.reshape(self.channels, -1) * factor[:, None])

    def changed(self, op: Operators, factor: Array | None, bias: Array | None, origin: Operand) -> Any:
        """Return the layer with its kernel times `factor` and with `bias`, or `None` if a number would not fit."""
        inputs: list[Any] = [self._x, self._w, None]
        with np.errstate(all="ignore"):
            if factor is not None:
                if (kernel := self._w.array) is None:
                    return None
                inputs[1] = self._w.with_values(self._scaled(kernel, factor).reshape(kernel.shape).astype(kernel.dtype))
            if bias is not None:
                inputs[2] = (self._b or origin).with_values(bias.astype(self._w.dtype))
        if not all(np.isfinite(part.array).all() for part in inputs[1:] if part not in (None, self._w)):
            return None
        # Without a bias, a Gemm's beta has no effect; with one, it is 1.
        return getattr(op, self._op_type)(*inputs, **self._attributes | {"beta": None})


class _AfterLayer(RuleDefinition):
    def __init__(self, op_type: str) -> None:
        self._op_type = op_type

    def _layer(self, op: Operators, x: Any, w: Any, b: Any, attributes: Any) -> Any:
        return getattr(op, self._op_type)(x, w, b, attributes=attributes)


class _BatchNorm(_AfterLayer):
    def pattern(
        self, op: Operators, x: Any, w: Any, conv: Any, scale: Any, shift: Any, mean: Any, variance: Any, norm: Any,
        is_test: Any, b: Any = None,
    ) -> Any:  # fmt: skip
        data = self._layer(op, x, w, b, conv)
        return op.BatchNormalization(data, scale, shift, mean, variance, is_test=is_test, attributes=norm)

    def condition(self, norm: dict[str, Any], is_test: int | None) -> bool:
        return is_test != 0 and not norm.get("training_mode") and bool(norm.get("spatial", 1))

    def replacement(
        self, op: Operators, x: Operand, w: Operand, b: Operand | None, conv: dict[str, Any], norm: dict[str, Any],
        scale: Operand, shift: Operand, mean: Operand, variance: Operand,
    ) -> Any:  # fmt: skip
        layer, vectors = _Layer(self._op_type, x, w, b, conv), (scale, shift, mean, variance)
        if not layer.channels or not all(each.is_constant and each.shape == (layer.channels,) for each in vectors):
            return None
        gamma, beta, centre, spread = (np.asarray(each.array, np.float64) for each in vectors)
        with np.errstate(all="ignore"):
            factor = gamma / np.sqrt(spread + norm.get("epsilon", float(np.float32(1e-5))))
            return layer.changed(op, factor, (layer.bias() - centre) * factor + beta, shift)


class _Arithmetic(_AfterLayer):
    def __init__(self, op_type: str, arithmetic: str) -> None:
        super().__init__(op_type)
        self._arithmetic = arithmetic

    def pattern(self, op: Operators, x: Any, w: Any, attributes: Any, constant: Any, b: Any = None) -> Any:
        return getattr(op, self._arithmetic)(self._layer(op, x, w, b, attributes), constant)

    def replacement(
        self, op: Operators, x: Operand, w: Operand, b: Operand | None, attributes: dict[str, Any], constant: Operand
    ) -> Any:
        layer = _Layer(self._op_type, x, w, b, attributes)
        if (numbers := layer.per_channel(constant)) is None:
            return None
        with np.errstate(all="ignore"):
            if self._arithmetic in ("Add", "Sub"):
                shift = numbers if self._arithmetic == "Add" else -numbers
                return layer.changed(op, None, layer.bias() + shift, constant)
            factor = numbers if self._arithmetic == "Mul" else 1 / numbers
            return layer.changed(op, factor, None if b is None else layer.bias() * factor, constant)


FUSE_CONV_BATCHNORM = rewrite_of(
    "Fold a BatchNormalization into the Conv or ConvTranspose before it.", *map(_BatchNorm, _CONVOLUTIONS)
)
FUSE_MATMUL_ADD = rewrite_of("Turn a MatMul of matrices and an Add into a Gemm.", _MatMulAdd())
FUSE_SCALE_AND_SHIFT = rewrite_of(
    "Fold a Mul, Div, Add or Sub with a constant into the Conv, ConvTranspose or Gemm before it.",
    *(_Arithmetic(layer, op) for layer in (*_CONVOLUTIONS, "Gemm") for op in ("Mul", "Div", "Add", "Sub")),
)
