"""The command table, and the one place where errors become an exit status."""

from __future__ import annotations

import signal
import sys
from typing import Annotated

import typer

import pzkm
from pzkm._cli import console, files, optimize, surgery, viewer

app = typer.Typer(
    name="pzkm",
    help="Convert, inspect, view, cut, edit and optimise PzkM and ONNX models.",
    epilog="Example: pzkm convert model.onnx model.pzkm",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for commands in (files, viewer, surgery, optimize):
    commands.register(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"pzkm {pzkm.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Unwinding on SIGTERM, as on Ctrl-C, removes unfinished output.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    console.set_up()
    with console.failures(status=1):
        app(prog_name="pzkm")
