"""`pzkm.compare`: whether two models compute the same, and if not, where they part."""

from __future__ import annotations

from typing import Any

import numpy as np

from pzkm._core import elements
from pzkm._core.errors import PzkmError, errors_in_file, import_extra, quoted, warn
from pzkm._core.source import ModelLike
from pzkm._graph.document import Document, load
from pzkm._graph.index import Index, Value
from pzkm._graph.input_shapes import InputShapes
from pzkm._running import feeds, lockstep
from pzkm._running.check import HALF_TOLERANCE, TOLERANCE, check_tolerance
from pzkm._running.comparison import Comparison, NonFinite, TensorError, first_non_finite, tensor_errors
from pzkm._running.error import is_float
from pzkm._running.feeds import Inputs, Values
from pzkm._running.inputs import InputSets, input_sets, paired, ports, required_inputs, shapes_fixed_in
from pzkm._running.integer_tensors import with_float_tensors
from pzkm._running.lockstep import FIRST, SECOND, Errors, Pairing
from pzkm._running.matching import Matcher, Partners, twins
from pzkm._running.repeatable import has_halves, with_equal_seeds
from pzkm._running.sketches import Sketches
from pzkm._running.staged import StagedRun
from pzkm._running.stages import Schedule


def compare(
    a: ModelLike,
    b: ModelLike,
    inputs: Inputs | None = None,
    *,
    input_shapes: InputShapes | None = None,
    tolerance: float | None = None,
) -> dict[str, Any]:
    """Run two models on the same inputs, and return the error of each output and of each tensor that they share.

    `inputs` are arrays by name, .npz files or folders of them; without any they are made up, with
    `input_shapes` if given. The result is what `pzkm compare --json` prints: `agree` says whether every output
    is within `tolerance`, and `first` names the node of `a` where the difference starts.
    """
    check_tolerance(tolerance)
    import_extra("onnxruntime", "onnxruntime")
    with load(a) as one, load(b) as other:
        shapes = shapes_fixed_in(other, one) if inputs is None else {}
        sets = input_sets(one, inputs, {**shapes, **(input_shapes or {})})
        return compare_documents(one, other, sets, tolerance).as_json() | {"inputs": sets.as_json()}


def compare_documents(one: Document, other: Document, sets: InputSets, tolerance: float | None = None) -> Comparison:
    """Compare `other` with the original `one`, on inputs for `one`. Neither is changed."""
    halves = has_halves(one) or has_halves(other)
    one, other = with_equal_seeds(with_float_tensors(one, other), with_float_tensors(other, one))
    index, other_index = Index(one.proto), Index(other.proto)
    main, other_main = index.main, other_index.main
    with errors_in_file(other.path):
        inputs = paired(*([info.name for info in required_inputs(doc)] for doc in (one, other)))
        outputs = paired(*([value.name for value in scope.outputs] for scope in (main, other_main)))
        if not outputs:
            raise PzkmError("the models have no output in common: neither their names nor their numbers agree")
    other_sets = sets.mapped(lambda values: _adapted(values, inputs, other))
    schedule, other_schedule = (Schedule(found, fed=next(iter(sets))) for found in (index, other_index))
    order, other_order = schedule.activations, other_schedule.activations
    same_types = not halves and _input_elements(one) == _input_elements(other)
    tensors, dtypes = twins(schedule.steps, other_schedule.steps) if same_types else None, {}
    if tensors is None:
        sketches = Sketches(StagedRun(one, sets.first(), what=FIRST))
        other_sketches = Sketches(StagedRun(other, other_sets.first(), what=SECOND))
        tensors = Matcher(main.values, sketches, other_sketches, inputs).match(other_schedule.steps, outputs)
        dtypes = {name: sketch.dtype for name, sketch in other_sketches.by_name.items()}
    known, other_known = {v.name for v in (*main.inputs, *order)}, {value.name for value in other_order}
    tensors = {b: a for b, a in tensors.items() if b in other_known and a in known}
    pairing = Pairing(one, other, other_schedule.steps, outputs, tensors, dtypes)
    errors = _measured(pairing, sets, other_sets)

    rows = tensor_errors(pairing, errors, [*main.inputs, *order], other_main.values)
    added = {row.value: row.added for row in rows}
    output_rows = [
        TensorError.of(main.values[a], other_main.values[b], errors.outputs[b], added.get(main.values[a]))
        for b, a in outputs.items()
    ]
    limit = (HALF_TOLERANCE if halves else TOLERANCE) if tolerance is None else tolerance
    return Comparison(
        limit,
        output_rows,
        [row for row in output_rows if row.error > (0 if tolerance is None and _is_exact(row.value) else limit)],
        (
            [value.name for value in main.outputs if value.name not in outputs.values()],
            [value.name for value in other_main.outputs if value.name not in outputs],
        ),
        rows,
        (len(order), len(other_order)),
        _non_finite(errors, order, other_order, main.outputs, other_main.outputs),
    )


def _input_elements(doc: Document) -> list[int]:
    return [info.type.tensor_type.elem_type for info in required_inputs(doc)]


def _adapted(values: Values, inputs: Partners, doc: Document) -> Values:
    """Return the first model's inputs under the second's names, with numbers in the width that it takes."""
    required, overridable = ports(doc)
    adapted = {}
    for port in (*required, *overridable):
        if (name := inputs.get(port.name, port.name)) in values:
            adapted[port.name] = _converted(values[name], elements.BY_NAME.get(feeds.element_name(port) or ""))
    with errors_in_file(doc.path):
        try:
            return feeds.checked(adapted, required, overridable)
        except PzkmError as error:
            raise PzkmError(f"{SECOND} does not take the inputs of the first: {error}") from None


def _converted(value: Any, element: elements.Element | None) -> Any:
    """Round floats to another width. Integers change theirs only if they stay the same."""
    if not isinstance(value, np.ndarray) or element is None or element.bits < 16 or value.dtype == object:
        return value
    with np.errstate(all="ignore"):
        converted = value.astype(element.dtype(), copy=False)
    fits = element.is_float if is_float(value) else not element.is_float and np.array_equal(converted, value)
    return converted if fits else value


def _measured(pairing: Pairing, sets: InputSets, other_sets: InputSets) -> Errors:
    try:
        return lockstep.measure(pairing, sets, other_sets, added=True)
    except PzkmError as error:  # as when shapes have come apart, and the first model's tensors do not fit
        cause = str(error)
    errors = lockstep.measure(pairing, sets, other_sets, added=False)
    warn(f"what each node adds is not measured, since {SECOND} fails on the tensors of the first: {quoted(cause)}")
    return errors


def _is_exact(output: Value) -> bool:
    """Labels, counts and indices have no rounding to allow for."""
    declared = output.declared
    element = None if declared is None else elements.BY_ONNX.get(declared.tensor_type.elem_type)
    return element is not None and not element.is_float


def _non_finite(
    errors: Errors, order: list[Value], other_order: list[Value], outputs: list[Value], other_outputs: list[Value]
) -> list[NonFinite]:
    kinds, other_kinds = errors.non_finite
    new = {name: total.note is not None and name in other_kinds for name, total in errors.total.items()}
    found = (
        first_non_finite("a", order, kinds, {}, outputs),
        first_non_finite("b", other_order, other_kinds, new, other_outputs),
    )
    return [item for item in found if item is not None]
