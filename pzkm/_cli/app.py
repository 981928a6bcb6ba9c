"""The command table, and the one place where errors become an exit status."""

from __future__ import annotations

import os
import signal
import sys
from types import FrameType

import click

import pzkm
from pzkm._cli import console, files, optimize, surgery, viewer

_SHELLS = ("bash", "zsh", "fish")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def _show_completion(context: click.Context, option: click.Parameter, shell: str | None) -> None:
    if shell is not None and not context.resilient_parsing:
        from click.shell_completion import get_completion_class

        script = get_completion_class(shell or os.path.basename(os.environ.get("SHELL", "bash")))
        if script is None:
            raise click.BadParameter(f"name one of {', '.join(_SHELLS)}")
        print(script(context.command, {}, "pzkm", "_PZKM_COMPLETE").source())
        context.exit()


@click.group(
    "pzkm",
    cls=_Commands,
    commands=[*files.COMMANDS, *viewer.COMMANDS, *surgery.COMMANDS, *optimize.COMMANDS],
    epilog="Example: pzkm convert model.onnx model.pzkm",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(pzkm.__version__, message="pzkm %(version)s")
@click.option(
    "--show-completion",
    metavar="[SHELL]",
    is_flag=False,
    flag_value="",
    callback=_show_completion,
    expose_value=False,
    help=f"Print the shell completion script: {', '.join(_SHELLS)}.",
)
def app() -> None:
    """Convert, inspect, view, cut, edit and optimise models.

    Every command reads PzkM, ONNX and JSON dumps, told apart by content. The extension of a file to write
    picks its format.
    """


def _terminate(number: int, frame: FrameType | None) -> None:
    sys.exit(128 + number)


def main() -> None:
    # Unwinding on SIGTERM, as on Ctrl-C, removes unfinished output.
    signal.signal(signal.SIGTERM, _terminate)
    console.set_up()
    with console.failures(status=1):
        try:
            sys.exit(app.main(prog_name="pzkm", standalone_mode=False, windows_expand_args=False))
        except click.ClickException as error:
            error.show()
            sys.exit(error.exit_code)
        except click.Abort:
            _terminate(signal.SIGINT, None)
