"""The `pzkm` command. It parses, calls one library function and prints."""

from pzkm._cli.app import main

__all__ = ["main"]
