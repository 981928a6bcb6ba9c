"""A model against the ONNX standard: our own checks, which list every fault, and then ONNX's checker."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from pzkm._core.errors import printable
from pzkm._graph.check import Problem, problems
from pzkm._graph.document import Document, all_tensors
from pzkm._graph.index import Index
from pzkm._graph.infer import ONNX_ERRORS
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.order import running_order


def checker_error(doc: Document) -> str | None:
    """Check a sorted copy. The checker takes references for data in memory, but must see sparse indices."""
    model = onnx.ModelProto()
    model.CopyFrom(doc.proto)
    graph = MutableGraph(model)
    graph.sort_nodes()
    graph.commit()
    for tensor in all_tensors(model, sparse_only=True):
        doc.materialize(tensor)
    try:
        onnx.checker.check_model(model.SerializeToString())
    except ONNX_ERRORS as error:
        return printable(" ".join(str(error).split())[:500])
    return None


def _is_tolerated(problem: Problem) -> bool:
    """ONNX Runtime only warns of a wrongly declared shape, and takes the STFT of a signal with two axes."""
    if problem.kind != "shape":
        return False
    return problem.signature != "inference" or (problem.node is not None and problem.node.is_op("STFT"))


def standard_faults(doc: Document) -> Iterator[tuple[bool, str]]:
    """Yield whether each finding is a fault, and its message."""
    index = Index(doc.proto)
    found = problems(doc, index)
    yield from ((not _is_tolerated(problem), problem.message) for problem in found)
    if any(problem.kind == "cycle" for problem in found):
        return
    if any(running_order(scope) != scope.nodes for scope in index.scopes):
        yield False, "the nodes are not in running order, which ONNX's checker demands but runtimes accept"
    # The checker stops at its first fault, which would be one of those already listed.
    if all(problem.kind in ("type", "shape") for problem in found) and (error := checker_error(doc)):
        yield True, f"ONNX's checker says: {error}"
