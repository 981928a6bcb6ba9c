"""The commands extract, split, edit and diff."""

from __future__ import annotations

import sys
from functools import partial
from itertools import groupby

import click

import pzkm
from pzkm._cli import console, options

Names = tuple[str, ...]

_MOST_LINES = 50
_names = partial(click.option, multiple=True, metavar="NAME")


@click.command(epilog="Example: pzkm extract model.onnx features.onnx --output relu2_out")
@options.src
@options.dst
@_names("--input", "inputs", help="A tensor to start from; repeat it. Default: the model's.")
@_names("--output", "outputs", help="A tensor to end with; repeat it. Default: the model's.")
@_names("--graph", help="The subgraph or function that has them; repeat it for a path.")
def extract(src: str, dst: str, inputs: Names, outputs: Names, graph: Names) -> None:
    """Cut out the part of a model between named tensors."""
    pzkm.extract(src, dst, inputs or None, outputs or None, graph=graph[0] if len(graph) == 1 else list(graph) or None)


@click.command(epilog="Example: pzkm split model.pzkm parts --parts 2", context_settings={"allow_extra_args": True})
@options.src
@click.argument("folder", type=options.PATH, metavar="DIR")
@_names("--at", metavar="NAME...", help="The tensors to cut at.")
@click.option("--parts", type=click.IntRange(1), metavar="N", help="Cut into N parts of about equal weight size.")
@click.pass_context
def split(context: click.Context, src: str, folder: str, at: Names, parts: int | None) -> None:
    """Cut a model into parts that run one after another.

    DIR gets the parts and manifest.json.
    """
    if bool(at) == (parts is not None):
        raise click.UsageError("give either --at or --parts")
    if context.args and not at:
        raise click.UsageError(f"unexpected argument {context.args[0]!r}")
    manifest = pzkm.split(src, folder, at=[*at, *context.args] or None, parts=parts)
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


@click.command(epilog="Example: pzkm edit model.onnx edited.onnx --edits edits.json")
@options.src
@options.dst
@click.option("--edits", type=options.PATH, metavar="EDITS.json", required=True, help="A JSON array of operations.")
def edit(src: str, dst: str, edits: str) -> None:
    """Apply an edit list, all or none, and check the result."""
    pzkm.edit(src, dst, edits)


@click.command(epilog="Example: pzkm diff model.onnx edited.pzkm")
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@options.as_json
@click.option("--all", "everything", is_flag=True, help=f"Print more than {_MOST_LINES} lines a section.")
def diff(a: str, b: str, as_json: bool, everything: bool) -> None:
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
    sys.exit(1 if found else 0)


COMMANDS = [extract, split, edit, diff]
