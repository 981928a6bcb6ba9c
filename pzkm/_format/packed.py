"""Lists that are compressed inside the graph: the schema's `Packed` (docs/format.md)."""

from __future__ import annotations

import io
from array import array
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from pzkm._core.errors import PzkmError
from pzkm._format import planes
from pzkm._format.codecs import Filter, Method
from pzkm.schema import limits
from pzkm.schema.records import Packed
from pzkm.schema.unpacking import Unpacking

_FLOATS = Method(4, Filter.ROTATE, repeats=True)
_BYTES = Method(1, Filter.NONE, repeats=True)


def stored_size(packed: Packed) -> int:
    return len(packed.values) + len(packed.lengths) + len(packed.indices)


def _encode(data: bytes, method: Method) -> bytes:
    starts = range(0, len(data), planes.MAX_CHUNK)
    return b"".join([planes.encode(data[at : at + planes.MAX_CHUNK], method) for at in starts])


def _encode_integers(data: bytes, width: int) -> bytes:
    return _encode(data, planes.best_for_integers(data, width)[0])


def pack_buffer(data: bytes, width: int) -> tuple[Packed, int]:
    """Pack integers as they come. Like the two below, also return what unpacking counts as expansion."""
    return Packed(_encode_integers(data, width)), len(data)


def pack_numbers(data: bytes, width: int, *, is_float: bool) -> tuple[Packed, int]:
    """Pack numbers as they come or, if that is smaller, as the distinct ones and indices into those."""
    direct = (Packed(_encode(data, _FLOATS)), len(data)) if is_float else pack_buffer(data, width)
    distinct, indices = np.unique(np.frombuffer(data, f"<u{width}"), return_inverse=True)
    if 4 * len(distinct) > 3 * len(indices):
        return direct
    indexed = Packed(
        _encode_integers(distinct.tobytes(), width), indices=_encode_integers(indices.astype("<u4").tobytes(), 4)
    )
    expanded = distinct.nbytes + 4 * len(indices) + len(data)
    return (indexed, expanded) if stored_size(indexed) < stored_size(direct[0]) else direct


def pack_strings(texts: Sequence[str]) -> tuple[Packed, int]:
    positions = {text: position for position, text in enumerate(dict.fromkeys(texts))}
    values = [text.encode("utf-8", "surrogateescape") for text in positions]
    lengths = np.array([len(value) for value in values], "<u4")
    packed = Packed(_encode(b"".join(values), _BYTES), _encode_integers(lengths.tobytes(), 4))
    expanded = int(lengths.sum()) + (4 + limits.TABLE_SIZE) * len(values)
    if len(values) < len(texts):
        indices = np.array([positions[text] for text in texts], "<u4")
        packed.indices = _encode_integers(indices.tobytes(), 4)
        expanded += indices.nbytes + int(lengths[indices].sum())
    return packed, expanded


def _decode(stored: bytes, width: int, unpacker: Unpacking) -> bytes:
    stream = io.BytesIO(stored)

    def read(length: int) -> bytes:
        if len(data := stream.read(length)) < length:
            raise PzkmError("a compressed chunk is cut short")
        return data

    pieces = []
    while stream.tell() < len(stored):
        chunk = planes.read_header(read, planes.MAX_CHUNK, Filter.DELTA)
        unpacker.expand(chunk.raw_length)
        pieces.append(planes.decode(chunk, read(sum(chunk.plane_lengths))))
    if sum(map(len, pieces)) % width:
        raise PzkmError("it ends in the middle of a number")
    return b"".join(pieces)


def _indices(packed: Packed, count: int, unpacker: Unpacking) -> np.typing.NDArray[np.uint32]:
    indices = np.frombuffer(_decode(packed.indices, 4, unpacker), "<u4")
    if indices.max() >= count:
        raise PzkmError("an index is out of range")
    return indices


def unpack_numbers(packed: Packed, width: int, unpacker: Unpacking) -> bytes:
    """Return the list's bytes. Sizes count against the unpacker's limit before they are allocated."""
    if packed.lengths:
        raise PzkmError("it has strings where numbers belong")
    data = _decode(packed.values, width, unpacker)
    if not packed.indices:
        return data
    indices = _indices(packed, len(data) // width, unpacker)
    unpacker.expand(width * len(indices))
    return np.frombuffer(data, f"<u{width}")[indices].tobytes()


def unpack_strings(packed: Packed, unpacker: Unpacking) -> list[str]:
    data, lengths = _decode(packed.values, 1, unpacker), array("I", _decode(packed.lengths, 4, unpacker))
    unpacker.expand(limits.TABLE_SIZE * len(lengths))
    if sum(lengths) != len(data):
        raise PzkmError("the lengths of its strings do not add up")
    bounds = pairwise(accumulate(lengths, initial=0))
    texts = [data[start:end].decode("utf-8", "surrogateescape") for start, end in bounds]
    if not packed.indices:
        return texts
    indices = _indices(packed, len(texts), unpacker)
    unpacker.expand(int(np.asarray(lengths)[indices].sum()))
    return list(np.array(texts, object)[indices].tolist())
