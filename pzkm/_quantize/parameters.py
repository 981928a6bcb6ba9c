"""The scale and zero point of a tensor: real = scale * (quantized - zero point)."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, option, quoted
from pzkm._graph.annotations import parameters_of
from pzkm._graph.document import Document
from pzkm._graph.index import Value


class Parameters(NamedTuple):
    """Two scalars, or with an axis two vectors of one length. The zero point has the quantized type."""

    scale: Array
    zero_point: Array
    axis: int | None = None

    @classmethod
    def of_range(cls, low: float, high: float, symmetric: bool = False) -> Parameters:
        """Return the parameters that span a range, widened so that padding with zero stays exact.

        They are for uint8, or if `symmetric` for int8 with a zero point of 0.
        """
        low, high = min(low, 0.0), max(high, 0.0)
        scale = max(-low, high) / 127 if symmetric else (high - low) / 255
        if scale < np.finfo(np.float32).tiny:
            scale = 1.0
        elif not low and not symmetric and float(np.float32(scale)) > scale:
            scale = float(np.nextafter(np.float32(scale), np.float32(0)))  # or a Clip to `high` could not be dropped
        zero_point = np.array(0, np.int8) if symmetric else np.array(round(-low / scale), np.uint8)
        return cls(np.array(scale, np.float32), zero_point)

    def require_symmetric(self, value: Value) -> None:
        if self.zero_point.dtype != np.int8 or self.zero_point.any():
            raise _unusable(value, f"are not int8 with a zero point of 0, which {option('symmetric', True)} needs")

    def arrays(self) -> dict[str, Array]:
        axis = {} if self.axis is None else {"axis": np.array(self.axis, np.int64)}
        return {"scale": self.scale, "zero_point": self.zero_point, **axis}


def _unusable(value: Value, cause: str) -> PzkmError:
    return PzkmError(
        f"the quantization parameters of {quoted(value.name)} {cause}; "
        "change them with set_quantization, or drop them with remove_quantization"
    )


def given_parameters(doc: Document, value: Value) -> Parameters | None:
    """Return the parameters that the model carries for a tensor, or raise if they cannot be used as they are."""
    tensors = parameters_of(value)
    if "scale" not in tensors:
        return None

    unusable = partial(_unusable, value)
    arrays = {}
    for key, parameter in tensors.items():
        if parameter.constant is None:
            raise unusable("are not constants")
        arrays[key] = doc.array(parameter.constant).reshape(-1)
    zero_point = arrays.get("zero_point", np.zeros(1, np.uint8))
    if zero_point.dtype not in (np.int8, np.uint8):
        raise unusable(f"are for {zero_point.dtype}, but only int8 and uint8 are written")
    if arrays["scale"].dtype == object or not arrays["scale"].size:
        raise unusable("have no number for a scale")
    scale = arrays["scale"].astype(np.float32)
    if not (np.isfinite(scale) & (scale > 0)).all():
        raise unusable("have a scale that is not above 0 and finite")
    if zero_point.size not in (1, scale.size):
        raise unusable(f"have {scale.size} scales, but {zero_point.size} zero points")
    if scale.size == 1:
        return Parameters(scale.reshape(()), zero_point.reshape(()))
    axis = arrays.get("axis", np.empty(0))
    if axis.size != 1 or axis.dtype.kind not in "iu":
        raise unusable("have a scale for each channel, but no axis")
    parameters = Parameters(scale, np.resize(zero_point, scale.shape), axis.item())
    if value.constant is None:
        return parameters
    dims = value.constant.dims
    if not -len(dims) <= axis.item() < len(dims) or dims[axis.item()] != scale.size:
        raise unusable(f"have {scale.size} scales, which do not fit axis {axis.item()}")
    return parameters._replace(axis=axis.item() % len(dims))
