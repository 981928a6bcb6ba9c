"""The same as `edge_cases`, for ONNX Runtime's own operators and the quantized ones."""

import numpy as np
from edge_cases import case, product_shapes, window

RUNTIME = "com.microsoft"
SCALE, ZERO = np.array(0.5, np.float32), np.array(1, np.uint8)


def quantized(d, shape):
    return [d.array(shape, np.uint8), SCALE, ZERO]


def tokens(d):
    return d.randint(1, 2), d.randint(1, 3)


@case("Gelu FastGelu QuickGelu BiasGelu Trilu", RUNTIME)
def _(d):
    return [(*d.shape(), 4), (4,) if d.type == "BiasGelu" else None], {}


@case("QuantizeLinear DequantizeLinear")
@case("QuantizeLinear DequantizeLinear", RUNTIME)
def _(d):
    return [d.array(d.shape(), np.float32 if d.type == "QuantizeLinear" else np.uint8), SCALE, d.maybe(ZERO)], {}


@case("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax", RUNTIME)
def _(d):
    return [*quantized(d, d.shape(1)), SCALE, ZERO], {"opset": 13 if d.type == "QLinearSoftmax" else None}


@case("QLinearAdd QLinearMul QLinearWhere", RUNTIME)
def _(d):
    shape = d.shape()
    condition = [d.array(d.stretched(shape), bool)] if d.type == "QLinearWhere" else []
    return [*condition, *quantized(d, d.stretched(shape)), *quantized(d, d.stretched(shape)), SCALE, ZERO], {}


@case("QLinearConcat", RUNTIME)
def _(d):
    return [SCALE, ZERO, *quantized(d, (2, d.randint(1, 3))), *quantized(d, (2, 3))], {"axis": d.pick(1, -1)}


@case("QLinearAveragePool QLinearGlobalAveragePool", RUNTIME)
def _(d):
    (sizes, attributes), last = window(d, 2, dilated=False), d.pick(0, 1)
    sizes = [size + 2 for size in sizes]  # a window that is larger than the image would end the process
    attributes = {**attributes, "ceil_mode": d.maybe(1)} if d.type == "QLinearAveragePool" else {}
    return [*quantized(d, (1, *sizes, 2) if last else (1, 2, *sizes)), SCALE, ZERO], attributes | {
        "channels_last": last
    }


@case("NhwcMaxPool", RUNTIME)
def _(d):
    sizes, attributes = window(d, 2)
    return [d.array((1, *sizes, 2), np.uint8)], attributes


@case("QLinearConv")
@case("QLinearConv", RUNTIME)
def _(d):
    (sizes, attributes), last = window(d, 2), d.maybe(1) if d.domain else None
    data, kernel = (1, *sizes, 2) if last else (1, 2, *sizes), (3, 2, *attributes["kernel_shape"])
    return [*quantized(d, data), *quantized(d, kernel), SCALE, ZERO], attributes | {"channels_last": last}


@case("QLinearMatMul")
def _(d):
    left, right = product_shapes(d)
    return [*quantized(d, left), *quantized(d, right), SCALE, ZERO], {}


@case("QGemm", RUNTIME)
def _(d):
    flip = d.pick(1, -1)
    inputs = [*quantized(d, (2, 3)), *quantized(d, (3, 4)[::flip]), None, *d.pick([], [SCALE, ZERO])]
    return inputs, {"transB": int(flip < 0)}


@case("DynamicQuantizeMatMul MatMulIntegerToFloat", RUNTIME)
def _(d):
    left, right = product_shapes(d)
    if d.type == "DynamicQuantizeMatMul":
        return [left, *quantized(d, right)], {}
    return [d.array(left, np.uint8), d.array(right, np.uint8), SCALE, SCALE], {}


@case("FusedMatMul", RUNTIME)
def _(d):
    shapes = [tuple(d.several(rank, 2, 2, 3)) for rank in d.pick((3, 3), (2, 3), (4, 4), (1, 2), (2, 1))]
    return shapes, {name: d.pick(None, None, 1) for name in ("transA", "transB", "transBatchA", "transBatchB")}


