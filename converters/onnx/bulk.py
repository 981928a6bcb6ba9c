"""Long lists of numbers in protobuf's wire format, read and written with numpy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pzkm._core.arrays import Array

# Bytes to work on at a time, so that the temporary arrays stay in the cache.
STEP = 2**16


def gather_varints(data: Array, starts: Array, lengths: Array) -> Array:
    """Return the varints that lie at `starts` in an array of bytes, as uint64."""
    longest = lengths.max(initial=0)
    kind = np.uint16 if longest <= 2 else np.uint32 if longest <= 4 else np.uint64
    values: Array = (data.take(starts) & 127).astype(kind)
    for k in range(1, longest):
        groups = (data[k:].take(starts, mode="clip") & 127) * (lengths > k)
        values |= groups.astype(values.dtype) << 7 * k
    return values.astype(np.uint64)


def encode_varints(values: Array, key: bytes = b"") -> bytes:
    """Return the varints of some uint64 values, each after `key`."""
    width = max(1, -(-int(values.max(initial=0)).bit_length() // 7))
    values = values.astype(np.uint32) if width <= 4 else values
    fields = np.empty((len(values), len(key) + width), np.uint8)
    used = np.ones(fields.shape, bool)
    for k, byte in enumerate(key):
        fields[:, k] = byte
    for k in range(len(key), len(key) + width - 1):
        fields[:, k] = values.astype(np.uint8) | (more := values > 127).view(np.uint8) * 128
        used[:, k + 1] = more
        values = values >> 7
    fields[:, -1] = values
    return (fields if width == 1 else fields.ravel().compress(used.ravel())).tobytes()


def _leading(fits: Array) -> int:
    """Return how many items are true before the first that is not."""
    return len(fits) if fits.all() else int(fits.argmin())


def _varint_fields(data: Array, key: int) -> tuple[bytes, int]:
    pairs = data[: len(data) & ~1].view("<u2")
    if (count := _leading(pairs & 0x80FF == key)) > len(pairs) // 2:  # values of one byte
        return (pairs[:count] >> 8).astype(np.uint64).tobytes(), 2 * count
    ends = np.flatnonzero(data < 128)  # keys and values in turn, for as long as the run lasts
    keys, lasts = ends[:-1:2], ends[1::2]
    lengths = lasts - keys
    fits = data.take(keys) == key
    fits[:1] &= keys[:1] == 0
    fits[1:] &= keys[1:] == lasts[:-1] + 1
    if lengths.max(initial=0) > 1:  # a number that is too long, or padded with zeros, is left to the caller
        fits &= (lengths == 1) | ((lengths <= 10) & (data.take(lasts) > 0))
    count = _leading(fits)
    values = gather_varints(data, keys[:count] + 1, lengths[:count])
    return values.tobytes(), int(lasts[count - 1]) + 1 if count else 0


def _fixed_fields(data: Array, key: int, width: int) -> tuple[bytes, int]:
    fields = data[: len(data) - len(data) % (1 + width)].view(f"u1,<u{width}")
    count = _leading(fields["f0"] == key)
    return fields["f1"][:count].tobytes(), count * (1 + width)


def read_fields(data: bytes, at: int, key: int, width: int | None, take: Callable[[bytes], None]) -> int:
    """Read the run of fields with the one-byte `key` at `at`, hand their values' bytes to `take`, and return its end.

    The values have `width` bytes on the wire or, if that is None, are varints, which come back as uint64.
    """
    everything = np.frombuffer(data, np.uint8)
    while True:
        window = everything[at : at + STEP]
        values, length = _varint_fields(window, key) if width is None else _fixed_fields(window, key, width)
        take(values)
        at += length
        if length < STEP // 2:
            return at


def write_fields(values: bytes, key: bytes, width: int | None) -> bytes:
    """The reverse of `read_fields`."""
    if width is None:
        numbers = np.frombuffer(values, "<u8")
        return b"".join([encode_varints(numbers[at : at + STEP // 4], key) for at in range(0, len(numbers), STEP // 4)])
    fields = np.empty(len(values) // width, f"u1,<u{width}")
    fields["f0"], fields["f1"] = ord(key), np.frombuffer(values, f"<u{width}")
    return fields.tobytes()
