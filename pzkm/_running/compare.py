"""`pzkm.compare`: whether two models compute the same, and if not, where they diverge."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack

from pzkm._core.errors import StrPath, errors_in_file, file_error, option
from pzkm._core.reports import ComparedOutput, CompareReport, MetricFields, finite
from pzkm._core.source import ModelLike
from pzkm._graph.document import Document, load
from pzkm._graph.fingerprint import fingerprint
from pzkm._graph.index import Index
from pzkm._graph.input_shapes import InputShapes
from pzkm._running.feeds import Inputs
from pzkm._running.given_outputs import GivenOutputs, are_outputs
from pzkm._running.inputs import input_sets, paired, required_inputs, shapes_fixed_in
from pzkm._running.lockstep import FIRST, SECOND
from pzkm._running.metric import Metric, MetricLike
from pzkm._running.repeatable import with_equal_seeds
from pzkm._running.runtime import CPU, Runtime, RuntimeRefusal, time_limit
from pzkm._running.tracing import Trace, node_fields, trace
from pzkm._running.verdict import HALF_TOLERANCE, Baseline, Verdict, check_tolerance, chosen_outputs


def compare(
    a: ModelLike,
    b: ModelLike | Inputs,
    inputs: Inputs | None = None,
    *,
    input_shapes: InputShapes | None = None,
    tolerance: float | None = None,
    outputs: str | Iterable[str] | None = None,
    runtime: str = "cpu",
    metric: MetricLike | None = None,
    timeout: float | None = None,
    tokenizer: StrPath | None = None,
) -> CompareReport:
    """Run two models on the same inputs, and return the error of each output and of each tensor that they share.

    `inputs` are arrays by name, files or folders of them; without any they are made up, with `input_shapes` if given.
    `b` runs in `runtime`. It may also be the outputs that some device has computed from `inputs`, as .npz files.
    `outputs` holds globs for those that count. `metric` is a function of a session, or a file that defines one.
    `timeout` bounds each load and run, in seconds.

    The result is what `pzkm compare --json` prints: `agree` says whether every output is within `tolerance`, or is
    `None` if none of them can tell, and `first` names the node of `a` where the difference starts.
    """
    check_tolerance(tolerance)
    chosen = Runtime.named(runtime)
    CPU.require()
    chosen.require()
    with time_limit(timeout, made_up=inputs is None), ExitStack() as stack:
        one = stack.enter_context(load(a))
        names, scorer = chosen_outputs(one, outputs), None if metric is None else Metric(metric)
        scores = MetricFields(metric_before=None, metric_after=None)
        if are_outputs(b):
            if scorer or chosen != CPU:
                raise file_error(b, f"{option('metric' if scorer else 'runtime')} needs a model, and these are outputs")
            if inputs is None and required_inputs(one):
                raise file_error(b, f"give the {option('inputs')} from which these outputs were computed")
            sets = input_sets(one, inputs, input_shapes, model=a, tokenizer=tokenizer)
            baseline = stack.enter_context(Baseline(one, sets, names, what=FIRST))
            given = GivenOutputs(baseline, b)
            verdict = baseline.verdict(given.errors(), tolerance)
            if tolerance is None and given.has_16bit_floats:
                verdict.tolerance = HALF_TOLERANCE
            return _report(one, None, given.names, chosen, verdict, Trace(), scores)
        other = stack.enter_context(load(b))  # type: ignore[arg-type]
        shapes = {**(shapes_fixed_in(other, one) if inputs is None else {}), **(input_shapes or {})}
        sets = input_sets(one, inputs, shapes, model=a, tokenizer=tokenizer)
        seeded = with_equal_seeds(one, other)
        with Baseline(seeded[0], sets, names, what=FIRST) as baseline, errors_in_file(other.path):
            verdict = baseline.judge(seeded[1], tolerance, runtime=chosen, what=SECOND)
        try:
            found = trace(one, other, sets, chosen)
        except RuntimeRefusal as refusal:
            found = Trace()
            verdict.run_notes.append(f"The tensors inside could not be compared. {refusal.cause}")
        if scorer:
            before, after = scorer.of_original(one), scorer.of(other, chosen, SECOND)
            scores = MetricFields(metric_before=before, metric_after=finite(after))
        return _report(one, other, chosen_outputs(other, None), chosen, verdict, found, scores)


def _report(
    one: Document,
    other: Document | None,
    other_names: list[str],
    runtime: Runtime,
    verdict: Verdict,
    found: Trace,
    scores: MetricFields,
) -> CompareReport:
    pairs = paired(chosen_outputs(one, None), other_names)
    differing = {name: verdict.outputs[name].error for name in verdict.differing}
    first = found.start(differing, verdict.tolerance) if differing else None
    if differing and found.tensors and not first:
        verdict.run_notes.append("No single node accounts for the difference: it shows only when the model runs whole.")
    return {
        "kind": "compare",
        "model": fingerprint(one.proto),
        "other_model": None if other is None else fingerprint(other.proto),
        "runtime": runtime.name,
        "agree": verdict.agree,
        "tolerance": verdict.tolerance,
        "error": finite(verdict.error),
        "first": first.node.title if first and first.node else None,
        "first_tensor": first.value.name if first else None,
        **scores,
        "non_finite": [item.row() for item in found.non_finite],
        "outputs": _output_rows(one, other, pairs, verdict, found),
        "outputs_only_in": {"a": verdict.missing, "b": [name for name in other_names if name not in pairs]},
        "inputs": verdict.sets.report(),
        "notes": verdict.notes,
        "matched": sum(row.value.producer is not None for row in found.tensors),
        "tensors_in": dict(zip("ab", found.counts, strict=True)),
        "tensors": [row.row() for row in found.tensors],
    }


def _output_rows(
    one: Document, other: Document | None, pairs: Mapping[str, str], verdict: Verdict, found: Trace
) -> list[ComparedOutput]:
    values, other_values = Index(one.proto).main.values, {} if other is None else Index(other.proto).main.values
    partners, added = {a: b for b, a in pairs.items()}, {row.value.name: row.added for row in found.tensors}
    rows: list[ComparedOutput] = []
    for name in verdict.listed:
        other_node = other_values[partners[name]].producer if other_values else None
        rows.append(
            {
                **verdict.judged_row(name),
                **node_fields(values[name].producer or other_node),
                "added": finite(added.get(name)),
                "other_name": partners[name],
                "other_node": other_node.title if other_node else None,
            }
        )
    return rows
