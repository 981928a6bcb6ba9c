"""`pzkm.run`: one run of a whole model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, StrPath, errors_in_file, import_extra, quoted, warn
from pzkm._core.source import ModelLike
from pzkm._running import feeds
from pzkm._running.feeds import Inputs, Values
from pzkm._running.session import Providers, runtime_errors, session
from pzkm.converters.weights import npz

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


class Run(NamedTuple):
    inputs: Values
    outputs: Values
    seconds: float


def run(
    path: ModelLike,
    inputs: Inputs | None = None,
    output: StrPath | None = None,
    *,
    providers: Providers | None = None,
) -> dict[str, Array]:
    """Run a model once on arrays, given by name or as an .npz file, and return its outputs by name.

    Without `inputs` they are made up, with a warning. The outputs are also written to `output`, an .npz file,
    if that is given.
    """
    done = timed_run(path, inputs, output, providers=providers)
    if inputs is None and done.inputs:
        warn("no inputs were given, so they were made up")
    return done.outputs


def timed_run(
    path: ModelLike,
    inputs: Inputs | None,
    output: StrPath | None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    providers: Providers | None = None,
) -> Run:
    source = None if inputs is None else feeds.first_source(inputs, shapes)
    if output is not None:
        feeds.check_output(output, path)
    options = import_extra("onnxruntime", "onnxruntime").SessionOptions()
    options.log_severity_level = 4  # errors arrive as exceptions, and its log would print names raw
    started = session(path, providers, sess_options=options)
    with errors_in_file(path):
        check_ports(started)
        if source is None:
            done = _on_made_up_inputs(path, started, shapes)
        else:
            done = run_session(
                started, feeds.read(source, started.get_inputs(), started.get_overridable_initializers())
            )
    if output is not None:
        npz.write_arrays(output, dict(feeds.flattened(done.outputs)))
    return done


def check_ports(started: InferenceSession) -> None:
    for port in (*started.get_inputs(), *started.get_outputs()):
        if feeds.element_name(port) == "bfloat16":
            raise PzkmError(
                f"{quoted(port.name)} is bfloat16, which ONNX Runtime does not exchange with numpy; "
                "give the model a Cast from or to float32 there"
            )


def run_session(started: InferenceSession, inputs: Values) -> Run:
    with runtime_errors("run the model"):
        start = perf_counter()
        results = started.run(None, inputs)
        seconds = perf_counter() - start
    pairs = zip(started.get_outputs(), results, strict=True)
    return Run(inputs, {port.name: feeds.typed(result, port) for port, result in pairs}, seconds)


def _on_made_up_inputs(
    path: ModelLike, started: InferenceSession, shapes: Mapping[str, Sequence[int | str]] | None
) -> Run:
    # These import onnx, which a run on given inputs does without.
    from pzkm._graph.document import load
    from pzkm._running.inputs import made_up_trials

    seconds: dict[int, float] = {}

    def attempt(inputs: Values) -> Values | PzkmError:
        try:
            done = run_session(started, feeds.checked(inputs, started.get_inputs(), ()))
        except PzkmError as error:
            return error
        seconds[id(inputs)] = done.seconds
        return done.outputs

    with load(path) as doc:
        trial = made_up_trials(doc, lambda sets: list(map(attempt, sets)), shapes)[0]
    return Run(*trial, seconds[id(trial.inputs)])
