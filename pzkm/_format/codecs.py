"""The ways in which a segment's bytes can be stored (docs/format.md)."""

from __future__ import annotations

from typing import NamedTuple

from pzkm._format import header
from pzkm.schema.records import Codec

# Deflate cannot shrink data by more than this.
_DEFLATE_RATIO = 1032


class Filter:
    """What is done to the elements of a chunk before they are split into planes."""

    NONE, ROTATE, ZIGZAG, DELTA = range(4)


class Method(NamedTuple):
    """How to encode elements of `width` bytes."""

    width: int = 1
    filter: int = Filter.NONE
    #: Whether to look for repeated sequences. That is slow, and finds nothing in trained weights.
    repeats: bool = False


class CodecInfo(NamedTuple):
    #: The most raw bytes that a stored byte can stand for.
    max_ratio: int
    #: The highest filter that its chunks may name; None if the bytes are stored as they are.
    last_filter: int | None
    #: What a file that uses it lists in `required_features`.
    feature: str | None = None


CODECS = {
    Codec.STORED: CodecInfo(1, None),
    Codec.PLANES: CodecInfo(_DEFLATE_RATIO, Filter.ROTATE),
    Codec.INTEGERS: CodecInfo(_DEFLATE_RATIO, Filter.DELTA, header.INTEGERS_CODEC),
}


def codec_for(filter: int) -> int:
    """Return the oldest codec whose chunks may use `filter`."""
    return min(codec for codec, info in CODECS.items() if info.last_filter is not None and filter <= info.last_filter)
