"""The command run."""

from typing import Annotated

import typer

import pzkm
from pzkm._cli import console, options


def run(
    model: options.Model,
    output: Annotated[str, typer.Option("-o", "--output", metavar="OUT.npz", help="Where the outputs go.")],
    inputs: Annotated[str | None, typer.Option(metavar="IN.npz", help="An array for each input, by name.")] = None,
) -> None:
    """Run a model once in ONNX Runtime.

    Example: pzkm run model.pzkm --inputs in.npz -o out.npz
    """
    from pzkm._format.describe import type_text

    results = pzkm.run(model, {} if inputs is None else inputs, output)
    console.print_rows(
        [
            (name, type_text(str(v.dtype), v.shape) if hasattr(v, "shape") else type(v).__name__)
            for name, v in results.items()
        ]
    )
