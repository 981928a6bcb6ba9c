"""The command merge."""

from typing import Annotated

import typer

import pzkm
from pzkm._cli import console, options
from pzkm._core.errors import quoted


def merge(
    files: Annotated[list[str], typer.Argument(metavar="A B... DST", help="The models, and then the file to write.")],
    connect: Annotated[
        list[str] | None, typer.Option(metavar="OUTPUT=INPUT", help="Feed an input from an output; repeat it.")
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option("--output", metavar="NAME", help="An output to have; repeat it. Default: the unconnected."),
    ] = None,
    opset: Annotated[
        int | None, typer.Option(metavar="N", help="The opset to have. Default: the models' newest.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Compare outputs with the models run in turn, and fail if they differ.")
    ] = False,
    inputs: options.CheckInputs = None,
    tolerance: options.Tolerance = None,
    timeout: options.Timeout = None,
    tokenizer: options.Tokenizer = None,
    compress: options.Compress = False,
    external_data: options.ExternalData = False,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Join models into one. An output feeds the inputs of its name.

    Example: pzkm merge preprocess.onnx model.onnx whole.onnx --connect pixels=image
    """
    if len(files) < 3:
        raise typer.BadParameter("give at least two models, and then the file to write")
    report = pzkm.merge(
        files[:-1],
        files[-1],
        [_connection(text) for text in connect or ()],
        outputs=outputs,
        opset=opset,
        check=check,
        inputs=inputs or None,
        tolerance=tolerance,
        timeout=timeout,
        tokenizer=tokenizer,
        compress=compress or None,
        external_data=external_data,
        force=force,
    )
    if as_json:
        console.print_json(report)
        return
    rows = [
        ("connected", link["output"], f"of {link['from']} -> {link['input']} of {link['to']}")
        for link in report["connections"]
    ]
    rows += [("shared", each["input"], "by " + ", ".join(each["models"])) for each in report["shared"]]
    for side, ports in (("input", report["inputs"]), ("output", report["outputs"])):
        for port in ports:
            sizes = ",".join("?" if size is None else str(size) for size in port["shape"] or ())
            rows.append((side, port["name"], port["dtype"] + ("" if port["shape"] is None else f"[{sizes}]")))
    console.print_rows(rows)
    console.print_check(report["check"])


def _connection(text: str) -> tuple[str, str]:
    output, _, input = text.partition("=")
    if not output or not input:
        raise typer.BadParameter(f"{quoted(text)} is not like OUTPUT=INPUT", param_hint="--connect")
    return output, input
