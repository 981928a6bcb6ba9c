"""The sets of inputs that a model is measured on: those that the user gives, or else made-up ones."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from onnx import ValueInfoProto

from pzkm._core.errors import PzkmError, StrPath, errors_in_file, option
from pzkm._core.reports import InputsReport
from pzkm._core.source import ModelLike
from pzkm._graph.document import Document
from pzkm._graph.index import Index
from pzkm._graph.input_shapes import InputShapes, set_input_shapes
from pzkm._graph.types import shape_of
from pzkm._running import feeds, input_files
from pzkm._running.feeds import Inputs, Values
from pzkm._running.ports import Ports, names_with_defaults
from pzkm._running.samples import samples, vocabulary
from pzkm._running.staged import run_outputs

#: Runs a model on each set of inputs, and returns its outputs or the runtime's refusal.
Runner = Callable[[list[Values]], Sequence[Values | PzkmError]]


class Trial(NamedTuple):
    inputs: Values
    outputs: Values


@dataclass(frozen=True)
class InputSets:
    """Sets of feeds. A file is read each time that its set is taken, so many sets need no more memory than one."""

    readers: Sequence[Callable[[], Values]]
    made_up: bool = False
    #: What to call each set, where it has a file.
    names: Sequence[str | None] = ()

    @classmethod
    def of(cls, sets: Sequence[Values], made_up: bool = False) -> InputSets:
        return cls([values.copy for values in sets], made_up)

    def __len__(self) -> int:
        return len(self.readers)

    def __iter__(self) -> Iterator[Values]:
        return (read() for read in self.readers)

    def name(self, number: int) -> str:
        return (self.names[number] if self.names else None) or f"set {number + 1}"

    def subset(self, numbers: Iterable[int]) -> InputSets:
        numbers = [number for number in numbers if number < len(self)]
        return InputSets([self.readers[n] for n in numbers], self.made_up, [self.name(n) for n in numbers])

    def first(self, count: int = 1) -> InputSets:
        return self.subset(range(count))

    def mapped(self, change: Callable[[Values], Values]) -> InputSets:
        def reader(read: Callable[[], Values]) -> Callable[[], Values]:
            return lambda: change(read())

        return replace(self, readers=[reader(read) for read in self.readers])

    def fitted_to(self, doc: Document, original: Document, what: str) -> InputSets:
        """Return the original's inputs as another model takes them: under its names, and in its types."""
        ports = Ports.declared_in(doc.proto)
        partners = paired(*([info.name for info in required_inputs(side)] for side in (original, doc)))

        def fit(values: Values) -> Values:
            given = {name: values[old] for name in ports.inputs if (old := partners.get(name, name)) in values}
            with errors_in_file(doc.path):
                try:
                    return feeds.checked(given, ports)
                except PzkmError as error:
                    raise PzkmError(f"{what} does not take the original's inputs: {error}") from None

        return self.mapped(fit)

    @cached_property
    def all_zero(self) -> bool:
        """Whether there are tensors in the sets, and nothing in them but zeros."""
        has_tensor = False
        for _, array in (item for values in self for item in feeds.flattened(values)):
            if array.dtype == object or array.any():
                return False
            has_tensor |= array.size > 1
        return has_tensor

    def report(self) -> InputsReport:
        return {"made_up": self.made_up, "sets": len(self), "shapes": feeds.shapes_of(self.readers[0]())}


def required_inputs(doc: Document, shapes: InputShapes | None = None) -> list[ValueInfoProto]:
    """Return the declarations of the inputs that have no default, as they would be with `shapes`."""
    graph = doc.proto.graph
    if shapes:
        graph = copy.deepcopy(graph)
        with errors_in_file(doc.path):
            set_input_shapes(graph, shapes)
    defaults = names_with_defaults(graph)
    return [info for info in graph.input if info.name not in defaults]


def given_sets(
    doc: Document, inputs: Inputs | InputSets, model: ModelLike | None = None, tokenizer: StrPath | None = None
) -> InputSets:
    """Return the user's inputs, each set checked against the model's declarations as it is read.

    Text is tokenized by `tokenizer`, or by the one near `model`, which is what `doc` was opened from.
    """
    if isinstance(inputs, InputSets):
        return inputs.fitted_to(doc, doc, "the changed model")
    with errors_in_file(doc.path):
        found = input_files.read(inputs, Ports.declared_in(doc.proto), doc.path if model is None else model, tokenizer)
    return InputSets([each.read for each in found], names=[each.name for each in found])


