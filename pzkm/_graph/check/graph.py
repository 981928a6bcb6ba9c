"""The structure of a model: its versions, names, connections and calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

import onnx

from pzkm._core.errors import quoted, suggest
from pzkm._graph.finding import Cause, Finding, Severity, inside
from pzkm._graph.index import Index, Node, Scope, Value
from pzkm._graph.order import cycles
from pzkm._graph.shapes.calls import MOST_DEPTH
from pzkm._graph.types import describe, elements_differ, lacks_element, shapes_differ, type_of

_MOST_SUGGESTIONS = 5  # each one searches all names
_MOST_INLINED_NODES = 10**7


def graph_findings(index: Index) -> Iterator[Finding]:
    yield from _versions(index.model)
    yield from _dangling(index)
    for scope in index.scopes:
        yield from _ports(scope)
        yield from _duplicates(scope)
        yield from map(_cycle, cycles(scope))
        for value in scope.values.values():
            if value.declarations and value.producer is None and value.defined:
                yield from _declarations(value)
    yield from _calls(index) if index.functions else ()


def _versions(model: onnx.ModelProto) -> Iterator[Finding]:
    if not 0 < model.ir_version <= onnx.IR_VERSION:
        text = f"the model has IR version {model.ir_version}, but ONNX's checker says 1 to {onnx.IR_VERSION}"
        yield Cause("schema", "IR version", text).about()
    if not model.opset_import and model.ir_version >= 3:
        yield Cause("schema", "no opset", "the model imports no operator set").about()


def _dangling(index: Index) -> Iterator[Finding]:
    missing = [value for value in index.values() if not value.defined and value.used]
    for number, value in enumerate(missing):
        name, hint = value.name, ""
        if number < _MOST_SUGGESTIONS:
            scope = next((node.scope for node in value.consumers), value.scope)
            own = {output for node in value.consumers for output in node.outputs}
            visible = (v for s in scope.outward() for v in s.values.values() if v.defined and v not in own)
            hint = suggest(name, (other.name for other in visible))
        for node in value.consumers:
            text = f"has a dangling input: nothing produces {quoted(name)}{hint}"
            yield Cause("dangling", "input", text).at(node, name)
        for scope in value.output_of:
            text = f"output {quoted(name)} of {scope.label} is dangling: nothing produces it"
            yield Cause("dangling", "output", text).about(name, node=scope.owner)


def _ports(scope: Scope) -> Iterator[Finding]:
    if scope.parent is None and scope.graph is not None:
        if not scope.outputs:
            yield Cause("dangling", "no output", "the model has no outputs", "note").about()
        for value in scope.inputs:
            if value.declared is None and not value.is_weight:
                yield Cause("type", "no type", f"input {quoted(value.name)} has no type").about(value.name)
    for value in scope.outputs:
        if value.defined and value.scope is not scope:
            text = f"output {quoted(value.name)} of {scope.label} is an outer tensor; pass it through an Identity"
            yield Cause("schema", "outer output", text).about(value.name, node=scope.owner)
        elif value.is_input and scope.graph is None:
            text = f"{quoted(value.name)} is an input and an output of {scope.label}, which runtimes refuse"
            yield Cause("schema", "both ports", text).about(value.name)


def _duplicates(scope: Scope) -> Iterator[Finding]:
    for name, value in scope.values.items():
        if value.definitions > 1:
            text = f"tensor {quoted(name)} is defined {value.definitions} times in {scope.label}"
            # Of two initializers with one name, the runtime takes the last.
            severity: Severity = "note" if value.is_weight and not (value.producer or value.is_input) else "error"
            finding = Cause("duplicate", "twice", text, severity).about(name, node=value.producer)
            yield from [finding] * (value.definitions - 1)
        elif value.producer and scope.parent and (outer := scope.parent.lookup(name)) and outer.defined:
            # ONNX lets a subgraph use a name that the outer graph defines only later.
            holder = outer.scope.holder(value.producer)
            if outer.producer is None or (holder and outer.producer.position < holder.position):
                text = f"defines {quoted(name)}, which {outer.scope.label} already has"
                yield Cause("duplicate", "shadow", text).at(value.producer)
    for name, count in Counter([node.proto.name for node in scope.nodes]).items():
        if name and count > 1:
            text = f"{count} nodes{inside(scope)} are named {quoted(name)}, which ONNX Runtime refuses"
            yield Cause("spec", "node name", text, "note").about(name)


def _cycle(nodes: list[Node]) -> Finding:
    shown = [node.label for node in nodes[:4]] + [f"{len(nodes) - 4} more"] * (len(nodes) > 4)
    cause = Cause("cycle", "", f"is on a cycle: {' -> '.join([*shown, nodes[0].label])}")
    return cause.at(nodes[0], *(value.name for node in nodes[1:] for value in node.writes))


def _declarations(value: Value) -> Iterator[Finding]:
    """Compare what is stated about an input or a weight; a node's outputs are checked with the node."""
    actual, name = value.declared, quoted(value.name)
    for info in value.infos:
        if lacks_element(info.type):
            yield Cause("type", "no element", f"tensor {name} is declared with no element type").about(value.name)
        elif (wrong := elements_differ(actual, info.type)) or shapes_differ(actual, info.type):
            text = f"tensor {name}{inside(value.scope)} is {describe(actual)}, but is declared as {describe(info.type)}"
            yield Cause("type" if wrong else "shape", "declared", text, "note").about(value.name)
    if value.is_input and value.initializer is not None:
        held = type_of(value.initializer)
        if (wrong := elements_differ(actual, held)) or shapes_differ(actual, held):
            text = f"input {name} is {describe(actual)}, but its default is {describe(held)}"
            yield Cause("type" if wrong else "shape", "default", text).about(value.name)


def _calls(index: Index) -> Iterator[Finding]:
    """Find recursion, and calls that no runtime could inline."""
    members = {root: [n for s in root.inward() for n in s.nodes] for root in index.scopes if root.parent is None}
    calls = {root: {n: callee for n in nodes if (callee := index.callee(n))} for root, nodes in members.items()}
    try:
        order = list(TopologicalSorter({root: found.values() for root, found in calls.items()}).static_order())
    except CycleError as error:
        callee, caller = error.args[1][:2]
        call = next(node for node, called in calls[caller].items() if called is callee)
        yield Cause("cycle", "recursion", f"makes {caller.label} call itself, which ONNX forbids").at(call)
        return
    depths: dict[Scope, int] = {}
    sizes: dict[Scope, int] = {}
    for root in order:
        depths[root] = max((depths[callee] + 1 for callee in calls[root].values()), default=0)
        sizes[root] = len(members[root]) + sum(sizes[callee] - 1 for callee in calls[root].values())
    if depths[index.main] > MOST_DEPTH:
        text = f"functions call each other {depths[index.main]:,} deep, and ONNX allows {MOST_DEPTH}"
        yield Cause("schema", "call depth", text).about()
    elif sizes[index.main] > _MOST_INLINED_NODES:
        text = f"a runtime would expand the model's functions to {sizes[index.main]:,} nodes"
        yield Cause("", "expansion", text, "note").about()
