"""The command verify."""

import pzkm
from pzkm._cli import options
from pzkm._core.errors import printable


def verify(model: options.Model) -> None:
    """Check a model's structure, checksums and graph.

    Example: pzkm verify model.pzkm
    """
    findings = pzkm.verify(model)
    for finding in findings:
        print(finding)
    if errors := sum(finding.severity == "error" for finding in findings):
        raise pzkm.PzkmError(f"{printable(model)}: {errors} {'fault' if errors == 1 else 'faults'} found")
    print(f"{printable(model)}: OK")
