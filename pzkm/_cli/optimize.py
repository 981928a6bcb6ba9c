"""The commands optimize and passes."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

import pzkm
from pzkm._cli import console, options
from pzkm._core.errors import printable

if TYPE_CHECKING:
    from pzkm.passes import PassReport, Report


def optimize(
    src: options.Src,
    dst: options.Dst,
    passes: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Run exactly these, in place of the default pipeline.")
    ] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Leave these passes out.")] = None,
    fold_all: Annotated[
        bool,
        typer.Option("--fold-all", help="Fold constants even where that adds size or may round differently."),
    ] = False,
    custom_pass: Annotated[
        list[str] | None, typer.Option(metavar="FILE.py", help="Then run this file's passes. Repeat it, or use commas.")
    ] = None,
    input_shape: options.InputShapes = None,
    opset: Annotated[
        int | None, typer.Option(metavar="N", help="First convert the model to this opset, newer or older.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Compare outputs in ONNX Runtime, and fail if they differ.")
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
    """Simplify a model, or run chosen or custom passes on it.

    Example: pzkm optimize model.onnx simple.onnx --check
    """
    names = options.comma_separated(passes, "--passes") if passes else None
    report = pzkm.optimize(
        src,
        dst,
        names,
        custom_passes=[file for text in custom_pass or () for file in _pass_files(text)],
        skip=options.comma_separated(skip, "--skip") if skip else (),
        fold_all=fold_all,
        input_shapes=options.input_shapes(input_shape),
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
        console.print_json(report.as_json())
    else:
        _print_report(report, names or [])
        console.print_check(report.check)


def _pass_files(text: str) -> list[str]:
    # A comma may be part of a file's name.
    return [text] if os.path.isfile(text) else options.comma_separated([text], "--custom-pass")


def _changed_size(done: "PassReport") -> bool:
    return (done.nodes_before, done.bytes_before) != (done.nodes_after, done.bytes_after)


def _print_report(report: "Report", named: list[str]) -> None:
    """A built-in pass that left the size as it was gets no row, unless it is one of those `named`."""
    from pzkm.passes._catalog import built_in

    total, quiet = report.total, built_in().keys() - named
    shown = [done for done in report.passes if _changed_size(done) or done.name not in quiet]
    source = ("source", f"{total.nodes_before:,}", "", f"{total.bytes_before:,}", "", "")
    rows = [
        ("pass", "nodes", "change", "bytes", "change", "time"),
        source,
        *map(_row, (*shown, total)),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    if shown:
        console.print_rows([(row[0], *map(str.rjust, row[1:], widths[1:])) for row in rows])
    else:
        print(f"No pass changed the size: {total.nodes_after:,} nodes, {total.bytes_after:,} bytes.")
    for note in total.notes:
        print(f"note: {note}")


def _row(done: "PassReport") -> tuple[str, ...]:
    def cells(before: int, after: int) -> tuple[str, str]:
        return f"{after:,}", f"{after - before:+,}" if after != before else ""

    nodes, size = cells(done.nodes_before, done.nodes_after), cells(done.bytes_before, done.bytes_after)
    return printable(done.name), *nodes, *size, f"{done.seconds * 1000:,.0f} ms"


def passes() -> None:
    """List the passes that `optimize --passes` takes.

    Example: pzkm passes
    """
    from pzkm.passes._catalog import sections

    listed = {heading: steps for heading, steps in sections().items() if steps}
    width = max(len(step.name) for steps in listed.values() for step in steps)
    for number, (heading, steps) in enumerate(listed.items()):
        print(f"\n{heading}:" if number else f"{heading}:")
        console.print_rows([(step.name.ljust(width), step.description) for step in steps], indent="  ")
