"""The commands view and netron."""

from typing import Annotated

import typer

import pzkm
from pzkm._core.errors import printable

Folder = Annotated[str, typer.Argument(metavar="DIR", help="The folder to write.")]


def view(
    model: Annotated[str | None, typer.Argument(metavar="MODEL", help="Default: a file picker.")] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 8080, or else any free port.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
    edit: Annotated[bool, typer.Option("--edit", help="Let the page edit the model.")] = False,
) -> None:
    """Show a model in Netron, until Ctrl-C.

    It is served to this machine only.

    Example: pzkm view model.pzkm
    """
    if edit and model is None:
        raise typer.BadParameter("--edit needs a model", param_hint="MODEL")
    pzkm.view(model, port=port, browser=not no_browser, edit=edit, block=True)


netron = typer.Typer(name="netron", help="Ship the viewer, or its plugin.\n\nExample: pzkm netron build site")


@netron.command()
def build(
    folder: Folder,
    model: Annotated[str | None, typer.Option("--model", metavar="MODEL", help="A model for the page to open.")] = None,
) -> None:
    """Write the viewer as static files, for any web server.

    Example: pzkm netron build site --model model.pzkm
    """
    from pzkm.netron_plugin.export import build_site

    build_site(folder, model)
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
