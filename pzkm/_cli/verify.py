"""The command verify."""

from typing import Annotated

import typer

import pzkm
from pzkm._cli import options
from pzkm._core.errors import file_error, name_of, printable


def verify(
    model: options.Model,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail on what ONNX Runtime accepts against ONNX's specification.")
    ] = False,
) -> None:
    """Check a model's structure, checksums and graph.

    Example: pzkm verify model.pzkm
    """
    findings = pzkm.verify(model, strict=strict)
    for finding in findings:
        print(finding)
    if errors := sum(finding.severity == "error" for finding in findings):
        raise file_error(model, f"{errors} {'fault' if errors == 1 else 'faults'} found")
    print(f"{printable(name_of(model) or '')}: OK")
