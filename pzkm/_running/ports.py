"""A model's inputs and outputs, as ONNX Runtime describes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from pzkm._core import elements

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, ValueInfoProto

_NUMPY_NAMES = {"float": "float32", "double": "float64"} | {name.replace("_", ""): name for name in elements.BY_NAME}


class Port(NamedTuple):
    name: str
    #: Such as `tensor(float)`; empty if unknown.
    type: str
    #: Empty for a scalar, and also where the rank is unknown.
    shape: Sequence[int | str | None]

    @property
    def element(self) -> str | None:
        """A tensor's element type, by numpy's name."""
        name = self.type.removeprefix("tensor(").removesuffix(")")
        return _NUMPY_NAMES.get(name, name) if self.type.startswith("tensor(") else None


class Ports(NamedTuple):
    required: list[Port]
    #: Inputs that have a default.
    overridable: list[Port]
    outputs: list[Port]

    @classmethod
    def declared_in(cls, model: ModelProto) -> Ports:
        from pzkm._graph.types import schema_name, shape_of  # which imports onnx

        def port(info: ValueInfoProto) -> Port:
            kind = schema_name(info.type) or ("map" if info.type.HasField("map_type") else "")
            return Port(info.name, kind, shape_of(info.type) or ())

        graph, defaults = model.graph, names_with_defaults(model.graph)
        return cls(
            [port(info) for info in graph.input if info.name not in defaults],
            [port(info) for info in graph.input if info.name in defaults and model.ir_version >= 4],
            list(map(port, graph.output)),
        )

    @property
    def inputs(self) -> dict[str, Port]:
        return {port.name: port for port in (*self.required, *self.overridable)}


def names_with_defaults(graph: GraphProto) -> set[str]:
    return {tensor.name for tensor in graph.initializer} | {sparse.values.name for sparse in graph.sparse_initializer}


def is_cache(name: str) -> bool:
    """Whether exporters give this name to a decoder's keys and values."""
    return name.lower().startswith(("past", "present")) or any(part in name.lower() for part in ("_cache", "key_value"))
