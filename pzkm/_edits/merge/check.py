"""`merge --check`: the merged model against its parts, run one after another."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from pzkm._core.errors import errors_in_file
from pzkm._edits.merge.plan import MergePlan, PartPort
from pzkm._graph.document import Document
from pzkm._running.check import Check, Checked, made_up_sets
from pzkm._running.deployed import Mode, OutputRun
from pzkm._running.feeds import Values
from pzkm._running.inputs import InputSets
from pzkm._running.repeatable import with_equal_seeds
from pzkm._running.staged import Observation
from pzkm._running.store import TensorStore
from pzkm._running.verdict import Baseline, chosen_outputs


class _Chain(Baseline):
    """The parts give the outputs that `merged` must have."""

    def __init__(
        self,
        plan: MergePlan,
        public: Mapping[PartPort, str],
        merged: Document,
        parts: Sequence[Document],
        sets: InputSets,
    ) -> None:
        self._plan, self._public, self._parts = plan, public, parts
        super().__init__(merged, sets)

    def _original(self, mode: Mode, costed: bool) -> Iterator[Observation]:
        plan, public, numbers = self._plan, self._public, range(len(self.sets))
        with TensorStore() as tensors:

            def feeds(sources: Mapping[str, PartPort], number: int) -> Values:
                return {name: tensors[number, port] for name, port in sources.items() if (number, port) in tensors}

            for number, given in enumerate(self.sets):
                for port in (port for port in plan.inputs if public[port] in given):
                    tensors[number, port] = given[public[port]]
            for part, doc in zip(plan.order, self._parts, strict=True):
                sources = {name: plan.feeds.get(port := PartPort(part, name, True), port) for name in part.inputs}
                sets = InputSets([partial(feeds, sources, number) for number in numbers])
                with errors_in_file(part.label):
                    for number, name, value in OutputRun(doc, sets, chosen_outputs(doc, None), mode):
                        tensors[number, PartPort(part, name, False)] = value
            for number in numbers:
                yield from (Observation(number, public[port], tensors[number, port]) for port in plan.outputs)


def check_merge(
    check: Check, plan: MergePlan, merged: Document, public: Mapping[PartPort, str], sets: InputSets | None
) -> Checked:
    if not check.is_wanted:
        return Checked()
    whole, *parts = with_equal_seeds(merged, *(part.original for part in plan.order))
    with _Chain(plan, public, whole, parts, sets or made_up_sets(whole, whole)) as chain:
        return check.against(chain, parts, whole)
