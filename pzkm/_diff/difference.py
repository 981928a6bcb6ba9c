"""One difference between two models, for people and for scripts."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import Message
from onnx import AttributeProto, SparseTensorProto, TensorProto, TypeProto, helper

from pzkm._core.errors import printable
from pzkm._graph.types import describe, element_name, shape_text

_SIGNS = {"added": "+", "removed": "-"}


@dataclass(frozen=True)
class Difference:
    """One way in which the second model differs from the first. `str` gives a line for people to read."""

    #: "metadata", "inputs", "outputs", "nodes", "weights", "tensors" or "functions"; or a bundle's "members".
    section: str
    #: "added", "removed", "renamed", "rewired" or "changed".
    change: str
    #: The entry, tensor or node: the second model's name for it, if it has one.
    name: str
    #: Which of its properties, such as "type" or "attribute axis"; "" for the whole.
    field: str = ""
    before: Any = None
    after: Any = None
    #: The subgraph or function; "" for the main graph.
    graph: str = ""
    #: For values that differ: how many do, and the largest absolute difference between numbers.
    changed_values: int | None = None
    max_difference: float | None = None
    #: Between two bundles: the model that it is in.
    member: str = ""

    def __str__(self) -> str:
        if self.change in _SIGNS:
            detail = shown(self.after if self.change == "added" else self.before)
        elif self.change == "renamed":
            detail = f"renamed from {shown(self.before)}"
        elif self.changed_values is None or self.before != self.after:
            detail = f"{shown(self.before)} -> {shown(self.after)}"
        else:
            detail = shown(self.after)
        if gap := gap_text(self):
            detail += f", {gap}"
        label = f"rewired {self.field}" if self.change == "rewired" else self.field
        place = f" (in {self.graph})" if self.graph else ""
        return printable(f"{_SIGNS.get(self.change, '~')} {self.name}{place}: {label + ' ' if label else ''}{detail}")

    def as_json(self) -> dict[str, Any]:
        """Return the fields as strict JSON has them: "NaN" and "Infinity" are strings."""

        def strict(item: Any) -> Any:
            if isinstance(item, float) and not math.isfinite(item):
                return "NaN" if math.isnan(item) else "-Infinity" if item < 0 else "Infinity"
            return list(map(strict, item)) if isinstance(item, list) else item

        return {key: strict(item) for key, item in vars(self).items()}


def gap_text(difference: Difference) -> str:
    """Return how far the values are apart, in words; "" if they were not compared."""
    count, largest = difference.changed_values, difference.max_difference
    parts = [] if count is None else [f"{count:,} of its values changed"]
    return ", ".join(parts if largest is None else [*parts, f"largest difference {largest:.6g}"])


def shown(item: object) -> str:
    """Return a plain value as a text of bounded length."""
    text = "none" if item is None else f"[{', '.join(map(str, item))}]" if isinstance(item, list) else str(item)
    return text if len(text) <= 200 else text[:200] + "..."


def plain(item: Any) -> Any:
    """Return a value from a model as a number, a text or a list of those."""
    if isinstance(item, bytes):
        return item.decode("utf-8", "backslashreplace")
    if isinstance(item, float):
        return float(str(np.float32(item)))
    if isinstance(item, str | int) or item is None:
        return item
    if isinstance(item, TensorProto):
        return element_name(item.data_type) + shape_text(item.dims)
    if isinstance(item, SparseTensorProto):
        return f"sparse {element_name(item.values.data_type)}{shape_text(item.dims)}"
    if isinstance(item, TypeProto):
        denotations = filter(None, (item.denotation, *(dim.denotation for dim in item.tensor_type.shape.dim)))
        return " ".join((describe(item), *plain(denotations)))
    if isinstance(item, AttributeProto):
        if item.ref_attr_name:
            return f"@{plain(item.ref_attr_name)}"
        if item.HasField("g") or item.graphs:
            return "graph"
        if item.type:
            return plain(helper.get_attribute_value(item))
    if isinstance(item, Message):
        return " ".join(str(item).split())
    return list(map(plain, item))
