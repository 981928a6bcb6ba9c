"""Turning activations that were exported as arithmetic back into their operators."""

from __future__ import annotations

import math
from typing import Any

from pzkm.passes._rules.definition import RuleDefinition
from pzkm.passes._rules.expressions import Call, Operand, Operators
from pzkm.passes._rules.rewriting import rewrite_of

#: Runtimes have the fused operators for these alone.
COMMON_FLOATS = ("float32", "float16")


class _Activation(RuleDefinition):
    def condition(self, x: Operand) -> bool:
        return x.dtype in COMMON_FLOATS


class _Gelu(_Activation):
    def pattern(self, op: Operators, x: Any) -> Any:
        return 0.5 * x * (1 + op.Erf(x / math.sqrt(2)))

    def replacement(self, op: Operators, x: Operand) -> Call:
        return op.Gelu(x)


class _TanhGelu(_Activation):
    def pattern(self, op: Operators, x: Any) -> Any:
        cubics = [x + 0.044715 * x**3, x + 0.044715 * x * x * x, x * (1 + 0.044715 * x * x), x * (1 + 0.044715 * x**2)]
        return [0.5 * x * (1 + op.Tanh(math.sqrt(2 / math.pi) * cubic)) for cubic in cubics]

    def replacement(self, op: Operators, x: Operand) -> Call:
        return op.Gelu(x, approximate="tanh")


class _HardSigmoid(_Activation):
    def pattern(self, op: Operators, x: Any) -> Any:
        return [op.Clip(x + 3, min=0, max=6) / 6, op.Clip(x / 6 + 0.5, min=0, max=1)]

    def replacement(self, op: Operators, x: Operand) -> Call:
        return op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


class _HardSwish(_Activation):
    def pattern(self, op: Operators, x: Any) -> Any:
        return [x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5), x * op.Clip(x + 3, min=0, max=6) / 6]

    def replacement(self, op: Operators, x: Operand) -> Call:
        return op.HardSwish(x)


class _Mish(_Activation):
    def pattern(self, op: Operators, x: Any) -> Any:
        return x * op.Tanh(op.Softplus(x))

    def replacement(self, op: Operators, x: Operand) -> Call:
        return op.Mish(x)


class _Swish(_Activation):
    def pattern(self, op: Operators, x: Any) -> Any:
        return x * op.Sigmoid(x)

    def replacement(self, op: Operators, x: Operand) -> Call:
        return op.Swish(x)


FUSE_GELU = rewrite_of("Turn Gelu's arithmetic, with Erf or with Tanh, into the operator.", _Gelu(), _TanhGelu())
FUSE_ACTIVATIONS = rewrite_of(
    "Do the same for HardSigmoid, HardSwish, Mish and Swish.", _HardSwish(), _HardSigmoid(), _Mish(), _Swish()
)
