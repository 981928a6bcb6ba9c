"""Making the models fit together: their opsets, the types at their ports, and their names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import cast

from onnx import FunctionProto, TypeProto

from pzkm._core.errors import PzkmError, errors_in_file, printable, quoted, warn
from pzkm._edits.merge.plan import MergePlan, Part, PartPort
from pzkm._graph.document import Document
from pzkm._graph.index import FunctionKey, Value
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.names import Names
from pzkm._graph.operators import STANDARD_DOMAINS
from pzkm._graph.opset import opset_of, set_ir_version, with_opset
from pzkm._graph.shapes import Shapes
from pzkm._graph.types import describe, elements_differ, is_typed, set_shape, shape_of, shapes_differ


def in_one_opset(docs: Sequence[Document], opset: int | None) -> list[Part]:
    """Return copies of the models in that opset, by default the newest among them, and in one IR version."""
    version = opset or max(opset_of(doc.proto) or 0 for doc in docs)
    parts = []
    for number, doc in enumerate(docs, 1):
        label = printable(doc.path or f"model {number}")
        with errors_in_file(label):
            fits = opset is None and opset_of(doc.proto) in (None, version)
            own = doc.copy() if fits or not version else with_opset(doc, version)
        graph = MutableGraph(own.proto)
        set_ir_version(graph, max(own.proto.ir_version, 4))
        parts.append(Part(label, doc, own, graph))
    return parts


def imports(parts: Sequence[Part]) -> dict[str, int]:
    """Return the version of each domain. ONNX's own can be checked afterwards, so there the newest is taken."""
    versions: dict[str, int] = {}
    users: dict[str, Part] = {}
    for part in parts:
        used = {node.domain for node in part.graph.nodes() if not part.graph.callee(node)}
        for domain, version in part.graph.main.opsets.items():
            if domain in used and domain not in users:
                versions[domain], users[domain] = version, part
            elif domain in used and version != versions[domain] and domain not in STANDARD_DOMAINS:
                raise PzkmError(
                    f"{users[domain].label} needs version {versions[domain]} of the domain {quoted(domain)} and "
                    f"{part.label} version {version}, and pzkm cannot convert that domain's operators"
                )
            elif domain in used or domain not in users:
                versions[domain] = max(version, versions.get(domain, 0))
    return versions


def fit_ports(plan: MergePlan) -> None:
    """Name every clash of type or shape. Where there is none, a model names its sizes as those that it is fed."""
    clashes: list[str] = []
    analyses: dict[Part, Shapes] = {}
    earlier: set[str] = set()
    for part in plan.order:
        fed: dict[str, set[int | str]] = defaultdict(set)
        for port, source in plan.feeds.items():
            if port.part is not part:
                continue
            given, wanted = _type_at(source, analyses[source.part]), port.value.declared
            if elements_differ(given, wanted) or shapes_differ(given, wanted):
                clash = "type" if elements_differ(given, wanted) else "shape"
                clashes.append(f"a clash of {clash}: {source} is {describe(given)}, but {port} is {describe(wanted)}")
                continue
            for theirs, ours in zip(shape_of(given) or (), shape_of(wanted) or (), strict=False):
                if isinstance(ours, str) and ours.strip("?") and theirs is not None:
                    fed[ours].add(theirs)
            if source.is_input:
                _narrow(source.value, wanted)
        earlier |= _rename_sizes(part, fed, earlier)
        analyses[part] = Shapes(part.doc, part.graph)
    if clashes:
        raise PzkmError("\n".join(clashes))


def _rename_sizes(part: Part, fed: Mapping[str, set[int | str]], earlier: set[str]) -> set[str]:
    """Runtimes take sizes of one name to be equal, so "height" must not mean two things. Returns the names used.

    No number takes a name's place: exporters reuse names carelessly, and a runtime would compute with the number.
    """
    kinds = [info.type for value in part.graph.values() for info in value.infos]
    own = {size for kind in kinds for size in shape_of(kind) or () if isinstance(size, str)}
    names = Names(lambda name: name in earlier or name in own)
    new: dict[object, str] = {}
    for name, (size, *others) in fed.items():
        if isinstance(size, str) and not others:
            new[name] = size
        elif name in earlier:
            new[name] = names.fresh(name)
    for kind in kinds if new else ():
        if shape := shape_of(kind):
            set_shape(kind, [new.get(size, size) for size in shape])
    return {new.get(name, name) for name in own}


