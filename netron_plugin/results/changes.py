"""Two models as one drawing: the second, with the nodes and ports that only the first has put back in."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from pzkm._diff.diff import Comparison, Located
from pzkm._diff.difference import gap_text, plain, shown
from pzkm._graph.document import Document
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.modules import TORCH_SCOPES
from pzkm.netron_plugin.places import path_of, position_of
from pzkm.netron_plugin.results.layers import Layer, Place, Row, drawn_with
from pzkm.netron_plugin.values import listed

_ORDER = ("added", "removed", "changed", "other")


def _side(doc: Document, text: object, subject: Node | Value | None, field: str) -> str:
    """Return one side of a difference, with the values where that is a small tensor."""
    tensor = None
    if isinstance(subject, Value) and not field:
        tensor = subject.initializer
    elif isinstance(subject, Node) and not field and subject.is_op("Constant") and subject.writes:
        tensor = subject.writes[0].constant
    elif isinstance(subject, Node):
        tensor = next(
            (a.t for a in subject.proto.attribute if field == f"attribute {a.name}" and a.HasField("t")), None
        )
    if tensor is None or (values := listed(doc, tensor)[0]) is None:
        return shown(text)
    return shown(f"{plain(tensor)} {values}")


def _is_constant(value: Value) -> bool:
    return value.is_weight or (value.producer is not None and drawn_with(value.producer) is not value.producer)


class Changes:
    """`layer` marks the nodes of the second model's `index`, and `additions` says what to put back into each graph."""

    def __init__(self, one: Document, other: Document, source: str) -> None:
        comparison = Comparison(one, other)
        self._one, self._other = one, other
        self.index, self._pairs, self._scopes = comparison.second, comparison.pairs, comparison.scopes
        self._name = comparison.matching.name
        self._additions: dict[Scope, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self._rows: dict[object, Row] = {}
        self._gaps: dict[int, float] = defaultdict(float)
        self._kept = set(self._pairs.values())
        for located in comparison.found:
            self._take(located)
        for old, new in self._pairs.items():
            self._keep_former_inputs(old, new)
        rows = sorted(self._rows.values(), key=lambda row: (_ORDER.index(str(row.value)), -self._gaps[id(row)]))
        self.layer = Layer("Changes", "changes", source, self._summary(rows), rows)
        self.additions = [{"path": path_of(self.index, scope), **parts} for scope, parts in self._additions.items()]

    @staticmethod
    def _summary(rows: list[Row]) -> list[str]:
        counts = Counter(row.value for row in rows)
        marked = ", ".join(f"{counts[change]:,} {change}" for change in _ORDER[:-1] if counts[change])
        others = f"{counts['other']:,} other difference{'s' if counts['other'] > 1 else ''}" if counts["other"] else ""
        return [line for line in (marked, others) if line] or ["The models are the same."]

    def _detail(self, located: Located, subject: str = "") -> dict[str, str]:
        difference = located.difference
        detail = {"field": " ".join(filter(None, (subject, difference.field))) or difference.change}
        if difference.change != "added":
            detail["before"] = _side(self._one, difference.before, located.old, difference.field)
        if difference.change != "removed":
            detail["after"] = _side(self._other, difference.after, located.new, difference.field)
        if gap := gap_text(difference):
            detail["note"] = gap
        return detail

    def _take(self, located: Located) -> None:
        difference, scope, old, new = located
        subject = new or old
        if isinstance(subject, Node):
            is_weight = any(isinstance(node, Node) and drawn_with(node) is not node for node in (old, new))
            self._on_nodes(located, f"constant {difference.name}" if is_weight else "", [old, new])
        elif subject is not None and difference.section == "weights" and subject.consumers:
            readers = [node for value in (old, new) if isinstance(value, Value) for node in value.consumers]
            self._on_nodes(located, f"weight {difference.name}", readers)
        elif subject is not None and difference.section in ("inputs", "outputs") and not subject.is_weight:
            self._on_port(located, subject)
        elif subject is None and scope.graph is None and (calls := self._calls(scope)):
            self._on_nodes(located, scope.label, calls)  # such as the default of an attribute
        else:
            producer = new.producer if isinstance(new, Value) else None
            place = position_of(self.index, drawn_with(producer)) if producer else None
            key = difference.section, difference.graph, difference.name
            row = self._rows.setdefault(key, Row(difference.name, difference.section, place, "other"))
            row.details.append(self._detail(located, f"tensor {difference.name}" if producer else ""))

    def _calls(self, function: Scope) -> list[Node]:
        return [node for node in self.index.nodes() if self.index.callee(node) is function]

    def _on_nodes(self, located: Located, subject: str, nodes: Sequence[Node | Value | None]) -> None:
        drawn = [drawn_with(node) for node in nodes if isinstance(node, Node)]
        detail, gap = self._detail(located, subject), located.difference.max_difference or 0.0
        for node in dict.fromkeys(drawn_with(self._pairs.get(node, node)) for node in drawn):
            row = self._rows.get(node) or self._new_row(node)
            row.details.append(detail)
            self._gaps[id(row)] = max(self._gaps[id(row)], math.inf if math.isnan(gap) else gap)

    def _new_row(self, node: Node) -> Row:
        """`node` is of the second model, unless it was removed."""
        place: Place | None
        if node.scope.root in self._scopes:
            change, place = "removed", self._put_back(node) if node.scope in self._scopes else None
        else:
            change, place = "changed" if node in self._kept else "added", position_of(self.index, node)
        return self._rows.setdefault(node, Row(node.title, node.proto.op_type, place, change))

    def _is_gone(self, value: Value) -> bool:
        """Whether a tensor of the first model comes from something that was removed."""
        if value.producer is not None:
            return value.producer not in self._pairs
        successor = self._scopes[value.scope].values.get(self._name(value))
        return value.is_input and not (successor and successor.is_input)

    def _drawn_name(self, value: Value) -> str:
        """The second model may use the name for another tensor. Netron hides what follows a line break."""
        return f"{value.name}\nremoved" if self._is_gone(value) else self._name(value)

    def _put_back(self, node: Node) -> Place:
        scope, proto = self._scopes[node.scope], node.proto
        nodes = self._additions[scope]["nodes"]
        index = len(scope.nodes) + len(nodes)
        nodes.append(
            {
                "index": index,
                "name": proto.name,
                "opType": proto.op_type,
                "domain": proto.domain,
                "inputNames": [self._drawn_name(v) if v and not _is_constant(v) else "" for v in node.inputs],
                "outputNames": [self._drawn_name(value) if value else "" for value in node.outputs],
                "attributes": [{"name": entry.name, "value": shown(plain(entry))} for entry in proto.attribute],
                "metadata": [{"name": e.key, "value": e.value} for e in proto.metadata_props if e.key == TORCH_SCOPES],
            }
        )
        return {"path": path_of(self.index, scope), "index": index}

    def _keep_former_inputs(self, old: Node, new: Node) -> None:
        """Join what was removed to the nodes that used to read it."""
        names = [self._drawn_name(v) for v in old.inputs if v and not _is_constant(v) and self._is_gone(v)]
        if names:
            reader = drawn_with(new)
            self._additions[new.scope]["formerInputs"].append({"index": reader.position, "names": names})

    def _on_port(self, located: Located, value: Value) -> None:
        difference, scope = located.difference, located.scope
        change = difference.change if difference.change in ("added", "removed") else "changed"
        place = {"path": path_of(self.index, scope), "port": difference.section, "name": difference.name}
        if change == "removed":
            port = {"name": difference.name, "value": self._drawn_name(value)}
            self._additions[scope][difference.section].append(port)
        row = Row(difference.name, difference.section.removesuffix("s"), place, change)
        self._rows.setdefault((scope, difference.section, difference.name), row).details.append(self._detail(located))
