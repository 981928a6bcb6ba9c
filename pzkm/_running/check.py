"""Running a model before and after its passes in ONNX Runtime, and comparing the outputs."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import AttributeProto, TensorProto, ValueInfoProto, helper

from pzkm._core.errors import PzkmError, import_extra, quoted, warn
from pzkm._graph.document import Document, all_tensors
from pzkm._graph.index import Index, Node
from pzkm._graph.operators import operator_of
from pzkm._graph.types import shape_of
from pzkm._running import feeds as _feeds
from pzkm._running.difference import difference
from pzkm._running.samples import samples
from pzkm._running.session import document_session, runtime_errors

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

Values = dict[str, Any]

TOLERANCE, HALF_TOLERANCE = 1e-4, 2e-2
_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_TRIALS = 3


def check_outputs(
    before: Document, after: Document, inputs: Mapping[str, Any] | None, tolerance: float | None
) -> dict[str, float]:
    """Return the largest difference in each output of `before`, or raise if one is beyond the tolerance."""
    if tolerance is None:
        tolerance = HALF_TOLERANCE if _has_halves(before) or _has_halves(after) else TOLERANCE
    before, after = _repeatable(before, after)
    trials = _expected(before, after, inputs)
    session = _session(after, "the optimised model, though it runs the original")
    accepted = {port.name for port in (*session.get_inputs(), *session.get_overridable_initializers())}
    largest: dict[str, float] = {}
    for feeds, expected in trials:
        feeds = {name: value for name, value in feeds.items() if name in accepted}
        found = _run(session, feeds, "the optimised model, though it runs the original")
        for name, value in expected.items():
            if name not in found:
                raise PzkmError(f"the check failed: output {quoted(name)} is gone")
            gap, mismatch = difference(value, found[name], tolerance)
            if mismatch:
                raise PzkmError(f"the check failed: output {quoted(name)} {mismatch}; nothing was written")
            largest[name] = max(gap, largest.get(name, 0.0))
    if blank := _blank_outputs(trials):
        warn(f"output {quoted(blank[0])} held no finite number, so its check says little; give other --inputs")
    return largest


def _blank_outputs(trials: list[tuple[Values, Values]]) -> list[str]:
    """Return the outputs that were NaN, infinite or empty in every trial."""

    def is_blank(value: Any) -> bool:
        return isinstance(value, np.ndarray) and value.dtype.kind == "f" and not np.isfinite(value).any()

    return [name for name in trials[0][1] if all(is_blank(outputs[name]) for _, outputs in trials)]


def _expected(before: Document, after: Document, inputs: Mapping[str, Any] | None) -> list[tuple[Values, Values]]:
    """Return inputs with the original's outputs. Its session ends here, to leave memory for the next."""
    session = _session(before, "the original model, so there is nothing to check against")
    if inputs is not None:
        feeds = _feeds.checked(inputs, session.get_inputs(), session.get_overridable_initializers())
        return [(feeds, _run(session, feeds, "the original model on the given inputs"))]
    trials: list[tuple[Values, Values]] = []
    refusals = []
    for feeds in samples(list(_inputs(before, after, {port.name for port in session.get_inputs()}))):
        try:
            trials.append((feeds, _run(session, feeds, "the original model on made-up inputs")))
        except PzkmError as error:
            refusals.append(error)
        if len(trials) >= _TRIALS and not _blank_outputs(trials):
            break
    if not trials:
        raise PzkmError(f"{refusals[0]}\nGive inputs that it accepts with --inputs.")
    return trials


def _inputs(before: Document, after: Document, required: set[str]) -> Iterator[ValueInfoProto]:
    """Yield the declarations of the required inputs, with the sizes that have been fixed since."""
    later = {info.name: info for info in after.proto.graph.input}
    for info in before.proto.graph.input:
        if info.name in required:
            other = later.get(info.name, info)
            same_element = other.type.tensor_type.elem_type == info.type.tensor_type.elem_type
            yield other if same_element and shape_of(other.type) is not None else info


def _has_halves(doc: Document) -> bool:
    """Whether the model calculates in 16 bits, where the order of two roundings already shows."""
    casts = (
        entry.i
        for node in Index(doc.proto).nodes()
        if node.is_op("Cast")
        for entry in node.proto.attribute
        if entry.name == "to"
    )
    inputs = (info.type.tensor_type.elem_type for info in doc.proto.graph.input)
    return any(code in _HALVES for code in (*inputs, *casts, *(t.data_type for t in all_tensors(doc.proto))))


def _repeatable(before: Document, after: Document) -> tuple[Document, Document]:
    """Return copies whose random operators draw the same numbers, and whose nodes have unique names."""
    one, other = (doc.with_proto(copy.deepcopy(doc.proto)) for doc in (before, after))
    for doc in (one, other):
        seen = set()
        for node in Index(doc.proto).nodes():
            if node.proto.name in seen:
                node.proto.ClearField("name")
            seen.add(node.proto.name)
    nodes = [list(filter(_lacks_seed, Index(doc.proto).nodes())) for doc in (one, other)]
    names = [{name for node in side for name in node.proto.output[:1]} for side in nodes]
    for node in (*nodes[0], *nodes[1]):
        name, operator = node.proto.output[0], operator_of(node)
        assert operator is not None
        # A node whose output was renamed cannot be matched with its old self, so all those share a seed.
        seed = zlib.crc32(repr(name).encode()) % 2**20 if all(name in side for side in names) else 0
        is_float = operator.attributes["seed"] == AttributeProto.FLOAT
        node.proto.attribute.append(helper.make_attribute("seed", float(seed) if is_float else seed))
    return one, other


def _lacks_seed(node: Node) -> bool:
    operator = operator_of(node)
    takes_seed = operator is not None and "seed" in operator.attributes
    return takes_seed and bool(node.outputs) and all(a.name != "seed" for a in node.proto.attribute)


def _session(doc: Document, what: str) -> InferenceSession:
    runtime = import_extra("onnxruntime", "onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    # Its own optimiser would treat the two graphs differently, and its differences would pass for ours.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return document_session(doc, ["CPUExecutionProvider"], options)
    except PzkmError as error:
        error.args = (str(error).replace("cannot load the model", f"cannot load {what}", 1),)
        raise


def _run(session: InferenceSession, feeds: Values, what: str) -> Values:
    with runtime_errors(f"run {what}"):
        return dict(zip([port.name for port in session.get_outputs()], session.run(None, feeds), strict=True))
