"""The shapes of ONNX Runtime's own operators, which ONNX's inference does not know."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx import TensorProto

from pzkm._graph.shapes.info import Term, Terms
from pzkm._graph.shapes.operation import Operation

#: Gives the shapes of an operation's outputs, as far as it can tell. Inputs of a wrong rank raise `ValueError`.
RuntimeRule = Callable[[Operation], Sequence[Terms | None]]


def _dims(op: Operation, slot: int, rank: int | None = None) -> Terms:
    """Return an input's shape; if that is unknown, one of the only rank that the operator takes."""
    dims = op.dims(slot)
    if dims is None and rank is None:
        raise ValueError("unknown rank")
    return ("",) * (rank or 0) if dims is None else dims


def _like(op_type: str, *slots: int) -> RuntimeRule:
    """Return the rule of a fused or quantized operator that has the shapes of one of ONNX's on these inputs."""

    def rule(op: Operation) -> Sequence[Terms | None]:
        shapes = [op.dims(slot) for slot in slots or range(2, len(op.inputs), 3)]
        if not (op.attribute("channels_last") or op.type.startswith("Nhwc")):
            return op.shapes_as(op_type, shapes)
        batch, *spatial, channels = _dims(op, 0)
        batch, channels, *spatial = op.shapes_as(op_type, [(batch, channels, *spatial), *shapes[1:]])[0] or ()
        return [(batch, *spatial, channels)]

    return rule


def _fused_matmul(op: Operation) -> Sequence[Terms | None]:
    shapes = []
    for slot, side in enumerate("AB"):
        dims = _dims(op, slot)
        if op.attribute(f"transBatch{side}") and len(dims) > 2:
            dims = (*dims[1:-1], dims[0], dims[-1])
        shapes.append((*dims[:-2], *dims[-2:][::-1]) if op.attribute(f"trans{side}") else dims)
    return op.shapes_as("MatMul", shapes)


def _packed_matmul(op: Operation) -> Sequence[Terms | None]:
    *rows, _ = _dims(op, 0)
    return [(*rows, op.attribute("N" if op.attribute("transB", 1) else "K"))]


