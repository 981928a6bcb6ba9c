"""The commands convert, dump, info, verify and run."""

from __future__ import annotations

from typing import Any

import click

import pzkm
from pzkm._cli import console, options
from pzkm._core.errors import printable


@click.command(epilog="Example: pzkm convert model.onnx model.pzkm --compress")
@options.src
@options.dst
@options.compress
@options.external_data
@click.option("--author", metavar="TEXT", help="The author of a .pzkm file.")
def convert(src: str, dst: str, compress: bool, external_data: bool, author: str | None) -> None:
    """Convert a model to another format.

    SRC is PzkM, ONNX or a JSON dump. DST ends in .pzkm, .onnx or .json, or for the weights alone in
    .safetensors or .npz.
    """
    pzkm.convert(src, dst, compress, external_data=external_data, author=author)


@click.command(epilog="Example: pzkm dump model.pzkm -o model.json --weights")
@options.model
@click.option("-o", "--output", type=options.PATH, metavar="FILE", help="Default: standard output.")
@click.option("--weights", is_flag=True, help="Include all weights, so that the dump converts back.")
def dump(model: str, output: str | None, weights: bool) -> None:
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
            f"{total['tensors']:,} tensor{'s' * (total['tensors'] != 1)}",
            f"{total['parameters']:,} parameter{'s' * (total['parameters'] != 1)}",
            console.size(total["bytes"]),
        )
        for name, total in found["weights"].items()
    ]
    sections["metadata"] = [(key, text[:100] + "..." * (len(text) > 100)) for key, text in found["metadata"].items()]
    for title, rows in sections.items():
        if rows:
            print(f"\n{title}")
            console.print_rows(rows, indent="  ")


@click.command(epilog="Example: pzkm info model.pzkm")
@options.model
@options.as_json
def info(model: str, as_json: bool) -> None:
    """Show a model's inputs, outputs, operators and sizes."""
    (console.print_json if as_json else _print_summary)(pzkm.info(model))


@click.command(epilog="Example: pzkm verify model.pzkm")
@options.model
def verify(model: str) -> None:
    """Check a model's structure, checksums and graph."""
    findings = pzkm.verify(model)
    for finding in findings:
        print(finding)
    if errors := sum(finding.severity == "error" for finding in findings):
        raise pzkm.PzkmError(f"{printable(model)}: {errors} {'fault' if errors == 1 else 'faults'} found")
    print(f"{printable(model)}: OK")


@click.command(epilog="Example: pzkm run model.pzkm --inputs in.npz -o out.npz")
@options.model
@click.option("--inputs", type=options.PATH, metavar="IN.npz", help="An array for each input, by name.")
@click.option("-o", "--output", type=options.PATH, metavar="OUT.npz", required=True, help="Where the outputs go.")
def run(model: str, inputs: str | None, output: str) -> None:
    """Run a model once in ONNX Runtime."""
    from pzkm._format.describe import type_text

    results = pzkm.run(model, {} if inputs is None else inputs, output)
    console.print_rows(
        [
            (name, type_text(str(v.dtype), v.shape) if hasattr(v, "shape") else type(v).__name__)
            for name, v in results.items()
        ]
    )


COMMANDS = [convert, dump, info, verify, run]
