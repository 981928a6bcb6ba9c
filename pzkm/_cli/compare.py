"""The command compare."""

import math
import sys
from typing import Annotated, Any

import typer

import pzkm
from pzkm._cli import console, measured, options, viewer
from pzkm._core.errors import listed, name_of, printable, quoted

_MOST_NODES = 5
_MOST_OUTPUTS = 5

Row = dict[str, Any]


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="The original model.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The model to hold against it.")],
    inputs: options.Inputs = None,
    input_shape: options.InputShapes = None,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, metavar="X", help="The error that an output may have. Default: 1e-4; 2e-2 for float16."),
    ] = None,
    as_json: options.AsJson = False,
    view: viewer.ThenView = False,
) -> None:
    """Run two models, and find the node where their results part.

    Exits with 0 if the outputs agree, 1 if they differ and 2 on trouble.

    Example: pzkm compare model.onnx quantized.onnx --inputs in.npz
    """
    shapes = options.input_shapes(input_shape)
    with console.failures(status=2):
        found = pzkm.compare(a, b, inputs or None, input_shapes=shapes, tolerance=tolerance)
        if as_json:
            console.print_json(found)
        else:
            _print_answer(found, {"a": printable(name_of(a) or ""), "b": printable(name_of(b) or "")})
            _print_tables(found)
        if view:
            viewer.view_result(a, report=found)
    sys.exit(0 if found["agree"] else 1)


def _error(row: Row) -> float:
    return math.inf if row["error"] is None else float(row["error"])


def _error_text(row: Row) -> str:
    return str(row["note"] or f"{_error(row):.3g}")


def _node_text(row: Row) -> str:
    if row["node"] is None:
        return f"tensor {quoted(row['name'])}"
    return f"{printable(row['type'])} node {quoted(row['node'])}"


def _print_answer(found: Row, files: dict[str, str]) -> None:
    differing = [row for row in found["outputs"] if not row["agrees"]]
    worst = max(differing or found["outputs"], key=_error)
    cause = worst["note"] or f"has an error of {_error(worst):.3g} (tolerance {found['tolerance']:g})"
    if differing:
        print(f"The outputs differ: {quoted(worst['name'])} {cause}.")
    elif not found["agree"]:
        print(f"The outputs differ: {files['b']} lacks {quoted(found['outputs_only_in']['a'][0])}.")
    elif worst["error"]:
        print(f"The outputs agree: the furthest, {quoted(worst['name'])}, {cause}.")
    else:
        print("The outputs agree exactly.")
    rows = (row for row in (*found["tensors"], *found["outputs"]) if row["name"] == found["first_tensor"])
    if first := next(rows, None):
        effect = f"whose output {first['note']}" if first["note"] else f"with an error of {_error(first):.3g}"
        print(f"The difference starts at {_node_text(first)}, {effect}.")
    for item in found["non_finite"]:
        print(f"The first {item['kind']} in {files[item['model']]} comes from {_node_text(item)}.")
    for side, names in found["outputs_only_in"].items():
        if names:
            print(f"Only {files[side]} has {listed(names, _MOST_OUTPUTS)}.")


def _print_tables(found: Row) -> None:
    adding = sorted((row for row in found["tensors"] if row["added"]), key=lambda row: -row["added"])
    if adding:
        print("\nNodes that add the most error")
        rows = [(f"{row['added']:.3g}", _error_text(row), row["type"], row["node"]) for row in adding[:_MOST_NODES]]
        console.print_rows([("added", "with inherited", "operator", "node"), *rows], indent="  ")
    if len(outputs := sorted(found["outputs"], key=_error, reverse=True)) > 1:
        print(f"\nOutputs ({sum(not row['agrees'] for row in outputs):,} of {len(outputs):,} differ)")
        console.print_rows([(_error_text(row), row["name"]) for row in outputs[:_MOST_OUTPUTS]], indent="  ")
    matched, counts = found["matched"], found["tensors_in"]
    print(f"\nMatched {matched:,} of the first model's {counts['a']:,} tensors; the second has {counts['b']:,}.")
    if found["inputs"]["made_up"]:
        measured.print_made_up(found["inputs"]["shapes"])
