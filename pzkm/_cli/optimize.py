"""The commands optimize and passes."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Annotated

import typer

import pzkm
from pzkm._cli import console
from pzkm._errors import printable, quoted

if TYPE_CHECKING:
    from pzkm.passes import PassReport, Report


def optimize(
    src: Annotated[str, typer.Argument(metavar="SRC", help="PzkM, ONNX or JSON.")],
    dst: Annotated[str, typer.Argument(metavar="DST", help="Its extension picks the format.")],
    passes: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Run exactly these, in place of the default pipeline."),
    ] = None,
    custom_pass: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py", help="Then run this file's passes. Repeat it, or use commas."),
    ] = None,
    input_shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=4,384", help="Fix an input's shape first. May be repeated."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Compare outputs in ONNX Runtime, and fail if they differ.")
    ] = False,
    inputs: Annotated[
        str | None, typer.Option(metavar="IN.npz", help="Check on these inputs rather than made-up ones.")
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, metavar="X", help="Check to this relative error. Default: 1e-4; 2e-2 for float16."),
    ] = None,
    compress: Annotated[bool, typer.Option("--compress", help="Compress a .pzkm file's weights.")] = False,
    external_data: Annotated[
        bool, typer.Option("--external-data", help="Put an .onnx file's weights in DST.data.")
    ] = False,
) -> None:
    """Simplify a model, or run chosen or custom passes on it."""
    names = None if passes is None else _split(passes, "--passes")
    # A comma may be part of a file's name.
    files = [
        f for text in custom_pass or () for f in ([text] if os.path.isfile(text) else _split([text], "--custom-pass"))
    ]
    shapes = _shapes(input_shape or [])
    report = pzkm.optimize(
        src,
        dst,
        names,
        custom_passes=files,
        input_shapes=shapes,
        check=check,
        inputs=inputs,
        tolerance=tolerance,
        compress=compress or None,
        external_data=external_data,
    )
    _print_report(report)


def _split(texts: list[str], option: str) -> list[str]:
    items = [item.strip() for text in texts for item in text.split(",") if item.strip()]
    if not items:
        raise typer.BadParameter("it is empty", param_hint=option)
    return items


def _shapes(texts: list[str]) -> dict[str, list[int | str]]:
    shapes: dict[str, list[int | str]] = {}
    for text in texts:
        name, _, listed = text.rpartition("=")
        listed = listed.strip(" []()")
        sizes = [size.strip() for size in listed.split(",")] if listed else []
        if not name or not all(re.fullmatch("[0-9]{1,18}", size) or size.isidentifier() for size in sizes):
            raise typer.BadParameter(f"{quoted(text)} is not like input_ids=4,384", param_hint="--input-shape")
        if name in shapes:
            raise typer.BadParameter(f"{quoted(name)} is given twice", param_hint="--input-shape")
        shapes[name] = [size if size.isidentifier() else int(size) for size in sizes]
    return shapes


def _print_report(report: Report) -> None:
    total = report.total
    source = ("source", f"{total.nodes_before:,}", "", f"{total.bytes_before:,}", "", "")
    rows = [
        ("pass", "nodes", "change", "bytes", "change", "time"),
        source,
        *map(_row, (*report.passes, total)),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    console.print_rows([(row[0], *map(str.rjust, row[1:], widths[1:])) for row in rows])
    if report.differences is not None:
        name, gap = max(report.differences.items(), key=lambda item: item[1], default=("", 0.0))
        print(f"Check passed: the largest difference is {gap:.3g}{f', in {quoted(name)}' if gap else ''}.")


def _row(done: PassReport) -> tuple[str, ...]:
    def cells(before: int, after: int) -> tuple[str, str]:
        return f"{after:,}", f"{after - before:+,}" if after != before else ""

    nodes, size = cells(done.nodes_before, done.nodes_after), cells(done.bytes_before, done.bytes_after)
    return printable(done.name), *nodes, *size, f"{done.seconds * 1000:,.0f} ms"


def passes() -> None:
    """List the passes that `optimize --passes` takes."""
    from pzkm.passes._catalog import sections

    listed = {heading: steps for heading, steps in sections().items() if steps}
    width = max(len(step.name) for steps in listed.values() for step in steps)
    for number, (heading, steps) in enumerate(listed.items()):
        print(f"\n{heading}:" if number else f"{heading}:")
        console.print_rows([(step.name.ljust(width), step.description) for step in steps], indent="  ")


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: pzkm optimize model.onnx simple.onnx --check")(optimize)
    app.command(epilog="Example: pzkm passes")(passes)
