"""The command quantize."""

from collections import defaultdict
from typing import Annotated, Literal

import typer

import pzkm
from pzkm._cli import console, options, viewer
from pzkm._core import units
from pzkm._core.reports import QuantizedNode, QuantizedWeight
from pzkm._core.summary import quantize_summary

_MOST_ROWS = 5
_STATIC = "For --activations static"


def quantize(
    src: options.Src,
    dst: options.Dst,
    weights: Annotated[
        Literal["int8", "int4"], typer.Option(help="int8 runs anywhere; int4 needs ONNX Runtime or OpenVINO.")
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
    max_drop: Annotated[
        float | None,
        typer.Option(min=0, metavar="D", help="Give sensitive nodes more bits, until --metric falls by at most D."),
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
    outputs: options.CountedOutputs = None,
    metric: options.Metric = None,
    timeout: options.Timeout = None,
    tokenizer: options.Tokenizer = None,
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
        max_drop=max_drop,
        exclude=exclude or (),
        precision=precision or (),
        calibration=calibration,
        symmetric=symmetric,
        matmul_outputs=matmul_outputs,
        all_layers=all_layers,
        outputs=outputs,
        metric=metric,
        timeout=timeout,
        tokenizer=tokenizer,
        measure=not no_measure,
        record_only=record_only,
        compress=compress or None,
        external_data=external_data,
        force=force,
    )
    if as_json:
        console.print_json(found)
    else:
        console.print_lines(quantize_summary(found))
        _print_weights(found["weights"])
        _print_nodes(found["nodes"])
    if view:
        viewer.view_result(src, report=found)


def _print_weights(rows: list[QuantizedWeight]) -> None:
    groups: dict[tuple[str, str | None], list[QuantizedWeight]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["reason"] is not None, -row["bytes_before"])):
        groups[row["precision"], row["reason"]].append(row)
    table = []
    for (precision, reason), group in groups.items():
        sizes = map(units.size, (sum(row["bytes_before"] for row in group), sum(row["bytes_after"] for row in group)))
        why = f"left: {reason} ({group[0]['name']}{', ...' if group[1:] else ''})" if reason else ""
        table.append((f"{len(group):,}", precision, *sizes, why))
    if table:
        print("\nWeights")
        console.print_rows([("count", "precision", "before", "after", ""), *table], indent="  ")


def _print_nodes(rows: list[QuantizedNode]) -> None:
    is_searched = any(row["effect"] for row in rows)
    table = [
        (
            f"{row['effect']:.3g}" if is_searched else f"{'about ' if row['estimated'] else ''}{row['error']:.3g}",
            row["precision"] + (f", {row['activations']}" if row["activations"] != "none" else ""),
            row["type"],
            row["name"],
        )
        for row in rows[:_MOST_ROWS]
        if (row["effect"] if is_searched else row["error"])
    ]
    if table and is_searched:
        print("\nNodes that would each cause the most error at the outputs, in the mode that was asked for")
        console.print_rows([("effect", "now", "operator", "node"), *table], indent="  ")
    elif table:
        print("\nNodes that add the most error")
        console.print_rows([("error", "precision", "operator", "node"), *table], indent="  ")
