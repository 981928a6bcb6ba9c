"""Whether a pass has broken the graph. Faults that the model had before are not held against it."""

from __future__ import annotations

from collections import Counter

from pzkm._core.errors import quoted
from pzkm._graph.check import Problem, new_problems, problems
from pzkm._graph.document import Document
from pzkm._graph.index import Index
from pzkm._graph.onnx_checker import checker_error
from pzkm._graph.operators import operator_of
from pzkm._graph.protos import remove_where
from pzkm.passes._measure import bodies


def new_faults(before: Document, after: Document) -> list[Problem]:
    """Return what is wrong with `after` and was not with `before`, which is examined only if need be."""
    found = problems(after)
    return found and new_problems(problems(before), found)


def are_old_faults_renamed(before: Document, after: Document) -> bool:
    """Whether `after` has no more faults of any sort. A rewrite may change the names that they were known by."""

    def sorts(doc: Document) -> Counter[tuple[object, ...]]:
        return Counter((each.kind, each.signature, each.node and each.node.proto.op_type) for each in problems(doc))

    return sorts(after) <= sorts(before)


def summed_up(faults: list[Problem]) -> str | None:
    return faults[0].message + (f" (and {len(faults) - 1} more)" if faults[1:] else "") if faults else None


def new_objection(before: Document, after: Document) -> str | None:
    """Describe a mistake of the kinds that only a user's pass makes, if `after` is the first to have it."""
    for objection in (_no_outputs, _repeated_node_name, _checker_objection):
        if (cause := objection(after)) and not objection(before):
            return cause
    return None


def _no_outputs(doc: Document) -> str | None:
    return None if doc.proto.graph.output else "the model has no outputs"


def _repeated_node_name(doc: Document) -> str | None:
    for body in bodies(doc.proto):
        for name, count in Counter(node.name for node in body.node if node.name).most_common(1):
            if count > 1:
                return f"{count} nodes are named {quoted(name)}, which ONNX Runtime refuses"
    return None


def _checker_objection(doc: Document) -> str | None:
    error = checker_error(doc)
    return error and f"ONNX's checker says: {error}"


def forget_inherited_shapes(before: Document, after: Document) -> bool:
    """Drop the declarations of inner tensors that a pass left as they were, if inference can redo them.

    Returns whether there were any.
    """
    inherited = {info.SerializeToString() for body in bodies(before.proto) for info in body.value_info}
    count = 0
    for scope in Index(after.proto).scopes:
        stale = set()
        for value in scope.values.values():
            inferable = value.producer is None or operator_of(value.producer) is not None
            for info in value.infos if inferable else ():
                if not (info.doc_string or info.metadata_props) and info.SerializeToString() in inherited:
                    stale.add(id(info))
        count += remove_where(scope.body.value_info, lambda info: id(info) in stale)  # noqa: B023
    return count > 0
