"""What the operator schemas of ONNX and ONNX Runtime say, looked up once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import SupportsInt, cast

from onnx import defs

from pzkm._graph.index import Node
from pzkm._graph.runtime_schemas import runtime_names, runtime_schema

#: Domains whose operators ONNX defines.
STANDARD_DOMAINS = frozenset({"", "ai.onnx.ml", "ai.onnx.preview.training"})
#: With ONNX Runtime's. Any other domain is custom, and taken on trust.
KNOWN_DOMAINS = STANDARD_DOMAINS | {"com.microsoft"}


@dataclass(frozen=True)
class Port:
    """An input or output of an operator."""

    name: str
    required: bool
    variadic: bool
    #: Ports with the same non-empty group must have the same type.
    group: str
    allowed: frozenset[str]


@dataclass(frozen=True, eq=False)
class Operator:
    """A schema as plain Python; each access to `schema` crosses into C++ and copies."""

    schema: defs.OpSchema
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    #: `AttributeProto` types by name.
    attributes: dict[str, int]
    required: frozenset[str]
    #: Whether ONNX defines it, rather than ONNX Runtime.
    standard: bool

    def input(self, slot: int) -> Port | None:
        return _port(self.inputs, slot)

    def output(self, slot: int) -> Port | None:
        return _port(self.outputs, slot)


def _port(ports: tuple[Port, ...], slot: int) -> Port | None:
    if slot < len(ports):
        return ports[slot]
    return ports[-1] if ports and ports[-1].variadic else None


@lru_cache(maxsize=4096)
def operator(op_type: str, domain: str, version: int | None) -> Operator | None:
    """Return the operator as of that opset version, or `None` if neither ONNX nor ONNX Runtime has it there."""
    if version is None and domain:
        version = 2**31  # the runtime takes the newest version of a domain that the model does not import
    if version is None or domain not in KNOWN_DOMAINS:
        return None
    version = max(0, min(version, 2**31 - 1))
    standard = defs.has(op_type, version, domain)
    schema = defs.get_schema(op_type, version, domain) if standard else runtime_schema(op_type, domain)
    if schema is None:
        return None
    options = defs.OpSchema.FormalParameterOption

    def port(formal: defs.OpSchema.FormalParameter) -> Port:
        group = formal.type_str if formal.is_homogeneous else ""
        required, variadic = formal.option == options.Single, formal.option == options.Variadic
        return Port(formal.name, required, variadic, group, frozenset(formal.types))

    attributes = schema.attributes
    return Operator(
        schema,
        tuple(map(port, schema.inputs)),
        tuple(map(port, schema.outputs)),
        {name: int(cast(SupportsInt, attribute.type)) for name, attribute in attributes.items()},
        frozenset(name for name, attribute in attributes.items() if attribute.required),
        standard,
    )


def operator_of(node: Node) -> Operator | None:
    domain = node.domain
    return operator(node.proto.op_type, domain, node.scope.opsets.get(domain))


@cache
def operator_names(domain: str) -> tuple[str, ...]:
    """Return the operators that the domain has in any version."""
    standard = {schema.name for schema in defs.get_all_schemas() if schema.domain == domain}
    return tuple(sorted(standard.union(runtime_names(domain))))
