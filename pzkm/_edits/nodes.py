"""Operations that rename, add, rewire and remove nodes."""

from __future__ import annotations

from typing import Annotated

from onnx import FunctionProto, NodeProto, defs, helper

from pzkm._core.errors import PzkmError, quoted, suggest
from pzkm._edits.attributes import build_attribute
from pzkm._edits.fields import Integer, Members, Name, NameList, Place, Ports, Text, one_of
from pzkm._edits.locate import listed
from pzkm._edits.session import EditSession
from pzkm._graph import rewire, splice
from pzkm._graph.index import Node, Scope, Value, subgraphs
from pzkm._graph.operators import STANDARD_DOMAINS, operator, operator_names, operator_of
from pzkm._graph.order import downstream

Mode = Annotated[str, one_of("bypass", "with_children", "only")]


def rename_value(session: EditSession, old: Name, new: Name, graph: Place | None = None) -> None:
    value = session.find.value(old, graph)
    if new == old:
        return
    session.claim(value.scope, new)
    awaited = value.scope.lookup(new)
    if awaited is not None:
        session.will_change([old, new], moved=True)
    session.rename(value, new)
    if awaited is not None:
        session.drop_index()


def _claim_node_name(session: EditSession, scope: Scope, name: str) -> None:
    for other in session.find.named(name):
        if other.scope is scope:
            raise PzkmError(f"the name {quoted(name)} is already taken by {other.label}")


def rename_node(session: EditSession, old: Name, new: Text, graph: Place | None = None) -> None:
    node = session.find.node(old, graph)
    if node.proto.name != new:
        _claim_node_name(session, node.scope, new)
        session.find.forget(node)
        node.proto.name = new
        session.find.remember(node)


def _import_operator(session: EditSession, scope: Scope, op_type: str, domain: str, version: int | None) -> None:
    """Make sure that the operator exists, and that the model imports its domain."""
    domain = "" if domain == "ai.onnx" else domain
    functions = [name for home, name, _ in session.index.functions if home == domain]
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
    function = scope.root.body
    imports = [function.opset_import] if isinstance(function, FunctionProto) else []
    for entries in (session.doc.proto.opset_import, *imports):
        if not any(entry.domain in (domain, domain or "ai.onnx") for entry in entries):
            entries.add(domain=domain, version=imported or version or 1)
            session.drop_index()


def domain_for(session: EditSession, op_type: str, default: str) -> str:
    """An operator's name is enough where only one domain has it."""
    homes = {home for home, name, _ in session.index.functions if name == op_type}
    homes |= {domain for domain in STANDARD_DOMAINS if op_type in operator_names(domain)}
    if default in homes or not homes:
        return default
    return "" if "" in homes else min(homes)


def _reads_from(session: EditSession, node: Node) -> None:
    """A node in a subgraph may need an outer tensor that is made only after the node that holds it."""
    holders = [node, *(scope.owner for scope in node.scope.outward() if scope.owner)]
    session.will_change(node.proto.output)
    session.pending.moved.update(name for holder in holders for name in holder.proto.output)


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

    def home() -> Scope:
        return session.find.home(inputs, outputs) if graph is None else session.find.scope(graph)

    scope = home()
    made = list(filter(None, outputs))
    if not made or len(set(made)) < len(made):
        raise PzkmError("a node needs at least one output, and each must have a name of its own")
    _claim_node_name(session, scope, name)
    for output in made:
        session.claim(scope, output)
    domain = domain_for(session, type, "") if domain is None else domain
    _import_operator(session, scope, type, domain, version)
    scope = home()
    proto = helper.make_node(type, inputs, outputs, name or None, domain=domain or None)
    draft = Node(proto, scope, len(scope.nodes))
    proto.attribute.extend(build_attribute(session, draft, key, value) for key, value in (attributes or {}).items())
    _reads_from(session, draft)
    if any(subgraphs(proto)) or (scope.parent and any(map(scope.lookup, made))):
        scope.body.node.append(proto)
        session.drop_index()
    else:
        session.find.remember(splice.append_node(scope, proto))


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
    target.proto.input.extend([""] * (index + 1 - count))
    target.inputs += [None] * (index + 1 - count)
    rewire.set_input(target, index, splice.value_named(target.scope, value) if value else None)
    while not value and target.inputs and target.inputs[-1] is None:
        del target.inputs[-1], target.proto.input[-1]


