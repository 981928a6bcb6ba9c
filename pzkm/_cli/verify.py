"""The command verify."""

import pzkm
from pzkm._cli import options
from pzkm._core.errors import file_error, name_of, printable


def verify(model: options.Model) -> None:
    """Check a model's structure, checksums and graph.

    Example: pzkm verify model.pzkm
    """
    findings = pzkm.verify(model)
    for finding in findings:
        print(finding)
    if errors := sum(finding.severity == "error" for finding in findings):
        raise file_error(model, f"{errors} {'fault' if errors == 1 else 'faults'} found")
    print(f"{printable(name_of(model) or '')}: OK")
