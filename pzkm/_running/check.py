"""The check behind `--check`: that a changed model loads, and gives the outputs that the original gives."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

from pzkm._core.errors import PzkmError, errors_in_file, import_extra, quoted, warn
from pzkm._graph.document import Document, all_tensors
from pzkm._running import feeds
from pzkm._running.difference import Difference, difference
from pzkm._running.error import ErrorSum, is_float
from pzkm._running.feeds import Inputs, Values
from pzkm._running.inputs import InputSets, blank_outputs, given_sets, made_up_trials, ports, shapes_fixed_in
from pzkm._running.loading import new_load_failure
from pzkm._running.repeatable import has_halves, with_equal_seeds
from pzkm._running.staged import StagedRun, run_outputs
from pzkm._running.store import TensorStore

TOLERANCE, HALF_TOLERANCE = 1e-4, 2e-2
_TRIALS = 3
# The runtime holds a whole model to load it, so a larger one is loaded without its weights.
_MOST_BYTES_TO_LOAD = 64 * 2**20
_ORIGINAL, _RESULT = "the original model", "the result, though it runs the original"


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise PzkmError(f"the tolerance must be a number from 0, not {tolerance}")


def check_outputs(
    before: Document, after: Document, inputs: Inputs | None = None, tolerance: float | None = None
) -> dict[str, float]:
    """Return the largest difference in each output of `before`, or raise if one is beyond the tolerance.

    Both models run a stage at a time, on `inputs` or on made-up ones. `after` must also load with the runtime's
    default options, if `before` does.
    """
    import_extra("onnxruntime", "onnxruntime")
    halves = has_halves(before) or has_halves(after)
    if tolerance is None:
        tolerance = HALF_TOLERANCE if halves else TOLERANCE
    names = [info.name for info in before.proto.graph.output]
    kept = {info.name for info in after.proto.graph.output}
    largest = dict.fromkeys(names, 0.0)
    with errors_in_file(before.path), TensorStore() as expected:
        if gone := [name for name in names if name not in kept]:
            raise PzkmError(f"the check failed: output {quoted(gone[0])} is gone")
        one, other = with_equal_seeds(before, after)
        sets = _run_original(one, other, inputs, expected)
        for number, name, found in StagedRun(other, _fitted(sets, other), names, what=_RESULT):
            gap, mismatch = output_difference(expected[number, name], found, tolerance, halves)
            if mismatch:
                raise PzkmError(f"the check failed: output {quoted(name)} {mismatch}; nothing was written")
            largest[name] = max(gap, largest[name])
        for name in names:
            if all(blank_outputs([{name: expected[number, name]}]) for number in range(len(sets))):
                warn(f"output {quoted(name)} held no finite number, so its check says little; give other --inputs")
                break
        is_small = sum(map(after.nbytes, all_tensors(after.proto))) <= _MOST_BYTES_TO_LOAD
        if failure := new_load_failure(before, after, weights=is_small):
            raise PzkmError(
                f"the check failed: with its default options, ONNX Runtime loads the original but not the result: "
                f"{failure}; nothing was written"
            )
    return largest


def _run_original(before: Document, after: Document, inputs: Inputs | None, expected: TensorStore) -> InputSets:
    """Return the sets of inputs, and store the original's outputs by set and name."""
    if inputs is not None:
        sets = given_sets(before, inputs)
        names = [info.name for info in before.proto.graph.output]
        for number, name, value in StagedRun(before, sets, names, what=_ORIGINAL):
            expected[number, name] = value
        return sets

    def run(sets: list[Values]) -> list[Values | PzkmError]:
        return run_outputs(before, sets, keep_failures=True, what=_ORIGINAL)

    trials = made_up_trials(before, run, shapes_fixed_in(after, before), _TRIALS)
    for number, trial in enumerate(trials):
        for name, value in trial.outputs.items():
            expected[number, name] = value
    return InputSets.of([trial.inputs for trial in trials], made_up=True)


def _fitted(sets: Iterable[Values], doc: Document) -> Iterator[Values]:
    """Yield the sets less the inputs that the model no longer has. It must accept the others."""
    required, overridable = ports(doc)
    accepted = {port.name for port in (*required, *overridable)}
    for values in sets:
        try:
            yield feeds.checked({name: values[name] for name in values if name in accepted}, required, overridable)
        except PzkmError as error:
            raise PzkmError(f"the check failed: the result does not take the original's inputs: {error}") from None


def output_difference(before: Any, after: Any, tolerance: float, halves: bool) -> Difference:
    """In 16 bits single values stray far in a good model, so there it is the whole tensor's error that counts."""
    found = difference(before, after, tolerance)
    if not (halves and found.mismatch and is_float(before) and is_float(after) and before.dtype == after.dtype):
        return found
    total = ErrorSum()
    total.add(before, after)
    if total.error <= tolerance:
        return Difference(found.largest)
    cause = total.note or f"has an error of {total.error:.3g}, above the tolerance of {tolerance:g}"
    return Difference(found.largest, f"{cause}, with float16 rounded as 16-bit hardware rounds it")
