"""Asking ONNX Runtime whether it loads a model. A child process does that, since its optimiser can crash."""

from __future__ import annotations

import copy
import os
import subprocess
import sys
from importlib.util import find_spec

from onnx import TensorProto

from pzkm._core import elements
from pzkm._core.atomic import writing
from pzkm._core.errors import printable
from pzkm._graph.document import Document, all_tensors
from pzkm._graph.index import Index
from pzkm._graph.size import count_nodes
from pzkm._running.store import temporary_folder

_REFUSED = 3
# The time of the runtime's optimiser grows with the square of the nodes: seconds at this many, and minutes at 100,000.
_MOST_OPTIMISED_NODES = 20_000
_CHILD = f"""
import sys, onnxruntime
options = onnxruntime.SessionOptions()
options.log_severity_level = 4
if sys.argv[2] == "zeros":  # packing would read every weight
    options.add_session_config_entry("session.disable_prepacking", "1")
if sys.argv[3] == "unoptimised":
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
settings = dict(providers=["CPUExecutionProvider"], enable_fallback=False, disabled_optimizers=sys.argv[4:])
try:
    onnxruntime.InferenceSession(sys.argv[1], options, **settings)
except Exception as error:
    sys.stdout.buffer.write(str(error).encode(errors="replace"))
    sys.exit({_REFUSED})
"""


def has_runtime() -> bool:
    """Whether ONNX Runtime is installed. This does not import it."""
    return sys.modules.get("onnxruntime", True) is not None and find_spec("onnxruntime") is not None


def load_failure(doc: Document, *, weights: bool = False, folding: bool = True) -> str | None:
    """Return why ONNX Runtime, with its default options, does not load the model; or `None` if it does.

    Unless `weights` is set, the large weights are not read: the runtime gets zeros in their place.
    Without `folding` it computes nothing from them, which would take memory in proportion.
    A very large graph is loaded without the optimiser.
    """
    level = "optimised" if count_nodes(doc.proto) <= _MOST_OPTIMISED_NODES else "unoptimised"
    skipped = [] if folding else ["ConstantFolding"]
    with temporary_folder() as folder:
        path = os.path.join(folder, "model.onnx")
        if weights:
            doc.save(path, compress=False, external_data=True)
        else:
            _save_with_zeros(doc, path)
        child = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD, path, "weights" if weights else "zeros", level, *skipped],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
    if child.returncode == _REFUSED:
        cause = child.stdout.replace(f"Load model from {path} failed:", "").replace("[ONNXRuntimeError] : ", "")
    elif child.returncode:
        last_line = child.stderr.strip().rpartition("\n")[2]
        cause = f"it crashed with status {child.returncode}{': ' * bool(last_line)}{last_line}"
    else:
        return None
    return printable(" ".join(cause.split())[:1000])


def new_load_failure(before: Document, after: Document, *, weights: bool = False, folding: bool = True) -> str | None:
    """Return why the runtime does not load `after`, if it is installed and loads `before`."""
    if not has_runtime():
        return None
    failure = load_failure(after, weights=weights, folding=folding)
    return failure if failure and load_failure(before, weights=weights, folding=folding) is None else None


def _save_with_zeros(doc: Document, path: str) -> None:
    """Write the graph with its weights pointing into one sparse file. Sizes and indices keep their values."""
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
    with writing(path), open(path, "wb") as file, open(os.path.join(os.path.dirname(path), "zeros"), "wb") as zeros:
        file.write(model.SerializeToString())
        zeros.truncate(longest)


def _holds_no_sizes(tensor: TensorProto) -> bool:
    """Vectors of floats may be scales of a Resize, but those are too short to be references."""
    element = elements.BY_ONNX.get(tensor.data_type)
    is_packed_matrix = len(tensor.dims) > 1 and bool(element and element.bits)
    return element is not None and (element.is_float or 0 < element.bits <= 8 or is_packed_matrix)