def input_sets(
    doc: Document,
    inputs: Inputs | None,
    shapes: InputShapes | None = None,
    count: int = 1,
    *,
    model: ModelLike | None = None,
    tokenizer: StrPath | None = None,
) -> InputSets:
    """Return the given inputs, or without any, up to `count` made-up sets that the model is seen to accept."""
    input_files.check_options(inputs, shapes, tokenizer)
    if inputs is not None:
        return given_sets(doc, inputs, model, tokenizer)
    trials = made_up_trials(doc, lambda sets: run_outputs(doc, sets, keep_failures=True), shapes, count)
    return InputSets.of([trial.inputs for trial in trials[:count]], made_up=True)


def candidates(doc: Document, shapes: InputShapes | None = None) -> Iterator[Values]:
    """Yield made-up inputs, the most usual first. The model may refuse any of them."""
    index = Index(doc.proto)
    known = {value.name: found for value in index.main.inputs if (found := vocabulary(value)) is not None}
    with errors_in_file(doc.path):
        for node in index.nodes():
            if node.is_op("Loop") and node.input(0) is None and node.input(1) is None:
                raise PzkmError(
                    f"{node.label} has neither a trip count nor a condition, so on made-up inputs it may never end; "
                    f"give real {option('inputs')}"
                )
        yield from samples(required_inputs(doc, shapes), known)


def paired(names: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """Pair inputs or outputs by name, and those that are left by position if both models have as many.

    Returns, for each of `others` that has a partner, its name in `names`.
    """
    shared = set(names) & set(others)
    left, other_left = ([name for name in listed if name not in shared] for listed in (names, others))
    renamed = dict(zip(left, other_left, strict=True)) if len(left) == len(other_left) else {}
    return {renamed.get(name, name): name for name in names if name in shared or name in renamed}


def shapes_fixed_in(other: Document, doc: Document) -> dict[str, list[int | str]]:
    """Return the input shapes of `other` that fix sizes which `doc` leaves free, so that made-up inputs fit both."""
    ours = {info.name: shape_of(info.type) for info in required_inputs(doc) if info.type.HasField("tensor_type")}
    fixed: dict[str, list[int | str]] = {}
    names = paired(*([info.name for info in required_inputs(side)] for side in (doc, other)))
    for info in required_inputs(other):
        name, theirs = names.get(info.name, ""), shape_of(info.type)
        if name not in ours or theirs is None:
            continue
        mine = ours[name]
        mine = [None] * len(theirs) if mine is None else mine
        if len(mine) == len(theirs):
            merged = [
                a if isinstance(a, int) or not isinstance(b, int) else b for a, b in zip(mine, theirs, strict=True)
            ]
            if merged != mine:
                fixed[name] = [f"axis{axis}" if size is None else size for axis, size in enumerate(merged)]
    return fixed


def made_up_trials(doc: Document, run: Runner, shapes: InputShapes | None = None, count: int = 1) -> list[Trial]:
    """Return about `count` made-up sets that the model accepts, with its outputs.

    The search goes on while an output has held no finite number. Sets whose outputs all do come first.
    """
    trials: list[Trial] = []
    refusals: list[PzkmError] = []
    pending = candidates(doc, shapes)
    while len(trials) < count or blank_outputs([trial.outputs for trial in trials]):
        if not (sets := list(islice(pending, max(count - len(trials), 1)))):
            break
        for inputs, result in zip(sets, run(sets), strict=True):
            if isinstance(result, PzkmError):
                refusals.append(result)
            else:
                trials.append(Trial(inputs, result))
    if not trials:
        refusals[0].args = (f"{refusals[0]}\nThe inputs were made up. Give {option('inputs')} that it accepts.",)
        raise refusals[0]
    return sorted(trials, key=lambda trial: len(blank_outputs([trial.outputs])))


def blank_outputs(results: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the outputs that were NaN, infinite or empty in every run."""

    def is_blank(value: Any) -> bool:
        return isinstance(value, np.ndarray) and value.dtype.kind == "f" and not np.isfinite(value).any()

    return [name for name in results[0] if all(is_blank(outputs[name]) for outputs in results)]
