"""The commands optimize and passes."""

import typer


def register(app: typer.Typer) -> None:
    pass
