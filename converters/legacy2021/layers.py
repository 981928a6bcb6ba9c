"""The rule for each layer type, and those rules that do not work on images."""

from __future__ import annotations

import math
from collections.abc import Callable

from pzkm._core.errors import PzkmError
from pzkm.converters.legacy2021 import spatial
from pzkm.converters.legacy2021.attempt import Attempt, LayerResult, Misfit, unpadded
from pzkm.schema.records import DataLayout

Rule = Callable[[Attempt], LayerResult]

_PLAIN_ACTIVATIONS = {
    "Sigmoid": "Sigmoid",
    "ReLu": "Relu",
    "SoftReLu": "Softplus",
    **{name: name for name in ("Abs", "Sqrt", "HardSwish", "Gelu")},
}


def _scaled(at: Attempt, x: LayerResult, key: str) -> LayerResult:
    factor = at.get(key, 1.0, say=True)
    return x if factor == 1 else at.op("Mul", x, at.constant(factor, x))


def _activation(at: Attempt) -> LayerResult:
    x = at.input()
    match function := at.get("activationFunction", "Sigmoid", say=True):
        case "TanH":
            return _scaled(at, at.op("Tanh", _scaled(at, x, "b")), "a")
        case "Linear":
            return at.op("Add", _scaled(at, x, "a"), at.constant(at.get("b", 0.0), x))
        case "BoundedReLu":
            return at.op("Clip", x, at.constant(at.get("b", 0.0), x), at.constant(at.get("a", 6.0, say=True), x))
        case "LeakyReLu":
            return at.op("LeakyRelu", x, alpha=float(at.get("a", 0.01, say=True)))
        case "Elu":
            return at.op("Elu", x, alpha=float(at.get("a", 1.0, say=True)))
        case "Square":
            return at.op("Mul", x, x)
    if function not in _PLAIN_ACTIVATIONS:
        raise PzkmError(f"its activationFunction {function} is not known")
    return at.op(_PLAIN_ACTIVATIONS[function], x)


def _operand(at: Attempt, value: LayerResult, other: LayerResult) -> LayerResult:
    """Padding turns a vector of C values into [C, 1, 1, 1], which would be spread over the batch."""
    if len(unpadded(value.shape)) != 1 or value.shape[0] not in other.shape[1:]:
        return value
    size, rank = value.shape[0], len(other.shape)
    places = {
        "the channels": rank - 1 if other.layout == DataLayout.NHWC else 1,
        "the last axis": rank - 1,
        "the batch": 0,
    }
    axis = at.choose(f"the axis of its vector of {size}", places, always_say=True)
    return at.reshape(value, [size if index == axis else 1 for index in range(rank)])


def _binary(op_type: str) -> Rule:
    def lower(at: Attempt) -> LayerResult:
        a, b = at.input(0, "A"), at.input(1, "B")
        if math.prod(a.shape) > math.prod(b.shape):
            return at.op(op_type, a, _operand(at, b, a))
        return at.op(op_type, _operand(at, a, b) if a.shape and b.shape else a, b)

    return lower


