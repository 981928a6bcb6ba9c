"""What kind of work each operator of ONNX and ONNX Runtime does. `make generate` copies it to the viewer.

Operators are listed by name. Where both define one name, such as Attention or Gelu, the traits hold for both.
"""

from __future__ import annotations

from enum import Flag, auto
from functools import cache


class Trait(Flag):
    #: A product of matrices.
    PRODUCT = auto()
    CONVOLUTION = auto()
    RECURRENT = auto()
    ATTENTION = auto()
    #: Picks rows of a table, as an embedding does.
    LOOKUP = auto()
    #: Its output has a set scale, whatever that of its input.
    NORMALIZATION = auto()
    #: A normalization whose second input scales the last axis.
    LAYER_NORM = auto()
    #: Its output lies in a fixed range.
    BOUNDED = auto()
    #: Only copies the items of its data to other places.
    DATA_MOVEMENT = auto()
    #: Data movement that changes the shape and leaves the items in their order.
    RESHAPING = auto()
    #: Elementwise, with inputs that broadcast against each other.
    BROADCASTING = auto()
    #: With two inputs, they may change places and give the same bits.
    COMMUTATIVE = auto()
    #: Its output jumps where an input crosses a threshold.
    DISCRETE = auto()
    #: Converts between floats and quantized integers.
    QUANTIZING = auto()
    #: Reads quantized integers.
    QUANTIZED = auto()


_T = Trait
_ROWS = {
    _T.PRODUCT: "MatMul Gemm GroupedMatMul FusedMatMul TransposeMatMul FusedGemm GemmFastGelu GemmFloat8",
    _T.PRODUCT | _T.QUANTIZED: """MatMulInteger MatMulInteger16 QLinearMatMul QGemm MatMulIntegerToFloat
        DynamicQuantizeMatMul MatMulNBits MatMulBnb4""",
    _T.CONVOLUTION: "Conv ConvTranspose DeformConv FusedConv NhwcConv NhwcFusedConv ConvTransposeWithDynamicPads",
    _T.CONVOLUTION | _T.QUANTIZED: "ConvInteger QLinearConv",
    _T.RECURRENT: "LSTM GRU RNN",
    _T.RECURRENT | _T.QUANTIZED: "DynamicQuantizeLSTM",
    _T.ATTENTION: "Attention MultiHeadAttention GroupQueryAttention",
    _T.ATTENTION | _T.QUANTIZED: "QAttention",
    _T.LOOKUP | _T.DATA_MOVEMENT: "Gather",
    _T.LOOKUP | _T.QUANTIZED: "GatherBlockQuantized",
    _T.NORMALIZATION: """BatchNormalization InstanceNormalization GroupNormalization GroupNorm LpNormalization
        MeanVarianceNormalization EmbedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization""",
    _T.NORMALIZATION | _T.LAYER_NORM: "LayerNormalization RMSNormalization SimplifiedLayerNormalization",
    _T.BOUNDED: "Softmax Hardmax Sigmoid HardSigmoid Tanh Erf Sin Cos Atan Sign",
    _T.DATA_MOVEMENT: "Transpose Concat Slice Split Expand Tile",
    _T.DATA_MOVEMENT | _T.RESHAPING: "Identity Reshape Flatten Squeeze Unsqueeze",
    _T.BROADCASTING: "Sub Div Mod Pow Where Max Min Sum Mean",
    _T.BROADCASTING | _T.COMMUTATIVE: "Add Mul And Or Xor BitwiseAnd BitwiseOr BitwiseXor",
    _T.BROADCASTING | _T.COMMUTATIVE | _T.DISCRETE: "Equal",
    _T.BROADCASTING | _T.DISCRETE: "Less LessOrEqual Greater GreaterOrEqual",
    _T.DISCRETE: "Ceil Floor Round ArgMax ArgMin",
    _T.QUANTIZING: "QuantizeLinear DynamicQuantizeLinear",
    _T.QUANTIZING | _T.QUANTIZED: "DequantizeLinear",
}
TRAITS = {name: traits for traits, names in _ROWS.items() for name in names.split()}
#: For ONNX Runtime's operators that hold several values in each byte of a weight, the input that is that weight.
PACKED_WEIGHT_INPUT = {"MatMulNBits": 1, "MatMulBnb4": 1, "GatherBlockQuantized": 0}


@cache
def ops_with(traits: Trait, without: Trait | None = None) -> frozenset[str]:
    """Return the operators that have any of `traits`, and none of `without`."""
    return frozenset(name for name, own in TRAITS.items() if own & traits and not (without and own & without))


#: Layers with weights, whose every output mixes many inputs.
LINEAR_OPS = ops_with(Trait.PRODUCT | Trait.CONVOLUTION | Trait.RECURRENT)
