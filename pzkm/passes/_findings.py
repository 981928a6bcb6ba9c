"""Whether a pass has broken the graph. What was wrong with the model before is not held against it."""

from __future__ import annotations

from collections import Counter

from pzkm._graph.check import check
from pzkm._graph.check.onnx_checker import check_fully
from pzkm._graph.check.requirements import WHEN_RUN
from pzkm._graph.document import Document
from pzkm._graph.finding import Finding, new_findings
from pzkm._graph.index import Index, bodies
from pzkm._graph.operators import operator_of
from pzkm._graph.protos import remove_where

# Departures from the standard that only a user's pass makes, and that other tools would refuse.
_CUSTOM_SIGNATURES = ("checker", "domain", "node name")


def _findings(doc: Document, custom: bool = False) -> list[Finding]:
    """Return what a pass must not bring about."""

    def counts(finding: Finding) -> bool:
        if finding.kind == "spec":
            return custom and finding.signature in _CUSTOM_SIGNATURES
        # A clash in a subgraph that only a run would meet does no harm for inputs that never lead there.
        return bool(finding.kind) and (finding.severity == "error" or not finding.signature.endswith(WHEN_RUN))

    return list(filter(counts, check_fully(doc) if custom else check(doc)))


def added_findings(before: Document, after: Document, custom: bool = False) -> list[Finding]:
    """Return what is wrong with `after` and was not with `before`, which is examined only if need be."""
    found = _findings(after, custom)
    return found and new_findings(_findings(before, custom), found)


def are_old_findings_renamed(before: Document, after: Document) -> bool:
    """Whether `after` has no more findings of any sort. A rewrite may change the names that they were known by."""

    def sorts(doc: Document) -> Counter[tuple[object, ...]]:
        return Counter((each.kind, each.signature, each.node and each.node.proto.op_type) for each in _findings(doc))

    return sorts(after) <= sorts(before)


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
