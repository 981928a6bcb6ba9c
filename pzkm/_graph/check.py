"""Everything that makes a graph unfit to run, found without reading its weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from pzkm._core.errors import quoted, suggest
from pzkm._core.parallel import collector_paused
from pzkm._graph.check_calls import call_faults
from pzkm._graph.check_node import NodeChecker
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Scope
from pzkm._graph.infer import Types, infer
from pzkm._graph.order import cycles
from pzkm._graph.types import describe, elements_differ, shapes_differ, type_of

_MOST_SUGGESTIONS = 5  # each one searches all names


@dataclass(frozen=True)
class Problem:
    """One fault. `message` is a printable sentence that names the node and the cause.

    `kind` is "dangling", "cycle", "duplicate", "type", "shape", "schema", or "attribute" for an
    attribute that the operator's schema lacks.
    """

    kind: str
    message: str
    #: The node that it concerns; `None` for a fault in a graph's inputs, outputs or weights.
    node: Node | None = field(compare=False)
    #: What is wrong, in words that hold no name and no size.
    signature: str
    #: Names by which the place can be recognised after a change.
    marks: tuple[str, ...]


def problems(doc: Document, index: Index | None = None, types: Types | None = None) -> list[Problem]:
    """Return the model's faults. Unsorted nodes, repeated node names and custom domains are none.

    Pass `index` and `types` if you have them already.
    """
    index = index or Index(doc.proto)
    with collector_paused():
        types = infer(doc, index) if types is None else types
        found = list(_dangling(index))
        checker = NodeChecker(doc, index, types)
        for scope in index.scopes:
            found += _duplicates(scope)
            found += map(_cycle, cycles(scope))
            found += _declarations(scope)
            found += _outer_outputs(scope)
            for node in scope.nodes:
                for kind, signature, cause in checker.faults(node):
                    found.append(_at(node, kind, signature, cause))
        known = {(problem.node, problem.signature) for problem in found}
        found += (_at(node, *fault) for node, fault in call_faults(doc, index, types, known))
    return found


def new_problems(
    before: Iterable[Problem], after: Iterable[Problem], renamed: Mapping[str, str] | None = None
) -> list[Problem]:
    """Return those of `after` that `before` did not have.

    A fault is the same if it is of the same sort and its node kept its name or one of its outputs.
    `renamed` maps old names to new ones. Each old fault excuses one new one.
    """
    old: dict[tuple[str, str, str], list[int]] = {}
    for number, problem in enumerate(before):
        for mark in problem.marks:
            for name in {mark, (renamed or {}).get(mark, mark)}:
                old.setdefault((problem.kind, problem.signature, name), []).append(number)
    spent: set[int] = set()

    def excused(problem: Problem) -> bool:
        for mark in problem.marks:
            numbers = old.get((problem.kind, problem.signature, mark), [])
            while numbers:
                if (number := numbers.pop()) not in spent:
                    spent.add(number)
                    return True
        return False

    return [problem for problem in after if not excused(problem)]


def _inside(scope: Scope) -> str:
    return "" if scope.parent is None and scope.graph is not None else f" in {scope.label}"


def _at(node: Node, kind: str, signature: str, cause: str, *marks: str) -> Problem:
    marks = (*filter(None, (*node.proto.output, node.proto.name)), *marks) or ("",)
    return Problem(kind, f"{node.label}{_inside(node.scope)} {cause}", node, signature, marks)


def _dangling(index: Index) -> Iterator[Problem]:
    missing = [value for value in index.values() if not value.defined and value.used]
    for number, value in enumerate(missing):
        name, hint = value.name, ""
        if number < _MOST_SUGGESTIONS:
            scope = next(iter(value.consumers)).scope if value.consumers else value.scope
            own = {output for node in value.consumers for output in node.outputs}
            visible = (v for s in scope.outward() for v in s.values.values() if v.defined and v not in own)
            hint = suggest(name, (other.name for other in visible))
        for node in value.consumers:
            cause = f"has a dangling input: nothing produces {quoted(name)}{hint}"
            yield _at(node, "dangling", "input", cause, name)
        for scope in value.output_of:
            message = f"output {quoted(name)} of {scope.label} is dangling: nothing produces it"
            yield Problem("dangling", message, scope.owner, "output", (name,))


def _outer_outputs(scope: Scope) -> Iterator[Problem]:
    for value in scope.outputs:
        if value.defined and value.scope is not scope:
            message = f"output {quoted(value.name)} of {scope.label} is an outer tensor; pass it through an Identity"
            yield Problem("schema", message, scope.owner, "outer output", (value.name,))


def _duplicates(scope: Scope) -> Iterator[Problem]:
    for name, value in scope.values.items():
        if value.definitions > 1:
            message = f"tensor {quoted(name)} is defined {value.definitions} times in {scope.label}"
            for _ in range(value.definitions - 1):
                yield Problem("duplicate", message, value.producer, "twice", (name,))
        elif value.producer and scope.parent and (outer := scope.parent.lookup(name)) and outer.defined:
            # ONNX lets a subgraph use a name that the outer graph defines only later.
            holder = outer.scope.holder(value.producer)
            if outer.producer is None or (holder and outer.producer.position < holder.position):
                cause = f"defines {quoted(name)}, which {outer.scope.label} already has"
                yield _at(value.producer, "duplicate", "shadow", cause)


def _cycle(nodes: list[Node]) -> Problem:
    shown = [node.label for node in nodes[:4]] + [f"{len(nodes) - 4} more"] * (len(nodes) > 4)
    cause = f"is on a cycle: {' -> '.join([*shown, nodes[0].label])}"
    return _at(nodes[0], "cycle", "", cause, *(value.name for node in nodes[1:] for value in node.writes))


def _declarations(scope: Scope) -> Iterator[Problem]:
    """Compare what is stated about inputs and weights; those of node outputs are checked with the node."""
    for value in scope.values.values():
        if value.producer is not None or not value.infos:
            continue
        actual = value.declared
        for info in value.infos:
            if (wrong := elements_differ(actual, info.type)) or shapes_differ(actual, info.type):
                message = (
                    f"tensor {quoted(value.name)}{_inside(scope)} is {describe(actual)}, "
                    f"but is declared as {describe(info.type)}"
                )
                yield Problem("type" if wrong else "shape", message, None, "declared", (value.name,))
        default = value.initializer
        if default is not None and actual and actual.tensor_type.elem_type not in (0, default.data_type):
            message = f"input {quoted(value.name)} is {describe(actual)}, but its default has another type"
            yield Problem("type", message, None, "default", (value.name,))
        elif default is not None and shapes_differ(actual, held := type_of(default)):
            message = f"input {quoted(value.name)} is {describe(actual)}, but its default is {describe(held)}"
            yield Problem("shape", message, None, "default", (value.name,))
