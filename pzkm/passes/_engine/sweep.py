"""Running rewrites over a graph until none applies."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from time import perf_counter
from typing import Any

from pzkm._core.errors import option
from pzkm._core.parallel import collector_paused
from pzkm._graph.document import Document
from pzkm._graph.index import Node, Scope
from pzkm._graph.operators import operator
from pzkm._graph.shapes import Shapes, Trust
from pzkm._graph.size import count_nodes, model_bytes
from pzkm.passes._engine.workspace import Workspace
from pzkm.passes._report import PassReport

# Every rewrite simplifies, and one round follows a chain of them to its end, so real models need three.
_MOST_ROUNDS = 50


class RewriteContext(Workspace):
    """What a rewrite works with: the graph, its shapes, and the round's memory."""

    def __init__(self, doc: Document, alone: bool, spared: Collection[str]) -> None:
        super().__init__(doc, spared)
        #: Whether the one pass was asked for by name, rather than as a part of a pipeline.
        self.alone = alone
        #: Where rewrites keep what they have met in this round. It may have been removed since.
        self.seen: dict[Hashable, Any] = {}
        #: The same, for all rounds.
        self.known: dict[Hashable, Any] = {}
        #: Nodes that the running rewrite leaves though it could change them, each with the reason for the report.
        self.left: dict[Node, str] = {}

    def has_operator(self, node: Node, op_type: str) -> bool:
        """Whether the model's opset has the standard operator that `node` would become. If not, a note says so."""
        versions = range(self.opset(), self.opset() + 32)
        needed = next((v for v in versions if (found := operator(op_type, "", v)) and found.standard), None)
        if needed != self.opset():
            remedy = f"needs opset {needed} ({option('opset', needed)})" if needed else "is not a standard operator"
            self.left[node] = f"not made into {op_type}, which {remedy}"
        return needed == self.opset()

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self.doc, self, trust=Trust.PROOF, opaque=self.protection.values)


@dataclass(frozen=True)
class Rewrite:
    """A built-in pass that can share its walks over the graph with others."""

    description: str
    #: Called on each node of `ops` (on every node if that is empty), in running order.
    at_node: Callable[[RewriteContext, Node], None] | None = None
    ops: Collection[str] = ()
    before: Callable[[RewriteContext], None] | None = None
    after: Callable[[RewriteContext], None] | None = None
    needs_shapes: bool = True


def run_rewrites(doc: Document, rewrites: Mapping[str, Rewrite], spared: Collection[str] = ()) -> list[PassReport]:
    """Apply `rewrites` to `doc` in place, together, to a fixed point. Returns each one's share.

    The tensors named in `spared`, and all that they are computed from, stay as they are.
    """
    with collector_paused():
        return _Run(doc, rewrites, spared).finish()


@dataclass
class _Account:
    rewrite: Rewrite
    nodes: int = 0
    bytes: int = 0
    seconds: float = 0.0
    left: dict[Node, str] = field(default_factory=dict)

    def notes(self) -> tuple[str, ...]:
        by_reason: dict[str, list[Node]] = {}
        for node, reason in self.left.items():
            if not node.removed:
                by_reason.setdefault(reason, []).append(node)
        return tuple(
            f"{first.label}{f' and {len(rest):,} more' if rest else ''}: {reason}"
            for reason, (first, *rest) in by_reason.items()
        )


class _Run:
    def __init__(self, doc: Document, rewrites: Mapping[str, Rewrite], spared: Collection[str]) -> None:
        self._start = perf_counter()
        self._work = work = RewriteContext(doc, len(rewrites) == 1, spared)
        self._nodes, self._bytes = work.node_count, work.bytes
        self._accounts = {name: _Account(rewrite) for name, rewrite in rewrites.items()}
        self._shapes = work.shapes if any(rewrite.needs_shapes for rewrite in rewrites.values()) else None
        self._by_op: dict[str, Sequence[_Account]] = {}

    def finish(self) -> list[PassReport]:
        work, accounts = self._work, list(self._accounts.values())
        for account in accounts:
            if account.rewrite.before:
                self._charge(account, account.rewrite.before)
        for _ in range(_MOST_ROUNDS):
            changes = work.changes
            work.seen.clear()
            self._walk(work.main)
            work.sort_nodes(work.unsorted)
            work.unsorted.clear()
            if work.changes == changes:
                break
        for account in reversed(accounts):
            if account.rewrite.after:
                self._charge(account, account.rewrite.after)
        work.finish()
        return self._reports(accounts)

    def _reports(self, accounts: list[_Account]) -> list[PassReport]:
        # Traversal and shape inference are timed under the first pass. Renaming changes the size a little
        # too, which is counted under the pass that changed it most.
        accounts[0].seconds += perf_counter() - self._start - sum(account.seconds for account in accounts)
        busiest = max(accounts, key=lambda account: abs(account.bytes))
        busiest.nodes += count_nodes(self._work.doc.proto) - self._work.node_count
        busiest.bytes += model_bytes(self._work.doc) - self._work.bytes
        reports, nodes, size = [], self._nodes, self._bytes
        for name, account in self._accounts.items():
            after = nodes + account.nodes, size + account.bytes
            reports.append(PassReport(name, nodes, after[0], size, after[1], account.seconds, account.notes()))
            nodes, size = after
        return reports

    def _charge(self, account: _Account, action: Callable[..., None], *arguments: Node) -> None:
        work = self._work
        nodes, size, start = work.node_count, work.bytes, perf_counter()
        work.left = account.left
        action(work, *arguments)
        account.seconds += perf_counter() - start
        account.nodes += work.node_count - nodes
        account.bytes += work.bytes - size

    def _walk(self, scope: Scope) -> None:
        work = self._work
        pending = scope.nodes[::-1]
        while pending:
            node = pending.pop()
            if node.removed:
                continue
            for inner in node.subgraphs:
                self._walk(inner)
            work.added.clear()
            if self._rewrite(node):
                # What has changed is looked at again, so that the next node meets its final form.
                pending += (node, *(added for added in reversed(work.added) if added.scope is scope))

    def _rewrite(self, node: Node) -> bool:
        work = self._work
        if self._shapes is not None:
            self._shapes.visit(node)
        op, changes = work.op(node), work.changes
        if op not in self._by_op:
            self._by_op[op] = [
                account
                for account in self._accounts.values()
                if account.rewrite.at_node and (not account.rewrite.ops or op in account.rewrite.ops)
            ]
        for account in self._by_op[op]:
            assert account.rewrite.at_node is not None
            self._charge(account, account.rewrite.at_node, node)
            if work.changes != changes:
                return True
        return False
