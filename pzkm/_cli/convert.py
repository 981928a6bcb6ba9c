"""The commands convert and dump."""

from typing import Annotated

import typer

import pzkm
from pzkm._cli import options


def convert(
    src: options.Src,
    dst: options.Dst,
    compress: options.Compress = False,
    external_data: options.ExternalData = False,
    author: Annotated[str | None, typer.Option(metavar="TEXT", help="The author of a .pzkm file.")] = None,
    link: Annotated[
        bool, typer.Option("--link", help="Write a small .onnx file that takes its weights from SRC, a .pzkm file.")
    ] = False,
    force: options.Force = False,
) -> None:
    """Convert a model to another format.

    DST ends in .pzkm, .onnx or .json, or for the weights alone in .safetensors or .npz.

    Example: pzkm convert model.onnx model.pzkm --compress
    """
    pzkm.convert(src, dst, compress, external_data=external_data, author=author, link=link, force=force)


def dump(
    model: options.Model,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FILE", help="Default: standard output.")
    ] = None,
    weights: Annotated[
        bool, typer.Option("--weights", help="Include all weights, so that the dump converts back.")
    ] = False,
) -> None:
    """Print a model as JSON.

    Example: pzkm dump model.pzkm -o model.json --weights
    """
    pzkm.dump(model, None if output == "-" else output, weights=weights)
