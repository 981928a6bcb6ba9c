"""Tracing a difference between two models through their tensors, to the node where it starts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pzkm._core.errors import PzkmError, quoted, warn
from pzkm._core.reports import NodeFields, NonFiniteRow, TensorRow, finite
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._graph.order import upstream
from pzkm._running import lockstep
from pzkm._running.error import ErrorSum
from pzkm._running.feeds import shapes_of
from pzkm._running.inputs import InputSets, paired, required_inputs
from pzkm._running.integer_tensors import with_float_tensors
from pzkm._running.lockstep import FIRST, SECOND, Errors, Pairing
from pzkm._running.matching import Matcher, twins
from pzkm._running.repeatable import uses_16bit_floats, with_equal_seeds
from pzkm._running.runtime import CPU, Runtime, RuntimeTimeout
from pzkm._running.sketches import Sketches
from pzkm._running.staged import StagedRun
from pzkm._running.stages import Schedule, size_estimates

# A node that adds less than this share of an output's error is not where that starts.
_LEAST_SHARE = 0.01


def node_fields(node: Node | None) -> NodeFields:
    if node is None:
        return {"node": None, "type": None, "output": None}
    return {"node": node.title, "type": node.proto.op_type, "output": node.first_output}


@dataclass
class TensorError:
    """A tensor of the first model, and how far its partner in the second is from it."""

    value: Value
    partner: Value
    total: ErrorSum
    #: The error that is left when the partner is computed from the first model's values; `None` if unmeasured.
    added: float | None = None

    @property
    def node(self) -> Node | None:
        """Its producer; for an input, the second model's node that changes it."""
        return self.value.producer or self.partner.producer

    def row(self) -> TensorRow:
        other = self.partner.producer
        return {
            "name": self.value.name,
            **node_fields(self.node),
            "error": finite(self.total.error),
            "added": finite(self.added),
            "cause": self.total.cause,
            "note": self.total.note,
            "other_name": self.partner.name,
            "other_node": other.title if other else None,
        }


class NonFinite(NamedTuple):
    #: "a" for the first model and "b" for the second.
    model: str
    value: Value
    kind: str

    def row(self) -> NonFiniteRow:
        return {"model": self.model, "name": self.value.name, **node_fields(self.value.producer), "kind": self.kind}


@dataclass
class Trace:
    #: The matched tensors, outputs included, in the first model's running order.
    tensors: list[TensorError] = field(default_factory=list)
    #: How many tensors each model computes.
    counts: tuple[int, int] = (0, 0)
    #: The first NaN or infinity of each model that has one.
    non_finite: list[NonFinite] = field(default_factory=list)
    #: The first model's outputs.
    outputs: Sequence[Value] = ()

    def start(self, errors: Mapping[str, float], tolerance: float) -> TensorError | None:
        """Return where the difference starts, given the errors of the outputs that differ.

        The first tensor beyond the tolerance may only magnify an earlier error, as a subtraction does. So this
        is the one that adds the most, of that tensor and those that it is computed from.
        """
        causes = set(upstream(value for value in self.outputs if value.name in errors)[1])
        suspects = [row for row in self.tensors if row.value in causes and row.total.error]
        crossing = next((row for row in suspects if row.total.error > tolerance), None)
        if crossing is None:
            most = max(suspects, key=lambda row: row.added or 0, default=None)
            return most if most and (most.added or 0) >= _LEAST_SHARE * min(min(errors.values()), tolerance) else None
        earlier = set(upstream([crossing.value])[1])
        suspects = [crossing, *(row for row in suspects if row.value in earlier)]
        return crossing if crossing.added is None else max(suspects, key=lambda row: row.added or 0)