def set_op_type(
    session: EditSession, node: Name, type: Name, domain: Text | None = None, graph: Place | None = None
) -> None:
    domain = domain_for(session, type, session.find.node(node, graph).domain) if domain is None else domain
    _import_operator(session, session.find.node(node, graph).scope, type, domain, None)
    target = session.find.node(node, graph)
    proto, old = target.proto, operator_of(target)
    if (type, domain) == (proto.op_type, target.domain):
        return
    session.will_change(proto.output)
    proto.op_type = type
    proto.ClearField("overload")
    if domain != target.domain:
        proto.domain = domain
    new = operator_of(target)
    if old and new and (lost := [a.name for a in proto.attribute if a.name in old.attributes.keys() - new.attributes]):
        rewire.remove_where(proto.attribute, lambda attribute: attribute.name in lost)
        session.warnings.append(f"{target.label} lost what {type} has no attribute for: {listed(lost)}")
        if target.subgraphs:
            session.drop_index()


def doomed_nodes(session: EditSession, names: list[str], mode: str, graph: str | list[str] | None) -> list[Node]:
    """Return the nodes that `remove_nodes` takes out."""
    nodes = dict.fromkeys(session.find.node(name, graph) for name in names)
    if mode == "with_children":
        children = downstream(value for node in nodes for value in node.writes)
        nodes |= {node: None for node in session.index.nodes() if node in children}
    return [node for node in nodes if not any(scope.owner in nodes for scope in node.scope.outward())]


def remove_nodes(session: EditSession, names: NameList, mode: Mode = "bypass", graph: Place | None = None) -> None:
    nodes = doomed_nodes(session, names, mode, graph)
    if not nodes:
        return
    if mode == "only" and not session.pending.intact:
        session.pending.intact = session.doc.proto.SerializeToString()
    session.will_change(name for node in nodes for name in node.proto.output)
    inner = [n for node in nodes for top in node.subgraphs for scope in top.inward() for n in scope.nodes]
    reads = [value for node in (*nodes, *inner) for value in node.inputs if value]
    session.pending.orphans.update(value.name for value in reads if _is_constant(value))
    session.pending.orphans |= session.parameters()
    if mode == "with_children":
        _drop_outputs(session, nodes, reads)
    through = _bypass(session, nodes) if mode == "bypass" else {}
    for node in nodes:
        session.find.forget(node)
    # What is left of such a node's outputs, or inside it, belongs elsewhere in a new index.
    nested = any(node.subgraphs or node.scope.parent for node in nodes)
    splice.take_out(nodes)
    for output, source in through.items():
        _keep_output(session, output, source)
    if nested or through or mode == "with_children" or session.parameters():
        session.drop_index()


def _is_constant(value: Value) -> bool:
    return value.is_weight or (value.producer is not None and value.producer.is_op("Constant"))


def _drop_outputs(session: EditSession, nodes: list[Node], reads: list[Value]) -> None:
    main = session.index.main
    lost = {value for node in nodes for value in node.writes if main in value.output_of}
    for value in lost:
        value.output_of = tuple(scope for scope in value.output_of if scope is not main)
    names = {value.name for value in lost}
    rewire.remove_where(session.doc.proto.graph.output, lambda info: info.name in names)
    session.pending.dropped |= names
    ends = (value.name for value in reads if value.scope is main and not _is_constant(value))
    session.pending.ends = list(dict.fromkeys((*session.pending.ends, *ends)))


def _data_input(node: Node) -> Value | None:
    """Return the input that takes the place of the first output: data rather than a weight or a condition."""
    schema = operator_of(node)
    made = schema and schema.output(0)

    def rank(slot: int) -> tuple[bool, bool]:
        port, value = schema and schema.input(slot), node.inputs[slot]
        return value is None or _is_constant(value), bool(port and made and port.group != made.group)

    return node.inputs[min(range(len(node.inputs)), key=rank)] if node.inputs else None


def _bypass(session: EditSession, nodes: list[Node]) -> dict[Value, Value]:
    """Connect the readers of removed nodes to what fed those. Returns the sources of outputs of graphs."""
    sources = {node.outputs[0]: _data_input(node) for node in nodes if node.outputs}
    through = {}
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
            rewire.redirect(output, source)
            if output.output_of:
                through[output] = source
    session.will_change(source.name for source in through.values())
    return through


def _keep_output(session: EditSession, output: Value, source: Value) -> None:
    """Callers know an output by its name, so its new source takes that name, or gets an Identity."""
    scope = output.scope
    if source.producer is None or source.scope is not scope or source.output_of:
        scope.body.node.append(NodeProto(op_type="Identity", input=[source.name], output=[output.name]))
        session.pending.moved.add(output.name)
        return
    rewire.remove_where(scope.body.value_info, lambda info: info.name == source.name)
    source.infos, source.output_of = (), output.output_of
    if scope.graph and any(entry.tensor_name == source.name for entry in scope.graph.quantization_annotation):
        rewire.remove_where(scope.graph.quantization_annotation, lambda entry: entry.tensor_name == output.name)
    session.rename(source, output.name)
