"""The command table, and the one place where errors become an exit status.

A command is a function with typer's annotations. Its docstring is its help, and ends with an example.
"""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Annotated, Any, Literal

import typer
from typer._completion_classes import completion_init
from typer._completion_shared import get_completion_script
from typer.core import TyperGroup

import pzkm
from pzkm._cli import (
    bundle,
    compare,
    console,
    convert,
    info,
    merge,
    optimize,
    profile,
    quantize,
    run,
    surgery,
    verify,
    viewer,
)
from pzkm._core.errors import Caller, Terminated

# The panels of `pzkm --help`, and the commands in each.
COMMANDS: dict[str, list[Callable[..., None] | typer.Typer]] = {
    "Convert": [convert.convert, convert.dump, bundle.pack, bundle.unpack],
    "Inspect": [info.info, verify.verify, surgery.diff, viewer.view, viewer.netron],
    "Run and measure": [run.run, compare.compare, profile.profile],
    "Cut and edit": [surgery.extract, surgery.split, merge.merge, surgery.edit],
    "Make smaller and faster": [optimize.optimize, optimize.passes, quantize.quantize],
}

# What other tools call the same job.
_OTHER_NAMES = {"simplify": "optimize", "optimise": "optimize", "check": "verify", "summary": "info", "cut": "extract"}


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args == ["--show-completion"]:  # typer has no options whose value may be left out
            args = [*args, os.path.basename(os.environ.get("SHELL", "bash"))]
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in _OTHER_NAMES and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. Did you mean {_OTHER_NAMES[args[0]]!r}?")
        return super().resolve_command(ctx, args)


app = typer.Typer(
    name="pzkm", cls=_Commands, add_completion=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for _panel, _commands in COMMANDS.items():
    for _command in _commands:
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, rich_help_panel=_panel)
        else:
            app.command(rich_help_panel=_panel)(_command)


@app.callback(invoke_without_command=True)
def _without_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    shell: Annotated[
        Literal["bash", "zsh", "fish"] | None,
        typer.Option("--show-completion", metavar="SHELL", help="Print the completion script for bash, zsh or fish."),
    ] = None,
) -> None:
    """Convert, inspect, view, cut, edit and optimise models.

    Every command reads PzkM, ONNX and JSON dumps, told apart by content.

    Example: pzkm convert model.onnx model.pzkm
    """
    Caller.is_command_line = True
    context.call_on_close(lambda: setattr(Caller, "is_command_line", False))
    if version:
        print(f"pzkm {pzkm.__version__}")
        raise typer.Exit
    if shell:
        print(get_completion_script(prog_name="pzkm", complete_var="_PZKM_COMPLETE", shell=shell))
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
        raise typer.Exit(2)


def _terminate(number: int, frame: FrameType | None) -> None:
    raise Terminated(128 + number)


def main() -> None:
    # Unwinding, as on Ctrl-C, removes unfinished output. Under nohup, SIGHUP stays ignored.
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _terminate)
    # numpy's idle BLAS threads would spin for a while after its import, on the cores that the work needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    atexit.register(gc.freeze)  # spares the exit a scan of every object
    console.set_up()
    completion_init()
    with console.failures(status=1):
        try:
            command = typer.main.get_command(app)
            sys.exit(command.main(prog_name="pzkm", standalone_mode=False, windows_expand_args=False))
        except typer.TyperException as error:
            # In plain text: typer would wrap the message in a box, where a script cannot search it.
            console.usage_error(error.format_message(), getattr(error, "ctx", None))
            sys.exit(error.exit_code)
        except typer.Abort:
            _terminate(signal.SIGINT, None)
