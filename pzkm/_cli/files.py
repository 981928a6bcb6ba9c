"""The commands convert, dump, info, verify and run."""

import typer


def register(app: typer.Typer) -> None:
    pass
