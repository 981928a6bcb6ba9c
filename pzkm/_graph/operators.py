"""What the operator schemas of ONNX and ONNX Runtime say, looked up once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import SupportsInt, cast

from onnx import AttributeProto, defs

from pzkm._core.errors import quoted, suggest
from pzkm._graph.finding import Cause
from pzkm._graph.index import Node
from pzkm._graph.runtime_schemas import runtime_names, runtime_schema

#: Domains whose operators ONNX defines.
STANDARD_DOMAINS = frozenset({"", "ai.onnx.ml", "ai.onnx.preview.training"})
#: With ONNX Runtime's. Any other domain is custom, and taken on trust.
KNOWN_DOMAINS = STANDARD_DOMAINS | {"com.microsoft"}


@dataclass(frozen=True)
class FormalParameter:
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
    inputs: tuple[FormalParameter, ...]
    outputs: tuple[FormalParameter, ...]
    #: `AttributeProto` types by name.
    attributes: dict[str, int]
    required: frozenset[str]
    #: Whether ONNX defines it, rather than ONNX Runtime.
    standard: bool
    #: How many inputs and outputs a node needs at least.
    least_ports: tuple[int, int]

    @property
    def takes_seed(self) -> bool:
        """Whether it can draw random numbers. Each operator that can has a `seed`, and so does one hash."""
        return "seed" in self.attributes and self.schema.name != "MurmurHash3"

    def input(self, slot: int) -> FormalParameter | None:
        return _port(self.inputs, slot)

    def output(self, slot: int) -> FormalParameter | None:
        return _port(self.outputs, slot)

    def violations(
        self, inputs: Sequence[object], outputs: Sequence[object], attributes: Iterable[AttributeProto]
    ) -> list[Cause]:
        """Return how a node departs from the schema. A port that is false is omitted."""
        return [
            *_port_violations("input", inputs, self.inputs, self.least_ports[0]),
            *_port_violations("output", outputs, self.outputs, self.least_ports[1]),
            *self._attribute_violations(attributes),
        ]

    def _attribute_violations(self, attributes: Iterable[AttributeProto]) -> Iterator[Cause]:
        seen: set[str] = set()
        for attribute in attributes:
            name = attribute.name
            wanted = self.attributes.get(name)
            if name in seen:
                yield Cause("schema", f"twice {name}", f"has attribute {quoted(name)} twice")
            elif wanted is None:
                # By ONNX's rules, names with two leading underscores are for internal use and not checked.
                if not name.startswith("__"):
                    hint = suggest(name, self.attributes)
                    yield Cause("attribute", name, f"has attribute {quoted(name)}, which its schema lacks{hint}")
            elif attribute.type != wanted:
                kinds = [AttributeProto.AttributeType.Name(kind).lower() for kind in (attribute.type, wanted)]
                yield Cause(
                    "schema", f"type {name}", f"has attribute {quoted(name)} of type {kinds[0]}, not {kinds[1]}"
                )
            seen.add(name)
        for name in sorted(self.required - seen):
            yield Cause("schema", f"lacks {name}", f"lacks its required attribute {quoted(name)}")


def _port_violations(
    side: str, given: Sequence[object], ports: tuple[FormalParameter, ...], least: int
) -> Iterator[Cause]:
    if given and _port(ports, len(given) - 1) is None:
        yield Cause("schema", f"{side}s", f"has {len(given)} {side}s, but the operator has at most {len(ports)}")
    for slot, port in enumerate(ports):
        if (port.required and not (slot < len(given) and given[slot])) or (port.variadic and len(given) < least):
            yield Cause("schema", f"{side} {slot}", f"lacks its {side} {slot} ({port.name})")


def _port(ports: tuple[FormalParameter, ...], slot: int) -> FormalParameter | None:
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

    def port(formal: defs.OpSchema.FormalParameter) -> FormalParameter:
        group = formal.type_str if formal.is_homogeneous else ""
        required, variadic = formal.option == options.Single, formal.option == options.Variadic
        return FormalParameter(formal.name, required, variadic, group, frozenset(formal.types))

    attributes = schema.attributes
    return Operator(
        schema,
        tuple(map(port, schema.inputs)),
        tuple(map(port, schema.outputs)),
        {name: int(cast(SupportsInt, attribute.type)) for name, attribute in attributes.items()},
        frozenset(name for name, attribute in attributes.items() if attribute.required),
        standard,
        (schema.min_input, schema.min_output),
    )


def operator_of(node: Node) -> Operator | None:
    domain = node.domain
    return operator(node.proto.op_type, domain, node.scope.opsets.get(domain))


@cache
def operator_names(domain: str) -> tuple[str, ...]:
    """Return the operators that the domain has in any version."""
    standard = {schema.name for schema in defs.get_all_schemas() if schema.domain == domain}
    return tuple(sorted(standard.union(runtime_names(domain))))
