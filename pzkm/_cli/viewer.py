"""The commands view and netron."""

import typer


def register(app: typer.Typer) -> None:
    pass