def _type_at(port: PartPort, shapes: Shapes) -> TypeProto | None:
    """A declared size may be stale, so it only fills in what cannot be inferred."""
    inferred, declared = shapes.type_proto(port.value, guess=False), port.value.declared
    if not is_typed(inferred) or shape_of(inferred) is None:
        return declared
    if (stated := shape_of(declared)) and not shapes_differ(inferred, declared):
        found = shape_of(inferred) or ()
        set_shape(inferred, [other if size is None else size for size, other in zip(found, stated, strict=True)])
    return inferred


def _narrow(value: Value, other: TypeProto | None) -> None:
    """An input that two models share has every size that either of them fixes."""
    ours, theirs = shape_of(value.declared), shape_of(other)
    if theirs is not None:
        shape = theirs if ours is None else [b if isinstance(b, int) else a for a, b in zip(ours, theirs, strict=True)]
        for info in value.infos:
            set_shape(info.type, shape)


def separate_tensors(plan: MergePlan) -> dict[PartPort, str]:
    """Leave no tensor name in two models, and return the names of the whole's inputs and outputs.

    Those keep their names if they can, and then whatever comes first.
    """
    names = Names(lambda name: any(part.graph.name_counts[name] for part in plan.parts))
    owners: dict[str, Value] = {}
    public: dict[PartPort, str] = {}
    for port in (*plan.inputs, *plan.outputs):
        value, name = plan.origin(port).value, port.name
        if owners.setdefault(name, value) is not value:
            owners[name := names.fresh(name)] = value
            warn(f"{port} is now called {quoted(name)}, since another input or output has its name")
        public[port] = name
        if value is port.value and name != value.name:
            _rename(port.part, value, name)
    for part in plan.order:
        for value in list(part.graph.main.values.values()):
            if owners.setdefault(value.name, value) is not value:
                _rename(part, value, names.fresh(value.name))
    for part in plan.order:
        for value in [value for scope in part.graph.main.inward()[1:] for value in scope.values.values()]:
            if value.name in owners and owners[value.name].scope is not part.graph.main:
                _rename(part, value, names.fresh(value.name))
    return public


def _rename(part: Part, value: Value, name: str) -> None:
    part.renamed[value.name] = name
    part.graph.rename(value, name)


def separate_nodes(parts: Sequence[Part]) -> None:
    names = Names(lambda name: any(part.graph.nodes_named(name) for part in parts))
    owners: dict[str, Part] = {}
    for part in parts:
        for node in part.graph.main.nodes:
            if (name := node.proto.name) and owners.setdefault(name, part) is not part:
                part.graph.rename_node(node, names.fresh(name))


def gather_functions(parts: Sequence[Part]) -> list[FunctionProto]:
    """Return the models' functions, equal ones once. One that only shares another's name is renamed."""
    names = Names(lambda name: any(key[1] == name for part in parts for key in part.graph.functions))
    kept: dict[FunctionKey, FunctionProto] = {}
    for part in parts:
        graph = part.graph
        graph.commit()
        differing = {scope for key, scope in graph.functions.items() if key in kept and kept[key] != scope.body}
        calls = [(node, callee) for node in graph.nodes() if (callee := graph.callee(node))]
        new_names = {
            scope: names.fresh(key[1])
            for key, scope in graph.functions.items()
            if key in kept and (scope in differing or graph.called(scope.nodes) & differing)
        }
        for node, callee in calls:
            node.proto.op_type = new_names.get(callee, node.proto.op_type)
        for scope in graph.functions.values():
            body = cast(FunctionProto, scope.body)
            body.name = new_names.get(scope, body.name)
            kept.setdefault((body.domain, body.name, body.overload), body)
    return list(kept.values())
