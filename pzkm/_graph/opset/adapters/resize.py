"""Upsample and Resize, and the other operators that sample an image."""

from __future__ import annotations

import math

import numpy as np

from pzkm._graph.index import Value
from pzkm._graph.opset.adapters.shaping import per_axis
from pzkm._graph.opset.adapters.table import down_from, up_to
from pzkm._graph.opset.site import Inexpressible, Site
from pzkm._graph.shapes import numbers

_ROI, _SCALES, _SIZES = 1, 2, 3
_CENTRED = {"round_prefer_floor": math.inf, "round_prefer_ceil": math.inf}
# The largest whole scale at which output i is input i // scale, by transformation and rounding. It is at least 1.
_REPEATS_UP_TO: dict[str, dict[str, float]] = {
    "asymmetric": {"floor": math.inf, "round_prefer_floor": 2},
    "align_corners": {"round_prefer_floor": 2, "round_prefer_ceil": 2},
    "half_pixel": _CENTRED,
    "pytorch_half_pixel": _CENTRED,
    "tf_half_pixel_for_nn": {"floor": math.inf},
}


def _given(site: Site, slot: int) -> Value | None:
    """Before opset 13, an empty tensor stood for an omitted input."""
    return None if site.info(slot).size == 0 else site.input(slot)


def _transformation(site: Site) -> str:
    return str(site.attribute("coordinate_transformation_mode"))


@up_to(9, "Upsample")
def _scales_to_input(site: Site) -> None:
    site.set_inputs(site.input(0), site.constant(site.attribute("scales"), np.float32))
    site.set(scales=None)


@down_from(9, "Upsample")
def _scales_to_attribute(site: Site) -> None:
    site.set(scales=site.array(1).tolist())
    site.set_inputs(site.input(0))


@up_to(10, "Upsample")
def _upsample_to_resize(site: Site) -> None:
    site.graph.set_operator(site.node, "Resize")
    site.conversion.upsamples.add(site.node)


@down_from(10, "Resize")
def _resize_to_upsample(site: Site) -> None:
    if site.array(1).min() < 1:
        raise Inexpressible("shrinks its input, which nothing does before opset 10")
    site.graph.set_operator(site.node, "Upsample")


def _old_rounding(scales: list[float]) -> str | None:
    """Opset 10 leaves the nearest pixel open. Runtimes round down when they enlarge, and up when they shrink."""
    return "floor" if min(scales) >= 1 else "ceil" if max(scales) <= 1 else None


@up_to(11, "Resize")
def _resize_up_to_11(site: Site) -> None:
    data, scales, known = site.input(0), site.input(1), site.known(1)
    rounding = None if known is None else _old_rounding(known.tolist())
    if site.node in site.conversion.upsamples:
        rounding = "floor"
    if site.attribute("mode") == "nearest" and rounding is None:
        one = site.constant(1, np.float32)
        data = site.emit("Resize", data, site.emit("Max", scales, one))
        assert data.producer is not None
        site.conversion.upsamples.add(data.producer)
        scales, rounding = site.emit("Min", scales, one), "ceil"
    site.set(coordinate_transformation_mode="asymmetric", nearest_mode=rounding)
    site.set_inputs(data, site.constant([], np.float32), scales)


@down_from(11, "Resize")
def _resize_down_from_11(site: Site) -> None:
    mode, transformation = site.attribute("mode"), _transformation(site)
    is_repetition = _repeats_pixels(site)
    if not is_repetition and (mode == "cubic" or transformation != "asymmetric"):
        raise Inexpressible(f"is {mode} and {transformation}, but before opset 11 it is asymmetric and never cubic")
    scales = site.constant(_scales_for_sizes(site), np.float32) if _given(site, _SIZES) else site.input(_SCALES)
    if mode == "nearest" and not is_repetition:
        known, rounding = site.contents(scales), site.attribute("nearest_mode")
        if known is None or rounding != _old_rounding(known.tolist()):
            raise Inexpressible(f"has nearest_mode={rounding}, which opset 10 cannot promise for these scales")
    unused = ("coordinate_transformation_mode", "nearest_mode", "cubic_coeff_a", "extrapolation_value")
    site.set(**dict.fromkeys(unused))
    site.set_inputs(site.input(0), scales)


