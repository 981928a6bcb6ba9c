"""Asking ONNX Runtime whether an edited model still loads."""

from __future__ import annotations

from pzkm._core.errors import PzkmError
from pzkm._graph.document import Document
from pzkm._graph.index import Index
from pzkm._graph.operators import KNOWN_DOMAINS, operator_of
from pzkm._running.loading import new_load_failure


def check_loads(source: Document, result: Document, hint: str = "") -> None:
    """Raise if the runtime is installed and loads `source`, but not `result`. No large weight is read."""
    if _is_for_another_runtime(Index(result.proto)):
        return
    if failure := new_load_failure([source], result, "the edited model, though it loads the source"):
        raise PzkmError(f"{failure.cause}{hint}")


def _is_for_another_runtime(index: Index) -> bool:
    """Whether it has custom operators, or attributes that their schemas lack. The edit has warned of the latter."""
    for node in index.nodes():
        if operator := operator_of(node):
            if any(entry.name not in operator.attributes for entry in node.proto.attribute):
                return True
        elif node.domain not in KNOWN_DOMAINS and not index.callee(node):
            return True
    return False
