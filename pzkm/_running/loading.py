"""Asking ONNX Runtime whether it loads a model, without reading the weights."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence

from onnx import TensorProto
from onnx.parser import parse_model

from pzkm._core import elements
from pzkm._core.atomic import writing
from pzkm._core.errors import errors_in_file
from pzkm._graph.document import Document, all_tensors
from pzkm._graph.index import Index
from pzkm._graph.size import count_nodes
from pzkm._running.deployed import MOST_OPTIMIZED_NODES
from pzkm._running.engines import Settings
from pzkm._running.mapping import MappedModel
from pzkm._running.runtime import CPU, RuntimeRefusal, RuntimeTimeout
from pzkm._running.store import temporary_folder


def load_failure(doc: Document, what: str = "the model") -> RuntimeRefusal | None:
    """Return why ONNX Runtime, with its optimiser on, does not load the model; or `None` if it does.

    It gets zeros for the large weights, and computes nothing from them, which would take memory in proportion.
    A very large graph is loaded without the optimiser.
    """
    settings = Settings(optimized=count_nodes(doc.proto) <= MOST_OPTIMIZED_NODES, packing=False, folding=False)
    with temporary_folder() as folder, errors_in_file(doc.path):
        model = MappedModel(_with_zeros(doc, folder), folder, {}, [])
        failure = _refusal(model, settings, what)
        # Without folding, ONNX Runtime 1.24 crashes on weights that are cast.
        return _refusal(model, settings._replace(folding=True), what) if failure and failure.is_crash else failure


def _refusal(model: MappedModel, settings: Settings, what: str) -> RuntimeRefusal | None:
    try:
        with CPU.load(model, settings, what=what):
            return None
    except RuntimeRefusal as refusal:
        return refusal
    except RuntimeTimeout:
        return CPU.refusal(f"load {what}", TimeoutError("it does not finish"))


def new_load_failure(before: Sequence[Document], after: Document, what: str) -> RuntimeRefusal | None:
    """Return why the runtime does not load `after`, if it is installed and loads all that that was made from."""
    failure = load_failure(after, what) if CPU.is_installed else None
    return failure if failure and not any(map(load_failure, before)) else None


def knows_opset(opset: int) -> bool:
    header = f'<ir_version: 3, opset_import: ["": {opset}]>'
    model = parse_model(header + "g (float[1] x) => (float[1] y) { y = Neg(x) }")
    return _refusal(MappedModel(model.SerializeToString(), None, {}, []), Settings(), "a model") is None


def _with_zeros(doc: Document, folder: str) -> bytes:
    """Return the graph with its weights pointing into one sparse file. Sizes and indices keep their values."""
    model, longest = copy.deepcopy(doc.proto), 0
    for value in Index(model).values():
        tensor = value.initializer or value.constant
        if tensor is not None and doc.is_reference(tensor) and _holds_no_sizes(tensor):
            size = doc.nbytes(tensor)
            longest = max(longest, size)
            del tensor.external_data[:]
            tensor.external_data.add(key="location", value="zeros")
            tensor.external_data.add(key="length", value=str(size))
    for tensor in all_tensors(model):
        doc.materialize(tensor)
    with writing(folder), open(os.path.join(folder, "zeros"), "wb") as zeros:
        zeros.truncate(longest)
    return model.SerializeToString()


def _holds_no_sizes(tensor: TensorProto) -> bool:
    """Vectors of floats may be scales of a Resize, but those are too short to be references."""
    element = elements.BY_ONNX.get(tensor.data_type)
    is_packed_matrix = len(tensor.dims) > 1 and bool(element and element.bits)
    return element is not None and (element.is_float or 0 < element.bits <= 8 or is_packed_matrix)
