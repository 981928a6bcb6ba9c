"""The commands extract, split, edit and diff."""

import typer


def register(app: typer.Typer) -> None:
    pass