def trace(one: Document, other: Document, sets: InputSets, runtime: Runtime = CPU) -> Trace:
    """Run both models node by node, on inputs for the original `one`, and `other` in `runtime`."""
    halves = uses_16bit_floats(one) or uses_16bit_floats(other)
    one, other = with_equal_seeds(with_float_tensors(one, other), with_float_tensors(other, one))
    index, other_index = Index(one.proto), Index(other.proto)
    main, other_main = index.main, other_index.main
    inputs = paired(*([info.name for info in required_inputs(doc)] for doc in (one, other)))
    outputs = paired(*([value.name for value in scope.outputs] for scope in (main, other_main)))
    other_sets = sets.fitted_to(other, one, SECOND)
    sizes = (
        size_estimates(one, index, map(shapes_of, sets)),
        size_estimates(other, other_index, map(shapes_of, other_sets)),
    )
    schedule, other_schedule = (Schedule(found, fed=next(iter(sets))) for found in (index, other_index))
    order, other_order = schedule.activations, other_schedule.activations
    same_types = not halves and _input_elements(one) == _input_elements(other)
    tensors, dtypes = twins(schedule.steps, other_schedule.steps) if same_types else None, {}
    if tensors is None:
        sketches = Sketches(StagedRun(one, sets.first(), sizes=sizes[0], what=FIRST))
        other_sketches = Sketches(StagedRun(other, other_sets.first(), sizes=sizes[1], runtime=runtime, what=SECOND))
        tensors = Matcher(main.values, sketches, other_sketches, inputs).match(other_schedule.steps, outputs)
        dtypes = {name: sketch.dtype for name, sketch in other_sketches.by_name.items()}
    known, other_known = {v.name for v in (*main.inputs, *order)}, {value.name for value in other_order}
    tensors = {b: a for b, a in tensors.items() if b in other_known and a in known}
    pairing = Pairing(one, other, other_schedule.steps, outputs, tensors, dtypes, sizes, runtime)
    errors = _measured(pairing, sets, other_sets)
    return Trace(
        _tensor_errors(pairing, errors, [*main.inputs, *order], other_main.values),
        (len(order), len(other_order)),
        _non_finite(errors, order, other_order, main.outputs, other_main.outputs),
        main.outputs,
    )


def _input_elements(doc: Document) -> list[int]:
    return [info.type.tensor_type.elem_type for info in required_inputs(doc)]


def _measured(pairing: Pairing, sets: InputSets, other_sets: InputSets) -> Errors:
    try:
        return lockstep.measure(pairing, sets, other_sets, added=True)
    except RuntimeTimeout:
        raise
    except PzkmError as error:  # as when shapes have come apart, and the first model's tensors do not fit
        cause = str(error)
    errors = lockstep.measure(pairing, sets, other_sets, added=False)
    warn(f"what each node adds is not measured, since {SECOND} fails on the tensors of the first: {quoted(cause)}")
    return errors


def _non_finite(
    errors: Errors, order: list[Value], other_order: list[Value], outputs: list[Value], other_outputs: list[Value]
) -> list[NonFinite]:
    kinds, other_kinds = errors.non_finite
    new = {name: total.note is not None and name in other_kinds for name, total in errors.total.items()}
    found = (
        _first_non_finite("a", order, kinds, {}, outputs),
        _first_non_finite("b", other_order, other_kinds, new, other_outputs),
    )
    return [item for item in found if item is not None]


def _tensor_errors(
    pairing: Pairing, errors: Errors, order: Sequence[Value], others: Mapping[str, Value]
) -> list[TensorError]:
    """Return a row for each matched tensor in `order`.

    A tensor with several partners, such as one before and one after it is quantized, gets the error of the
    worst, and what they add together.
    """
    false_matches, their_consumers = _false_matches(pairing, errors)
    groups: dict[str, list[str]] = defaultdict(list)
    for name, partner in pairing.tensors.items():
        if name not in false_matches:
            groups[partner].append(name)
    rows = []
    for value in order:
        if names := groups.get(value.name):
            worst = max(names, key=lambda name: errors.total[name].error)
            parts = [errors.added[n].error for n in names if n in errors.added and n not in their_consumers]
            added = math.hypot(*parts) if parts else None
            rows.append(TensorError(value, others[worst], errors.total[worst], added))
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
    false_matches = {
        name
        for name, later in followers.items()
        if all(errors.total[follower].error < min(errors.total[name].error, 1) / 100 for follower in later)
        and any(errors.added[follower].error > 10 * errors.total[follower].error for follower in later)
    }
    return false_matches, {follower for name in false_matches for follower in followers[name]}


def _first_non_finite(
    model: str, order: Sequence[Value], kinds: Mapping[str, str], new: Mapping[str, bool], outputs: Sequence[Value]
) -> NonFinite | None:
    """Return a model's first NaN or infinity. Masks hold -infinity, so that counts only where it does harm.

    `new` says, of the tensors that have a partner, whether they differ from it in such values.
    """
    found = [NonFinite(model, value, kinds[value.name]) for value in order if value.name in kinds]
    harmful = (item for item in found if new.get(item.value.name, item.kind != "-infinity"))
    reaches_output = any(new.get(value.name, value.name in kinds) for value in outputs)
    return next(harmful, found[0] if found and reaches_output else None)
