"""Operations that rename, add, rewire and remove nodes."""

from __future__ import annotations

from typing import Annotated

from onnx import NodeProto, defs, helper

from pzkm._core.errors import PzkmError, listed, plural, quoted, suggest
from pzkm._edits.attributes import build_attribute
from pzkm._edits.fields import Flag, Integer, Members, Name, NameList, Place, Ports, Text, one_of
from pzkm._edits.session import EditSession, is_constant
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.ir import nested_nodes
from pzkm._graph.operators import KNOWN_DOMAINS, STANDARD_DOMAINS, operator, operator_names, operator_of
from pzkm._graph.order import downstream

Mode = Annotated[str, one_of("bypass", "with_children", "only")]


def rename_value(session: EditSession, old: Name, new: Name, graph: Place | None = None) -> None:
    value = session.find.value(old, graph)
    if new == old:
        return
    session.claim(value.scope, new)
    if value.scope.lookup(new) is not None:  # nodes are waiting for it
        session.will_change([old, new], moved=True)
    session.graph.rename(value, new)
    session.note_rename(old, new)


def _claim_node_name(session: EditSession, scope: Scope, name: str) -> None:
    for other in session.graph.nodes_named(name):
        if other.scope is scope:
            raise PzkmError(f"the name {quoted(name)} is already taken by {other.label}")


def rename_node(session: EditSession, old: Name, new: Text, graph: Place | None = None) -> None:
    node = session.find.node(old, graph)
    if node.proto.name != new:
        _claim_node_name(session, node.scope, new)
        session.graph.rename_node(node, new)


def _import_operator(session: EditSession, scope: Scope, op_type: str, domain: str, version: int | None) -> None:
    """Make sure that the operator exists, and that the model imports its domain."""
    domain = "" if domain == "ai.onnx" else domain
    functions = [name for home, name, _ in session.graph.functions if home == domain]
    imported = scope.opsets.get(domain)
    if version is not None and imported not in (None, version):
        raise PzkmError(f"the model already imports version {imported} of the domain {quoted(domain)}")
    if domain in STANDARD_DOMAINS:
        known = operator_names(domain)
        version = imported or version or (defs.onnx_ml_opset_version() if domain == "ai.onnx.ml" else 1)
        if op_type not in known and op_type not in functions:
            raise PzkmError(f"{quoted(op_type)} is not an ONNX operator{suggest(op_type, known)}")
        found = operator(op_type, domain, version)
        if op_type in known and found is None:
            raise PzkmError(f"{op_type} needs a newer opset than the model's {version}")
        if found and found.schema.deprecated:
            raise PzkmError(f"{op_type} is deprecated in the model's opset, {version}, and ONNX's checker refuses it")
    session.graph.import_domain(scope, domain, imported or version or 1)


def domain_for(session: EditSession, op_type: str, default: str) -> str:
    """An operator's name is enough where only one domain has it."""
    homes = {home for home, name, _ in session.graph.functions if name == op_type}
    homes |= {domain for domain in KNOWN_DOMAINS if op_type in operator_names(domain)}
    if default in homes or not homes:
        return default
    return "" if "" in homes else min(homes)


def _reads_from(session: EditSession, node: Node) -> None:
    """A node in a subgraph may need an outer tensor that is made only after the node that holds it."""
    holders = [node, *(scope.owner for scope in node.scope.outward() if scope.owner)]
    session.will_change(node.proto.output)
    session.pending.moved.update(name for holder in holders for name in holder.proto.output)


def _made(outputs: list[str]) -> list[str]:
    made = list(filter(None, outputs))
    if not made or len(set(made)) < len(made):
        raise PzkmError("a node needs at least one output, and each must have a name of its own")
    return made


def _keep_former_types(session: EditSession) -> None:
    """Tensors are about to be left undefined, and a later operation may make them inputs."""
    if not session.pending.intact:
        session.pending.intact = session.graph.model.SerializeToString()


def add_node(
    session: EditSession,
    type: Name,
    outputs: Ports,
    inputs: Ports | None = None,
    name: Text = "",
    domain: Text | None = None,
    attributes: Members | None = None,
    version: Integer | None = None,
    graph: Place | None = None,
) -> None:
    inputs = inputs or []
    scope = session.find.home(inputs, outputs) if graph is None else session.find.scope(graph)
    made = _made(outputs)
    _claim_node_name(session, scope, name)
    for output in made:
        session.claim(scope, output)
    domain = domain_for(session, type, "") if domain is None else domain
    _import_operator(session, scope, type, domain, version)
    proto = helper.make_node(type, inputs, outputs, name or None, domain=domain or None)
    draft = Node(proto, scope)
    proto.attribute.extend(build_attribute(session, draft, key, value) for key, value in (attributes or {}).items())
    _reads_from(session, draft)
    session.graph.add_node(scope, proto)


def set_input(session: EditSession, node: Name, index: Integer, value: Text, graph: Place | None = None) -> None:
    target = session.find.node(node, graph)
    schema = operator_of(target)
    count = len(target.inputs)
    most = max(count, len(schema.inputs)) if schema and not schema.input(len(schema.inputs)) else count + 1
    if not 0 <= index < most:
        takes = f"its inputs go from 0 to {most - 1}" if most else "it takes none"
        raise PzkmError(f"{target.label} has no input {index}: {takes}")
    if value == (target.proto.input[index] if index < count else ""):
        return
    _reads_from(session, target)
    session.graph.set_input(target, index, value)


