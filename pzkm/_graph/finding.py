"""What the checker reports, to users and to edits and passes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from pzkm._graph.index import Node, Scope

Severity = Literal["error", "note"]


@dataclass(frozen=True)
class Finding:
    """What stops a model from running ("error"), or is worth a look ("note"). `message` names the place and cause."""

    __module__ = "pzkm"
    severity: Severity
    message: str
    #: "dangling", "cycle", "duplicate", "type", "shape" or "schema"; "attribute" for one that the schema lacks;
    #: "spec" for a harmless departure from ONNX's specification; and "" for what is not about the graph's validity.
    kind: str = field(default="", compare=False, repr=False)
    #: What is wrong, in words that hold no name and no size.
    signature: str = field(default="", compare=False, repr=False)
    #: Names by which the place can be recognised after a change.
    marks: tuple[str, ...] = field(default=("",), compare=False, repr=False)
    node: Node | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.severity}: {self.message}"


class Cause(NamedTuple):
    """A finding that has no place yet. `text` follows the label of a node, or is a whole sentence."""

    kind: str
    signature: str
    text: str
    severity: Severity = "error"

    def at(self, node: Node, *marks: str) -> Finding:
        marks = (*filter(None, (*node.proto.output, node.proto.name)), *marks)
        return self._replace(text=f"{node.label}{inside(node.scope)} {self.text}").about(*marks, node=node)

    def about(self, *marks: str, node: Node | None = None) -> Finding:
        marks = marks or ("",)
        return Finding(self.severity, self.text, kind=self.kind, signature=self.signature, marks=marks, node=node)


def inside(scope: Scope) -> str:
    return "" if scope.parent is None and scope.graph is not None else f" in {scope.label}"


def new_findings(
    before: Iterable[Finding], after: Iterable[Finding], renamed: Mapping[str, str] | None = None
) -> list[Finding]:
    """Return those of `after` that `before` did not have.

    A finding is the same if it is of the same sort and its node kept its name or one of its outputs.
    `renamed` maps old names to new ones. Each old finding excuses one new one.
    """
    old: dict[tuple[str, str, str], list[int]] = {}
    for number, finding in enumerate(before):
        for mark in finding.marks:
            for name in {mark, (renamed or {}).get(mark, mark)}:
                old.setdefault((finding.kind, finding.signature, name), []).append(number)
    spent: set[int] = set()

    def excused(finding: Finding) -> bool:
        for mark in finding.marks:
            numbers = old.get((finding.kind, finding.signature, mark), [])
            while numbers:
                if (number := numbers.pop()) not in spent:
                    spent.add(number)
                    return True
        return False

    return [finding for finding in after if not excused(finding)]


def summed_up(found: list[Finding]) -> str:
    return found[0].message + (f" (and {len(found) - 1} more)" if found[1:] else "")
