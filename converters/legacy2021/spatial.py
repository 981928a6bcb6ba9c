"""Layers that work on images: convolutions, pooling, batch normalisation and resizing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pzkm._core.errors import PzkmError
from pzkm.converters.legacy2021.attempt import Attempt, LayerResult, Misfit
from pzkm.schema.records import DataLayout

Spatial = Callable[[Attempt, LayerResult, bool], LayerResult]


def _on_images(rule: Spatial) -> Callable[[Attempt], LayerResult]:
    """Wrap a rule for NCHW, ONNX's only layout. It is told whether the layer was NHWC."""

    def lower(at: Attempt) -> LayerResult:
        x = at.input(0, "input")
        # As a number the attribute is no help: Arm NN's 0 is NHWC, and PzkM's is NCHW.
        named = str(at.raw("dataLayout")).upper()
        options = {"NCHW": False, "NHWC": True}
        if named == "NHWC" or (named != "NCHW" and x.layout == DataLayout.NHWC):
            options = dict(reversed(options.items()))
        last = at.choose("the layout", options) and len(x.shape) == 4
        x = at.reshape(x, (*x.shape, 1, 1, 1)[: max(4, len(x.shape))])
        if len(x.shape) != 4:
            raise PzkmError(f"its input has {len(x.shape)} axes, not four")
        result = rule(at, at.transpose(x, (0, 3, 1, 2)) if last else x, last)
        return at.transpose(result, (0, 2, 3, 1)) if last else result

    return lower


def _window(at: Attempt, kernel: tuple[int, ...]) -> dict[str, Any]:
    unset = not (at.is_set("strideY") and at.is_set("strideX"))
    usual = at.choose("an unset stride", {"the kernel's size": kernel, "1": (1, 1)}) if unset else kernel
    strides = [at.get("strideY", usual[0]) or usual[0], at.get("strideX", usual[1]) or usual[1]]
    pads = [at.get(key, 0) for key in ("padTop", "padLeft", "padBottom", "padRight")]
    if min(*strides, *kernel) < 1 or min(pads) < 0:
        raise PzkmError("a size, stride or padding is out of range")
    return {"kernel_shape": kernel, "strides": strides, "pads": pads}


def bias(at: Attempt, count: int) -> LayerResult | None:
    value = at.port(2, "biases")
    return value and at.reshape(value, [count])


def _filters(at: Attempt, last: bool, target: str, orders: list[str]) -> tuple[LayerResult, str]:
    """Return the weights with their axes as in `target`. The first of `orders` is for NCHW, the second for NHWC."""
    weights = at.input(1, "weights")
    tagged_last = {DataLayout.NCHW: False, DataLayout.NHWC: True}.get(weights.layout, last)
    options = {order: order for order in (orders[tagged_last], *orders)}
    order = at.choose("the order of the weights' axes", options, always_say=tagged_last != last)
    return at.transpose(weights, [order.index(axis) for axis in target]), order


def _conv(at: Attempt, x: LayerResult, filters: LayerResult, group: int) -> LayerResult:
    if filters.shape[1] * group != x.shape[1] or filters.shape[0] % group:
        raise Misfit(f"its weights {list(at.input(1, 'weights').shape)} do not fit {x.shape[1]} channels")
    dilations = [at.get("dilationY", 1) or 1, at.get("dilationX", 1) or 1]
    window = _window(at, filters.shape[2:])
    return at.op("Conv", x, filters, bias(at, filters.shape[0]), group=group, dilations=dilations, **window)


@_on_images
def convolution(at: Attempt, x: LayerResult, last: bool) -> LayerResult:
    filters, _ = _filters(at, last, "OIHW", ["OIHW", "OHWI"])
    return _conv(at, x, filters, 1)


@_on_images
def depthwise(at: Attempt, x: LayerResult, last: bool) -> LayerResult:
    # Arm NN had [M, I, H, W] until 2021, then [1, H, W, I * M]; ONNX has [I * M, 1, H, W].
    filters, order = _filters(at, last, "IMHW", ["MIHW", "MHWI", "IMHW"])
    channels, multiplier, *kernel = filters.shape
    if channels != x.shape[1] and (multiplier != 1 or order == "MIHW"):
        raise Misfit(f"its weights {list(at.input(1, 'weights').shape)} do not fit {x.shape[1]} channels")
    return _conv(at, x, at.reshape(filters, [channels * multiplier, 1, *kernel]), x.shape[1])


@_on_images
def transposed(at: Attempt, x: LayerResult, last: bool) -> LayerResult:
    filters, _ = _filters(at, last, "IOHW", ["OIHW", "OHWI", "IOHW"])
    if filters.shape[0] != x.shape[1]:
        raise Misfit(f"its weights {list(at.input(1, 'weights').shape)} do not fit {x.shape[1]} channels")
    return at.op("ConvTranspose", x, filters, bias(at, filters.shape[1]), **_window(at, filters.shape[2:]))


@_on_images
def pooling(at: Attempt, x: LayerResult, last: bool) -> LayerResult:
    kind = at.get("poolType", "Max", say=True)
    kernel = (
        at.get("poolHeight", x.shape[2], say=True) or x.shape[2],
        at.get("poolWidth", x.shape[3], say=True) or x.shape[3],
    )
    window = _window(at, kernel)
    rounding = at.get("outputShapeRounding", "") or at.choose("the rounding", {"Floor": "Floor", "Ceiling": "Ceiling"})
    window["ceil_mode"] = int(rounding == "Ceiling")
    if kind == "Max":
        return at.op("MaxPool", x, **window)
    window["count_include_pad"] = int(at.get("paddingMethod", "Exclude", say=any(window["pads"])) == "IgnoreValue")
    if kind == "Average":
        return at.op("AveragePool", x, **window)
    if kind != "L2":
        raise PzkmError(f"its poolType {kind} is not known")
    return at.op("Sqrt", at.op("AveragePool", at.op("Mul", x, x), **window))


@_on_images
def batch_normalization(at: Attempt, x: LayerResult, last: bool) -> LayerResult:
    mean, variance, beta, gamma = (
        at.reshape(at.input(position, name), [x.shape[1]])
        for position, name in enumerate(("mean", "variance", "beta", "gamma"), start=1)
    )
    return at.op("BatchNormalization", x, gamma, beta, mean, variance, epsilon=float(at.get("eps", 1e-4, say=True)))


def _resize(at: Attempt, x: LayerResult, last: bool, method: str) -> LayerResult:
    stated = (*(at.stated or ()), 1, 1, 1, 1)[2 - last :]
    sizes = at.integers([*x.shape[:2], at.get("targetHeight", stated[0]), at.get("targetWidth", stated[1])])
    if method not in ("Bilinear", "NearestNeighbor"):
        raise PzkmError(f"its method {method} is not known")
    mode = {"mode": "linear"} if method == "Bilinear" else {"mode": "nearest", "nearest_mode": "floor"}
    return at.op("Resize", x, None, None, sizes, coordinate_transformation_mode="asymmetric", **mode)


resize = _on_images(lambda at, x, last: _resize(at, x, last, at.get("method", "NearestNeighbor", say=True)))
resize_bilinear = _on_images(lambda at, x, last: _resize(at, x, last, "Bilinear"))