def _scales_for_sizes(site: Site) -> list[float]:
    scales, symbols = list[float](), site.conversion.shapes.symbols
    for old, new in zip(site.dims(0), site.info(_SIZES).items or site.integers(_SIZES), strict=True):
        if old == new != "":
            scales.append(1)
        elif isinstance(old, int) and isinstance(new, int) and old and int(np.float32(new / old) * old) == new:
            scales.append(new / old)
        elif isinstance(old, str) and isinstance(factor := symbols.quotient([new], [old]), int):
            scales.append(factor)
        else:
            raise Inexpressible("has sizes that no fixed scales give, and before opset 11 it takes scales alone")
    return scales


def _whole_scales(site: Site) -> list[float] | None:
    """Return the scales, if they are known to be whole numbers."""
    try:
        scales = _scales_for_sizes(site) if _given(site, _SIZES) else site.array(_SCALES).tolist()
    except Inexpressible:
        return None
    return scales if all(scale >= 1 and scale % 1 == 0 for scale in scales) else None


def _repeats_pixels(site: Site) -> bool:
    """Whether each pixel is repeated a whole number of times, which every opset can say."""
    if site.attribute("mode") != "nearest" or (scales := _whole_scales(site)) is None:
        return False
    limits = _REPEATS_UP_TO.get(_transformation(site))
    return limits is not None and max(scales) <= limits.get(site.attribute("nearest_mode"), 1)


@up_to(13, "Resize")
def _resize_up_to_13(site: Site) -> None:
    if _transformation(site) == "tf_half_pixel_for_nn":
        if not _repeats_pixels(site):
            raise Inexpressible("has coordinate_transformation_mode=tf_half_pixel_for_nn, unknown from opset 13")
        site.set(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    site.set_inputs(site.input(0), *(_given(site, slot) for slot in (_ROI, _SCALES, _SIZES)))


@down_from(13, "Resize")
def _resize_down_from_13(site: Site) -> None:
    empty = site.constant([], np.float32)
    site.set_inputs(site.input(0), site.input(_ROI) or empty, site.input(_SCALES) or empty, site.input(_SIZES))


@down_from(18, "Resize")
def _resize_every_axis(site: Site) -> None:
    roi, scales, sizes = (_given(site, slot) for slot in (_ROI, _SCALES, _SIZES))
    if sizes is None:
        site.set(keep_aspect_ratio_policy=None)
    if site.attribute("mode") == "nearest":
        site.set(antialias=None)
    if not (axes := site.attribute("axes")):
        site.set(axes=None)
        return
    rank = site.rank(0)
    roi = roi and per_axis(site, roi, axes, [0] * rank + [1] * rank)
    scales = scales and per_axis(site, scales, axes, [1] * rank)
    if sizes and (dims := numbers(site.dims(0))):
        sizes = per_axis(site, sizes, axes, list(dims))
    elif sizes:
        places = site.constant([axis % rank for axis in axes])
        sizes = site.emit("ScatterElements", site.emit("Shape", site.input(0)), places, sizes)
    site.set(axes=None)
    site.set_inputs(site.input(0), roi, scales, sizes)


@down_from(19, "Resize")
def _resize_symmetric(site: Site) -> None:
    """half_pixel_symmetric corrects for the rounding of the output's size, so with exact sizes it is half_pixel."""
    if _transformation(site) == "half_pixel_symmetric":
        is_stretched = site.attribute("keep_aspect_ratio_policy") == "stretch"
        if not (is_stretched if _given(site, _SIZES) else _whole_scales(site)):
            raise Inexpressible("has coordinate_transformation_mode=half_pixel_symmetric, unknown before opset 19")
        site.set(coordinate_transformation_mode="half_pixel")


@up_to(20, "GridSample")
def _grid_sample_up(site: Site) -> None:
    site.set(mode=site.attribute("mode").removeprefix("bi"))


@down_from(20, "GridSample")
def _grid_sample_down(site: Site) -> None:
    if (rank := site.rank(0 if site.info(0).dims else 1)) != 4:
        raise Inexpressible(f"has {rank - 2} spatial axes, but before opset 20 it takes 2")
    mode = site.attribute("mode")
    site.set(mode=mode if mode == "nearest" else f"bi{mode}")


@up_to(16, "RoiAlign")
def _roi_align_up(site: Site) -> None:
    site.set(coordinate_transformation_mode="output_half_pixel")


@down_from(16, "RoiAlign")
def _roi_align_down(site: Site) -> None:
    # Shifting the boxes is not enough: the old form also widens each box to at least one pixel.
    if _transformation(site) != "output_half_pixel":
        raise Inexpressible("has coordinate_transformation_mode=half_pixel, unknown before opset 16")
    site.set(coordinate_transformation_mode=None)
