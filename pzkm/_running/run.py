"""`pzkm.run`: one run of a whole model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, StrPath, errors_in_file, file_error, option, warn
from pzkm._core.guard import guarded
from pzkm._core.source import ModelLike
from pzkm._running import feeds, input_files
from pzkm._running.feeds import Inputs, Values
from pzkm._running.runtime import Providers, Runtime, RuntimeRefusal, Session, time_limit
from pzkm.converters.formats import open_any
from pzkm.converters.weights import npz

Shapes = Mapping[str, Sequence[int | str]]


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
    runtime: str = "cpu",
    timeout: float | None = None,
    tokenizer: StrPath | None = None,
    force: bool = False,
) -> dict[str, Array]:
    """Run a model once on arrays, given by name or as a file, and return its outputs by name.

    Without `inputs` they are made up, with a warning. The outputs are also written to `output`, an .npz file,
    if that is given. `runtime` is a provider's short name, "openvino" or "reference"; `providers` is ONNX Runtime's
    own list in its place. `timeout` bounds the load and the run, in seconds.
    """
    if providers and runtime != "cpu":
        raise PzkmError(f"give either {option('providers')} or {option('runtime')}")
    chosen = Runtime(providers=tuple(providers)) if providers else Runtime.named(runtime)
    done = timed_run(path, inputs, output, None, chosen, timeout, tokenizer, force)
    if inputs is None and done.inputs:
        warn("no inputs were given, so they were made up")
    return done.outputs


def timed_run(
    path: ModelLike,
    inputs: Inputs | None,
    output: StrPath | None,
    shapes: Shapes | None,
    runtime: Runtime,
    timeout: float | None,
    tokenizer: StrPath | None,
    force: bool,
) -> Run:
    input_files.check_options(inputs, shapes, tokenizer)
    if output is not None and not os.fspath(output).lower().endswith(".npz"):
        raise file_error(output, "the outputs are written as a numpy archive; end the name in .npz")
    runtime.require()
    with guarded(output, force), time_limit(timeout, made_up=inputs is None), open_any(path) as opened:
        if output is not None and opened.is_read_from(output):
            raise file_error(output, "refusing to replace the model with its outputs")
        with errors_in_file(opened.path), runtime.load(opened.skeleton()) as session:
            for note in session.notes:
                warn(note)
            if inputs is None:
                done = _on_made_up_inputs(path, session, shapes)
            else:
                values = input_files.read_first(inputs, session.ports, path, tokenizer)
                done = Run(values, session.outputs(values), session.seconds)
        if output is not None:
            npz.write_arrays(output, dict(feeds.flattened(done.outputs)))
    return done


def _on_made_up_inputs(path: ModelLike, session: Session, shapes: Shapes | None) -> Run:
    # These import onnx, which a run on given inputs does without.
    from pzkm._graph.document import load
    from pzkm._running.inputs import made_up_trials

    seconds: dict[int, float] = {}

    def attempt(inputs: Values) -> Values | PzkmError:
        try:
            outputs = session.outputs(feeds.checked(inputs, session.ports))
        except RuntimeRefusal as error:
            return error
        seconds[id(inputs)] = session.seconds
        return outputs

    with load(path) as doc:
        trial = made_up_trials(doc, lambda sets: list(map(attempt, sets)), shapes)[0]
    return Run(*trial, seconds[id(trial.inputs)])
