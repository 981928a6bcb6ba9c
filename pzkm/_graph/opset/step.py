"""Moving one node to the next opset: by its adapter, by what the two schemas say, or by ONNX's function body."""

from __future__ import annotations

from functools import cache

from onnx import AttributeProto

from pzkm._core.errors import printable, quoted
from pzkm._graph.operators import FormalParameter, Operator, operator
from pzkm._graph.opset.adapters import DOWN, UP
from pzkm._graph.opset.bodies import expand
from pzkm._graph.opset.site import Inexpressible, Site
from pzkm._graph.types import describe, schema_name

#: Every change of an operator's meaning up to this opset has an adapter. In a later one, a new text may hide one.
NEWEST_REVIEWED = 29


def _standard(op_type: str, version: int) -> Operator | None:
    """ONNX Runtime has a few operators of its own in ONNX's domain, whose schemas tell of no opset."""
    found = operator(op_type, "", version)
    return found if found is not None and found.standard else None


@cache
def changes(op_type: str, version: int, following: int) -> bool:
    """Whether an operator of opset `version` is defined otherwise, or not at all, in opset `following`."""
    old, new = _standard(op_type, version), _standard(op_type, following)
    if old is None:  # an experimental operator, which only its adapter knows to end
        return version < following and (op_type, following) in UP and operator(op_type, "", version) is not None
    return new is None or new.schema.since_version != old.schema.since_version


def adapt(site: Site, following: int) -> None:
    """Make the node right for opset `following`, or replace it, or raise `Inexpressible`."""
    is_down = following < site.version
    adapter = (DOWN if is_down else UP).get((site.op_type, max(site.version, following)))
    try:
        if adapter is not None:
            _check_inputs_are_given(site)
            adapter(site)
        if not site.node.removed:
            _fit_schema(site, following)
    except Inexpressible:
        if not (is_down and expand(site)):
            raise


def _check_inputs_are_given(site: Site) -> None:
    for slot, value in enumerate(site.node.inputs):
        if value and value.is_input and value.scope.graph is None and not site.info(slot).is_typed:
            raise Inexpressible(f"reads {quoted(value.name)}, which differs between the calls of its function")


def _fit_schema(site: Site, following: int) -> None:
    """Drop the attributes and ports that the next opset lacks, if they say nothing."""
    node = site.node
    old, new = operator(site.op_type, "", site.version), _standard(node.proto.op_type, following)
    assert old is not None
    when = f"before opset {site.version}" if following < site.version else f"from opset {following}"
    if new is None or new.schema.deprecated:
        raise Inexpressible(f"does not exist {when}")
    if max(site.version, following) > NEWEST_REVIEWED and new.schema.doc != old.schema.doc:
        raise Inexpressible(f"changed in opset {max(site.version, following)}, which is newer than this pzkm")
    lost = [entry for entry in node.proto.attribute if entry.name in old.attributes.keys() - new.attributes.keys()]
    for entry in lost:
        if not _is_default(entry, old):
            raise Inexpressible(f"has {entry.name}={printable(str(site.attribute(entry.name)))}, unknown {when}")
    for slot, value in enumerate(node.inputs):
        if value is not None and new.input(slot) is None:
            raise Inexpressible(f"takes no input {_name(old.inputs, slot)} {when}")
    for slot, port in enumerate(new.inputs):
        if port.required and node.input(slot) is None:
            raise Inexpressible(f"needs the input {port.name} {when}")
    for slot in range(len(node.outputs)):
        if site.output_is_used(slot) and new.output(slot) is None:
            raise Inexpressible(f"gives no output {_name(old.outputs, slot)} {when}")
    if _narrows(old, new):
        _check_types(site, new, when)
    if lost:
        site.set(**dict.fromkeys(entry.name for entry in lost))
    if len(node.inputs) > new.schema.max_input:
        site.set_inputs(*node.inputs)
    if len(node.outputs) > new.schema.max_output:
        site.graph.set_outputs(node, node.outputs[: new.schema.max_output])


def _name(ports: tuple[FormalParameter, ...], slot: int) -> str:
    return ports[slot].name if slot < len(ports) else str(slot)


def _is_default(entry: AttributeProto, known: Operator) -> bool:
    default = known.schema.attributes[entry.name].default_value
    return (
        not entry.ref_attr_name
        and default.type == entry.type
        and (default.i, default.f, default.s, default.ints) == (entry.i, entry.f, entry.s, entry.ints)
    )


@cache
def _narrows(old: Operator, new: Operator) -> bool:
    """Whether some types that suit `old` may not suit `new`."""
    return any(
        not before.allowed <= after.allowed or before.group != after.group
        for pairs in (zip(old.inputs, new.inputs, strict=False), zip(old.outputs, new.outputs, strict=False))
        for before, after in pairs
    )


def _check_types(site: Site, new: Operator, when: str) -> None:
    node, groups = site.node, dict[str, str]()
    ports = [(new.input(slot), value) for slot, value in enumerate(node.inputs)]
    ports += [(new.output(slot), value) for slot, value in enumerate(node.outputs)]
    for port, value in ports:
        if port is None or value is None:
            continue
        for shapes in site.conversion.analyses(node.scope):
            kind = shapes[value]._replace(dims=None).type_proto()
            if (name := schema_name(kind)) and name not in port.allowed:
                raise Inexpressible(f"cannot have {describe(kind)} as its {port.name} {when}")
        name = schema_name(site.conversion.info(value).type_proto())
        if name and port.group and groups.setdefault(port.group, name) != name:
            raise Inexpressible(f"cannot mix types as it does at its {port.name} {when}")
