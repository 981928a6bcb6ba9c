"""Work spread over the cores with bounded memory, and the collector paused for bulk work."""

from __future__ import annotations

import gc
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")

# Each worker has a few chunks in hand, so this bounds memory on a machine with many cores.
_MAX_WORKERS = 12
_MANY_OBJECTS = 20_000


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_WORKERS)


def thread_pool(workers: int) -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    # Once glibc has seen a block this large freed, it reuses the memory of chunks instead of returning it
    # to the system each time. Faulting it in again took a third of the time to unpack a model.
    bytes(2**23)
    return ThreadPoolExecutor(workers)


def ordered_map(
    function: Callable[..., T], arguments: Iterable[tuple[Any, ...]], workers: int | None = None, ahead: int = 6
) -> Iterator[T]:
    """Like `itertools.starmap`, on threads, taking arguments only a little `ahead` of those being worked on."""
    workers = workers or worker_count()
    with thread_pool(workers) as pool:
        pending: deque[Future[T]] = deque()
        for item in arguments:
            pending.append(pool.submit(function, *item))
            if len(pending) > workers + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Records hold no cycles, and scanning millions of them again and again doubles the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
                # This moves them to the oldest generation unscanned. Otherwise each generation scans them in turn.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
