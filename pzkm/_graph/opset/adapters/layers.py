"""Normalization, pooling, Dropout, Gemm, attention and quantization."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from pzkm._core import elements
from pzkm._graph.index import Value
from pzkm._graph.opset.adapters.table import down_from, up_to
from pzkm._graph.opset.site import Inexpressible, Site
from pzkm._graph.shapes import numbers


@down_from(17, "LayerNormalization")
def _layer_normalization(site: Site) -> None:
    """Write it as exporters do, which runtimes fuse again. ONNX's own body loses digits when the mean is large."""
    data, stash = site.cast(site.input(0), _working_type(site)), _stash_type(site)
    mean = _mean(site, data)
    result, deviation = _normalized(site, site.emit("Sub", data, mean))
    if site.input(2):
        result = site.emit("Add", result, site.input(2))
    site.replace(result, site.cast(mean, stash), site.cast(site.emit("Reciprocal", deviation), stash))


@down_from(23, "RMSNormalization")
def _rms_normalization(site: Site) -> None:
    site.replace(_normalized(site, site.cast(site.input(0), _working_type(site)))[0])


def _working_type(site: Site) -> int:
    """Runtimes keep doubles as they are, whatever `stash_type` says."""
    return TensorProto.DOUBLE if site.element(0) == TensorProto.DOUBLE else _stash_type(site)


def _stash_type(site: Site) -> int:
    """ONNX Runtime computes in float32 where the attribute names no float type, such as 0."""
    element = elements.BY_ONNX.get(stash := int(site.attribute("stash_type")))
    return stash if element and element.is_float else TensorProto.FLOAT


def _mean(site: Site, data: Value | None) -> Value:
    axis = site.attribute("axis")
    return site.emit_with_axes("ReduceMean", data, range(axis if axis < 0 else axis - site.rank(0), 0))


def _normalized(site: Site, data: Value | None) -> tuple[Value, Value]:
    """Return `data` over its root mean square and times the scale, and that root."""
    dtype = elements.BY_ONNX[_working_type(site)].dtype()
    square = _mean(site, site.emit("Pow", data, site.constant(2, dtype)))
    root = site.emit("Sqrt", site.emit("Add", square, site.constant(site.attribute("epsilon"), dtype)))
    return site.emit("Mul", site.cast(site.emit("Div", data, root), site.element(1)), site.input(1)), root


@down_from(29, "MeanVarianceNormalization")
def _mean_variance_normalization(site: Site) -> None:
    raise Inexpressible("has an epsilon, which runtimes leave out before opset 29")


def widen_mean_variance_normalization(site: Site) -> None:
    """In these opsets ONNX Runtime runs float16 through ONNX's function body, whose constants are float32."""
    if site.version in (9, 13, 18) and site.info(0).element == TensorProto.FLOAT16:
        result = site.emit(site.op_type, site.cast(site.input(0), TensorProto.FLOAT))
        site.graph.set_attributes(site.added[-1], list(site.node.proto.attribute))
        site.replace(site.emit("Cast", result, to=TensorProto.FLOAT16))


@up_to(21, "GroupNormalization")
def _group_normalization_up(site: Site) -> None:
    """Scale and bias were given for each group, and now are for each channel."""
    channels = site.emit("Shape", site.input(0), start=1, end=2)
    repeats = site.emit("Div", channels, site.constant(site.attribute("num_groups")))
    columns = [site.emit("Expand", site.emit_with_axes("Unsqueeze", site.input(slot), [1]), repeats) for slot in (1, 2)]
    site.set_inputs(site.input(0), *(site.emit("Reshape", column, site.constant([-1])) for column in columns))


@up_to(14, "BatchNormalization")
@down_from(14, "BatchNormalization")
def _batch_normalization(site: Site) -> None:
    if site.node.writes[1:] or site.attribute("training_mode"):
        raise Inexpressible("is in training mode, whose outputs changed in opset 14")


@up_to(12, "Dropout")
def _dropout_up(site: Site) -> None:
    site.set_inputs(site.input(0), site.constant(site.attribute("ratio"), np.float32))
    site.set(ratio=None)


@down_from(12, "Dropout")
def _dropout_down(site: Site) -> None:
    """Older opsets have no training mode, and leave the mask undefined."""
    data, ratio = site.input(0), site.known(1)
    if site.input(2) and site.array(2).any() and (ratio is None or ratio.any()):
        raise Inexpressible("is in training mode, unknown before opset 12")
    if site.output_is_used(1):
        true = site.conversion.doc.tensor("", [True])
        site.replace(data, site.emit("ConstantOfShape", site.emit("Shape", data), value=true))
        return
    site.set(seed=None, ratio=None if ratio is None else float(ratio.item()))
    site.set_inputs(data)


