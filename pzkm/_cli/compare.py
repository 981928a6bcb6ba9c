"""The command compare."""

import sys
from typing import Annotated

import typer

import pzkm
from pzkm._cli import console, options, viewer
from pzkm._core.errors import name_of, printable
from pzkm._core.reports import CompareReport
from pzkm._core.summary import compare_summary

_MOST_NODES = 5


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="The original model.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The model to hold against it, or its outputs as .npz.")],
    inputs: options.Inputs = None,
    input_shape: options.InputShapes = None,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, metavar="X", help="The error that an output may have. Default: 1e-4; 2e-2 for float16."),
    ] = None,
    outputs: options.CountedOutputs = None,
    runtime: options.Runtime = "cpu",
    metric: options.Metric = None,
    timeout: options.Timeout = None,
    tokenizer: options.Tokenizer = None,
    as_json: options.AsJson = False,
    view: viewer.ThenView = False,
) -> None:
    """Run two models, and find the node where they diverge. B runs in --runtime.

    Exits with 0 if the outputs agree, 1 if they differ, and 2 on trouble or without a verdict.

    Example: pzkm compare model.onnx quantized.onnx --inputs in.npz
    """
    shapes = options.input_shapes(input_shape)
    with console.failures(status=2):
        found = pzkm.compare(
            a,
            b,
            inputs or None,
            input_shapes=shapes,
            tolerance=tolerance,
            outputs=outputs,
            runtime=runtime,
            metric=metric,
            timeout=timeout,
            tokenizer=tokenizer,
        )
        if as_json:
            console.print_json(found)
        else:
            one, other = (printable(name_of(model) or "") for model in (a, b))
            console.print_lines(
                compare_summary(found, one, other if runtime == "cpu" else f"{other} in {found['runtime']}")
            )
            _print_nodes(found)
        if view:
            viewer.view_result(a, report=found)
    sys.exit({True: 0, False: 1, None: 2}[found["agree"]])


def _print_nodes(found: CompareReport) -> None:
    adding = sorted((row for row in found["tensors"] if row["added"]), key=lambda row: -(row["added"] or 0))
    rows = [
        (f"{row['added']:.3g}", row["note"] or f"{row['error']:.3g}", row["type"], row["node"])
        for row in adding[:_MOST_NODES]
    ]
    if rows:
        print("\nNodes that add the most error")
        console.print_rows([("added", "with inherited", "operator", "node"), *rows], indent="  ")
    if (counts := found["tensors_in"])["a"]:
        matched = found["matched"]
        print(f"\nMatched {matched:,} of the first model's {counts['a']:,} tensors; the second has {counts['b']:,}.")
