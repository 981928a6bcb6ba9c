"""What differs between two models, whatever their formats."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import Message
from onnx import ValueInfoProto

from pzkm._core.parallel import collector_paused
from pzkm._core.source import ModelLike, is_model_proto
from pzkm._diff import bundles
from pzkm._diff.difference import Difference, plain
from pzkm._diff.match import Matching
from pzkm._diff.properties import outline_of, properties_of, tensors_in
from pzkm._diff.tensors import compare
from pzkm._graph.document import Document, load
from pzkm._graph.index import Index, Node, Scope, Value
from pzkm._graph.types import describe
from pzkm.converters.bundles.paths import as_bundle, open_file

Infos = tuple[ValueInfoProto, ...]


def _identical(one: Message | None, other: Message | None) -> bool:
    """A quick way out. References of two models never match, so equal bytes hold their own values."""
    return one is not None and other is not None and one.SerializeToString() == other.SerializeToString()


def _operator(node: Node) -> str:
    return (f"{plain(node.domain)}::" if node.domain else "") + str(plain(node.proto.op_type))


def _summary(node: Node) -> str:
    inputs, outputs = (", ".join(plain(names)) for names in (node.proto.input, node.proto.output))
    return f"{outputs} = {_operator(node)}({inputs})"


def _weight(value: Value | None) -> Message | None:
    return None if value is None else value.initializer or value.sparse


def _annotations(scope: Scope, name: Callable[[str], str]) -> dict[str, list[str]]:
    return {
        name(annotation.tensor_name): sorted(
            f"{plain(entry.key)}={plain(name(entry.value))}" for entry in annotation.quant_parameter_tensor_names
        )
        for annotation in (scope.graph.quantization_annotation if scope.graph else ())
    }


class Located(NamedTuple):
    """A difference, the second model's graph that it is in, and its node or tensor in each model that has one."""

    difference: Difference
    scope: Scope
    old: Node | Value | None
    new: Node | Value | None


