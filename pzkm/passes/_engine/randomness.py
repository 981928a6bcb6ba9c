"""Which nodes give another result on every run."""

from __future__ import annotations

from pzkm._graph.index import Node
from pzkm._running.repeatable import takes_seed
from pzkm.passes._engine.workspace import Workspace


def is_random(work: Workspace, node: Node) -> bool:
    if not node.is_op("Dropout"):
        return takes_seed(node)
    if node.scope.opsets.get("", 0) < 7:
        return not node.attribute("is_test")
    if node.input(2) is None:
        return False
    training = work.array(node.input(2), 1)
    return training is None or bool(training.any())
