"""How many parameters the weights of ONNX Runtime's packed operators stand for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pzkm._core.traits import PACKED_WEIGHT_INPUT, TRAITS, Trait

T = TypeVar("T")

PACKED_DOMAIN = "com.microsoft"


def unpacked_counts(
    op_type: str, inputs: Sequence[T], attributes: Mapping[str, Any], count_bytes: Callable[[T], int | None]
) -> dict[T, int]:
    """Return the parameters in those inputs whose elements are not one each.

    A weight's bytes hold several values, and the scales and zero points in the third to fifth inputs are no
    parameters. `count_bytes` gives the elements of a uint8 constant, and `None` for any other input.
    """
    counts = dict.fromkeys(inputs[2:5], 0)
    for weight in inputs[PACKED_WEIGHT_INPUT[op_type] :][:1]:
        if Trait.PRODUCT in TRAITS[op_type]:
            counts[weight] = attributes.get("K", 0) * attributes.get("N", 0)
        elif (size := count_bytes(weight)) is not None:
            counts[weight] = size * 8 // (attributes.get("bits") or 4)
    return counts
