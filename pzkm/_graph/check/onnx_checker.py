"""What is too slow to check after each edit: the indices of sparse tensors, and ONNX's own checker."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import onnx

from pzkm._core.errors import PzkmError, printable, quoted
from pzkm._graph.check import check
from pzkm._graph.document import Document
from pzkm._graph.finding import Cause, Finding
from pzkm._graph.index import Index
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.order import running_order
from pzkm._graph.shapes import Shapes
from pzkm._graph.shapes.onnx_inference import ONNX_ERRORS


def check_fully(doc: Document) -> list[Finding]:
    """Return what `check` finds, and what else departs from the standard."""
    index = Index(doc.proto)
    found = check(doc, Shapes(doc, index))
    found += (finding for sparse in _sparse_tensors(index) for finding in _indices(doc, sparse))
    # ONNX's checker stops at its first objection, which would be one of those already listed.
    if all(finding.kind in ("type", "shape", "") or finding.signature == "node name" for finding in found):
        found += _objection(doc)
    has_cycle = any(finding.kind == "cycle" for finding in found)
    if not has_cycle and any(running_order(scope) != list(scope.nodes) for scope in index.scopes):
        text = "the nodes are not in running order, which ONNX's checker demands but runtimes accept"
        found.append(Cause("spec", "order", text, "note").about())
    return found


def _objection(doc: Document) -> Iterator[Finding]:
    """Check a sorted copy. ONNX takes references for data in memory, but would want to see sparse indices."""
    index = MutableGraph(copy.deepcopy(doc.proto))
    index.sort_nodes()
    for sparse in _sparse_tensors(index):
        sparse.values.CopyFrom(onnx.TensorProto(name=sparse.values.name, data_type=sparse.values.data_type, dims=[0]))
        sparse.ClearField("indices")
    try:
        onnx.checker.check_model(index.model.SerializeToString())
    except ONNX_ERRORS as error:
        text = f"ONNX's checker says: {printable(' '.join(str(error).split())[:500])}"
        # ONNX Runtime has each node checked in the same way, but not constants or the graph around them.
        is_fatal = "Bad node spec" in str(error) and not str(error).endswith("OpType: Constant")
        yield Cause("spec", "checker", text, "error" if is_fatal else "note").about()


def _sparse_tensors(index: Index) -> Iterator[onnx.SparseTensorProto]:
    for scope in index.scopes:
        yield from scope.graph.sparse_initializer if scope.graph else ()
    for attribute in (attribute for node in index.nodes() for attribute in node.proto.attribute):
        yield from [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors


def _indices(doc: Document, sparse: onnx.SparseTensorProto) -> Iterator[Finding]:
    name, count, dims = sparse.values.name, math.prod(sparse.values.dims), list(sparse.dims)
    what = f"sparse tensor {quoted(name)}"
    if list(sparse.indices.dims) not in ([count], [count, len(dims)]) or not 0 < math.prod(dims) < 2**63:
        if count:
            yield Cause("schema", "sparse", f"{what} does not have one index for each of its values").about(name)
        return
    # An index is a position in the flattened tensor, or a row of coordinates.
    limits = np.array(dims if len(sparse.indices.dims) == 2 else [math.prod(dims)])
    rest, last, ascending = np.empty(0, np.int64), -1, True
    with suppress(PzkmError):  # the check of the weights reports those that cannot be read
        for piece in doc.arrays(sparse.indices):
            flat = np.concatenate([rest, piece.astype(np.int64)])
            whole, rest = np.split(flat, [len(flat) - len(flat) % len(limits)])
            rows = whole.reshape(-1, len(limits))
            if ((rows < 0) | (rows >= limits)).any():
                yield Cause("schema", "sparse", f"{what} has an index outside its shape").about(name)
                return
            places = np.append(last, np.ravel_multi_index(tuple(rows.T), tuple(limits)))
            last, ascending = places[-1], ascending and bool((np.diff(places) > 0).all())
    if not ascending:
        yield Cause("spec", "sparse order", f"the indices of {what} are not in ascending order", "note").about(name)
