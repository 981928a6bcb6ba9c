"""ONNX's early experimental operators. Its schemas have dropped them, but ONNX Runtime runs them up to opset 9."""

from __future__ import annotations

import numpy as np

from pzkm._graph.index import Value
from pzkm._graph.opset.adapters.table import up_to
from pzkm._graph.opset.site import Inexpressible, Site


def _number(site: Site, name: str, default: float = 1.0) -> Value:
    return site.constant(site.attribute(name, default), site.dtype(0))


@up_to(10, "Scale", "ImageScaler")
def _scale(site: Site) -> None:
    result = site.emit("Mul", site.input(0), _number(site, "scale"))
    if bias := site.attribute("bias"):
        result = site.emit("Add", result, site.constant(np.reshape(bias, (-1, 1, 1)), site.dtype(0)))
    site.replace(result)


@up_to(10, "Affine")
def _affine(site: Site) -> None:
    site.replace(site.emit("Add", site.emit("Mul", site.input(0), _number(site, "alpha")), _number(site, "beta", 0.0)))


@up_to(10, "ScaledTanh", "ParametricSoftplus")
def _scaled_activation(site: Site) -> None:
    activation = "Tanh" if site.op_type == "ScaledTanh" else "Softplus"
    inner = site.emit(activation, site.emit("Mul", site.input(0), _number(site, "beta")))
    site.replace(site.emit("Mul", inner, _number(site, "alpha")))


@up_to(10, "DynamicSlice")
def _dynamic_slice(site: Site) -> None:
    site.graph.set_operator(site.node, "Slice")


@up_to(10, "Crop")
def _crop(site: Site) -> None:
    """`scale` is the height and width to keep. Without it, all four borders are cut off."""
    if len(border := site.attribute("border", [])) != 4:
        raise Inexpressible("needs a border of four numbers")
    left, top, right, bottom = border
    if size := site.attribute("scale"):
        ends = [start + length for start, length in zip((top, left), size, strict=False)]
    else:
        ends = [-cut or np.iinfo(np.int64).max for cut in (bottom, right)]
    site.replace(site.emit("Slice", site.input(0), starts=[top, left], ends=ends, axes=[2, 3]))


@up_to(10, "GRUUnit", "GivenTensorFill")
def _without_successor(site: Site) -> None:
    raise Inexpressible("does not exist from opset 10")


@up_to(9, "MeanVarianceNormalization")
def _mean_variance_normalization(site: Site) -> None:
    axes = [0, 1, 2, 3] if site.attribute("across_channels") else [0, 2, 3]
    if site.attribute("normalize_variance", 1):
        site.set(axes=axes, across_channels=None, normalize_variance=None)
    else:
        site.replace(site.emit("Sub", site.input(0), site.emit_with_axes("ReduceMean", site.input(0), axes)))
