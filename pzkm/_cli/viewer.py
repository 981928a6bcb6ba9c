"""The commands view and netron."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

import pzkm
from pzkm._core.errors import printable

Folder = Annotated[str, typer.Argument(metavar="DIR", help="The folder to write.")]
Diff = Annotated[
    str | None, typer.Option("--diff", metavar="OTHER", help="Mark the nodes that OTHER adds, removes and changes.")
]
Report = Annotated[
    str | None,
    typer.Option("--report", metavar="FILE.json", help="Draw the --json of profile, compare or quantize on it."),
]
ThenView = Annotated[bool, typer.Option("--view", help="Then show the result in the viewer, until Ctrl-C.")]


def view_result(model: str, *, diff: str | None = None, report: Mapping[str, Any] | None = None) -> None:
    """Do what a command's --view asks. The URL goes to standard error, which leaves --json whole."""
    sys.stdout.flush()
    with redirect_stdout(sys.stderr):
        pzkm.view(model, diff=diff, report=report, block=True)


def _need_model(model: str | None, hint: str, **flags: object) -> None:
    for flag, value in flags.items():
        if model is None and value not in (None, False):
            raise typer.BadParameter(f"--{flag} needs a model", param_hint=hint)


def view(
    model: Annotated[str | None, typer.Argument(metavar="MODEL", help="Default: a file picker.")] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 8080, or else any free port.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
    edit: Annotated[bool, typer.Option("--edit", help="Let the page edit the model.")] = False,
    diff: Diff = None,
    report: Report = None,
) -> None:
    """Show a model in Netron, until Ctrl-C.

    It is served to this machine only.

    Example: pzkm view model.pzkm
    """
    _need_model(model, "MODEL", edit=edit, diff=diff, report=report)
    if edit and (diff is not None or report is not None):
        raise typer.BadParameter("it cannot be combined with --diff or --report", param_hint="--edit")
    pzkm.view(model, port=port, browser=not no_browser, edit=edit, block=True, diff=diff, report=report)


netron = typer.Typer(name="netron", help="Ship the viewer, or its plugin.\n\nExample: pzkm netron build site")


@netron.command()
def build(
    folder: Folder,
    model: Annotated[str | None, typer.Option("--model", metavar="MODEL", help="A model for the page to open.")] = None,
    diff: Diff = None,
    report: Report = None,
) -> None:
    """Write the viewer as static files, for any web server.

    Example: pzkm netron build site --model model.pzkm
    """
    from pzkm.netron_plugin.export import build_site

    _need_model(model, "--model", diff=diff, report=report)
    build_site(folder, model, diff=diff, report=report)
    print(f"Wrote the viewer to {printable(folder)}; serve that folder over HTTP.")


@netron.command()
def patch(checkout: Annotated[str, typer.Argument(metavar="CHECKOUT", help="Netron's folder.")]) -> None:
    """Add the PzkM plugin to Netron's source or package folder.

    Example: pzkm netron patch ~/src/netron
    """
    from pzkm.netron_plugin.patch import patch_netron

    changed = patch_netron(checkout)
    print("\n".join(f"Wrote {printable(str(path))}" for path in changed) or "Already patched; nothing changed.")


@netron.command()
def plugin(folder: Folder) -> None:
    """Write only the plugin's JavaScript modules.

    Example: pzkm netron plugin plugin
    """
    from pzkm.netron_plugin.export import write_plugin

    for path in write_plugin(folder):
        print(printable(str(path)))
