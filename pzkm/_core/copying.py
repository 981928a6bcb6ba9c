"""Copying weights with reading, decoding and writing side by side."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, BinaryIO

from pzkm._core import progress
from pzkm._core.blobs import CHUNK, Blob, Bytes, expect
from pzkm._core.parallel import ordered_map, thread_pool, worker_count

if TYPE_CHECKING:
    from concurrent.futures import Future

# Fewer bytes than this are not worth starting threads for.
_WORTH_THREADS = 8 * 2**20
_BATCHES_AHEAD = 3


def chunks_of(blobs: Sequence[Blob], advance: progress.Advance) -> Iterator[tuple[int, Bytes]]:
    """Yield the chunks of all the blobs in turn, each after the index of its blob.

    What must be decoded is decoded on other threads, and ahead, even across blobs.
    """
    expect(blobs)
    pending: deque[tuple[int, Future[Bytes] | Bytes]] = deque()

    def oldest() -> tuple[int, Bytes]:
        index, item = pending.popleft()
        chunk = item if isinstance(item, bytes | bytearray | memoryview) else item.result()
        advance(len(chunk))
        return index, chunk

    with ExitStack() as stack:
        pool, ahead = None, 0
        for index, blob in enumerate(blobs):
            for piece in blob.pieces():
                if callable(piece):
                    if pool is None:
                        pool, ahead = stack.enter_context(thread_pool(worker_count())), worker_count() + 4
                    pending.append((index, pool.submit(piece)))
                else:
                    pending.append((index, piece))
                if len(pending) > ahead:
                    yield oldest()
        while pending:
            yield oldest()


def _batches(chunks: Iterable[Bytes]) -> Iterator[tuple[list[Bytes]]]:
    batch, size = [], 0
    for chunk in chunks:
        batch.append(chunk)
        if (size := size + len(chunk)) >= CHUNK:
            yield (batch,)
            batch, size = [], 0
    yield (batch,)


def write_all(file: BinaryIO, chunks: Iterable[Bytes], size: int) -> None:
    """Write about `size` bytes. Another thread writes, while this one reads and checks the next chunks."""
    if size < _WORTH_THREADS:
        file.writelines(chunks)
    else:
        deque(ordered_map(file.writelines, _batches(chunks), workers=1, ahead=_BATCHES_AHEAD), maxlen=0)


def write_blobs(file: BinaryIO, blobs: Sequence[Blob], advance: progress.Advance) -> None:
    write_all(file, (chunk for _, chunk in chunks_of(blobs, advance)), sum(blob.size for blob in blobs))