def _fully_connected(at: Attempt) -> LayerResult:
    x, stored = at.input(0, "input"), at.input(1, "weights")
    rows = (*stored.shape, 1)[0]
    weights = at.reshape(stored, [rows, math.prod(stored.shape) // max(rows, 1)])
    if at.is_set("transposeWeightsMatrix") or len(set(weights.shape)) == 1:
        transposed = at.get("transposeWeightsMatrix", False, say=True)
    else:
        transposed = at.choose("transposeWeightsMatrix", {"false": False, "true": True})
    depth, width = weights.shape[::-1] if transposed else weights.shape
    flat = at.reshape(x, [math.prod(x.shape) // depth, depth])
    return at.as_stated(at.op("Gemm", flat, weights, spatial.bias(at, width), transB=int(transposed)))


def _softmax(at: Attempt) -> LayerResult:
    x, beta = at.input(), at.get("beta", 1.0)
    axis = max(len(unpadded(x.shape)) - 1, 0)
    return at.op("Softmax", x if beta == 1 else at.op("Mul", x, at.constant(beta, x)), axis=axis)


def _concat(at: Attempt) -> LayerResult:
    axes = {str(axis): axis for axis in range(max(len(at.input().shape), 1))}
    axis = at.get("concatAxis", 0) if at.is_set("concatAxis") else at.choose("concatAxis", axes, always_say=True)
    return at.op("Concat", *at.inputs, axis=axis)


def _reshape(at: Attempt) -> LayerResult:
    x, target = at.input(), at.get("targetShape", list[int]())
    if at.stated is None and not target:
        raise PzkmError("neither targetShape nor its output gives a shape")
    return at.op("Reshape", x, at.integers(target)) if at.stated is None else at.as_stated(x)


def _permute(at: Attempt) -> LayerResult:
    x, mapping = at.input(), at.get("dimMappings", list[int]())
    if not mapping or sorted(mapping) != list(range(len(mapping))):
        raise PzkmError(f"its dimMappings {mapping[:8]} are no permutation")
    mapping += range(len(mapping), len(x.shape))
    # Arm NN says where each axis goes; ONNX says where each comes from.
    inverse = [mapping.index(axis) for axis in range(len(mapping))]
    return at.transpose(x, at.choose("dimMappings", {"destinations": inverse, "a list of sources": mapping}))


def _pad(at: Attempt) -> LayerResult:
    x, pairs = at.input(), at.get("padList", list[int]())
    if len(pairs) % 2 or len(pairs) > 2 * len(x.shape):
        raise Misfit(f"its padList has {len(pairs)} numbers, not two for each axis")
    pairs += [0] * (2 * len(x.shape) - len(pairs))
    return at.op("Pad", x, at.integers(pairs[::2] + pairs[1::2]), at.constant(at.get("padValue", 0.0), x))


def _mean(at: Attempt) -> LayerResult:
    x, axes = at.input(), at.get("axis", list[int]())
    if not axes and at.stated and len(at.stated) == len(x.shape) and math.prod(at.stated) > 1:
        axes = [axis for axis, size in enumerate(at.stated) if size != x.shape[axis]]
        at.assumptions.append(f"axis is not set; assuming {axes}, from the stated shapes")
    keep = int(at.get("keepDims", False))
    return at.as_stated(at.op("ReduceMean", x, at.integers(axes) if axes else None, keepdims=keep))


RULES: dict[str, Rule] = {
    "ActivationLayer": _activation,
    "AdditionLayer": _binary("Add"),
    "BatchNormalizationLayer": spatial.batch_normalization,
    "ConcatLayer": _concat,
    "ConstantLayer": Attempt.input,
    "Convolution2dLayer": spatial.convolution,
    "DepthwiseConvolution2dLayer": spatial.depthwise,
    "DivisionLayer": _binary("Div"),
    "EqualLayer": _binary("Equal"),
    "FloorLayer": lambda at: at.op("Floor", at.input()),
    "FullyConnectedLayer": _fully_connected,
    "GreaterLayer": _binary("Greater"),
    "InputLayer": Attempt.input,
    "MaximumLayer": _binary("Max"),
    "MeanLayer": _mean,
    "MergerLayer": _concat,
    "MinimumLayer": _binary("Min"),
    "MultiplicationLayer": _binary("Mul"),
    "OutputLayer": Attempt.input,
    "PadLayer": _pad,
    "PermuteLayer": _permute,
    "Pooling2dLayer": spatial.pooling,
    "PreluLayer": _binary("PRelu"),
    "ReshapeLayer": _reshape,
    "ResizeBilinearLayer": spatial.resize_bilinear,
    "ResizeLayer": spatial.resize,
    "RsqrtLayer": lambda at: at.op("Reciprocal", at.op("Sqrt", at.input())),
    "SoftmaxLayer": _softmax,
    "SubtractionLayer": _binary("Sub"),
    "TransposeConvolution2dLayer": spatial.transposed,
}