class Comparison:
    """`found` has the differences; `pairs` and `scopes` give the second model's node or graph for the first's."""

    def __init__(self, one: Document, other: Document) -> None:
        self._one, self._other = one, other
        self.matching = Matching()
        self._place = ""
        self.found: list[Located] = []
        self.pairs: dict[Node, Node] = {}
        self.scopes: dict[Scope, Scope] = {}
        first, second = Index(one.proto), Index(other.proto)
        self.second = second
        self._scope = second.main
        self._subjects: tuple[Node | Value | None, Node | Value | None] = None, None
        before, after = (properties_of(doc.proto) for doc in (one, other))
        if "onnx" not in (one.format, other.format):  # ONNX has no such fields
            before |= {"author": one.header.author, "version": one.header.version}
            after |= {"author": other.header.author, "version": other.header.version}
        self._compare("metadata", "model", before, after)
        self._pending = [(first.main, second.main)]
        for key in first.functions | second.functions:
            old, new = first.functions.get(key), second.functions.get(key)
            if old and new:
                self._pending.append((old, new))
            else:
                name = "::".join(filter(None, plain(key)))
                self._add(
                    "functions",
                    name,
                    "",
                    old and f"{len(old.nodes)} nodes",
                    new and f"{len(new.nodes)} nodes",
                )
        for old, new in self._pending:  # grows as subgraphs are paired
            self._place = "" if new is second.main else new.label
            self._graphs(old, new)

    def _add(self, section: str, name: str, field: str, before: Any, after: Any, change: str = "", **more: Any) -> None:
        change = change or ("added" if before is None else "removed" if after is None else "changed")
        difference = Difference(section, change, plain(name), field, plain(before), plain(after), self._place, **more)
        self.found.append(Located(difference, self._scope, *self._subjects))

    def _compare(self, section: str, name: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
        for field in {**before, **after}:
            old, new = before.get(field), after.get(field)
            pairs = list(zip(tensors_in(old), tensors_in(new), strict=False))
            gaps = [compare(self._one, a, self._other, b) for a, b in pairs if a.dims == b.dims]
            changed = sum(gap.changed for gap in gaps)
            if changed or outline_of(old) != outline_of(new):
                sizes = [gap.largest for gap in gaps if gap.largest is not None]
                more = {"changed_values": changed, "max_difference": float(np.max(sizes)) if sizes else None}
                change = "changed" if field and section != "metadata" else ""
                self._add(section, name, field, old, new, change, **(more if gaps else {}))

    def _graphs(self, old: Scope, new: Scope) -> None:
        self.scopes[old] = self._scope = new
        self._subjects = None, None
        self._compare("metadata", "graph", properties_of(old.body, ()), properties_of(new.body, ()))
        pairs = self.matching.nodes(old, new)
        self.pairs |= pairs
        name = self.matching.name
        self._ports("inputs", old, new)
        self._ports("outputs", old, new)
        for node in old.nodes:
            self._subjects = node, pairs.get(node)
            if node in pairs:
                self._nodes(node, pairs[node])
            else:
                self._add("nodes", node.title, "", _summary(node), None)
        kept = set(pairs.values())
        for node in new.nodes:
            if node not in kept:
                self._subjects = None, node
                self._add("nodes", node.title, "", None, _summary(node))
        earlier = {name(value): value for value in old.values.values()}
        ports = {*old.inputs, *old.outputs, *new.inputs, *new.outputs}
        for key in earlier | new.values:
            self._values(key, earlier.get(key), new.values.get(key), ports)
        before = _annotations(old, lambda key: name(old.lookup(key)) or key)
        after = _annotations(new, lambda key: key)
        for key in before | after:
            self._subjects = earlier.get(key), new.values.get(key)
            self._compare("tensors", key, {"quantization": before.get(key)}, {"quantization": after.get(key)})

    def _ports(self, section: str, old: Scope, new: Scope) -> None:
        before = {self.matching.name(value): value for value in getattr(old, section)}
        after = {value.name: value for value in getattr(new, section)}
        # A tensor that is both an input and an output is declared twice.
        entries = {
            scope: {info.name: (info,) for info in getattr(scope.graph, section[:-1], ())} for scope in (old, new)
        }
        for key in before | after:
            first, second = self._subjects = before.get(key), after.get(key)
            if first is None or second is None:
                self._add(section, key, "", first and describe(first.declared), second and describe(second.declared))
            else:
                if first.name != key:
                    self._add(section, key, "name", first.name, key, "renamed")
                infos = entries[old].get(first.name, first.infos), entries[new].get(key, second.infos)
                self._declared(section, key, *infos)
        orders = [key for key in before if key in after], [key for key in after if key in before]
        if orders[0] != orders[1]:
            self._subjects = None, None
            self._add(section, "order", "", *orders)

    def _declared(self, section: str, name: str, old: Infos, new: Infos) -> None:
        def properties(infos: Infos) -> dict[str, Any]:
            return {"type": infos[0].type, **properties_of(infos[0])} if infos else {}

        if old[:1] != new[:1]:
            self._compare(section, name, properties(old), properties(new))

    def _values(self, name: str, old: Value | None, new: Value | None, ports: set[Value]) -> None:
        self._subjects = old, new
        before, after = _weight(old), _weight(new)
        section = "tensors" if before is None and after is None else "weights"
        if old and new and old not in ports and new not in ports:
            if old.name != name:
                self._add(section, name, "name", old.name, name, "renamed")
            self._declared("tensors", name, old.infos, new.infos)
        if section == "weights" and not _identical(before, after):
            self._compare(section, name, {"": before}, {"": after})
            if before is not None and after is not None:
                self._compare(section, name, properties_of(before), properties_of(after))

    def _nodes(self, old: Node, new: Node) -> None:
        self._pending += ((a, b) for a in old.subgraphs for b in new.subgraphs if a.attribute == b.attribute)
        if _identical(old.proto, new.proto):
            return
        name, title = self.matching.name, new.title
        if old.proto.name != new.proto.name:
            self._add("nodes", title, "name", old.proto.name, new.proto.name, "renamed")
        if _operator(old) != _operator(new):
            self._add("nodes", title, "type", _operator(old), _operator(new))
        for field, values in (("input", old.inputs), ("output", old.outputs)):
            before, after = getattr(old.proto, field), getattr(new.proto, field)
            if list(map(name, values)) != after:
                self._add("nodes", title, f"{field}s", before, after, "rewired")
        skip = ("name", "domain")
        self._compare("nodes", title, properties_of(old.proto, skip), properties_of(new.proto, skip))


_SECTIONS = ("metadata", "inputs", "outputs", "functions", "nodes", "weights", "tensors")


def _diff_models(a: ModelLike, b: ModelLike) -> list[Difference]:
    with load(a) as one, load(b) as other, collector_paused():
        found = [located.difference for located in Comparison(one, other).found]
    return sorted(found, key=lambda difference: _SECTIONS.index(difference.section))


def diff(a: ModelLike, b: ModelLike) -> list[Difference]:
    """Return how the model or bundle `b` differs from `a`: nothing, if they are the same.

    The format, the creation time, the order of nodes and how weights are stored make no difference.
    """
    if is_model_proto(a) or is_model_proto(b):  # which may be too large to be a source
        return _diff_models(a, b)
    with closing(open_file(a)) as first, closing(open_file(b)) as second:
        if (one := as_bundle(first)) and (other := as_bundle(second)):
            return list(bundles.differences(one, other, _diff_models))
        return _diff_models(first, second)
