"""The commands extract, split, edit and diff."""

import re
import sys
from itertools import groupby
from typing import Annotated, Any

import typer

import pzkm
from pzkm._cli import console, options, viewer
from pzkm._core import units
from pzkm._core.errors import errors_in_file, plural, printable, quoted
from pzkm._core.reports import ExtractReport

_MOST_LINES = 50


def extract(
    src: options.Src,
    dst: options.Dst,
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
    compress: options.Compress = False,
    external_data: options.ExternalData = False,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Cut out the part of a model between named tensors.

    Example: pzkm extract model.onnx features.onnx --output relu2_out
    """
    pzkm.extract(
        src,
        dst,
        inputs,
        outputs,
        graph=graph[0] if graph and len(graph) == 1 else graph,
        compress=compress or None,
        external_data=external_data,
        force=force,
    )
    if as_json:
        console.print_json(_extract_report(dst))


def _extract_report(path: str) -> ExtractReport:
    from pzkm._edits.split import port_entry
    from pzkm._graph.document import load

    with load(path) as doc:
        graph = doc.proto.graph
        inputs, outputs = (list(map(port_entry, side)) for side in (graph.input, graph.output))
        return {"kind": "extract", "nodes": len(graph.node), "inputs": inputs, "outputs": outputs}


def split(
    src: options.Src,
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder for the parts and manifest.json.")],
    more_names: Annotated[list[str] | None, typer.Argument(metavar="NAME", hidden=True)] = None,
    at: Annotated[list[str] | None, typer.Option(metavar="NAME...", help="The tensors to cut at.")] = None,
    parts: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Cut into N parts of about equal weight size.")
    ] = None,
    compress: options.Compress = False,
    external_data: options.ExternalData = False,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Cut a model into parts that run one after another.

    Example: pzkm split model.pzkm parts --parts 2
    """
    if bool(at) == (parts is not None):
        raise typer.BadParameter("give either --at or --parts")
    if more_names and not at:
        raise typer.BadParameter(f"unexpected argument {more_names[0]!r}")
    manifest = pzkm.split(
        src,
        folder,
        at=at and at + (more_names or []),
        parts=parts,
        compress=compress or None,
        external_data=external_data,
        force=force,
    )
    if as_json:
        console.print_json(manifest)
        return
    console.print_rows(
        [
            (
                part["file"],
                f"{part['nodes']:,} nodes",
                units.size(part["weight_bytes"]),
                "-> " + ", ".join(output["name"] for output in part["outputs"]),
            )
            for part in manifest["parts"]
        ]
    )


def _edits_from_standard_input() -> Any:
    from pzkm.converters.json.text import parse_bytes

    with errors_in_file("standard input"):
        entries = parse_bytes(sys.stdin.buffer.read() if sys.stdin else b"")
    return entries if isinstance(entries, list) else [entries]


def edit(
    src: options.Src,
    dst: options.Dst,
    edits: Annotated[
        str | None, typer.Option(metavar="FILE", help="A JSON array of operations, or - for standard input.")
    ] = None,
    batch: Annotated[
        str | None, typer.Option(metavar="N", help="Then set the batch size: a number, or a name to leave it open.")
    ] = None,
    load_weights: Annotated[
        str | None, typer.Option(metavar="NEW", help="First put in this checkpoint: .safetensors, .npz or an index.")
    ] = None,
    exported_from: Annotated[
        str | None, typer.Option(metavar="OLD", help="Match weights by this checkpoint's values, rather than by name.")
    ] = None,
    allow_unplaced: Annotated[
        bool, typer.Option("--allow-unplaced", help="Load the rest even if some changed tensors find no place.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Compare outputs in ONNX Runtime, and fail if they differ.")
    ] = False,
    inputs: options.CheckInputs = None,
    tolerance: options.Tolerance = None,
    timeout: options.Timeout = None,
    tokenizer: options.Tokenizer = None,
    no_load_check: Annotated[
        bool, typer.Option("--no-load-check", help="Write the result even if ONNX Runtime no longer loads it.")
    ] = False,
    compress: options.Compress = False,
    external_data: options.ExternalData = False,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Apply an edit list or load new weights, all or none, and check the result.

    Example: pzkm edit model.onnx edited.onnx --edits edits.json
    """
    if load_weights is None and (exported_from is not None or allow_unplaced):
        raise typer.BadParameter("--exported-from and --allow-unplaced go with --load-weights")
    if edits is None and batch is None and load_weights is None:
        raise typer.BadParameter("give --edits or --batch, or --load-weights")
    if batch is not None and not batch.isidentifier() and not re.fullmatch("[1-9][0-9]{0,17}", batch):
        raise typer.BadParameter(f"{quoted(batch)} is neither a positive number nor a name", param_hint="--batch")
    entries = _edits_from_standard_input() if edits == "-" else edits
    size = int(batch) if batch and batch.isdigit() else batch
    report = pzkm.edit(
        src,
        dst,
        [] if entries is None else entries,
        batch=size,
        load_weights=load_weights,
        exported_from=exported_from,
        allow_unplaced=allow_unplaced,
        check=check,
        load_check=not no_load_check,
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
    if replaced := report["replaced"]:
        files = ", ".join(map(printable, report["checkpoints"]))
        print(f"Replaced {plural(len(replaced), 'weight')} from {files}:")
        rows = [
            (row["weight"], "<- " + row["tensor"], ", ".join(how for how in ("transposed", "cast") if row[how]))
            for row in replaced
        ]
        console.print_rows(rows, indent="  ")
    console.print_check(report["check"])


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="The first model.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The second model.")],
    as_json: options.AsJson = False,
    everything: Annotated[bool, typer.Option("--all", help=f"Print more than {_MOST_LINES} lines a section.")] = False,
    view: viewer.ThenView = False,
) -> None:
    """List what differs between two models' graphs and weights, or two bundles.

    It exits with 0 if they are the same, 1 if they differ and 2 on trouble.

    Example: pzkm diff model.onnx edited.pzkm
    """
    with console.failures(status=2):
        found = pzkm.diff(a, b)
        if as_json:
            console.print_json({"kind": "diff", "same": not found, "differences": [item.as_json() for item in found]})
        elif not found:
            print("The models are the same.")
        else:
            for (member, section), group in groupby(found, lambda item: (item.member, item.section)):
                items = list(group)
                shown = items if everything else items[:_MOST_LINES]
                title = f"{section.capitalize()} of {printable(member)}" if member else section.capitalize()
                print(f"{title} ({len(items):,})", *shown, sep="\n  ")
                if len(shown) < len(items):
                    print(f"  and {len(items) - len(shown):,} more; --all prints them")
        if view:
            viewer.view_result(a, diff=b)
    sys.exit(1 if found else 0)
