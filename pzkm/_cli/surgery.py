"""The commands extract, split, edit and diff."""

from __future__ import annotations

from itertools import groupby
from typing import Annotated

import typer

import pzkm
from pzkm._cli import console

Source = Annotated[str, typer.Argument(metavar="SRC", help="A PzkM or ONNX model.")]
Target = Annotated[str, typer.Argument(metavar="DST", help="The file to write; its extension picks the format.")]

_MOST_LINES = 50


def extract(
    src: Source,
    dst: Target,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="NAME", help="A tensor to start from; repeat it. Default: the model's."),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option("--output", metavar="NAME", help="A tensor to end with; repeat it. Default: the model's."),
    ] = None,
    graph: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The subgraph or function that has them; repeat it for a path."),
    ] = None,
) -> None:
    """Cut out the part of a model between named tensors."""
    pzkm.extract(src, dst, inputs, outputs, graph=graph[0] if graph and len(graph) == 1 else graph or None)


def split(
    context: typer.Context,
    src: Source,
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder for the parts and manifest.json.")],
    at: Annotated[list[str] | None, typer.Option(metavar="NAME...", help="The tensors to cut at.")] = None,
    parts: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Cut into N parts of about equal weight size.")
    ] = None,
) -> None:
    """Cut a model into parts that run one after another."""
    if bool(at) == (parts is not None):
        raise typer.BadParameter("give either --at or --parts")
    if context.args and not at:
        raise typer.BadParameter(f"unexpected argument {context.args[0]!r}")
    manifest = pzkm.split(src, folder, at=at and at + context.args, parts=parts)
    console.print_rows(
        [
            (
                part["file"],
                f"{part['nodes']:,} nodes",
                console.size(part["weight_bytes"]),
                "-> " + ", ".join(output["name"] for output in part["outputs"]),
            )
            for part in manifest["parts"]
        ]
    )


def edit(
    src: Source,
    dst: Target,
    edits: Annotated[str, typer.Option(metavar="EDITS.json", help="A JSON array of operations.")],
) -> None:
    """Apply an edit list, all or none, and check the result before writing it."""
    pzkm.edit(src, dst, edits)


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="A PzkM or ONNX model.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The model to compare it with.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    everything: Annotated[bool, typer.Option("--all", help=f"Print more than {_MOST_LINES} lines a section.")] = False,
) -> None:
    """Compare two models. Exits with 0 if they are the same, 1 if they differ and 2 on trouble."""
    with console.failures(status=2):
        found = pzkm.diff(a, b)
        if as_json:
            console.print_json({"same": not found, "differences": [item.as_json() for item in found]})
        elif not found:
            print("The models are the same.")
        else:
            for section, group in groupby(found, lambda item: item.section):
                items = list(group)
                shown = items if everything else items[:_MOST_LINES]
                print(f"{section.capitalize()} ({len(items):,})", *shown, sep="\n  ")
                if len(shown) < len(items):
                    print(f"  and {len(items) - len(shown):,} more; --all prints them")
    raise typer.Exit(1 if found else 0)


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: pzkm extract model.onnx features.onnx --output relu2_out")(extract)
    app.command(epilog="Example: pzkm split model.pzkm parts --parts 2", context_settings={"allow_extra_args": True})(
        split
    )
    app.command(epilog="Example: pzkm edit model.onnx edited.onnx --edits edits.json")(edit)
    app.command(epilog="Example: pzkm diff model.onnx edited.pzkm")(diff)
