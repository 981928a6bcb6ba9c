"""What the commands print: errors, warnings, progress, sizes and JSON."""

from __future__ import annotations

import io
import os
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import typer

from pzkm._core import progress
from pzkm._core.errors import PzkmError, PzkmWarning, file_error, printable
from pzkm._core.reports import CheckReport
from pzkm._core.summary import check_summary

_SECONDS_BEFORE_BAR = 0.25


def set_up() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the caller closed it
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
    if sys.stderr.isatty():
        progress.display.set(_progress_bar)


def note(message: str) -> None:
    """Print to standard error, with control characters escaped."""
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def usage_error(message: str, context: typer.Context | None) -> None:
    if context is not None:
        note(f"{context.get_usage()}\nTry '{context.command_path} --help' for help.\n")
    note(f"Error: {message}")


@contextmanager
def failures(status: int) -> Iterator[None]:
    """Turn a failure into one message and an exit with `status`."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except (PzkmError, PzkmWarning, OSError, MemoryError) as error:  # PYTHONWARNINGS can make a warning raise
        if isinstance(error, OSError):
            # Python flushes standard output again at exit, and would complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):
                note(f"error: {file_error(error.filename or 'output', error)}")
        else:
            note(f"error: {'out of memory' if isinstance(error, MemoryError) else error}")
        sys.exit(status)


def print_rows(rows: Sequence[Sequence[object]], indent: str = "") -> None:
    """Print rows in aligned columns, with control characters escaped."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 60) for column in zip(*cells, strict=True)]
    for row in cells:
        print((indent + "  ".join(map(str.ljust, row, widths))).rstrip())


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)


def print_check(report: CheckReport | None) -> None:
    print_lines(check_summary(report) if report else ())


def print_json(value: Any) -> None:
    """Print strict JSON in ASCII, which every terminal and pipe carries unchanged."""
    import json

    print(json.dumps(value, indent=2, allow_nan=False).replace("\x7f", "\\u007f"))


@contextmanager
def _progress_bar(label: str, total: int) -> Iterator[progress.Advance]:
    """Show a bar once the work has proved to be slow, so that quick work does not import rich."""
    start, done = time.monotonic(), 0
    bar: Any = None

    def advance(count: int) -> None:
        nonlocal bar, done
        done += count
        if bar is None:
            if time.monotonic() - start < _SECONDS_BEFORE_BAR:
                return
            from rich import console, progress

            bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            bar.add_task(printable(label), total=total, completed=done)
            stack.enter_context(bar)
        bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        yield advance