def _gather_quantized(op: Operation) -> Sequence[Terms | None]:
    *dims, last = _dims(op, 0)
    if op.inputs[0].element == TensorProto.UINT8:  # which packs several items along the last axis
        last = op.symbols.product([last, 8 // max(op.attribute("bits", 4), 1)])
    data, axis = (*dims, last), op.attribute("gather_axis", 0) % (len(dims) + 1)
    return [(*data[:axis], *_dims(op, 1), *data[axis + 1 :])]


def _layer_norm(op: Operation) -> Sequence[Terms | None]:
    dims, axis = _dims(op, 0), op.attribute("axis", -1)
    reduced = (*dims[:axis], *[1] * len(dims[axis:]))
    return [dims, reduced, reduced]


def _skip_layer_norm(op: Operation) -> Sequence[Terms | None]:
    return [op.dims(0), None, None, op.dims(0)]


def _embed_layer_norm(op: Operation) -> Sequence[Terms | None]:
    (batch, length), (_, hidden) = _dims(op, 0, 2), _dims(op, 2, 2)
    return [(batch, length, hidden), (batch,), (batch, length, hidden)]


def _split_gelu(op: Operation) -> Sequence[Terms | None]:
    batch, length, hidden = _dims(op, 0, 3)
    return [(batch, length, op.symbols.quotient([hidden], [2]))]


def _attention(op: Operation) -> Sequence[Terms | None]:
    (batch, length, _), (_, packed) = _dims(op, 0, 3), _dims(op, 1, 2)
    *_, hidden = op.attribute("qkv_hidden_sizes") or [op.symbols.quotient([packed], [3])]
    heads = op.attribute("num_heads")
    return [(batch, length, hidden), (2, batch, heads, "", op.symbols.quotient([hidden], [heads]))]


def _multi_head_attention(op: Operation) -> Sequence[Terms | None]:
    query, heads = _dims(op, 0), op.attribute("num_heads")
    batch, length, *rest = query
    # Heads may be an axis of their own: in a packed query or key, or in a value that is a cache.
    source = _dims(op, 2 if op.has(2) else 1 if op.has(1) else 0)
    hidden: Term = ""
    if len(source) in (4, 5):
        hidden = op.symbols.product([heads, source[-1]])
    elif len(source) == 3 and op.has(2):
        hidden = source[-1]
    key_size = op.symbols.quotient(rest, [heads]) if len(rest) == 1 and op.has(1) else ""
    caches = [(batch, heads, "", size) for size in (key_size, op.symbols.quotient([hidden], [heads]))]
    return [(batch, length, hidden), *caches]


def _group_query_attention(op: Operation) -> Sequence[Terms | None]:
    batch, length, hidden = _dims(op, 0, 3)
    heads, shared = op.attribute("num_heads"), op.attribute("kv_num_heads")
    size = op.symbols.quotient([hidden], [heads if op.has(1) else heads + 2 * shared])
    # A cache either grows or is one buffer for past and present, and it may be quantized and packed.
    caches = [(batch, shared, "", _dims(op, slot, 4)[-1] if op.has(slot) else size) for slot in (3, 4)]
    return [(batch, length, hidden if op.has(1) else op.symbols.product([heads, size])), *caches]


def _quantized_lstm(op: Operation) -> Sequence[Terms | None]:
    length, batch, _ = _dims(op, 0, 3)
    state = (2 if op.attribute("direction") == b"bidirectional" else 1, batch, op.attribute("hidden_size", ""))
    return [(length, *state), state, state]


_ELEMENTWISE = """
    Affine BiasAdd BiasGelu BiasSoftmax DequantizeLinear FastGelu Gelu GroupNorm ImageScaler Inverse
    MeanVarianceNormalization MemcpyFromHost MemcpyToHost MoE MurmurHash3 ParametricSoftplus QLinearLeakyRelu
    QLinearSigmoid QLinearSoftmax QMoE QuantizeLinear QuickGelu RotaryEmbedding Scale ScaledTanh ThresholdedRelu Trilu
"""

RUNTIME_RULES: dict[str, RuntimeRule] = {
    **dict.fromkeys(_ELEMENTWISE.split(), lambda op: [op.dims(0)]),
    **dict.fromkeys(("BiasDropout", "SkipGroupNorm"), lambda op: [op.dims(0)] * 2),
    **dict.fromkeys(("LayerNormalization", "SimplifiedLayerNormalization"), _layer_norm),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_layer_norm),
    **dict.fromkeys(("EmbedLayerNormalization", "QEmbedLayerNormalization"), _embed_layer_norm),
    **dict.fromkeys(("Attention", "QAttention"), _attention),
    **dict.fromkeys(("GroupQueryAttention", "SparseAttention"), _group_query_attention),
    **dict.fromkeys(("FusedMatMul", "TransposeMatMul"), _fused_matmul),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), _packed_matmul),
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "GemmFastGelu"), _like("MatMul", 0, 1)),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), _like("Add", 0, 3)),
    "BiasSplitGelu": _split_gelu,
    "CDist": lambda op: [(_dims(op, 0, 2)[0], _dims(op, 1, 2)[0])],
    "DynamicQuantizeLSTM": _quantized_lstm,
    "FusedConv": _like("Conv", 0, 1),
    "FusedGemm": _like("Gemm", 0, 1),
    "GatherBlockQuantized": _gather_quantized,
    "MatMulInteger16": _like("MatMul", 0, 1),
    "MultiHeadAttention": _multi_head_attention,
    "NhwcMaxPool": _like("MaxPool", 0),
    "QGemm": _like("Gemm", 0, 3),
    "QLinearAveragePool": _like("AveragePool", 0),
    "QLinearConcat": _like("Concat"),
    "QLinearConv": _like("Conv", 0, 3),
    "QLinearGlobalAveragePool": _like("GlobalAveragePool", 0),
    "QLinearWhere": _like("Sum", 0, 1, 4),
    "Tokenizer": lambda op: [(*_dims(op, 0), "")],
}
