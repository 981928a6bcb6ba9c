"""Progress of long work. The library reports it; only the command line shows it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]

display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def task(label: str, total_bytes: int) -> Iterator[Advance]:
    """Yield a function to call with each number of bytes done."""
    show = display.get()
    if show is None:
        yield lambda done: None
    else:
        with show(label, total_bytes) as advance:
            yield advance
