"""What an optimisation did."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class PassReport:
    """One pass. Nodes include those of subgraphs and functions; bytes are the graph's and the weights'."""

    name: str
    nodes_before: int
    nodes_after: int
    bytes_before: int
    bytes_after: int
    seconds: float
    #: What it could have changed but left, and why.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report:
    """The passes in order, and their total."""

    passes: tuple[PassReport, ...]
    total: PassReport
    #: The largest absolute difference in each output before and after, or `None` without a check.
    differences: dict[str, float] | None
