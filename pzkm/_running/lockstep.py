"""Running two models side by side, and measuring the error of each pair of tensors as soon as both exist.

The second model's nodes run twice. One copy runs freely, and shows the error that has built up. The other
reads the first model's values in place of its own matched inputs, and so shows the error that a node adds.
"""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TypeProto

from pzkm._core.arrays import element_of
from pzkm._graph.document import Document
from pzkm._graph.index import Node, subgraphs
from pzkm._graph.types import tensor_type
from pzkm._running.error import ErrorSum, is_float
from pzkm._running.inputs import InputSets
from pzkm._running.matching import Partners
from pzkm._running.runtime import Runtime
from pzkm._running.staged import StagedRun
from pzkm._running.stages import Sizes
from pzkm._running.store import TensorStore

_GIVEN, _OWN = "/pzkm_given", "/pzkm_own"
FIRST, SECOND = "the first model", "the second model"


@dataclass
class Errors:
    """All but `non_finite[0]` are by the names of the second model."""

    total: dict[str, ErrorSum] = field(default_factory=dict)
    added: dict[str, ErrorSum] = field(default_factory=dict)
    #: For each model, the tensors that held "NaN", "infinity" or only "-infinity".
    non_finite: tuple[dict[str, str], dict[str, str]] = field(default_factory=lambda: ({}, {}))


@dataclass
class Pairing:
    one: Document
    other: Document
    #: The second model's nodes that depend on its inputs, in running order.
    steps: Sequence[Node]
    outputs: Partners
    tensors: Partners
    #: The element types of the second model's tensors, where they may differ from their partners'.
    dtypes: Mapping[str, np.dtype[Any]]
    #: The bytes to expect of each model's tensors.
    sizes: tuple[Sizes, Sizes]
    #: In which the second model runs.
    runtime: Runtime


def measure(pairing: Pairing, sets: InputSets, other_sets: InputSets, *, added: bool) -> Errors:
    """Run both models on all the sets. With `added`, also measure what each node adds."""
    errors = Errors()
    # For a tensor of the run, the original's tensor to hold it against, and where the result goes.
    sums: dict[str, list[tuple[str, ErrorSum]]] = defaultdict(list)
    for name, partner in pairing.tensors.items():
        sums[name].append((partner, errors.total.setdefault(name, ErrorSum())))
        if added:
            sums[name + _OWN].append((partner, errors.added.setdefault(name, ErrorSum())))
    model, given = _doubled(pairing) if added else (pairing.other, set())
    uses = Counter([partner for listed in sums.values() for partner, _ in listed])
    uses.update(pairing.tensors[name] for name in given)
    free = {value.name for node in pairing.steps for value in node.writes if value.used}
    with TensorStore() as store, ExitStack() as stack:
        first = StagedRun(pairing.one, sets, sizes=pairing.sizes[0], what=FIRST)
        original = stack.enter_context(closing(_Original(pairing, first, uses, store, errors.non_finite[0])))
        second = StagedRun(
            model,
            other_sets,
            free | sums.keys(),
            supply=original,
            sizes=lambda name: pairing.sizes[1](name.removesuffix(_OWN)),
            runtime=pairing.runtime,
            what=SECOND,
        )
        for number, name, value in second:
            if name in free:
                _note_non_finite(errors.non_finite[1], name, value)
            for partner, total in sums.get(name, ()):
                total.add(original.take(number, partner), value)
            del value
        original.finish()
    return errors


def _note_non_finite(found: dict[str, str], name: str, value: Any) -> None:
    if is_float(value) and not np.isfinite(value).all() and found.get(name, "-infinity") == "-infinity":
        found[name] = "NaN" if np.isnan(value).any() else "infinity" if (value == np.inf).any() else "-infinity"


class _Original:
    """The first model's run. It advances only as far as a tensor is asked for, and holds each until its last use."""

    def __init__(
        self, pairing: Pairing, run: StagedRun, uses: Counter[str], store: TensorStore, non_finite: dict[str, str]
    ) -> None:
        self._pairing, self._run, self._uses, self._store, self._non_finite = pairing, run, uses, store, non_finite
        self._pending = iter(run)
        self._used: Counter[tuple[int, str]] = Counter()

    def _advance(self) -> bool:
        observation = next(self._pending, None)
        if observation is None:
            return False
        number, name, value = observation
        _note_non_finite(self._non_finite, name, value)
        if name in self._uses:
            self._store[number, name] = value
        return True

    def finish(self) -> None:
        while self._advance():
            pass

    def close(self) -> None:
        self._pending.close()

    def take(self, number: int, name: str) -> Any:
        key = number, name
        while key not in self._store and self._advance():
            pass
        value = self._store[key]
        self._used[key] += 1
        if self._used[key] == self._uses[name]:
            self._store.discard(key)
            del self._used[key]
        return value

    def value(self, number: int, name: str) -> Any:
        name = name.removesuffix(_GIVEN)
        value, dtype = self.take(number, self._pairing.tensors[name]), self._pairing.dtypes.get(name)
        with np.errstate(over="ignore"):
            return value if dtype is None else value.astype(dtype, copy=False)

    def type(self, name: str) -> TypeProto:
        name = name.removesuffix(_GIVEN)
        if (dtype := self._pairing.dtypes.get(name)) is not None:
            return tensor_type(element_of(np.empty(0, dtype)).onnx, None)
        partner = self._pairing.tensors[name]
        while partner not in self._run.types and self._advance():
            pass
        return self._run.types[partner]


def _doubled(pairing: Pairing) -> tuple[Document, set[str]]:
    """Return the second model with a copy after each step, and the tensors that the copies take from the first."""
    model = copy.deepcopy(pairing.other.proto)
    computed = {value for node in pairing.steps for value in node.writes}
    stepping = set(pairing.steps)
    others = [node.proto for step in pairing.steps[:1] for node in step.scope.nodes if node not in stepping]
    if pairing.steps:
        del model.graph.node[:]
    model.graph.node.extend(others)
    # Only the copies that lead to a matched tensor run, so only they use the first model's values.
    wanted, needed, given = set(pairing.tensors), set[Node](), set[str]()
    for node in reversed(pairing.steps):
        if any(value.name in wanted for value in node.writes):
            needed.add(node)
            wanted.update(value.name for value in node.reads)
            given.update(value.name for value in node.reads if value.name in pairing.tensors)
    for node in pairing.steps:
        model.graph.node.append(node.proto)
        if node in needed:
            model.graph.node.append(node.proto)
            names = {v.name: v.name + (_GIVEN if v.name in given else _OWN) for v in node.reads if v in computed}
            _rename(model.graph.node[-1], names | {value.name: value.name + _OWN for value in node.writes})
    return pairing.other.with_proto(model), given


def _rename(node: NodeProto, names: Mapping[str, str]) -> None:
    """Rename tensors wherever they stand in a node and its subgraphs, which keeps any shadowing as it is."""
    for listed in (node.input, node.output):
        listed[:] = [names.get(name, name) for name in listed]
    for _, graph in subgraphs(node):
        for entries in (graph.input, graph.output, graph.value_info, graph.initializer):
            for entry in entries:
                entry.name = names.get(entry.name, entry.name)
        for inner in graph.node:
            _rename(inner, names)
