"""The commands view and netron."""

from __future__ import annotations

import click

import pzkm
from pzkm._cli import options
from pzkm._core.errors import printable


@click.command(epilog="Example: pzkm view model.pzkm")
@click.argument("model", type=options.PATH, required=False)
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Default: 8080, or else any free port.")
@click.option("--no-browser", is_flag=True, help="Only print the URL.")
@click.option("--edit", is_flag=True, help="Let the page edit the model.")
def view(model: str | None, port: int | None, no_browser: bool, edit: bool) -> None:
    """Show a model in Netron, until Ctrl-C.

    It is served to this machine only. Without MODEL, the page shows a file picker.
    """
    if edit and model is None:
        raise click.BadParameter("--edit needs a model", param_hint="MODEL")
    pzkm.view(model, port=port, browser=not no_browser, edit=edit, block=True)


@click.group(epilog="Example: pzkm netron build site")
def netron() -> None:
    """Ship the viewer, or its plugin."""


@netron.command(epilog="Example: pzkm netron build site --model model.pzkm")
@click.argument("folder", type=options.PATH, metavar="DIR")
@click.option("--model", type=options.PATH, metavar="MODEL", help="A model for the page to open.")
def build(folder: str, model: str | None) -> None:
    """Write the viewer as static files, for any web server."""
    from pzkm.netron_plugin.export import build_site

    build_site(folder, model)
    print(f"Wrote the viewer to {printable(folder)}; serve that folder over HTTP.")


@netron.command(epilog="Example: pzkm netron patch ~/src/netron")
@click.argument("checkout", type=options.PATH)
def patch(checkout: str) -> None:
    """Add the PzkM plugin to Netron's source or package folder."""
    from pzkm.netron_plugin.patch import patch_netron

    changed = patch_netron(checkout)
    print("\n".join(f"Wrote {printable(str(path))}" for path in changed) or "Already patched; nothing changed.")


@netron.command(epilog="Example: pzkm netron plugin plugin")
@click.argument("folder", type=options.PATH, metavar="DIR")
def plugin(folder: str) -> None:
    """Write only the plugin's JavaScript modules."""
    from pzkm.netron_plugin.export import write_plugin

    for path in write_plugin(folder):
        print(printable(str(path)))


COMMANDS = [view, netron]