@up_to(10, "Dropout")
@down_from(10, "Dropout")
def _dropout_mask(site: Site) -> None:
    if site.output_is_used(1):
        raise Inexpressible("gives a mask, whose type changed in opset 10")
    site.graph.set_outputs(site.node, site.node.outputs[:1])


@down_from(10, "MaxPool")
@down_from(18, "LpPool")
@down_from(19, "AveragePool")
def _pool_dilations(site: Site) -> None:
    if set(site.attribute("dilations", [])) <= {1}:
        site.set(dilations=None)


@up_to(22, "MaxPool", "AveragePool")
@down_from(22, "MaxPool", "AveragePool")
def _pool_rounding(site: Site) -> None:
    """From opset 22, `ceil_mode` adds no window that starts in the padding. Runtimes never added one."""
    sizes = numbers((site.info(0).dims or ("",) * 3)[2:])
    if not site.attribute("ceil_mode") or site.attribute("auto_pad") != "NOTSET" or sizes is None:
        return
    size, kernel = np.array(sizes), np.array(site.attribute("kernel_shape"))
    stride, dilation = (np.array(site.attribute(name, 1)) for name in ("strides", "dilations"))
    before, after = np.reshape(site.attribute("pads", [0] * 2 * len(sizes)), (2, -1))
    span = size + before + after - (kernel - 1) * dilation - 1
    last = -(-span // stride)
    is_dropped = last * stride >= size + before
    if is_dropped.any() and np.array_equal(last - is_dropped, span // stride):
        site.set(ceil_mode=0)


@down_from(11, "Gemm")
def _gemm_bias(site: Site) -> None:
    if site.input(2) is None:
        site.set_inputs(site.input(0), site.input(1), site.constant([0], site.dtype(0)))


@down_from(29, "Gemm")
def _gemm_of_matrices(site: Site) -> None:
    if (rank := site.rank(0)) != 2:
        raise Inexpressible(f"has an input of rank {rank}, but before opset 29 it takes matrices")
    if site.attribute("beta") == 0:
        site.set_inputs(site.input(0), site.input(1))


@down_from(24, "Attention")
def _attention_mask(site: Site) -> None:
    """From opset 24, a mask that is shorter than the keys is padded."""
    if site.input(3) is None:
        return
    length, keys = site.dims(3)[-1], site.dims(1)[-2]
    past = site.dims(4)[-2] if site.input(4) else 0
    total = keys + past if isinstance(keys, int) and isinstance(past, int) else "" if past else keys
    if length != total or total == "":
        raise Inexpressible("may have a mask that is shorter than its keys, unknown before opset 24")


@down_from(13, "QuantizeLinear", "DequantizeLinear")
def _quantization_per_tensor(site: Site) -> None:
    if site.info(1).size != 1:
        raise Inexpressible("has a scale for each channel, unknown before opset 13")
    site.set(axis=None)


@down_from(19, "Cast", "CastLike", "QuantizeLinear")
def _saturation(site: Site) -> None:
    site.set(saturate=None)  # it concerns only the float8 types, which the older opset refuses


@down_from(24, "Cast", "CastLike")
def _rounding(site: Site) -> None:
    site.set(round_mode=None)  # it concerns only float8e8m0, which the older opset refuses


@down_from(21, "QuantizeLinear")
def _output_type_by_zero_point(site: Site) -> None:
    element = site.attribute("output_dtype")
    if element and element != TensorProto.UINT8 and site.input(2) is None:
        zero = site.conversion.doc.tensor("", np.zeros(1, elements.BY_ONNX[element].dtype()))
        if (dims := numbers(site.info(1).dims)) is not None and len(dims) <= 1:
            point = site.constant(np.zeros(dims), elements.BY_ONNX[element].dtype())
        else:
            point = site.emit("ConstantOfShape", site.emit("Shape", site.input(1)), value=zero)
        site.set_inputs(site.input(0), site.input(1), point)
    site.set(output_dtype=None)


@down_from(23, "QuantizeLinear", "DequantizeLinear")
def _type_of_scale(site: Site) -> None:
    name = "precision" if site.op_type == "QuantizeLinear" else "output_dtype"
    if site.attribute(name) == site.info(1).element:
        site.set(**{name: None})
