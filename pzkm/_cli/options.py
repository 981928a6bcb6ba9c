"""The arguments and options that commands share, and the parsers of their values.

Paths are plain strings: the library checks them and words the errors, and `pathlib` would mangle a URL.
"""

import re
from collections.abc import Sequence
from typing import Annotated

import typer

from pzkm._core.errors import quoted

Model = Annotated[str, typer.Argument(metavar="MODEL", help="The model: a file, a URL or a bundle's member.")]
Src = Annotated[str, typer.Argument(metavar="SRC", help="The model: a file, a URL or a bundle's member.")]
Dst = Annotated[str, typer.Argument(metavar="DST", help="The file or member to write, in the format of its ending.")]

Compress = Annotated[bool, typer.Option("--compress", help="Compress a .pzkm file's weights, losslessly.")]
ExternalData = Annotated[bool, typer.Option("--external-data", help="Put an .onnx file's weights in DST.data.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Force = Annotated[bool, typer.Option("--force", help="Go ahead where pzkm would refuse, to keep data or results safe.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option(metavar="IN", help="An .npz, .npy or .txt file, its URL, or a folder of such. Default: made up."),
]
CheckInputs = Annotated[
    list[str] | None, typer.Option(metavar="IN", help="Check on this file, or folder, rather than made-up inputs.")
]
Tokenizer = Annotated[
    str | None, typer.Option(metavar="FILE", help="For text inputs. Default: the tokenizer.json near the model.")
]
Timeout = Annotated[float | None, typer.Option(metavar="SECONDS", help="Give up if one load or run takes longer.")]
Runtime = Annotated[
    str, typer.Option(metavar="NAME", help="cpu, another provider of ONNX Runtime (cuda, ...), openvino or reference.")
]
Metric = Annotated[
    str | None, typer.Option(metavar="FILE.py", help="Also score both models with this file's metric(session).")
]
CountedOutputs = Annotated[
    list[str] | None, typer.Option("--output", metavar="GLOB", help="Judge only these outputs; repeat it.")
]
Tolerance = Annotated[
    float | None,
    typer.Option(min=0, metavar="X", help="Check to this relative error. Default: 1e-4; 2e-2 for float16."),
]
InputShapes = Annotated[
    list[str] | None, typer.Option("--input-shape", metavar="NAME=4,384", help="Fix an input's shape; repeat it.")
]


def comma_separated(texts: Sequence[str], option: str) -> list[str]:
    """Return the items of an option that may be repeated, and may list several with commas."""
    items = [item.strip() for text in texts for item in text.split(",") if item.strip()]
    if not items:
        raise typer.BadParameter("it is empty", param_hint=option)
    return items


def input_shapes(texts: Sequence[str] | None) -> dict[str, list[int | str]]:
    """Return the shapes that `--input-shape` gives, by input. A size is a number or a symbol."""
    shapes: dict[str, list[int | str]] = {}
    for text in texts or ():
        name, _, listed = text.rpartition("=")
        listed = listed.strip(" []()")
        sizes = [size.strip() for size in listed.split(",")] if listed else []
        if not name or not all(re.fullmatch("[0-9]{1,18}", size) or size.isidentifier() for size in sizes):
            raise typer.BadParameter(f"{quoted(text)} is not like input_ids=4,384", param_hint="--input-shape")
        if name in shapes:
            raise typer.BadParameter(f"{quoted(name)} is given twice", param_hint="--input-shape")
        shapes[name] = [size if size.isidentifier() else int(size) for size in sizes]
    return shapes
