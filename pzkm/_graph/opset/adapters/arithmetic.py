"""Elementwise operators, which mostly changed in the types that they take."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from pzkm._core import elements
from pzkm._graph.opset.adapters.table import down_from, up_to
from pzkm._graph.opset.site import Inexpressible, Site

_SHORT_INTEGERS = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
# HammingWindow's coefficients before they were attributes.
_OLD_HAMMING = {"alpha": 25 / 46, "beta": 21 / 46}


def _is_integer(site: Site, slot: int = 0) -> bool:
    return bool(site.info(slot).element) and site.dtype(slot).kind in "iu"


def _in_int32(site: Site) -> None:
    """Casting back wraps round, as the short type's own arithmetic does."""
    inputs = [site.cast(value, TensorProto.INT32) for value in site.node.inputs]
    site.replace(site.emit("Cast", site.emit(site.op_type, *inputs), to=site.element(0)))


@down_from(14, "Add", "Sub", "Mul", "Div")
def _short_arithmetic(site: Site) -> None:
    if site.info(0).element in _SHORT_INTEGERS:
        _in_int32(site)


@down_from(14, "Relu")
def _integer_relu(site: Site) -> None:
    if site.info(0).element in _SHORT_INTEGERS:
        _in_int32(site)
    elif _is_integer(site):
        site.replace(site.emit("Max", site.input(0), site.constant(0, site.dtype(0))))


@down_from(12, "Max", "Min")
def _integer_extreme(site: Site) -> None:
    if site.info(0).element in _SHORT_INTEGERS:
        _in_int32(site)
    elif site.info(0).element in (TensorProto.INT32, TensorProto.INT64):
        result, *others = site.node.inputs
        for other in others:
            wins = site.emit("Greater" if site.op_type == "Max" else "Less", other, result)
            result = site.emit("Where", wins, other, result)
        site.replace(result)


def _clip_by_extremes(site: Site) -> None:
    result = site.input(0)
    for op_type, bound in (("Max", site.input(1)), ("Min", site.input(2))):
        result = site.emit(op_type, result, bound) if bound else result
    site.replace(result)


@down_from(12, "Clip")
def _integer_clip(site: Site) -> None:
    if _is_integer(site):
        _clip_by_extremes(site)


@down_from(11, "Clip")
def _bounds_to_attributes(site: Site) -> None:
    bounds = {name: site.known(slot) for name, slot in (("min", 1), ("max", 2)) if site.input(slot)}
    known = {name: float(bound.item()) for name, bound in bounds.items() if bound is not None}
    is_crossed = known.get("min", -math.inf) > known.get("max", math.inf)
    if len(known) < len(bounds) or is_crossed or site.element(0) == TensorProto.DOUBLE:  # attributes are float32
        _clip_by_extremes(site)
        return
    site.set(**known)
    site.set_inputs(site.input(0))


@up_to(11, "Clip")
def _bounds_to_inputs(site: Site) -> None:
    given, most = {entry.name for entry in site.node.proto.attribute}, float(np.finfo(site.dtype(0)).max)
    bounds = [
        site.constant(min(max(site.attribute(name), -most), most), site.dtype(0)) if name in given else None
        for name in ("min", "max")
    ]
    site.set(min=None, max=None)
    site.set_inputs(site.input(0), *bounds)


@down_from(12, "Pow")
def _power_in_one_type(site: Site) -> None:
    base, exponent = site.node.inputs
    if site.element(0) != site.element(1) and not _is_integer(site):
        # A large odd exponent would be rounded to an even one in float16, and change the sign.
        working = TensorProto.FLOAT if site.element(0) == TensorProto.FLOAT16 else site.element(0)
        power = site.emit("Pow", site.cast(base, working), site.cast(exponent, working))
        site.replace(site.cast(power, site.element(0)))


@down_from(8, "Max", "Min", "Sum", "Mean")
def _without_broadcasting(site: Site) -> None:
    shapes = {site.dims(slot) for slot in range(len(site.node.inputs))}
    if len(shapes) > 1:
        raise Inexpressible("may broadcast its inputs, which it cannot before opset 8")


@down_from(28, "Mod")
def _float_modulo(site: Site) -> None:
    if not site.attribute("fmod") and elements.BY_ONNX[site.element(0)].is_float:
        raise Inexpressible("has fmod=0 on floats, unknown before opset 28")


@down_from(28, "BitShift")
def _long_shift(site: Site) -> None:
    """From opset 28, a shift by the type's width or more gives 0. Before, it was left to the processor."""
    bits, amounts = elements.BY_ONNX[site.element(0)].bits, site.known(1)
    if site.dtype(0).kind == "u" and (amounts is None or (amounts >= bits).any()):
        is_short = site.emit("Less", site.input(1), site.constant(bits, site.dtype(0)))
        factor = site.emit("Cast", is_short, to=site.element(0))
        site.set_inputs(*(site.emit("Mul", value, factor) for value in site.node.inputs))


@up_to(29, "HammingWindow")
def _hamming_up(site: Site) -> None:
    site.set(**_OLD_HAMMING)


@down_from(29, "HammingWindow")
def _hamming_down(site: Site) -> None:
    if not all(math.isclose(site.attribute(name), old, rel_tol=1e-6) for name, old in _OLD_HAMMING.items()):
        raise Inexpressible("has other coefficients than it had before opset 29")
    site.set(alpha=None, beta=None)


@down_from(27, "Range")
def _range_of_halves(site: Site) -> None:
    if site.info(0).element in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
        bounds = [site.cast(value, site.attribute("stash_type")) for value in site.node.inputs]
        site.replace(site.cast(site.emit("Range", *bounds), site.element(0)))
    else:
        site.set(stash_type=None)


@down_from(28, "Celu")
def _celu_of_halves(site: Site) -> None:
    """ONNX's body would round after each of its steps."""
    if site.info(0).element in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
        result = site.emit("Celu", site.cast(site.input(0), TensorProto.FLOAT), alpha=site.attribute("alpha"))
        site.replace(site.cast(result, site.element(0)))
