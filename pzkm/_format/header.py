"""The fixed header at the start of a file (docs/format.md)."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from zlib_ng.zlib_ng import crc32

from pzkm._core.errors import PzkmError
from pzkm.schema.limits import MAX_LENGTH

IDENTIFIER = b"PZKM"
MAGIC = b"PZKH"
MAJOR, MINOR = 1, 0  # of a file that needs no feature
LENGTH = 64
MAX_HEADER_LENGTH = 4096
ALIGNMENT = 64
PACKED_LISTS, INTEGERS_CODEC, TRANSPOSED_SEGMENTS = "packed_lists", "integers_codec", "transposed_segments"
BUNDLE = "bundle"
#: The names that `required_features` may hold, and the minor version of a file that needs each.
FEATURES = {PACKED_LISTS: 1, INTEGERS_CODEC: 1, TRANSPOSED_SEGMENTS: 1, BUNDLE: 2}

_LAYOUT = struct.Struct("<I4s4sIHHIQQI20x")
_CRC_AT = 20


class Header(NamedTuple):
    root: int
    length: int
    major: int  # 0 for a 2021 file, which has no header
    minor: int
    flatbuffer_length: int
    graph_crc: int

    @property
    def version(self) -> str:
        return f"{self.major}.{self.minor}" if self.major else "2021"


def _checksum(header: bytes) -> int:
    return crc32(header[:_CRC_AT] + bytes(4) + header[_CRC_AT + 4 :])


def pack(root: int, graph: bytes | memoryview, file_length: int, features: Sequence[str] = ()) -> bytes:
    """Return the header for `graph`, the bytes that follow it up to the end of the FlatBuffer."""
    minor = max((FEATURES[name] for name in features), default=MINOR)
    before = root, IDENTIFIER, MAGIC, LENGTH, MAJOR, minor
    after = LENGTH + len(graph), file_length, crc32(graph)
    return _LAYOUT.pack(*before, _checksum(_LAYOUT.pack(*before, 0, *after)), *after)


def parse(start: bytes, file_size: int) -> Header:
    """Check and return the header, given up to `MAX_HEADER_LENGTH` bytes from the start of a file."""
    if start[8:12] != MAGIC:
        if file_size < 12:
            raise PzkmError(f"the file is truncated: it has only {file_size} bytes")
        if file_size > MAX_LENGTH:
            raise PzkmError("the header is damaged")
        return Header(int.from_bytes(start[:4], "little"), 0, 0, 0, file_size, 0)
    if file_size < LENGTH:
        raise PzkmError(f"the file is truncated: it has only {file_size} bytes")
    root, _, _, length, major, minor, crc, flatbuffer_length, file_length, graph_crc = _LAYOUT.unpack_from(start)
    intact = LENGTH <= length <= len(start) and _checksum(start[:length]) == crc
    if major > MAJOR:
        raise PzkmError(
            f"this is PzkM format version {major}.{minor}, and this pzkm reads up to {MAJOR}.x; upgrade pzkm"
            + ("" if intact else " (or else the header is damaged)")
        )
    if not intact:
        raise PzkmError("the header is damaged: its checksum does not match")
    if file_size < file_length:
        raise PzkmError(f"the file is truncated: it has {file_size:,} of its {file_length:,} bytes")
    if file_size > file_length:
        raise PzkmError(f"the file is damaged: it has {file_size - file_length:,} bytes after its end")
    if not major or not length <= root < flatbuffer_length <= min(file_length, MAX_LENGTH):
        raise PzkmError("the header is damaged: its lengths are out of range")
    return Header(root, length, major, minor, flatbuffer_length, graph_crc)


def may_be_bundle(start: bytes) -> bool:
    """Whether a file that starts so is of a format version that has bundles. Nothing is checked."""
    return start[4:12] == IDENTIFIER + MAGIC and int.from_bytes(start[18:20], "little") >= FEATURES[BUNDLE]


def check_graph(header: Header, flatbuffer: bytes | memoryview) -> None:
    if header.major and crc32(memoryview(flatbuffer)[header.length :]) != header.graph_crc:
        raise PzkmError("the graph is damaged: its checksum does not match")
