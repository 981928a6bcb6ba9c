"""Compressed chunks: elements are filtered, split into byte planes, and each plane deflated (docs/format.md)."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from isal import igzip_lib
from zlib_ng import zlib_ng

from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError
from pzkm._format.codecs import Filter, Method

MAX_CHUNK = 2**20
#: The bytes on which the filters are tried.
FILTER_TRIAL = 2**16

_HEAD = struct.Struct("<IBBH")
_NOISE_TRIAL, _STRATEGY_TRIAL = 2**12, 2**14
# A plane that shrinks less than this is not worth the time to inflate it.
_WORTHWHILE = 0.98


class Chunk(NamedTuple):
    """A chunk's header."""

    raw_length: int
    filter: int
    plane_lengths: tuple[int, ...]  # as stored


def _deflate(plane: memoryview, strategy: int) -> bytes:
    packer = zlib_ng.compressobj(6 if strategy == zlib_ng.Z_DEFAULT_STRATEGY else 2, zlib_ng.DEFLATED, -15, 8, strategy)
    return packer.compress(plane) + packer.flush()


def _looks_like_noise(plane: memoryview) -> bool:
    if len(plane) <= 4 * _NOISE_TRIAL:
        return False
    step = len(plane) // 4
    trial = memoryview(b"".join(plane[at : at + _NOISE_TRIAL // 4] for at in range(0, 4 * step, step)))
    return len(_deflate(trial, zlib_ng.Z_HUFFMAN_ONLY)) > _NOISE_TRIAL * 0.995


def _pack_plane(plane: memoryview, repeats: bool) -> bytes | memoryview:
    trial = plane[:_STRATEGY_TRIAL]
    if repeats and len(packed := _deflate(trial, zlib_ng.Z_DEFAULT_STRATEGY)) < len(trial) * _WORTHWHILE:
        if len(plane) < 1024:
            return packed
        if len(packed) < len(_deflate(trial, zlib_ng.Z_HUFFMAN_ONLY)) * _WORTHWHILE:
            return min(_deflate(plane, zlib_ng.Z_DEFAULT_STRATEGY), _pack_plane(plane, False), key=len)
    if _looks_like_noise(plane):
        return plane
    packed = _deflate(plane, zlib_ng.Z_HUFFMAN_ONLY)
    if len(packed) < len(plane) // 7:
        # Huffman coding cannot go below a bit a byte, but runs can.
        packed = min(packed, _deflate(plane, zlib_ng.Z_RLE), key=len)
    return packed if len(packed) < len(plane) * _WORTHWHILE else plane


def _zigzag(words: Array) -> Array:
    """Map 0, -1, 1, -2, ... to 0, 1, 2, 3, ..., so that small negative numbers have empty high bytes too."""
    signs = words.view(f"<i{words.itemsize}") >> (8 * words.itemsize - 1)
    codes: Array = (words << 1) ^ signs.view(words.dtype)
    return codes


def _unzigzag(codes: Array) -> Array:
    words: Array = (codes >> 1) ^ -(codes & 1)
    return words


def _deltas(words: Array) -> Array | None:
    """Return the DELTA filter's codes, or None in the rare case that one wraps round to 0."""
    nonzero = np.flatnonzero(words)
    codes = np.zeros_like(words)
    codes[nonzero] = _zigzag(np.diff(words[nonzero], prepend=words.dtype.type(0))) + 1
    return codes if np.count_nonzero(codes) == len(nonzero) else None


def encode(data: bytes, method: Method) -> bytes:
    """Return one chunk for `data`, which is at most `MAX_CHUNK` bytes."""
    width, filter, repeats = Method() if len(data) % method.width else method
    words = np.frombuffer(data, f"<u{width}")
    if filter == Filter.DELTA and (deltas := _deltas(words)) is not None:
        words = deltas
    elif filter in (Filter.ZIGZAG, Filter.DELTA):
        words, filter = _zigzag(words), Filter.ZIGZAG
    rotate = filter == Filter.ROTATE
    # Shifting and narrowing is vectorised, as taking every fourth byte is not, and it rotates for free.
    lowest = words.astype(np.uint8)
    if rotate:
        lowest += lowest
        lowest |= (words.view(f"<i{width}") < 0).view(np.uint8)
    higher = ((words >> (8 * k - rotate)).astype(np.uint8) for k in range(1, width))
    planes = [_pack_plane(plane.data, repeats) for plane in (lowest, *higher)]
    lengths = struct.pack(f"<{width}I", *map(len, planes))
    return b"".join([_HEAD.pack(len(data), width, filter, 0), lengths, *planes])


def best_for_integers(data: bytes, width: int) -> tuple[Method, float]:
    """Try the filters on the start of `data`. Return the best, and the share of the raw size that it saves."""
    trial = data[:FILTER_TRIAL]
    methods = [Method(width, filter, repeats=True) for filter in (Filter.NONE, Filter.ZIGZAG, Filter.DELTA)]
    sizes = [len(encode(trial, method)) for method in methods]
    if min(sizes) > sizes[0] * _WORTHWHILE:
        return methods[0], 0
    return methods[sizes.index(min(sizes))], (sizes[0] - min(sizes)) / len(trial)


def read_header(read: Callable[[int], bytes], most: int, last_filter: int) -> Chunk:
    """Read and check the header of a chunk that may stand for at most `most` bytes."""
    length, width, filter, reserved = _HEAD.unpack(read(_HEAD.size))
    if width not in (1, 2, 4, 8) or filter > last_filter or reserved or length % width:
        raise PzkmError("a compressed chunk has an invalid header")
    if not 0 < length <= min(most, MAX_CHUNK):
        raise PzkmError("a compressed chunk claims an impossible length")
    lengths = struct.unpack(f"<{width}I", read(4 * width))
    if max(lengths) > length // width:
        raise PzkmError("a compressed chunk claims an impossible length")
    return Chunk(length, filter, lengths)


def split(read: Callable[[int], bytes], raw_length: int, last_filter: int) -> Iterator[tuple[Chunk, bytes]]:
    """Yield the arguments of `decode` for each chunk; `read` gives the next bytes, or raises."""
    while raw_length:
        chunk = read_header(read, raw_length, last_filter)
        raw_length -= chunk.raw_length
        yield chunk, read(sum(chunk.plane_lengths))


def _inflate(stored: memoryview, length: int) -> bytes:
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
    try:
        plane = inflater.decompress(stored, length + 1)
    except igzip_lib.IsalError:  # type: ignore[misc]
        raise PzkmError("a compressed chunk does not inflate") from None
    if len(plane) != length or not inflater.eof or inflater.unused_data:
        raise PzkmError("a compressed chunk does not inflate to its stated size")
    return plane


def _interleave(low: Array, high: Array) -> Array:
    """Return the elements of twice the width that have these halves."""
    words = low.astype(f"<u{2 * low.itemsize}")
    # Widening is vectorised, as writing to every second place is not. Merging one place further on does the shift.
    halves = words.view(low.dtype)[1:]
    halves |= high.astype(words.dtype).view(low.dtype)[:-1]
    return words


def decode(chunk: Chunk, stored: bytes) -> memoryview:
    """Return the raw bytes of a chunk, given the planes that follow its header."""
    width, rest = len(chunk.plane_lengths), memoryview(stored)
    count, planes = chunk.raw_length // width, []
    for length in chunk.plane_lengths:
        plane, rest = rest[:length], rest[length:]
        planes.append(np.frombuffer(plane if length == count else _inflate(plane, count), np.uint8))
    while len(planes) > 1:
        planes = list(map(_interleave, planes[::2], planes[1::2]))
    words = planes[0] if width > 1 else planes[0].copy()
    if chunk.filter == Filter.ROTATE:
        signs = words << (8 * width - 1)
        words >>= 1
        words |= signs
    elif chunk.filter == Filter.ZIGZAG:
        words = _unzigzag(words)
    elif chunk.filter == Filter.DELTA:
        nonzero = words != 0
        words = np.cumsum(_unzigzag(words - nonzero), dtype=words.dtype) * nonzero
    return words.view(np.uint8).data
