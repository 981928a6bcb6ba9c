"""Running a user's pass, which takes and returns a plain `onnx.ModelProto`."""

from __future__ import annotations

import inspect
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto

from pzkm._core import arrays, elements
from pzkm._core.blobs import SMALL
from pzkm._core.errors import PzkmError, quoted
from pzkm._core.user_code import blamed, failure
from pzkm._graph.document import Document, all_tensors
from pzkm._graph.index import Index
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.order import running_order
from pzkm.passes._blame import definition
from pzkm.passes._engine.sweep import run_rewrites
from pzkm.passes._rules.definition import RuleDefinition
from pzkm.passes._rules.rewriting import rewrite_of
from pzkm.passes._step import Outcome, Step, simple_step

#: By name. Tensors in attributes often have none, so those of one name are kept in order.
_References = dict[str, deque[TensorProto]]

_NO_WEIGHTS = " (it has needs_weights = False, so large tensors hold no data)"


def summary(code: object) -> str:
    """Return the first line of the docstring that a function, a class or an object's class has itself."""
    return (code.__doc__ or "").strip().partition("\n")[0]


def custom_step(
    name: str,
    code: Any,
    *,
    located: bool = True,
    context: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Step:
    """Return a step for a `Pass`, its class, or any function from model to model. It runs in `context`.

    Errors name a line of its source if it is `located`, and else the model.
    """
    written = definition(code) if located else None
    file, place = (written[0], f"{written[0]}:{written[1]}") if written else (None, None)
    what = f"pass {quoted(name)}"

    def run(doc: Document) -> Outcome:
        with context(), blamed(what, file, place):
            call: Any = code() if inspect.isclass(code) else code
            if isinstance(call, RuleDefinition):
                return doc, run_rewrites(doc, {name: rewrite_of("", call, limited=False)})
        return simple_step(name, "", partial(change, call)).run(doc)

    def change(call: Any, doc: Document) -> Document:
        needs_weights = getattr(call, "needs_weights", True)
        was_sorted = all(running_order(scope) == scope.nodes for scope in Index(doc.proto).scopes)
        references = _load_weights(doc, everything=needs_weights)
        with context(), blamed(what, file, place, "" if needs_weights else _NO_WEIGHTS):
            result = call(doc.proto)
        if not isinstance(result, ModelProto):
            given = "nothing" if result is None else f"a {type(result).__name__}"
            raise failure(place, f"{what} returned {given}; it must return an onnx.ModelProto")
        if not result.HasField("graph"):
            raise failure(place, f"{what} returned a model without a graph")
        try:
            doc = _unload_weights(doc, result, references)
        except PzkmError as error:
            raise failure(place, f"{what} broke the model: {error}") from error
        if was_sorted:  # so that a pass may simply append its new nodes
            graph = MutableGraph(doc.proto)
            graph.sort_nodes()
            graph.commit()
        return doc

    return Step(name, summary(code), run, place)


def _load_weights(doc: Document, everything: bool) -> _References:
    """Give references their data: all, or only the small ones. Returns what they were, by name."""
    references: _References = defaultdict(deque)
    for tensor in all_tensors(doc.proto):
        if doc.is_reference(tensor) and (everything or doc.nbytes(tensor) < SMALL):
            reference = TensorProto()
            reference.CopyFrom(tensor)
            references[tensor.name].append(reference)
            doc.materialize(tensor)
    return references


def _unload_weights(doc: Document, model: ModelProto, references: _References) -> Document:
    """Return a document for a pass's result that holds no weights.

    A weight that is as it was becomes its old reference again, and so stays in external data if it was there.
    """
    for tensor in all_tensors(model):
        olds = references.get(tensor.name)
        old = olds.popleft() if olds else None
        if doc.is_reference(tensor):
            _check_size(tensor, doc.nbytes(tensor))
        elif tensor.data_location == TensorProto.EXTERNAL:
            raise PzkmError(f"tensor {quoted(tensor.name)} must hold its data, not name a file")
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data
            _check_size(tensor, len(data))
            if old is not None and _holds(doc, old, data):
                tensor.ClearField("raw_data")
                tensor.MergeFrom(TensorProto(data_location=old.data_location, external_data=old.external_data))
            elif len(data) >= SMALL:
                tensor.ClearField("raw_data")
                spilled = doc.reference(doc.tensor("", np.frombuffer(data, np.uint8)))
                assert spilled is not None
                doc.refer(tensor, spilled.blob)
        elif tensor.data_type in elements.BY_ONNX:
            doc.array(tensor)  # raises unless the values fit the shape
    # Protobuf frees memory only with the whole message.
    lean = ModelProto()
    lean.CopyFrom(model)
    return doc.with_proto(lean)


def _check_size(tensor: TensorProto, size: int) -> None:
    arrays.check_size(elements.BY_ONNX.get(tensor.data_type), tensor.dims, size, f"tensor {quoted(tensor.name)}")


def _holds(doc: Document, reference: TensorProto, data: bytes) -> bool:
    if doc.nbytes(reference) != len(data):
        return False
    at = 0
    for chunk in doc.chunks(reference):
        if not data.startswith(chunk, at):
            return False
        at += len(chunk)
    return True
