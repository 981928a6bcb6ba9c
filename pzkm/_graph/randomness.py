"""Which nodes give another result on every run."""

from __future__ import annotations

from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node
from pzkm._graph.ir import nested_nodes
from pzkm._graph.operators import operator_of


def takes_seed(node: Node) -> bool:
    """Whether the operator can draw random numbers. ONNX gives each that can a `seed` attribute."""
    operator = operator_of(node)
    return operator is not None and operator.takes_seed


def is_random(doc: Document, node: Node) -> bool:
    if not node.is_op("Dropout"):
        return takes_seed(node)
    if node.scope.opsets.get("", 0) < 7:
        return not node.attribute("is_test")
    if (training := node.input(2)) is None:
        return False
    return training.constant is None or bool(doc.array(training.constant).any())


def all_that_runs(index: Index, node: Node) -> list[Node]:
    """Return the node, and those of its subgraphs and of the functions that it calls."""
    tops = [node, *(inner for function in index.called([node]) for inner in function.nodes)]
    return tops + nested_nodes(tops)
