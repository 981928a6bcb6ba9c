"""What a comparison of two models found, and where their difference starts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pzkm._graph.index import Node, Value
from pzkm._graph.order import upstream
from pzkm._running.error import ErrorSum
from pzkm._running.lockstep import Errors, Pairing


def _node_json(node: Node | None) -> dict[str, str | None]:
    if node is None:
        return {"node": None, "type": None, "output": None}
    return {"node": node.title, "type": node.proto.op_type, "output": node.first_output}


def finite(value: float | None) -> float | None:
    """JSON has no infinity, so that becomes null."""
    return value if value is not None and math.isfinite(value) else None


@dataclass
class TensorError:
    """A tensor of the first model, and how far its partner in the second is from it."""

    value: Value
    partner: Value
    #: Over all the sets together, and on the worst one. Infinite where `note` says why there is none.
    error: float
    worst: float
    note: str | None
    #: The error that is left when the partner is computed from the first model's values; `None` if unmeasured.
    added: float | None = None

    @classmethod
    def of(cls, value: Value, partner: Value, total: ErrorSum, added: float | None) -> TensorError:
        note = total.note or ("is no longer all zero" if total.error == math.inf else None)
        return cls(value, partner, total.error, total.worst, note, added)

    @property
    def node(self) -> Node | None:
        """Its producer; for an input, the second model's node that changes it."""
        return self.value.producer or self.partner.producer

    def as_json(self) -> dict[str, Any]:
        other = self.partner.producer
        return {
            "name": self.value.name,
            **_node_json(self.node),
            "error": finite(self.error),
            "added": finite(self.added),
            "note": self.note,
            "other_name": self.partner.name,
            "other_node": other and other.title,
        }


class NonFinite(NamedTuple):
    #: "a" for the first model and "b" for the second.
    model: str
    value: Value
    kind: str

    def as_json(self) -> dict[str, Any]:
        return {"model": self.model, "name": self.value.name, **_node_json(self.value.producer), "kind": self.kind}


@dataclass
class Comparison:
    tolerance: float
    outputs: list[TensorError]
    #: The outputs whose error is beyond the tolerance.
    differing: list[TensorError]
    #: Names of the outputs that only the first model has, and that only the second has.
    unpaired: tuple[list[str], list[str]]
    #: The matched tensors, outputs included, in the first model's running order.
    tensors: list[TensorError]
    #: How many tensors each model computes.
    counts: tuple[int, int]
    #: The first NaN or infinity of each model that has one.
    non_finite: list[NonFinite]

    @property
    def agree(self) -> bool:
        return not self.differing and not self.unpaired[0]

    @property
    def first(self) -> TensorError | None:
        """Where the difference in the outputs starts.

        The first tensor beyond the tolerance may only magnify an earlier error, as a subtraction does. So this
        is the one that adds the most, of that tensor and those that it is computed from.
        """
        if not self.differing:
            return None
        causes = set(upstream(row.value for row in self.differing)[1])
        beyond = (row for row in self.tensors if row.value in causes and row.error > self.tolerance)
        crossing = next(beyond, self.differing[0])
        earlier = set(upstream([crossing.value])[1])
        suspects = [crossing, *(row for row in self.tensors if row.value in earlier and row.error)]
        return crossing if crossing.added is None else max(suspects, key=lambda row: row.added or 0)

    def as_json(self) -> dict[str, Any]:
        first = self.first
        node = first and first.node
        differing = {row.value for row in self.differing}
        return {
            "agree": self.agree,
            "tolerance": self.tolerance,
            "first": node and node.title,
            "first_tensor": first and first.value.name,
            "non_finite": [found.as_json() for found in self.non_finite],
            "outputs": [row.as_json() | {"agrees": row.value not in differing} for row in self.outputs],
            "outputs_only_in": dict(zip("ab", self.unpaired, strict=True)),
            "matched": sum(row.value.producer is not None for row in self.tensors),
            "tensors_in": dict(zip("ab", self.counts, strict=True)),
            "tensors": [row.as_json() for row in self.tensors],
        }


def tensor_errors(
    pairing: Pairing, errors: Errors, order: Sequence[Value], others: Mapping[str, Value]
) -> list[TensorError]:
    """Return a row for each matched tensor in `order`.

    A tensor with several partners, such as one before and one after it is quantized, gets the error of the
    worst, and what they add together.
    """
    misread, misfed = _false_matches(pairing, errors)
    groups: dict[str, list[str]] = defaultdict(list)
    for name, partner in pairing.tensors.items():
        if name not in misread:
            groups[partner].append(name)
    rows = []
    for value in order:
        if names := groups.get(value.name):
            worst = max(names, key=lambda name: errors.total[name].error)
            parts = [errors.added[name].error for name in names if name in errors.added and name not in misfed]
            added = math.hypot(*parts) if parts else None
            rows.append(TensorError.of(value, others[worst], errors.total[worst], added))
    return rows


def _false_matches(pairing: Pairing, errors: Errors) -> tuple[set[str], set[str]]:
    """Return the tensors that kept a name but not its meaning, and the next matched tensors after those.

    A scale that moved across a MatMul is an example. The tensor differs widely and the next ones do not, but
    those go wrong when they are computed from the first model's value.
    """
    sources: dict[Value, set[str]] = {}
    followers: dict[str, list[str]] = defaultdict(list)
    suspects = {name for name, total in errors.total.items() if total.error > 0.1 and name not in pairing.outputs}
    for node in pairing.steps if errors.added else ():
        reached = set[str]().union(*(sources.get(value, ()) for value in node.reads))
        for value in node.writes:
            is_matched = value.name in pairing.tensors
            sources[value] = suspects & {value.name} if is_matched else reached
            for name in reached if is_matched else ():
                followers[name].append(value.name)
    misread = {
        name
        for name, later in followers.items()
        if all(errors.total[follower].error < min(errors.total[name].error, 1) / 100 for follower in later)
        and any(errors.added[follower].error > 10 * errors.total[follower].error for follower in later)
    }
    return misread, {follower for name in misread for follower in followers[name]}


def first_non_finite(
    model: str, order: Sequence[Value], kinds: Mapping[str, str], new: Mapping[str, bool], outputs: Sequence[Value]
) -> NonFinite | None:
    """Return a model's first NaN or infinity. Masks hold -infinity, so that counts only where it does harm.

    `new` says, of the tensors that have a partner, whether they differ from it in such values.
    """
    found = [NonFinite(model, value, kinds[value.name]) for value in order if value.name in kinds]
    harmful = (item for item in found if new.get(item.value.name, item.kind != "-infinity"))
    reaches_output = any(new.get(value.name, value.name in kinds) for value in outputs)
    return next(harmful, found[0] if found and reaches_output else None)
