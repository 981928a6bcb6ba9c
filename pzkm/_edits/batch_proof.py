"""Proof that a model takes a batch: in ONNX Runtime, three samples together give what each gives alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pzkm._core.errors import PzkmError, quoted, warn
from pzkm._edits.batch_flow import BatchAxis
from pzkm._graph.document import Document
from pzkm._graph.index import Index
from pzkm._graph.order import downstream
from pzkm._graph.randomness import all_that_runs, is_random
from pzkm._graph.types import shape_of, shape_text
from pzkm._running.feeds import Values
from pzkm._running.inputs import input_sets
from pzkm._running.output_error import output_error
from pzkm._running.roles import Role, role_of
from pzkm._running.runtime import CPU, RuntimeRefusal, RuntimeTimeout, running_on
from pzkm._running.staged import run_outputs
from pzkm._running.verdict import default_tolerance

#: How many runs of the old model make one of the new.
SAMPLES = 3


class BatchVerdict(NamedTuple):
    #: Why the batch is wrong, or `None`.
    failure: str | None
    #: Whether every output was compared.
    complete: bool
    #: Whether an output has the samples along another axis than expected.
    displaced: bool = False


UNPROVED = BatchVerdict(None, complete=False)


class BatchProof:
    """The source's outputs for single samples. `axes` has the batch axes by input, which are `old` long."""

    def __init__(self, source: Document, axes: Mapping[str, int], old: int) -> None:
        self._axes, self._old = axes, old
        self._tolerance = default_tolerance(source)
        index = Index(source.proto)
        noisy = {n for n in index.main.nodes if any(is_random(source, each) for each in all_that_runs(index, n))}
        noisy |= downstream(value for node in noisy for value in node.writes)
        self._outputs = {value.name: role_of(value) for value in index.main.outputs if value.producer not in noisy}
        self._complete = len(self._outputs) == len(set(index.main.outputs))
        self._samples: list[Values] = []
        self._expected: list[Values] = []
        if self._outputs and CPU.is_installed:
            try:
                with running_on(made_up=True):
                    self._samples = self._made_up(source, index)
                    self._expected = run_outputs(source, self._samples)
            except PzkmError as error:  # a model may be broken halfway through an edit list, or need real inputs
                self._samples = []
                if isinstance(error, RuntimeTimeout):
                    warn("the new batch size is unproved: the model took too long on made-up samples")

    def _made_up(self, source: Document, index: Index) -> list[Values]:
        shapes: dict[str, Sequence[int | str]] = {}
        for name, axis in self._axes.items():
            sizes = shape_of(index.main.values[name].declared) or []
            shapes[name] = [self._old if at == axis else _free(size, at) for at, size in enumerate(sizes)]
        first, random = next(iter(input_sets(source, None, shapes))), np.random.default_rng(0)

        def varied(array: Any, number: int) -> Any:
            """Shuffled integers are still valid indices and masks."""
            shuffled = random.permutation(array.reshape(-1)).reshape(array.shape)
            return (shuffled * (1 - number / 4)).astype(array.dtype) if array.dtype.kind == "f" else shuffled

        names = [name for name in self._axes if name in first]
        return [first | {name: varied(first[name], number) for name in names} for number in range(SAMPLES)]

    def judge(self, result: Document, places: Mapping[str, BatchAxis]) -> BatchVerdict:
        """Run `result` on all the samples at once. `places` says where its outputs are expected to have them."""
        if not self._samples:
            return UNPROVED
        first = self._samples[0]
        names = [name for name in self._axes if name in first]
        joined = {name: np.concatenate([each[name] for each in self._samples], self._axes[name]) for name in names}
        try:
            with running_on(made_up=True):
                (found,) = run_outputs(result, [first | joined], what=f"a batch of {SAMPLES * self._old}")
        except RuntimeRefusal as refusal:
            return BatchVerdict(refusal.cause, complete=True)
        complete = self._complete
        for name, role in self._outputs.items():
            singles = [outputs[name] for outputs in self._expected]
            if isinstance(found[name], np.ndarray) and len({single.shape for single in singles}) > 1:
                complete = False  # its shape depends on the values
            elif failure := self._mismatch(singles, found[name], places.get(name, BatchAxis(0)).outer, role):
                return BatchVerdict(
                    f"in a batch of {SAMPLES * self._old}, output {quoted(name)} {failure}", complete=True
                )
        arrays = [name for name in self._outputs if name in places and isinstance(found[name], np.ndarray)]
        shapes = [(places[name].axis, self._expected[0][name].shape, found[name].shape) for name in arrays]
        return BatchVerdict(None, complete, any(one[axis:][:1] == three[axis:][:1] for axis, one, three in shapes))

    def _mismatch(self, singles: list[Any], batch: Any, outer: int, role: Role) -> str | None:
        if isinstance(batch, np.ndarray) and batch.shape != singles[0].shape:
            candidates = _joinings(singles, batch.shape, outer)
            if not candidates:
                return f"has the shape {shape_text(batch.shape)}, where one sample gives {shape_text(singles[0].shape)}"
            error = min(output_error(candidate, batch, role) for candidate in candidates)
        elif isinstance(batch, list) and len(batch) == sum(map(len, singles)):  # an item for each sample
            error = output_error([item for single in singles for item in single], batch, role)
        elif isinstance(batch, list) and len(batch) == len(singles[0]):  # a batch in each item
            failures = (self._mismatch(parts, item, outer, role) for item, *parts in zip(batch, *singles, strict=False))
            return next(filter(None, failures), None)
        elif any(output_error(single, batch, role) > self._tolerance for single in singles) and _is_computed(singles):
            return "does not have a result for each sample"
        else:
            return None
        return f"differs from single runs, with an error of {error:.3g}" if error > self._tolerance else None


def _is_computed(singles: list[Any]) -> bool:
    """Whether an output depends on the samples' values, as opposed to being a shape or a constant."""
    return any(output_error(singles[0], single, Role()) for single in singles[1:])


def _free(size: int | str | None, axis: int) -> int | str:
    return size if isinstance(size, int) or (size and size.isidentifier()) else f"axis{axis}"


def _joinings(singles: list[Any], shape: tuple[int, ...], outer: int) -> list[Any]:
    """Return the ways to join the samples' results along one axis that give `shape`."""
    one = singles[0].shape
    if len(one) != len(shape):  # a Squeeze without axes takes away a batch of one
        stacks = (np.stack(singles, axis) for axis in range(len(one) + 1))
        return [stack for stack in stacks if stack.shape == shape]
    joinings = []
    for axis, size in enumerate(one):
        if shape == (*one[:axis], size * len(singles), *one[axis + 1 :]):
            # An axis may merge the batch with other sizes, of which `outer` steps come first.
            for steps in {1, outer if size % outer == 0 else 1}:
                parts = [single.reshape(*one[:axis], steps, size // steps, *one[axis + 1 :]) for single in singles]
                joinings.append(np.concatenate(parts, axis + 1).reshape(shape))
    return joinings
