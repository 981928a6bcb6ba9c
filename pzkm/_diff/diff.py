"""What differs between two models, whatever their formats."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import Message
from onnx import AttributeProto, TensorProto, ValueInfoProto

from pzkm._core.parallel import collector_paused
from pzkm._core.source import ModelLike
from pzkm._diff.difference import Difference, plain
from pzkm._diff.match import Matching
from pzkm._diff.tensors import compare
from pzkm._graph.document import Document, all_tensors, load
from pzkm._graph.index import Index, Node, Scope, Value
from pzkm._graph.types import describe

Infos = tuple[ValueInfoProto, ...]

# Fields that are compared in a way of their own.
_APART = frozenset(
    {"graph", "functions", "node", "initializer", "sparse_initializer", "input", "output", "value_info"}
    | {"quantization_annotation", "op_type", "type", "dims", "data_type", "data_location", "external_data"}
    | {field for field in TensorProto.DESCRIPTOR.fields_by_name if field.endswith("_data")}
)


def _properties(message: Message | None, skip: Iterable[str] = ("name",)) -> dict[str, Any]:
    """Return the fields that need no special comparison, with one entry for each key, opset and attribute."""
    found: dict[str, Any] = {}
    for field, value in message.ListFields() if message is not None else ():
        key = field.name
        if key == "metadata_props":
            for entry in value:
                label = f"metadata {plain(entry.key)}"
                found[label] = [found[label], entry.value] if label in found else entry.value
        elif key == "opset_import":
            found |= {f"opset {plain(entry.domain) or 'ai.onnx'}": entry.version for entry in value}
        elif key == "attribute_proto" or (key == "attribute" and isinstance(value[0], AttributeProto)):
            found |= {f"attribute {plain(attribute.name)}": attribute for attribute in value}
        elif key not in _APART and key not in skip and value not in ("", b""):
            found[key] = value if isinstance(value, str | bytes | int | Message) else list(value)
    return found


def _outline(item: Any) -> Any:
    """Return what must be equal of a property, apart from the values of its tensors and its subgraphs."""
    if isinstance(item, list):
        return list(map(_outline, item))
    if isinstance(item, AttributeProto) and (item.HasField("g") or item.graphs):
        return item.type, len(item.graphs), item.doc_string
    if not isinstance(item, Message):
        return item
    bare = type(item)()
    bare.CopyFrom(item)
    for tensor in _tensors(bare):
        tensor.CopyFrom(TensorProto(dims=tensor.dims, data_type=tensor.data_type))
    return bare.SerializeToString()


def _tensors(item: Any) -> list[TensorProto]:
    if isinstance(item, list):
        return [tensor for member in item for tensor in _tensors(member)]
    if isinstance(item, TensorProto):
        return [item]
    if not isinstance(item, Message) or (isinstance(item, AttributeProto) and (item.HasField("g") or item.graphs)):
        return []
    return list(all_tensors(item))


def _identical(one: Message | None, other: Message | None) -> bool:
    """A quick way out. References of two models never match, so equal bytes hold their own values."""
    return one is not None and other is not None and one.SerializeToString() == other.SerializeToString()


def _title(node: Node) -> str:
    return str(plain(node.proto.name or next(filter(None, node.proto.output), f"#{node.position}")))


def _operator(node: Node) -> str:
    return f"{plain(node.domain)}::" * bool(node.domain) + str(plain(node.proto.op_type))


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


class _Comparison:
    def __init__(self, one: Document, other: Document) -> None:
        self._one, self._other = one, other
        self._matching = Matching()
        self._place = ""
        self.found: list[Difference] = []
        first, second = Index(one.proto), Index(other.proto)
        before, after = (_properties(doc.proto) for doc in (one, other))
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
        self.found.append(
            Difference(section, change, plain(name), field, plain(before), plain(after), self._place, **more)
        )

    def _compare(self, section: str, name: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
        for field in {**before, **after}:
            old, new = before.get(field), after.get(field)
            pairs = list(zip(_tensors(old), _tensors(new), strict=False))
            gaps = [compare(self._one, a, self._other, b) for a, b in pairs if a.dims == b.dims]
            changed = sum(gap.changed for gap in gaps)
            if changed or _outline(old) != _outline(new):
                sizes = [gap.largest for gap in gaps if gap.largest is not None]
                more = {"changed_values": changed, "max_difference": float(np.max(sizes)) if sizes else None}
                change = "changed" if field and section != "metadata" else ""
                self._add(section, name, field, old, new, change, **(more if gaps else {}))

    def _graphs(self, old: Scope, new: Scope) -> None:
        self._compare("metadata", "graph", _properties(old.body, ()), _properties(new.body, ()))
        pairs = self._matching.nodes(old, new)
        name = self._matching.name
        self._ports("inputs", old, new)
        self._ports("outputs", old, new)
        for node in old.nodes:
            if node in pairs:
                self._nodes(node, pairs[node])
            else:
                self._add("nodes", _title(node), "", _summary(node), None)
        kept = set(pairs.values())
        for node in new.nodes:
            if node not in kept:
                self._add("nodes", _title(node), "", None, _summary(node))
        earlier = {name(value): value for value in old.values.values()}
        ports = {*old.inputs, *old.outputs, *new.inputs, *new.outputs}
        for key in earlier | new.values:
            self._values(key, earlier.get(key), new.values.get(key), ports)
        before = _annotations(old, lambda key: name(old.lookup(key)) or key)
        after = _annotations(new, lambda key: key)
        for key in before | after:
            self._compare("tensors", key, {"quantization": before.get(key)}, {"quantization": after.get(key)})

    def _ports(self, section: str, old: Scope, new: Scope) -> None:
        before = {self._matching.name(value): value for value in getattr(old, section)}
        after = {value.name: value for value in getattr(new, section)}
        # A tensor that is both an input and an output is declared twice.
        entries = {
            scope: {info.name: (info,) for info in getattr(scope.graph, section[:-1], ())} for scope in (old, new)
        }
        for key in before | after:
            first, second = before.get(key), after.get(key)
            if first is None or second is None:
                self._add(section, key, "", first and describe(first.declared), second and describe(second.declared))
            else:
                if first.name != key:
                    self._add(section, key, "name", first.name, key, "renamed")
                infos = entries[old].get(first.name, first.infos), entries[new].get(key, second.infos)
                self._declared(section, key, *infos)
        orders = [key for key in before if key in after], [key for key in after if key in before]
        if orders[0] != orders[1]:
            self._add(section, "order", "", *orders)

    def _declared(self, section: str, name: str, old: Infos, new: Infos) -> None:
        def properties(infos: Infos) -> dict[str, Any]:
            return {"type": infos[0].type, **_properties(infos[0])} if infos else {}

        if old[:1] != new[:1]:
            self._compare(section, name, properties(old), properties(new))

    def _values(self, name: str, old: Value | None, new: Value | None, ports: set[Value]) -> None:
        before, after = _weight(old), _weight(new)
        section = "tensors" if before is None and after is None else "weights"
        if old and new and old not in ports and new not in ports:
            if old.name != name:
                self._add(section, name, "name", old.name, name, "renamed")
            self._declared("tensors", name, old.infos, new.infos)
        if section == "weights" and not _identical(before, after):
            self._compare(section, name, {"": before}, {"": after})
            if before is not None and after is not None:
                self._compare(section, name, _properties(before), _properties(after))

    def _nodes(self, old: Node, new: Node) -> None:
        self._pending += ((a, b) for a in old.subgraphs for b in new.subgraphs if a.attribute == b.attribute)
        if _identical(old.proto, new.proto):
            return
        name, title = self._matching.name, _title(new)
        if old.proto.name != new.proto.name:
            self._add("nodes", title, "name", old.proto.name, new.proto.name, "renamed")
        if _operator(old) != _operator(new):
            self._add("nodes", title, "type", _operator(old), _operator(new))
        for field, values in (("input", old.inputs), ("output", old.outputs)):
            before, after = getattr(old.proto, field), getattr(new.proto, field)
            if list(map(name, values)) != after:
                self._add("nodes", title, f"{field}s", before, after, "rewired")
        skip = ("name", "domain")
        self._compare("nodes", title, _properties(old.proto, skip), _properties(new.proto, skip))


_SECTIONS = ("metadata", "inputs", "outputs", "functions", "nodes", "weights", "tensors")


def diff(a: ModelLike, b: ModelLike) -> list[Difference]:
    """Return how the model `b` differs from `a`: nothing, if they are the same.

    The format, the creation time, the order of nodes and how weights are stored make no difference.
    """
    with load(a) as one, load(b) as other, collector_paused():
        found = _Comparison(one, other).found
    return sorted(found, key=lambda difference: _SECTIONS.index(difference.section))
