"""The command quantize."""

import math
from collections import defaultdict
from typing import Annotated, Any, Literal

import typer

import pzkm
from pzkm._cli import console, measured, options, viewer
from pzkm._core.errors import printable, quoted

_MOST_ROWS = 5
_STATIC = "For --activations static"

Row = dict[str, Any]


def quantize(
    src: options.Src,
    dst: options.Dst,
    weights: Annotated[
        Literal["int8", "int4"], typer.Option(help="int8 runs anywhere; int4 needs ONNX Runtime.")
    ] = "int8",
    activations: Annotated[
        Literal["none", "dynamic", "static"],
        typer.Option(help="For speed: dynamic suits transformers; static, calibrated on --inputs, suits CNNs."),
    ] = "none",
    inputs: options.Inputs = None,
    input_shape: options.InputShapes = None,
    max_error: Annotated[
        float | None,
        typer.Option(min=0, metavar="E", help="Give sensitive nodes more bits, until every output is within E."),
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Leave these nodes or weights as they are; repeat it.")
    ] = None,
    precision: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB=TYPE", help="Give these nodes int4, int8 or float16, and float activations."),
    ] = None,
    calibration: Annotated[
        Literal["minmax", "percentile", "mse"] | None,
        typer.Option(help="How much of each observed range to keep. Default: mse.", rich_help_panel=_STATIC),
    ] = None,
    symmetric: Annotated[
        bool,
        typer.Option("--symmetric", help="Zero points of 0 and float biases, for TensorRT.", rich_help_panel=_STATIC),
    ] = False,
    matmul_outputs: Annotated[
        bool,
        typer.Option("--matmul-outputs", help="Round each MatMul's result too, for NPUs.", rich_help_panel=_STATIC),
    ] = False,
    all_layers: Annotated[
        bool,
        typer.Option("--all-layers", help="Keep no layer in floats for its accuracy.", rich_help_panel=_STATIC),
    ] = False,
    no_measure: Annotated[bool, typer.Option("--no-measure", help="Do not measure the error.")] = False,
    record_only: Annotated[
        bool, typer.Option("--record-only", help="Only annotate each node's output with calibrated parameters.")
    ] = False,
    compress: options.Compress = False,
    external_data: options.ExternalData = False,
    force: options.Force = False,
    as_json: options.AsJson = False,
    view: viewer.ThenView = False,
) -> None:
    """Store weights in 8 or 4 bits, and say what error that costs.

    Example: pzkm quantize model.onnx small.onnx --inputs in.npz
    """
    found = pzkm.quantize(
        src,
        dst,
        weights,
        activations,
        inputs=inputs or None,
        input_shapes=options.input_shapes(input_shape),
        max_error=max_error,
        exclude=exclude or (),
        precision=precision or (),
        calibration=calibration,
        symmetric=symmetric,
        matmul_outputs=matmul_outputs,
        all_layers=all_layers,
        measure=not no_measure,
        record_only=record_only,
        compress=compress or None,
        external_data=external_data,
        force=force,
    )
    if as_json:
        console.print_json(found)
    else:
        _print_report(found)
    if view:
        viewer.view_result(src, report=found)


def _print_report(found: Row) -> None:
    before, after = found["bytes_before"], found["bytes_after"]
    print(f"{console.size(before)} became {console.size(after)}, {after / before:.3f} of the size.")
    _print_error(found)
    for note in found["notes"]:
        print(printable(note))
    _print_weights(found["weights"])
    _print_nodes(found["nodes"])


def _error_text(row: Row) -> str:
    if row["error"] is not None:
        return f"has an error of {row['error']:.3g}"
    aligned = "" if row["aligned_error"] is None else f"; aligned, its error is {row['aligned_error']:.3g}"
    return f"{row['note'] or 'is no longer zero'}{aligned}"


def _print_error(found: Row) -> None:
    outputs = sorted(found["outputs"], key=lambda row: -math.inf if row["error"] is None else -row["error"])
    for row in outputs[:_MOST_ROWS]:
        print(f"Output {quoted(row['name'])} {_error_text(row)}.")
    if rest := outputs[_MOST_ROWS:]:
        print(f"{len(rest):,} more outputs have no larger error; --json lists them.")
    if found["inputs"] and found["inputs"]["made_up"]:
        measured.print_made_up(found["inputs"]["shapes"])


def _print_weights(rows: list[Row]) -> None:
    groups: dict[tuple[str, str | None], list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["reason"] is not None, -row["bytes_before"])):
        groups[row["precision"], row["reason"]].append(row)
    table = []
    for (precision, reason), group in groups.items():
        sizes = (console.size(sum(row[key] for row in group)) for key in ("bytes_before", "bytes_after"))
        why = f"left: {reason} ({group[0]['name']}{', ...' * (len(group) > 1)})" if reason else ""
        table.append((f"{len(group):,}", precision, *sizes, why))
    if table:
        print("\nWeights")
        console.print_rows([("count", "precision", "before", "after", ""), *table], indent="  ")


def _print_nodes(rows: list[Row]) -> None:
    table = [
        (
            f"{'about ' * row['estimated']}{row['error']:.3g}",
            row["precision"] + (f", {row['activations']}" if row["activations"] != "none" else ""),
            row["type"],
            row["name"],
        )
        for row in rows[:_MOST_ROWS]
        if row["error"]
    ]
    if table:
        print("\nNodes that add the most error")
        console.print_rows([("error", "precision", "operator", "node"), *table], indent="  ")
