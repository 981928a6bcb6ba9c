"""A model while it is being edited."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field

from onnx import TypeProto, ValueInfoProto

from pzkm._core.errors import PzkmError, quoted
from pzkm._edits import declarations
from pzkm._edits.locate import Locator, listed
from pzkm._edits.resolve import Resolver, is_typed
from pzkm._graph import splice
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Scope, Value
from pzkm._graph.order import sort_nodes
from pzkm._graph.rewire import clash, forget, remove_nodes, remove_where, rename


@dataclass
class _Pending:
    """Work that is put off, so that a long list costs little more than a short one. Tensors go by name."""

    #: Tensors whose type may have changed since `base`, the serialized model before the first such change.
    changed: set[str] = field(default_factory=set)
    base: bytes = b""
    renames_at_base: int = 0
    #: Tensors whose graph may need sorting.
    moved: set[str] = field(default_factory=set)
    #: Tensors to remove, with whatever only they need, unless a later operation finds a use for them.
    orphans: set[str] = field(default_factory=set)
    #: Tensors that become the outputs if the model is left with none.
    ends: list[str] = field(default_factory=list)
    #: Outputs that went with their nodes, and that a later operation may still ask to remove.
    dropped: set[str] = field(default_factory=set)
    #: The serialized model before a removal first left tensors undefined, which still knows their types.
    intact: bytes = b""
    #: Outputs added since the last change that declare only what was inferred, and so tell inference nothing.
    probes: set[str] = field(default_factory=set)


class EditSession:
    """Operations change `doc` in place and `finish` tidies up after them.

    What an operation does must depend on the model and the pending work alone, never on whether the
    index is new: the editor applies one operation at a time to a `copy`, and must get the same bytes.
    """

    def __init__(self, doc: Document) -> None:
        self.doc = doc
        self.warnings: list[str] = []
        #: Every renaming of a tensor so far, as (old, new).
        self.renames: list[tuple[str, str]] = []
        self.pending = _Pending()
        self._locator: Locator | None = None
        self._resolver: Resolver | None = None
        self._unprobed: tuple[Scope, Resolver] | None = None
        self._exact = True

    def copy(self) -> EditSession:
        other = EditSession(self.doc.with_proto(copy.deepcopy(self.doc.proto)))
        other.renames, other.pending = list(self.renames), copy.deepcopy(self.pending)
        return other

    @property
    def find(self) -> Locator:
        if self._locator is None:
            self._locator, self._exact = Locator(Index(self.doc.proto)), True
        return self._locator

    @property
    def index(self) -> Index:
        """Current in producers and consumers. For positions and captures, call `reindex` first."""
        return self.find.index

    def reindex(self) -> Index:
        """Make the index exact. Nodes and values from before may be stale afterwards."""
        if not self._exact:
            self.drop_index()
        return self.index

    def warm_up(self) -> None:
        """Build now the tables that the next operation would need."""
        self.reindex().annotations()
        self.find.named("")

    def drop_index(self) -> None:
        self._locator = None
        self._drop_types()

    def _drop_types(self) -> None:
        self._resolver = self._unprobed = None

    def loosen(self) -> None:
        """Note a change that the index has followed only as far as `splice` does."""
        self._exact = False
        self._drop_types()

    def replace(self, doc: Document) -> None:
        """Go on with another model, made from this one after `finish`."""
        self.doc = doc
        self.drop_index()

    def renamed(self, since: int = 0) -> dict[str, str]:
        """Return the present names of the tensors that were renamed after that many renamings."""
        final: dict[str, str] = {}
        for old, new in reversed(self.renames[since:]):
            final[old] = final.pop(new, new)
        return final

    def will_change(self, names: Iterable[str], *, moved: bool = False) -> None:
        """Announce that these tensors are about to be computed otherwise, and with `moved` from others."""
        pending, names = self.pending, list(filter(None, names))
        if not pending.base:
            pending.base, pending.renames_at_base = self.doc.proto.SerializeToString(), len(self.renames)
        pending.changed.update(names)
        pending.probes.clear()
        if moved:
            pending.moved.update(names)
        self.loosen()

    def claim(self, scope: Scope, name: str) -> None:
        """Make sure that `name` can be defined in `scope`. Nodes may be waiting for it already."""
        other = clash(self.index, scope, name)
        if other is not None and other.defined:
            what = "a weight" if other.is_weight else "an input"
            what = f"the output of {other.producer.label}" if other.producer else what
            raise PzkmError(f"the name {quoted(name)} is already taken: it is {what} in {other.scope.label}")
        for inner in self.index.scopes:
            if name in inner.strays and scope in inner.outward():
                remove_where(inner.body.value_info, lambda info: info.name == name)
                inner.strays.remove(name)

    def fresh(self, stem: str) -> str:
        """Return `stem`, or `stem_1`, `stem_2`... if a tensor has that name."""

        def taken(name: str) -> bool:
            found = (scope.values.get(name) for scope in self.index.scopes)
            in_use = any(value and (value.defined or value.used) for value in found)
            return in_use or any(name in scope.strays for scope in self.index.scopes)

        name, count = stem, 0
        while taken(name):
            count += 1
            name = f"{stem}_{count}"
        return name

    def rename(self, value: Value, new: str) -> None:
        old, pending = value.name, self.pending
        rename(self.index, value, new)
        self._drop_types()
        pending.probes.clear()
        self.renames.append((old, new))
        # Another graph may have a tensor of the old name, so that stays.
        for names in (pending.changed, pending.moved, pending.orphans):
            if old in names:
                names.add(new)
        pending.ends = [new if name == old else name for name in pending.ends]

    def parameters(self) -> set[str]:
        """Return the names of all quantization parameters."""
        return {value.name for scope in self.index.scopes for value in scope.parameters}

    def _values(self, names: set[str]) -> list[Value]:
        return [value for value in self.index.values() if value.name in names] if names else []

    def refresh(self) -> None:
        """Bring declared types up to date. Nodes and values from before may be stale afterwards."""
        pending = self.pending
        if pending.changed:
            index = self.reindex()
            renamed = self.renamed(pending.renames_at_base)
            declarations.refresh(self.doc, index, self._values(pending.changed), pending.base, renamed)
            self._drop_types()
        pending.changed, pending.base = set(), b""

    def types(self) -> Resolver:
        """Return the source of types. Nodes and values from before may be stale afterwards."""
        self.refresh()
        if self._resolver is None:
            self._resolver = Resolver(self.doc, self.reindex())
        return self._resolver

    def probe_type(self, name: str) -> TypeProto:
        """Return the type of a tensor of the main graph, after `refresh`. One inference serves any number of probes."""
        if self._unprobed is None or name not in self._unprobed[0].values:
            model = copy.deepcopy(self.doc.proto)
            remove_where(model.graph.output, lambda info: info.name in self.pending.probes)
            index = Index(model)
            self._unprobed = index.main, Resolver(self.doc.with_proto(model), index)
        main, resolver = self._unprobed
        return resolver.resolve([main.values[name]])[main.values[name]]

    def add_probe(self, value: Value, info: ValueInfoProto) -> None:
        splice.append_output(value, info)
        self.pending.probes.add(value.name)
        self._resolver = None

    def remove_probe(self, value: Value) -> None:
        splice.remove_output(value)
        self.pending.probes.remove(value.name)
        self._resolver = None

    def end_with_loose_ends(self) -> None:
        """Give a model that has lost all its outputs those tensors that fed the removed nodes."""
        if self.doc.proto.graph.output or not self.pending.ends:
            return
        resolver, values = self.types(), self.index.main.values
        ends = [values[name] for name in self.pending.ends if name in values and values[name].producer]
        ends = [value for value in ends if not value.consumers] or ends
        for value, kind in resolver.resolve(ends).items():
            self.doc.proto.graph.output.add(name=value.name, type=kind if is_typed(kind) else None)
        if ends:
            self.warnings.append(f"no output was left, so the model now ends with {listed(v.name for v in ends)}")
        self.drop_index()

    def finish(self) -> None:
        """Do all that was put off."""
        self.end_with_loose_ends()
        self.refresh()
        pending = self.pending
        if pending.orphans:
            self.reindex()
            for names in (pending.orphans, self.parameters()):  # an annotation goes with its tensor
                if _collect(self.index, self._values(names)):
                    self.drop_index()
        if pending.moved:
            index = self.reindex()
            scopes = {outer for value in self._values(pending.moved) for outer in value.scope.outward()}
            sort_nodes(index, scopes)
        self.pending, self._unprobed = _Pending(), None


def _collect(index: Index, values: list[Value]) -> bool:
    """Remove those of `values` that are unused, and then what only they needed. Returns whether any went."""
    nodes: set[Node] = set()
    names: dict[Scope, set[str]] = {}
    readers: dict[Value, int] = {}

    def unused(value: Value) -> bool:
        needed = readers.get(value, len(value.consumers)) or value in value.scope.parameters
        return not needed and all(scope.owner in nodes for scope in value.output_of)

    while values:
        value = values.pop()
        node = value.producer
        if node is None:
            if value.is_weight and unused(value) and not (value.is_input and value.scope.overridable):
                names.setdefault(value.scope, set()).add(value.name)
        elif node not in nodes and all(map(unused, node.writes)):
            names.setdefault(node.scope, set()).update(output.name for output in node.writes)
            for member in [
                node,
                *(n for top in node.subgraphs for scope in top.inward() for n in scope.nodes),
            ]:
                for read in set(filter(None, member.inputs)) if member not in nodes else ():
                    readers[read] = readers.get(read, len(read.consumers)) - 1
                nodes.add(member)
            values += node.reads
    remove_nodes(nodes)
    for scope, gone in names.items():
        forget(scope, gone)
        if scope is index.main and not scope.overridable:
            remove_where(index.model.graph.input, lambda info: info.name in gone)  # noqa: B023
    return bool(nodes or names)
