"""The PLANES codec: chunks of byte planes, each deflated if that pays (docs/format.md)."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator

import numpy as np
from zlib_ng import zlib_ng

from pzkm._core.errors import PzkmError

MAX_CHUNK = 2**20

_HEAD = struct.Struct("<IBBH")
_TRIAL = 4096
# A plane that shrinks less than this is not worth the time to inflate it.
_WORTHWHILE = 0.98


def _deflate(plane: memoryview, strategy: int) -> bytes:
    packer = zlib_ng.compressobj(2, zlib_ng.DEFLATED, -15, 8, strategy)
    return packer.compress(plane) + packer.flush()


def _pack_plane(plane: memoryview) -> bytes | memoryview:
    if len(plane) > 4 * _TRIAL:
        step = len(plane) // 4
        trial = memoryview(b"".join(plane[at : at + _TRIAL // 4] for at in range(0, 4 * step, step)))
        if len(_deflate(trial, zlib_ng.Z_HUFFMAN_ONLY)) > _TRIAL * 0.995:
            return plane
    packed = _deflate(plane, zlib_ng.Z_HUFFMAN_ONLY)
    if len(packed) < len(plane) // 7:
        # Huffman coding cannot go below a bit a byte, but runs can.
        packed = min(packed, _deflate(plane, zlib_ng.Z_RLE), key=len)
    return packed if len(packed) < len(plane) * _WORTHWHILE else plane


def encode(data: bytes, width: int, rotate: bool) -> bytes:
    """Return one chunk for `data`, which is at most `MAX_CHUNK` bytes."""
    if len(data) % width:
        width, rotate = 1, False
    words = np.frombuffer(data, f"<u{width}")
    # Shifting and narrowing is vectorised, as taking every fourth byte is not, and it rotates for free.
    lowest = words.astype(np.uint8)
    if rotate:
        lowest += lowest
        lowest |= (words.view(f"<i{width}") < 0).view(np.uint8)
    higher = ((words >> (8 * k - rotate)).astype(np.uint8) for k in range(1, width))
    planes = [_pack_plane(plane.data) for plane in (lowest, *higher)]
    lengths = struct.pack(f"<{width}I", *map(len, planes))
    return b"".join([_HEAD.pack(len(data), width, rotate, 0), lengths, *planes])


def split(read: Callable[[int], bytes], raw_length: int) -> Iterator[tuple[int, bool, list[bytes]]]:
    """Yield the arguments of `decode` for each chunk; `read` gives the segment's next bytes."""
    while raw_length:
        length, width, rotate, reserved = _HEAD.unpack(read(_HEAD.size))
        if width not in (1, 2, 4, 8) or rotate > 1 or reserved or length % width:
            raise PzkmError("a compressed chunk has an invalid header")
        if not 0 < length <= min(raw_length, MAX_CHUNK):
            raise PzkmError("a compressed chunk claims an impossible length")
        lengths = struct.unpack(f"<{width}I", read(4 * width))
        if max(lengths) > length // width:
            raise PzkmError("a compressed chunk claims an impossible length")
        raw_length -= length
        yield length // width, bool(rotate), [read(stored) for stored in lengths]


def _inflate(stored: bytes, length: int) -> bytes:
    inflater = zlib_ng.decompressobj(-15)
    try:
        plane = inflater.decompress(stored, length + 1)
    except zlib_ng.error:  # type: ignore[misc]
        raise PzkmError("a compressed chunk does not inflate") from None
    if len(plane) != length or not inflater.eof or inflater.unused_data:
        raise PzkmError("a compressed chunk does not inflate to its stated size")
    return plane


def decode(count: int, rotate: bool, planes: list[bytes]) -> bytes:
    width = len(planes)
    columns = [
        np.frombuffer(stored if len(stored) == count else _inflate(stored, count), np.uint8) for stored in planes
    ]
    words = columns.pop().astype(f"<u{width}")
    for column in reversed(columns):
        words <<= 8
        words |= column
    if rotate:
        low = words << (8 * width - 1)
        words >>= 1
        words |= low
    return words.tobytes()
