"""What the page draws over a model, whatever it comes from. static/overlay/results.js reads these as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from pzkm._graph.index import Node

#: A node as `{"path", "index"}`, or a port as `{"path", "port", "name"}`.
Place = dict[str, Any]
Verdict = Literal["good", "bad", "unknown"]


@dataclass
class Row:
    """What a layer says of one node, or of something that is not drawn."""

    label: str
    operator: str = ""
    place: Place | None = None
    #: A number in the layer's unit; for changes, "added", "removed", "changed" or "other".
    value: float | str | None = None
    note: str = ""
    #: Why there is no number: the amount is "unknown", the result is "broken", or this is the "origin" of that.
    gap: Literal["origin", "broken", "unknown"] | None = None
    #: What the page shows in the number's place, such as "NaN".
    gap_text: str = ""
    #: For the sidebar: each has a `field`, and any of `before`, `after` and `note`.
    details: list[dict[str, str]] = field(default_factory=list)


@dataclass
class Layer:
    """One way to colour the graph. Errors of a block are shown by their largest, and other amounts by their sum."""

    name: str
    unit: Literal["changes", "seconds", "count", "bytes", "error"]
    source: str
    summary: list[str]
    rows: list[Row]
    verdict: Verdict | None = None
    #: For errors: those below it are painted in light colours, even if they are the largest.
    tolerance: float = 0.0


def drawn_with(node: Node) -> Node:
    """Return the node, or for a Constant that the page shows as a weight, its one reader."""
    if node.is_op("Constant") and len(node.writes) == 1 and not node.writes[0].output_of:
        readers = list(node.writes[0].consumers)
        if len(readers) == 1 and readers[0].scope is node.scope:
            return readers[0]
    return node
