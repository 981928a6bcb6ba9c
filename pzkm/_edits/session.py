"""A model while it is being edited."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field

from onnx import ValueInfoProto

from pzkm._core.errors import PzkmError, listed, quoted
from pzkm._edits import declarations
from pzkm._edits.locate import Locator
from pzkm._graph.document import Document
from pzkm._graph.index import Scope, Value
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.shapes import Shapes
from pzkm._graph.types import is_typed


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


class EditSession:
    """Operations change the model through `graph`, and `finish` tidies up after them.

    What an operation does must depend on the model and the pending work alone, never on what `graph` has been
    through: the editor applies one operation at a time to a `copy`, and must get the same bytes.
    """

    def __init__(self, doc: Document) -> None:
        #: For weights and the header. Its proto is whole only in `committed`.
        self.doc = doc
        self.warnings: list[str] = []
        #: The weights that `load_weights` has replaced, as `pzkm.edit` reports them.
        self.replaced: list[dict[str, str | bool]] = []
        #: The file that each `load_weights` has read.
        self.checkpoints: list[str] = []
        #: Every renaming of a tensor so far, as (old, new).
        self.renames: list[tuple[str, str]] = []
        self.pending = _Pending()
        self._graph: MutableGraph | None = None
        self._shapes: Shapes | None = None
        #: Outputs that declare only what `_shapes` knew already.
        self._probes: set[Value] = set()
        self._typed_at: int | None = None

    def copy(self) -> EditSession:
        other = EditSession(self.committed().copy())
        other.renames, other.pending = list(self.renames), copy.deepcopy(self.pending)
        return other

    @property
    def graph(self) -> MutableGraph:
        if self._graph is None:
            self._graph = MutableGraph(self.doc.proto)
        return self._graph

    @property
    def find(self) -> Locator:
        return Locator(self.graph)

    def committed(self) -> Document:
        if self._graph is not None:
            self._graph.commit()
        return self.doc

    def warm_up(self) -> None:
        """Build now the tables that the next operation would need."""
        self.graph.nodes_named("")

    def replace(self, doc: Document) -> None:
        """Go on with another model, made from this one after `finish`."""
        self.doc, self._graph, self._typed_at = doc, None, None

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
            pending.base, pending.renames_at_base = self.graph.model.SerializeToString(), len(self.renames)
        pending.changed.update(names)
        if moved:
            pending.moved.update(names)
        self._typed_at = None

    def release(self, values: Iterable[Value]) -> None:
        """Note tensors that lost a use. The constants among them go in the end, unless they find another."""
        self.pending.orphans.update(value.name for value in values if is_constant(value))

    def claim(self, scope: Scope, name: str) -> None:
        """Make sure that `name` can be defined in `scope`. Nodes may be waiting for it already."""
        if name in self.pending.orphans and (unused := self.graph.clash(scope, name)):
            self.graph.remove_unused([unused])  # it would go in the end anyway
            self.pending.orphans.discard(name)
        if other := self.graph.clash(scope, name):
            what = "a weight" if other.is_weight else "an input"
            what = f"the output of {other.producer.label}" if other.producer else what
            raise PzkmError(f"the name {quoted(name)} is already taken: it is {what} in {other.scope.label}")
        if (stray := scope.lookup(name)) and not stray.used:  # a declaration of nothing
            for inner in {each.scope for each in stray.declarations if scope in each.scope.outward()}:
                self.graph.undeclare(stray, inner)

    def note_rename(self, old: str, new: str) -> None:
        pending = self.pending
        self.renames.append((old, new))
        # Another graph may have a tensor of the old name, so that stays.
        for names in (pending.changed, pending.moved, pending.orphans):
            if old in names:
                names.add(new)
        pending.ends = [new if name == old else name for name in pending.ends]

    def _values(self, names: set[str]) -> list[Value]:
        return [value for value in self.graph.values() if value.name in names] if names else []

    def refresh(self) -> None:
        """Bring declared types up to date."""
        pending = self.pending
        if pending.changed:
            renamed = self.renamed(pending.renames_at_base)
            declarations.refresh(self.committed(), self.graph, self._values(pending.changed), pending.base, renamed)
            self._typed_at = None
        pending.changed, pending.base = set(), b""

    def shapes(self) -> Shapes:
        """Return the analysis of the model as it is now."""
        self.refresh()
        if self._shapes is None or self._typed_at != self.graph.changes:
            self._shapes, self._probes, self._typed_at = Shapes(self.doc, self.graph), set(), self.graph.changes
        return self._shapes

    def add_probe(self, value: Value, info: ValueInfoProto) -> None:
        """Add an output with the type that `shapes` gave it. One analysis serves any number of these."""
        is_known = self.shapes()[value].dims is not None
        self.graph.add_output(self.graph.main, info)
        if is_known:
            self._probes.add(value)
            self._typed_at = self.graph.changes

    def remove_output(self, scope: Scope, value: Value) -> None:
        is_probe = self._typed_at == self.graph.changes and value in self._probes
        self.graph.remove_output(scope, value)
        self._typed_at = self.graph.changes if is_probe else None

    def end_with_loose_ends(self) -> None:
        """Give a model that has lost all its outputs those tensors that fed the removed nodes."""
        main = self.graph.main
        if main.outputs or not self.pending.ends:
            return
        ends = [value for name in self.pending.ends if (value := main.values.get(name)) and value.producer]
        ends = [value for value in ends if not value.consumers] or ends
        shapes = self.shapes()
        for value, kind in [(value, shapes.type_proto(value)) for value in ends]:
            self.graph.add_output(main, ValueInfoProto(name=value.name, type=kind if is_typed(kind) else None))
        if ends:
            self.warnings.append(f"no output was left, so the model now ends with {listed(v.name for v in ends)}")

    def finish(self) -> Document:
        """Do all that was put off, and return the model."""
        pending = self.pending
        if pending.ends:
            self.end_with_loose_ends()
        self.refresh()
        if pending.orphans:
            self.graph.remove_unused(self._values(pending.orphans))
        if pending.moved:
            self.graph.sort_nodes({outer for value in self._values(pending.moved) for outer in value.scope.outward()})
        self.pending = _Pending()
        return self.committed()


def is_constant(value: Value) -> bool:
    return value.is_weight or (value.producer is not None and value.producer.is_op("Constant"))
