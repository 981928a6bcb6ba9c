"""The command info."""

import re
from typing import Any

import pzkm
from pzkm._cli import console, options
from pzkm._cli.bundle import print_bundle
from pzkm._core import units
from pzkm._core.errors import plural

_SMALLEST_FAMILY = 4
_NUMBERED = re.compile(r"([^0-9]*)(0|[1-9][0-9]{0,8})(?![0-9])(.*)", re.DOTALL)


def _folded(ports: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Give one row, as in `past.{0..29}.key`, to ports of one type whose names differ only in a running number."""
    families: dict[tuple[str, str, str], dict[str, int]] = {}
    for name, kind in ports:
        if match := _NUMBERED.fullmatch(name):
            families.setdefault((match[1], match[3], kind), {})[name] = int(match[2])
    labels: dict[str, str] = {}
    for (before, after, _), members in families.items():
        first, last = min(members.values()), max(members.values())
        if len(members) == last - first + 1 >= _SMALLEST_FAMILY:
            labels |= dict.fromkeys(members, f"{before}{{{first}..{last}}}{after}")
    return list(dict.fromkeys((labels.get(name, name), kind) for name, kind in ports))


def _size(file_bytes: int, data_bytes: int) -> str:
    total = units.size(file_bytes + data_bytes)
    return f"{total}, of which {units.size(data_bytes)} is external data" if data_bytes else total


def _print_summary(found: dict[str, Any]) -> None:
    from pzkm._format.describe import type_text

    kind = {"pzkm": "PzkM", "onnx": "ONNX", "json": "JSON dump of PzkM"}[found["format"]]
    kind = " ".join(filter(None, (kind, found["format_version"])))
    facts = {
        "format": f"{kind}, compressed" if found["compressed"] else kind,
        "size": _size(found["file_bytes"], found["data_bytes"]),
        **{key: found[key] for key in ("name", "author", "version", "created", "producer")},
        "IR version": found["ir_version"],
        "opsets": ", ".join(f"{domain} {version}" for domain, version in found["opsets"].items()),
        "layers": f"{found['layers']:,}",
        "functions": found["functions"],
        "parameters": f"{found['parameters']:,} ({units.size(found['weight_bytes'])})",
    }
    console.print_rows([row for row in facts.items() if row[1]])
    sections: dict[str, list[Any]] = {
        side: _folded([(port["name"], type_text(port["dtype"], port["shape"])) for port in found[side]])
        for side in ("inputs", "outputs")
    }
    sections["operators"] = [(name, f"{count:,}") for name, count in found["operators"].items()]
    sections["weights"] = [
        (
            name,
            plural(total["tensors"], "tensor"),
            plural(total["parameters"], "parameter"),
            units.size(total["bytes"]),
        )
        for name, total in found["weights"].items()
    ]
    sections["metadata"] = [
        (key, text[:100] + "..." if text[100:] else text) for key, text in found["metadata"].items()
    ]
    for title, rows in sections.items():
        if rows:
            print(f"\n{title}")
            console.print_rows(rows, indent="  ")


def info(model: options.Model, as_json: options.AsJson = False) -> None:
    """Show a model's inputs, outputs, operators and sizes, or a bundle's members.

    Example: pzkm info model.pzkm
    """
    found = pzkm.info(model)
    (console.print_json if as_json else print_bundle if found["format"] == "bundle" else _print_summary)(found)
