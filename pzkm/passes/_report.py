"""What an optimisation did."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import cast

from pzkm._core.reports import CheckReport, OptimizeReport, PassRow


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

    def as_json(self) -> PassRow:
        return cast(PassRow, asdict(self) | {"notes": list(self.notes)})


@dataclass(frozen=True)
class Report:
    """The passes in order, and their total."""

    passes: tuple[PassReport, ...]
    total: PassReport
    #: The largest absolute difference in each output before and after, or `None` without a check.
    differences: dict[str, float] | None
    #: The check's verdict, with the error of each output.
    check: CheckReport | None = None

    def as_json(self) -> OptimizeReport:
        """Return what `pzkm optimize --json` prints."""
        return {
            "kind": "optimize",
            "passes": [done.as_json() for done in self.passes],
            "total": self.total.as_json(),
            "differences": self.differences,
            "check": self.check,
        }
