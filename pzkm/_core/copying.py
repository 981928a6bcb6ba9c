"""Copying weights with reading, decoding and writing side by side."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, BinaryIO

from pzkm._core import progress
from pzkm._core.blobs import CHUNK, Blob, Bytes, Encoded, Piece, decoded, expect
from pzkm._core.parallel import thread_pool, worker_count

if TYPE_CHECKING:
    from concurrent.futures import Future

# Fewer bytes than this are not worth starting threads for.
_WORTH_THREADS = 8 * 2**20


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
                if isinstance(piece, Encoded):
                    if pool is None:
                        pool, ahead = stack.enter_context(thread_pool(worker_count())), worker_count() + 4
                    pending.append((index, pool.submit(piece.decode)))
                else:
                    pending.append((index, piece))
                if len(pending) > ahead:
                    yield oldest()
        while pending:
            yield oldest()


def _batches(pieces: Iterable[Piece], at: int) -> Iterator[tuple[int, list[Piece]]]:
    """Yield about a chunk's worth of pieces at a time, after the place where they start."""
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        if (size := size + len(piece)) >= CHUNK:
            yield at, batch
            batch, size, at = [], 0, at + size
    yield at, batch


def write_all(file: BinaryIO, pieces: Iterable[Piece], size: int) -> None:
    """Write about `size` bytes to the end of a seekable file.

    Each thread takes the next pieces, which reads them, and then decodes and writes them. Handing them from a reading
    thread to a decoding one and on to a writing one took a tenth longer.
    """
    if size < _WORTH_THREADS:
        file.writelines(map(decoded, pieces))
        return
    batches = _batches(pieces, file.tell())
    reading, writing, ended = threading.Lock(), threading.Lock(), threading.Event()

    def take() -> tuple[int, list[Piece]] | None:
        with reading:
            return None if ended.is_set() else next(batches, None)

    def work() -> None:
        try:
            for at, batch in iter(take, None):
                chunks = list(map(decoded, batch))
                with writing:
                    file.seek(at)
                    file.writelines(chunks)
        finally:
            ended.set()

    helpers = max(worker_count() - 1, 1)
    with thread_pool(helpers) as pool:
        others = [pool.submit(work) for _ in range(helpers)]
        work()
    for other in others:
        other.result()
    file.seek(0, os.SEEK_END)


def write_blobs(file: BinaryIO, blobs: Sequence[Blob], advance: progress.Advance) -> None:
    def pieces() -> Iterator[Piece]:
        for blob in blobs:
            for piece in blob.pieces():
                advance(len(piece))
                yield piece

    expect(blobs)
    write_all(file, pieces(), sum(blob.size for blob in blobs))
