"""The commands pack and unpack, and what info prints of a bundle."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

import pzkm
from pzkm._cli import console, options
from pzkm._core import units
from pzkm._core.errors import plural, printable

_MOST_ROWS = 50
_KINDS = {"onnx": "ONNX model", "pzkm": "PzkM model", "data": "external data", "file": ""}


def _section(title: str, rows: Sequence[Sequence[str]]) -> None:
    if rows:
        print(f"\n{title}")
        console.print_rows(rows[:_MOST_ROWS], indent="  ")
    if rows[_MOST_ROWS:]:
        print(f"  and {len(rows) - _MOST_ROWS:,} more; --json lists them all")


def _contents(found: dict[str, Any]) -> str:
    models = sum(member["kind"] in ("onnx", "pzkm") for member in found["members"])
    return f"{plural(models, 'model')} and {plural(len(found['members']) - models, 'other file')}"


def _size(found: dict[str, Any]) -> str:
    packed, unpacked = found["file_bytes"], found["unpacked_bytes"]
    share = f", {packed / unpacked:.0%} of the files' {units.size(unpacked)}" if unpacked else ""
    return units.size(packed) + share


def _holders(paths: list[str]) -> str:
    return ", ".join(paths[:4]) + (f" and {len(paths) - 4:,} more" if paths[4:] else "")


def print_bundle(found: dict[str, Any]) -> None:
    kind = f"PzkM {found['format_version']} bundle{', compressed' if found['compressed'] else ''}"
    console.print_rows([("format", kind), ("size", _size(found)), ("members", _contents(found))])
    rows = [
        (
            member["path"],
            units.size(member["bytes"]),
            _KINDS[member["kind"]],
            f"{units.size(member['shared_bytes'])} shared" if member["shared_bytes"] else "",
        )
        for member in sorted(found["members"], key=lambda member: member["kind"] == "file")
    ]
    _section("members", rows)
    _section("stored once", [(units.size(group["bytes"]), _holders(group["members"])) for group in found["shared"]])


def pack(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="The folder of models and other files.")],
    dst: Annotated[str, typer.Argument(metavar="DST", help="The .pzkm file to write.")],
    compress: options.Compress = False,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Leave out the files and folders whose path or name matches; repeat it."),
    ] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Store a folder's models and other files in one bundle.

    A weight that several models hold is stored once. Hidden files, and links that leave the folder, are left out.

    Example: pzkm pack t5 t5.pzkm --exclude "*.safetensors"
    """
    found = pzkm.pack(folder, dst, compress, exclude=exclude or (), force=force)
    if as_json:
        console.print_json(found)
        return
    print(f"{printable(dst)}: {_contents(found)} in {_size(found)}")
    _section("left out", [(item["path"], item["reason"]) for item in found["left_out"]])


def unpack(
    src: Annotated[str, typer.Argument(metavar="SRC", help="The bundle: a file or a URL.")],
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Where to write its files.")],
    link: Annotated[
        bool, typer.Option("--link", help="Write each model as a small .onnx file that reads the bundle's weights.")
    ] = False,
    force: options.Force = False,
) -> None:
    """Write a bundle's files into a folder, byte for byte.

    Example: pzkm unpack t5.pzkm t5 --link
    """
    names = pzkm.unpack(src, folder, link=link, force=force)
    print(f"{printable(folder)}: {plural(len(names), 'file')}")
    if link:
        _section("links and bundles", [(name,) for name in names if name.lower().endswith((".onnx", ".pzkm"))])