@case("MatMulNBits", RUNTIME)
def _(d):
    columns = d.randint(1, 4)
    inputs = [(*d.shape(0, 2), 32), d.array((columns, 2, 8), np.uint8), (columns, 2)]
    return inputs, {"K": 32, "N": columns, "bits": 4, "block_size": 16}


@case("MatMulBnb4", RUNTIME)
def _(d):
    inputs = [(*d.shape(1, 2), d.pick(32, 2)), d.array((32,), np.uint8), (4,)]
    return inputs, {"K": 32, "N": 2, "block_size": 16, "quant_type": 1, "transB": d.maybe(0)}


@case("GatherBlockQuantized", RUNTIME)
def _(d):
    bits = d.pick(4, 8)
    inputs = [d.array((3, 16), np.uint8), d.array(d.shape(0, 2), np.int64, (0, 2)), (3, 8 // bits)]
    return inputs, {"bits": bits, "block_size": 16}


@case("SkipLayerNormalization SkipSimplifiedLayerNormalization", RUNTIME)
def _(d):
    shape, d.outputs = (*tokens(d), 4), d.pick(1, [1, 0, 0, 1])
    return [shape, d.pick(shape, shape[1:]), (4,)], {}


@case("EmbedLayerNormalization", RUNTIME)
def _(d):
    ids, d.outputs = d.array(tokens(d), np.int32, (0, 1)), d.randint(2, 3)
    return [ids, None, (5, 4), (6, 4), None, (4,), (4,)], {}


@case("Attention", RUNTIME)
def _(d):
    (batch, length), widths = tokens(d), d.maybe([4, 4, 6])
    packed, past = sum(widths or [12]), None if widths else d.maybe((2, batch, 2, 3, 2))
    d.outputs = 2 if past else 1
    return [(batch, length, 5), (5, packed), (packed,), None, past], {"num_heads": 2, "qkv_hidden_sizes": widths}


@case("QAttention", RUNTIME)
def _(d):
    return [d.array((*tokens(d), 5), np.uint8), d.array((5, 12), np.uint8), (12,), SCALE, SCALE], {"num_heads": 2}


@case("MultiHeadAttention", RUNTIME)
def _(d):
    batch, length = tokens(d)
    inputs = d.pick([(batch, 3, 4), (batch, 3, 6)], [(batch, 2, 3, 2), (batch, 2, 3, 2)])
    if d.pick(0, 1):
        inputs, d.outputs = [(batch, 3, 4), (batch, 3, 4), None, None, None, *[(batch, 2, 5, 2)] * 2], 3
    return [(batch, length, 4), *inputs], {"num_heads": 2}


@case("GroupQueryAttention", RUNTIME)
def _(d):
    (batch, length), d.outputs = tokens(d), 3
    sources = d.pick([(batch, length, 32), *[(batch, length, 16)] * 2], [(batch, length, 64), None, None])
    lengths = [np.full(batch, length - 1, np.int32), np.array(length, np.int32)]
    return [*sources, *[d.maybe((batch, 2, 6, 8))] * 2, *lengths], {"num_heads": 4, "kv_num_heads": 2}


@case("RotaryEmbedding", RUNTIME)
def _(d):
    batch, length = tokens(d)
    data = d.pick((batch, length, 8), (batch, 2, length, 4))
    return [data, np.zeros((batch, length), np.int64), (5, 2), (5, 2)], {}


@case("DynamicQuantizeLSTM", RUNTIME)
def _(d):
    ways, d.outputs = d.pick(1, 2), 3
    weights, scales = [d.array((ways, size, 8), np.uint8) for size in (3, 2)], [(ways,), np.ones(ways, np.uint8)]
    inputs = [(*tokens(d), 3), *weights, *[None] * 5, *scales, *scales]
    return inputs, {"hidden_size": 2, "direction": "bidirectional" if ways == 2 else None}


@case("CDist", RUNTIME)
def _(d):
    return [(d.randint(1, 3), 4), (d.randint(1, 3), 4)], {"metric": "euclidean"}
