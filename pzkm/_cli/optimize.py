"""The commands optimize and passes."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

import pzkm
from pzkm._cli import console, options
from pzkm._core.errors import printable, quoted

if TYPE_CHECKING:
    from pzkm.passes import PassReport, Report


@click.command(epilog="Example: pzkm optimize model.onnx simple.onnx --check")
@options.src
@options.dst
@click.option("--passes", multiple=True, metavar="A,B", help="Run exactly these, in place of the default pipeline.")
@click.option(
    "--custom-pass",
    type=options.PATH,
    multiple=True,
    metavar="FILE.py",
    help="Then run this file's passes. Repeat it, or use commas.",
)
@click.option("--input-shape", multiple=True, metavar="NAME=4,384", help="Fix an input's shape first; repeat it.")
@click.option("--check", is_flag=True, help="Compare outputs in ONNX Runtime, and fail if they differ.")
@click.option("--inputs", type=options.PATH, metavar="IN.npz", help="Check on these inputs rather than made-up ones.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    metavar="X",
    help="Check to this relative error. Default: 1e-4; 2e-2 for float16.",
)
@options.compress
@options.external_data
def optimize(
    src: str,
    dst: str,
    passes: Sequence[str],
    custom_pass: Sequence[str],
    input_shape: Sequence[str],
    check: bool,
    inputs: str | None,
    tolerance: float | None,
    compress: bool,
    external_data: bool,
) -> None:
    """Simplify a model, or run chosen or custom passes on it."""
    names = _split(passes, "--passes") if passes else None
    # A comma may be part of a file's name.
    files = [f for text in custom_pass for f in ([text] if os.path.isfile(text) else _split([text], "--custom-pass"))]
    shapes = _shapes(input_shape)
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


def _split(texts: Sequence[str], option: str) -> list[str]:
    items = [item.strip() for text in texts for item in text.split(",") if item.strip()]
    if not items:
        raise click.BadParameter("it is empty", param_hint=option)
    return items


def _shapes(texts: Sequence[str]) -> dict[str, list[int | str]]:
    shapes: dict[str, list[int | str]] = {}
    for text in texts:
        name, _, listed = text.rpartition("=")
        listed = listed.strip(" []()")
        sizes = [size.strip() for size in listed.split(",")] if listed else []
        if not name or not all(re.fullmatch("[0-9]{1,18}", size) or size.isidentifier() for size in sizes):
            raise click.BadParameter(f"{quoted(text)} is not like input_ids=4,384", param_hint="--input-shape")
        if name in shapes:
            raise click.BadParameter(f"{quoted(name)} is given twice", param_hint="--input-shape")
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


@click.command(epilog="Example: pzkm passes")
def passes() -> None:
    """List the passes that `optimize --passes` takes."""
    from pzkm.passes._catalog import sections

    listed = {heading: steps for heading, steps in sections().items() if steps}
    width = max(len(step.name) for steps in listed.values() for step in steps)
    for number, (heading, steps) in enumerate(listed.items()):
        print(f"\n{heading}:" if number else f"{heading}:")
        console.print_rows([(step.name.ljust(width), step.description) for step in steps], indent="  ")


COMMANDS = [optimize, passes]