def set_outputs(session: EditSession, node: Name, outputs: Ports, graph: Place | None = None) -> None:
    """Give a node other outputs. The readers of one that goes wait for a later operation to produce it again."""
    target = session.find.node(node, graph)
    old, schema = list(target.proto.output), operator_of(target)
    if outputs == old:
        return
    made = _made(outputs)
    if schema and len(outputs) > len(old) and not schema.output(len(outputs) - 1):
        most = len(schema.outputs)
        raise PzkmError(f"{target.label} can have only {plural(most, 'output')}, not {len(outputs)}")
    for name in made:
        if name not in old:
            session.claim(target.scope, name)
    if any(value.name not in made and value.used for value in target.writes):
        _keep_former_types(session)
    session.will_change([*old, *made], moved=True)
    session.release(session.graph.set_outputs(target, outputs))


def set_op_type(
    session: EditSession, node: Name, type: Name, domain: Text | None = None, graph: Place | None = None
) -> None:
    target = session.find.node(node, graph)
    domain = domain_for(session, type, target.domain) if domain is None else domain
    _import_operator(session, target.scope, type, domain, None)
    proto, old = target.proto, operator_of(target)
    if (type, domain) == (proto.op_type, target.domain):
        return
    session.will_change(proto.output)
    session.graph.set_operator(target, type, domain)
    new = operator_of(target)
    if old and new and (lost := [a.name for a in proto.attribute if a.name in old.attributes.keys() - new.attributes]):
        session.graph.set_attributes(target, [], remove=lost)
        session.warnings.append(f"{target.label} lost what {type} has no attribute for: {listed(lost)}")


def doomed_nodes(session: EditSession, names: list[str], mode: str, graph: str | list[str] | None) -> list[Node]:
    """Return the nodes that `remove_nodes` takes out."""
    nodes = dict.fromkeys(session.find.node(name, graph) for name in names)
    if mode == "with_children":
        children = downstream(value for node in nodes for value in node.writes)
        nodes |= {node: None for node in session.graph.nodes() if node in children}
    return [node for node in nodes if not any(scope.owner in nodes for scope in node.scope.outward())]


def remove_nodes(
    session: EditSession, names: NameList, mode: Mode = "bypass", graph: Place | None = None, end_at_cut: Flag = False
) -> None:
    nodes = doomed_nodes(session, names, mode, graph)
    if not nodes:
        return
    if mode == "only":
        _keep_former_types(session)
    session.will_change(name for node in nodes for name in node.proto.output)
    if mode == "with_children":
        _drop_outputs(session, nodes)
    elif mode == "bypass":
        _bypass(session, nodes)
    session.release(session.graph.remove_nodes(nodes))
    if end_at_cut:
        session.end_with_loose_ends()


def _drop_outputs(session: EditSession, nodes: list[Node]) -> None:
    main = session.graph.main
    for value in {value for node in nodes for value in node.writes if main in value.output_of}:
        session.graph.remove_output(main, value)
        session.pending.dropped.add(value.name)
    reads = (value for node in (*nodes, *nested_nodes(nodes)) for value in node.inputs if value)
    ends = (value.name for value in reads if value.scope is main and not is_constant(value))
    session.pending.ends = list(dict.fromkeys((*session.pending.ends, *ends)))


def _data_input(node: Node) -> Value | None:
    """Return the input that takes the place of the first output: data rather than a weight or a condition."""
    schema = operator_of(node)
    made = schema and schema.output(0)

    def rank(slot: int) -> tuple[bool, bool]:
        port, value = schema and schema.input(slot), node.inputs[slot]
        return value is None or is_constant(value), bool(port and made and port.group != made.group)

    return node.inputs[min(range(len(node.inputs)), key=rank)] if node.inputs else None


def _bypass(session: EditSession, nodes: list[Node]) -> None:
    """Connect the readers of nodes that are about to go to what feeds those."""
    graph = session.graph
    sources = {node.outputs[0]: _data_input(node) for node in nodes if node.outputs}
    returned = []
    for output in filter(None, list(sources)):
        chain, source = {output}, sources[output]
        while source is not None and source in sources:
            if source in chain:
                raise PzkmError(f"{quoted(source.name)} is on a cycle, so there is nothing to reconnect")
            chain.add(source)
            source = sources[source]
        sources |= dict.fromkeys(chain, source)
        if source is not None:
            session.will_change(name for reader in output.consumers for name in reader.proto.output)
            graph.redirect(output, source)
            returned += [(output, source)] if output.output_of else []
    # Callers know an output by its name, so its new source takes that name, or gets an Identity.
    heirs: dict[Value, Value] = {}
    for output, source in returned:
        source = heirs.get(source, source)
        session.will_change([source.name])
        if graph.can_replace(output, source):
            session.note_rename(source.name, output.name)
            session.release(graph.replace(output, source))
            heirs[source] = output
        else:
            graph.add_node(output.scope, NodeProto(op_type="Identity", input=[source.name], output=[output.name]))
            session.pending.moved.add(output.name)
