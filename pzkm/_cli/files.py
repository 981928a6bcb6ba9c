"""The commands convert, dump, info, verify and run."""

from __future__ import annotations

from typing import Annotated, Any

import typer

import pzkm
from pzkm._cli import console
from pzkm._errors import printable

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A PzkM, ONNX or JSON file.")]


def convert(
    src: Annotated[str, typer.Argument(metavar="SRC", help="A PzkM, ONNX or JSON file.")],
    dst: Annotated[str, typer.Argument(metavar="DST", help="Ends in .pzkm, .onnx, .json, .safetensors or .npz.")],
    compress: Annotated[bool, typer.Option("--compress", help="Compress a PzkM file's weights, losslessly.")] = False,
    external_data: Annotated[
        bool, typer.Option("--external-data", help="Put an ONNX file's weights in DST.data.")
    ] = False,
    author: Annotated[str | None, typer.Option(metavar="TEXT", help="The author of a PzkM file.")] = None,
) -> None:
    """Convert a model to the format that DST's extension names."""
    pzkm.convert(src, dst, compress, external_data=external_data, author=author)


def dump(
    model: Model,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    weights: Annotated[bool, typer.Option("--weights", help="Include all weights, so that it converts back.")] = False,
) -> None:
    """Print a model as JSON."""
    pzkm.dump(model, None if output == "-" else output, weights=weights)


def _print_summary(found: dict[str, Any]) -> None:
    from pzkm._format.describe import type_text

    kind = {"pzkm": "PzkM", "onnx": "ONNX", "json": "JSON dump of PzkM"}[found["format"]]
    facts = {
        "format": " ".join(filter(None, (kind, found["format_version"]))) + ", compressed" * found["compressed"],
        "size": console.size(found["file_bytes"]),
        **{key: found[key] for key in ("name", "author", "version", "created", "producer")},
        "IR version": found["ir_version"],
        "opsets": ", ".join(f"{domain} {version}" for domain, version in found["opsets"].items()),
        "layers": f"{found['layers']:,}",
        "functions": found["functions"],
        "parameters": f"{found['parameters']:,} ({console.size(found['weight_bytes'])})",
    }
    console.print_rows([row for row in facts.items() if row[1]])
    sections: dict[str, list[Any]] = {
        side: [(port["name"], type_text(port["dtype"], port["shape"])) for port in found[side]]
        for side in ("inputs", "outputs")
    }
    sections["operators"] = [(name, f"{count:,}") for name, count in found["operators"].items()]
    sections["weights"] = [
        (
            name,
            f"{total['tensors']:,} tensors",
            f"{total['parameters']:,} parameters",
            console.size(total["bytes"]),
        )
        for name, total in found["weights"].items()
    ]
    sections["metadata"] = [(key, text[:100] + "..." * (len(text) > 100)) for key, text in found["metadata"].items()]
    for title, rows in sections.items():
        if rows:
            print(f"\n{title}")
            console.print_rows(rows, indent="  ")


def info(model: Model, json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Show a model's inputs, outputs, operators and sizes."""
    (console.print_json if json else _print_summary)(pzkm.info(model))


def verify(model: Model) -> None:
    """Check a model's structure, checksums and graph, and list what is wrong."""
    findings = pzkm.verify(model)
    for finding in findings:
        print(finding)
    if errors := sum(finding.severity == "error" for finding in findings):
        raise pzkm.PzkmError(f"{printable(model)}: {errors} {'fault' if errors == 1 else 'faults'} found")
    print(f"{printable(model)}: OK")


def run(
    model: Model,
    output: Annotated[str, typer.Option("--output", "-o", metavar="OUT.npz", help="Where to write the outputs.")],
    inputs: Annotated[str | None, typer.Option(metavar="IN.npz", help="An array for each input, by name.")] = None,
) -> None:
    """Run a model once in ONNX Runtime."""
    from pzkm._format.describe import type_text

    results = pzkm.run(model, {} if inputs is None else inputs, output)
    console.print_rows(
        [
            (name, type_text(str(v.dtype), v.shape) if hasattr(v, "shape") else type(v).__name__)
            for name, v in results.items()
        ]
    )


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: pzkm convert model.onnx model.pzkm --compress")(convert)
    app.command(epilog="Example: pzkm dump model.pzkm -o model.json --weights")(dump)
    app.command(epilog="Example: pzkm info model.pzkm")(info)
    app.command(epilog="Example: pzkm verify model.pzkm")(verify)
    app.command(epilog="Example: pzkm run model.pzkm --inputs in.npz -o out.npz")(run)
