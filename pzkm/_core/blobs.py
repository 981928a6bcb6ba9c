"""References to weight bytes, which are read only when someone asks and only a chunk at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from operator import methodcaller

from pzkm._core.source import CHUNK as CHUNK
from pzkm._core.source import FileSource, Source

# Tensors with fewer bytes than this stay inside the graph.
SMALL = 1024

Bytes = bytes | memoryview


class Encoded:
    """A chunk of `size` bytes that has been read. Any thread may `decode` it."""

    def __init__(self, size: int, decode: Callable[[], Bytes]) -> None:
        self.size, self.decode = size, decode

    def __len__(self) -> int:
        return self.size


Piece = Bytes | Encoded


def decoded(piece: Piece) -> Bytes:
    return piece.decode() if isinstance(piece, Encoded) else piece


class Blob(ABC):
    size: int

    @abstractmethod
    def chunks(self) -> Iterator[bytes]:
        """Yield the bytes in pieces of about `CHUNK`. Damage raises before the last piece."""

    def pieces(self) -> Iterator[Piece]:
        """As `chunks`, but without copies, and with the decoding left to the caller."""
        return self.chunks()

    def check(self) -> None:  # noqa: B027
        """Raise now if the bytes are known to be out of reach, without reading them."""

    @property
    def identity(self) -> Hashable:
        """Equal for blobs that are known to be the same bytes."""
        return self

    def verify(self) -> None:
        """Read all the bytes, to raise if they are damaged."""
        for _ in self.chunks():
            pass

    def file_range(self) -> AbstractContextManager[tuple[FileSource, int] | None]:
        """Give the open file and the offset at which the bytes lie as they are, if they do."""
        return nullcontext()

    def stored_range(self) -> tuple[Source, int, int] | None:
        """Return the source, offset and length that reading it will read, so that a remote one can fetch ahead."""
        return None

    def sample(self) -> Hashable:
        """Return something cheap that tells most unequal blobs of one size apart."""
        return self.identity

    def read(self) -> bytes | bytearray:
        """Return all the bytes. Memory is taken as they arrive, never on the word of `size`."""
        if self.size <= CHUNK:
            return b"".join(self.chunks())
        data = bytearray()
        for chunk in self.chunks():
            data += chunk
        return data

    def read_range(self, offset: int, length: int) -> bytes:
        """Return a part of the bytes. Only a whole read is sure to be checked against a checksum."""
        parts, at = [], 0
        for chunk in self.chunks():
            parts.append(chunk[max(offset - at, 0) : offset + length - at])
            if (at := at + len(chunk)) >= offset + length:
                break
        return b"".join(parts)


class Span(Blob):
    """A range of a source."""

    def __init__(self, source: Source, offset: int, size: int) -> None:
        self.source, self.offset, self.size = source, offset, size

    def chunks(self) -> Iterator[bytes]:
        return self.source.chunks(self.offset, self.size)

    def read_range(self, offset: int, length: int) -> bytes:
        length = min(length, self.size - offset)
        return self.source.read(self.offset + offset, length) if length > 0 else b""

    @property
    def identity(self) -> Hashable:
        return self.source, self.offset, self.size

    @contextmanager
    def file_range(self) -> Iterator[tuple[FileSource, int] | None]:
        yield (self.source, self.offset) if isinstance(self.source, FileSource) else None
        self.source.check_readable()

    def stored_range(self) -> tuple[Source, int, int]:
        return self.source, self.offset, self.size

    def sample(self) -> Hashable:
        return self.source.sample(self.offset, self.size)


def in_memory(data: bytes) -> Span:
    return Span(Source(data), 0, len(data))


def expect(blobs: Iterable[Blob]) -> None:
    """Tell remote sources that these blobs are about to be read, in this order."""
    ranges: dict[Source, list[tuple[int, int]]] = {}
    for blob in blobs:
        if (place := blob.stored_range()) and place[0].is_remote:
            ranges.setdefault(place[0], []).append(place[1:])
    for source, expected in ranges.items():
        source.expect(expected)


def first_equal(blobs: Sequence[Blob], sample: Callable[[Blob], Hashable] = methodcaller("sample")) -> list[int]:
    """Return, for each blob, the index of the first with the same bytes.

    Only blobs that agree in size and sample are read in full.
    """
    seen: dict[Hashable, int] = {}
    first = [seen.setdefault(blob.identity, index) for index, blob in enumerate(blobs)]
    sizes = Counter(blobs[index].size for index in seen.values())
    samples = {i: (blobs[i].size, sample(blobs[i])) for i in seen.values() if sizes[blobs[i].size] > 1}
    alike = Counter(samples.values())
    expect(blobs[i] for i in samples if alike[samples[i]] > 1)
    digests: dict[bytes, int] = {}
    equal = {i: digests.setdefault(digest(blobs[i], "sha256"), i) for i in samples if alike[samples[i]] > 1}
    return [equal.get(index, index) for index in first]


def digest(blob: Blob, algorithm: str) -> bytes:
    import hashlib

    state = hashlib.new(algorithm, usedforsecurity=False)
    for chunk in blob.chunks():
        state.update(chunk)
    return state.digest()


def join_many(parts: list[bytes]) -> bytes:
    """Join in batches, because `bytes.join` takes 80 bytes for each part, which is often more than the part has."""
    return b"".join(batched_parts(parts))


def batched_parts(parts: list[bytes]) -> list[bytes]:
    """Return a list with the same bytes that is cheap to join."""
    return parts if len(parts) <= 1024 else [b"".join(parts[at : at + 1024]) for at in range(0, len(parts), 1024)]


def whole_units(chunks: Iterator[bytes], unit: int) -> Iterator[bytes]:
    """Cut chunks anew at multiples of `unit`. Only the last may be ragged."""
    rest = b""
    for chunk in chunks:
        data = rest + chunk if rest else chunk
        cut = len(data) - len(data) % unit
        rest = data[cut:]
        if cut:
            yield data[:cut]
    if rest:
        yield rest
