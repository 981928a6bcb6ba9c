"""Operators whose axes moved from an attribute to an input, became negative, or changed their meaning."""

from __future__ import annotations

from pzkm._graph.opset.adapters.table import down_from, up_to
from pzkm._graph.opset.site import Inexpressible, Site

_REDUCTIONS = tuple(
    f"Reduce{name}" for name in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
)
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
# What a reduction over no axes still does to each element.
_WITHOUT_AXES = {"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}


@up_to(13, "ReduceSum", "Squeeze", "Unsqueeze")
@up_to(18, *_REDUCTIONS)
def _axes_to_input(site: Site) -> None:
    axes = site.attribute("axes")
    site.set(axes=None)
    if axes or site.op_type == "Unsqueeze":
        site.set_inputs(site.input(0), site.constant(axes))


@down_from(13, "Squeeze", "Unsqueeze")
def _axes_to_attribute(site: Site) -> None:
    axes = sorted(site.integers(1)) if site.input(1) else []
    if not axes and site.op_type == "Unsqueeze":
        site.replace(site.input(0))
        return
    site.set(axes=axes or None)
    site.set_inputs(site.input(0))


@down_from(13, "ReduceSum")
@down_from(18, *_REDUCTIONS)
def _reduction_down(site: Site) -> None:
    data, axes = site.input(0), site.integers(1) if site.input(1) else []
    if axes or not site.attribute("noop_with_empty_axes"):
        site.set(axes=axes or None, noop_with_empty_axes=None)
        site.set_inputs(data)
    elif site.op_type == "ReduceSumSquare":
        site.replace(site.emit("Mul", data, data))
    else:
        site.replace(site.emit(_WITHOUT_AXES.get(site.op_type, "Identity"), data))


@down_from(11, "ReduceSum", "Squeeze", "Unsqueeze", *_REDUCTIONS)
def _positive_axes(site: Site) -> None:
    axes = site.attribute("axes", [])
    if min(axes, default=0) < 0:
        rank = site.rank(0) + (len(axes) if site.op_type == "Unsqueeze" else 0)
        site.set(axes=sorted(axis % rank for axis in axes))


@down_from(11, "ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Split", *_SOFTMAXES)
def positive_axis(site: Site) -> None:
    if (axis := site.attribute("axis", 0)) < 0:
        site.set(axis=axis + site.rank(0))


@down_from(11, "Scan")
def _scan_axes(site: Site) -> None:
    if min([*site.attribute("scan_input_axes", []), *site.attribute("scan_output_axes", [])], default=0) < 0:
        raise Inexpressible("has a negative scan axis, unknown before opset 11")


@down_from(9, "Scan")
@up_to(9, "Scan")
def _scan_batch(site: Site) -> None:
    raise Inexpressible("has a batch axis in opset 8 and none in opset 9")


def _works_on_one_axis(site: Site, axis: int) -> bool:
    """Before opset 13 a softmax runs over `axis` and all later axes together; from 13, over `axis` alone."""
    dims = site.info(0).dims
    return axis == -1 or (dims is not None and all(size == 1 for size in dims[axis:][1:]))


@up_to(13, *_SOFTMAXES)
def _softmax_up(site: Site) -> None:
    data, axis = site.input(0), site.attribute("axis")
    if _works_on_one_axis(site, axis):
        site.set(axis=axis)
        return
    rows = site.emit(site.op_type, site.emit("Flatten", data, axis=axis), axis=-1)
    site.replace(site.emit("Reshape", rows, site.emit("Shape", data)))


@down_from(13, *_SOFTMAXES)
def _softmax_down(site: Site) -> None:
    axis = site.attribute("axis")
    if _works_on_one_axis(site, axis):
        site.set(axis=axis)
        return
    order = list(range(site.rank(0)))
    order[axis], order[-1] = order[-1], order[axis]
    last = site.emit(site.op_type, site.emit("Transpose", site.input(0), perm=order), axis=-1)
    site.replace(site.emit("Transpose", last, perm=order))


@up_to(20, "DFT")
def _dft_up(site: Site) -> None:
    site.set_inputs(site.input(0), site.input(1), site.constant(site.attribute("axis")))
    site.set(axis=None)


@down_from(20, "DFT")
def _dft_down(site: Site) -> None:
    axis = site.integers(2)[0] if site.input(2) else -2
    site.set(axis=axis % site.rank(0) if site.info(0).dims else axis)
    site.set_inputs(site.input(0), site.input(1))


@up_to(10, "TopK")
def _top_k_up(site: Site) -> None:
    site.set_inputs(site.input(0), site.constant([site.attribute("k")]))
    site.set(k=None)


@down_from(10, "TopK")
def _top_k_down(site: Site) -> None:
    site.set(k=site.integers(1)[0])
    site.set_inputs(site.input(0))


@down_from(11, "TopK")
def _top_k_order(site: Site) -> None:
    site.set(sorted=None)  # sorted is one of the orders that sorted=0 allows
    if site.attribute("axis") < -1:
        positive_axis(site)
