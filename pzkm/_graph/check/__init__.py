"""The one checker. An error stops a model from running; a note is what ONNX Runtime accepts against the standard."""

from __future__ import annotations

from pzkm._core.parallel import collector_paused
from pzkm._graph.check.graph import graph_findings
from pzkm._graph.check.nodes import node_findings
from pzkm._graph.document import Document
from pzkm._graph.finding import Finding
from pzkm._graph.index import Index
from pzkm._graph.shapes import Shapes


def check(doc: Document, shapes: Shapes | None = None) -> list[Finding]:
    """Return all that is wrong with the graph, errors first, without reading its weights.

    Pass `shapes` if you have the model's analysis already. Operators of custom domains are taken on trust.
    """
    with collector_paused():
        shapes = shapes or Shapes(doc, Index(doc.proto))
        found = [*graph_findings(shapes.index), *node_findings(shapes)]
    return sorted(found, key=lambda finding: finding.severity)
