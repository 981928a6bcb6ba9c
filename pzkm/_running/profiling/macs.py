"""The multiply-adds of each operator: those of convolutions, matrix products, attention and recurrent layers."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pzkm._core.traits import PACKED_WEIGHT_INPUT, Trait, ops_with
from pzkm._graph.operators import STANDARD_DOMAINS, operator_names

Dims = tuple[int, ...]


class UncountableError(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Operands:
    """What a rule may ask of a node. An omitted tensor is missing from the mapping, and an unsized one `None`."""

    inputs: Mapping[int, Dims | None]
    outputs: Mapping[int, Dims | None]
    attributes: Mapping[str, Any]

    def input(self, slot: int) -> Dims:
        return _known(self.inputs.get(slot))

    def output(self, slot: int = 0) -> Dims:
        return _known(self.outputs.get(slot))


def _known(dims: Dims | None) -> Dims:
    if dims is None:
        raise UncountableError("its shapes are not known without a run")
    return dims


def _conv(weight: int) -> Callable[[Operands], int]:
    return lambda node: math.prod(node.output()) * math.prod(node.input(weight)[1:])


def _conv_transpose(node: Operands) -> int:
    return math.prod(node.input(0)) * math.prod(node.input(1)[1:])


def _matmul(node: Operands) -> int:
    left = node.input(0)
    if node.attributes.get("transBatchA"):
        left = (*left[1:-1], left[0], left[-1])
    return math.prod(node.output()) * left[-2 if node.attributes.get("transA") and len(left) > 1 else -1]


def _packed_matmul(node: Operands) -> int:
    return math.prod(node.input(0)) * int(node.attributes["N"])


def _linear_model(node: Operands) -> int:
    return math.prod(node.input(0)[:-1]) * len(node.attributes["coefficients"])


def _einsum(node: Operands) -> int:
    """Operands are multiplied from left to right, and an index is summed out after its last use."""
    left, arrow, result = node.attributes["equation"].decode().replace(" ", "").partition("->")
    sizes: dict[str | int, int] = {}
    terms: list[set[str | int]] = []
    for slot, term in enumerate(left.split(",")):
        dims, (before, _, after) = node.input(slot), term.partition("...")
        labels: list[str | int] = [*before, *range(len(before) + len(after) - len(dims), 0), *after]
        for label, size in zip(labels, dims, strict=True):
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
        terms.append(set(labels))
    kept = {key for key in sizes if isinstance(key, int) or (key in result if arrow else left.count(key) == 1)}
    total, current = 0, terms[0]
    for place, labels_here in enumerate(terms[1:], 2):
        total += math.prod(sizes[label] for label in current | labels_here)
        current = (current | labels_here) & kept.union(*terms[place:])
    return total


def _recurrent(node: Operands) -> int:
    return math.prod(node.input(0)[:2]) * (math.prod(node.input(1)) + math.prod(node.input(2)))


def _length(node: Operands, slot: int, axis: int) -> int:
    return node.input(slot)[axis] if slot in node.inputs else 0


def _attention(node: Operands) -> int:
    """Each item of the query meets every key, and each item of the result every value. Masks save nothing."""
    keys = node.input(1)[-2] + _length(node, 4, -2)
    return keys * (math.prod(node.input(0)) + math.prod(node.output()))


def _projecting_attention(past: int) -> Callable[[Operands], int]:
    def count(node: Operands) -> int:
        batch, length, _ = node.input(0)
        width = node.input(1)[1]
        query, _, value = node.attributes.get("qkv_hidden_sizes") or [width // 3] * 3
        keys = length + _length(node, past, -2)
        return int(math.prod(node.input(0)) * width + batch * length * keys * (query + value))

    return count


def _multi_head_attention(node: Operands) -> int:
    query, result = node.input(0), math.prod(node.output())
    key = node.input(1) if 1 in node.inputs else query
    keys = key[2 if len(key) == 4 else 1] + _length(node, 6, -2)
    return keys * (result + (math.prod(query) if len(query) == 3 else result))


def _group_query_attention(node: Operands) -> int:
    return 2 * math.prod(node.output()) * (node.input(0)[1] + _length(node, 3, -2))


# The layers of both ONNX and ONNX Runtime.
_LAYERS: dict[str, Callable[[Operands], int]] = {
    **dict.fromkeys(ops_with(Trait.PRODUCT) - {"GroupedMatMul"}, _matmul),
    **dict.fromkeys(ops_with(Trait.PRODUCT).intersection(PACKED_WEIGHT_INPUT), _packed_matmul),
    **dict.fromkeys(ops_with(Trait.RECURRENT), _recurrent),
    **dict.fromkeys(ops_with(Trait.CONVOLUTION), _conv(1)),
    **dict.fromkeys(("ConvTranspose", "ConvTransposeWithDynamicPads"), _conv_transpose),
    "QLinearConv": _conv(3),
}
_RULES: dict[str, dict[str, Callable[[Operands], int]]] = {
    "": {**_LAYERS, "Einsum": _einsum, "Attention": _attention},
    "ai.onnx.ml": dict.fromkeys(("LinearClassifier", "LinearRegressor"), _linear_model),
    "com.microsoft": {
        **_LAYERS,
        "Attention": _projecting_attention(past=4),
        "QAttention": _projecting_attention(past=8),
        "MultiHeadAttention": _multi_head_attention,
        "GroupQueryAttention": _group_query_attention,
    },
}
# Operators of ONNX whose main work is products or the like, though there may be no rule for them.
_HEAVY = re.compile("Conv|MatMul|Gemm|Attention|SVM|TreeEnsemble|DFT|STFT|Det$")
# ONNX Runtime's own operators that have no such work.
_LIGHT = re.compile(
    r"(Skip|Embed|QEmbed)?(Simplified)?LayerNormalization|(Skip)?GroupNorm|(Bias|Fast|Quick|BiasSplit)?Gelu|SwiGLU"
    r"|Bias(Add|Softmax|Dropout)|RotaryEmbedding|GatherBlockQuantized|GatherND|(Deq|Q)uantizeLinear|Tokenizer"
    r"|QLinear(Add|Mul|Concat|Where|Sigmoid|Softmax|LeakyRelu|ReduceMean|(Global)?AveragePool)|NhwcMaxPool"
)


def has_macs(op_type: str, domain: str) -> bool:
    """Whether the operator has multiply-adds, or may have for all that is known of it."""
    if op_type in _RULES.get(domain, ()):
        return True
    if domain in STANDARD_DOMAINS and op_type in operator_names(domain):
        return bool(_HEAVY.search(op_type))
    return not (domain in ("", "com.microsoft") and _LIGHT.fullmatch(op_type))


def count_macs(op_type: str, domain: str, operands: Operands) -> int:
    """Return the multiply-adds of an operator that `has_macs`, without those of a bias or an activation."""
    if (rule := _RULES.get(domain, {}).get(op_type)) is None:
        raise UncountableError("there is no rule for this operator")
    try:
        return rule(operands)
    except (LookupError, ValueError, TypeError, AttributeError):
        raise UncountableError("its inputs or attributes do not fit the operator") from None
