"""The commands view and netron."""

from __future__ import annotations

from typing import Annotated

import typer

import pzkm
from pzkm._errors import printable

Folder = Annotated[str, typer.Argument(metavar="DIR", help="The folder to write; it is made if need be.")]


def view(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="PzkM, ONNX or JSON. Without it, a file picker.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 8080, or else any free port.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
    edit: Annotated[bool, typer.Option("--edit", help="Let the page edit the model.")] = False,
) -> None:
    """Show a model in Netron, served to this machine only, until Ctrl-C."""
    if edit and model is None:
        raise typer.BadParameter("--edit needs a model", param_hint="MODEL")
    pzkm.view(model, port=port, browser=not no_browser, edit=edit, block=True)


def build(
    folder: Folder,
    model: Annotated[str | None, typer.Option(metavar="MODEL", help="A model for the page to open.")] = None,
) -> None:
    """Write the viewer as static files, for any web server."""
    from pzkm.netron_plugin.export import build_site

    build_site(folder, model)
    print(f"Wrote the viewer to {printable(folder)}; serve that folder over HTTP.")


def patch(
    checkout: Annotated[str, typer.Argument(metavar="CHECKOUT", help="Netron's source or package folder.")],
) -> None:
    """Add the PzkM plugin to a copy of Netron."""
    from pzkm.netron_plugin.patch import patch_netron

    changed = patch_netron(checkout)
    print(
        "\n".join(f"Wrote {printable(str(path))}" for path in changed) or "Already patched; nothing changed."
    )


def plugin(folder: Folder) -> None:
    """Write only the plugin's JavaScript modules."""
    from pzkm.netron_plugin.export import write_plugin

    for path in write_plugin(folder):
        print(printable(str(path)))


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: pzkm view model.pzkm")(view)
    netron = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
    netron.command(epilog="Example: pzkm netron build site --model model.pzkm")(build)
    netron.command(epilog="Example: pzkm netron patch ~/src/netron")(patch)
    netron.command(epilog="Example: pzkm netron plugin plugin")(plugin)
    app.add_typer(
        netron,
        name="netron",
        help="Ship the viewer, or its plugin.",
        epilog="Example: pzkm netron build site",
    )
