"""ONNX's typed integer fields, which hold a varint for each value, to and from plain bytes."""

from __future__ import annotations

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from pzkm._core.blobs import SMALL, Blob, whole_units
from pzkm._core.elements import Element
from pzkm._core.errors import PzkmError
from pzkm._core.source import Source
from pzkm.converters.onnx.protobuf import damaged, read_varints, signed, varint

if TYPE_CHECKING:
    from pzkm._core.arrays import Array

# Each field's own `struct` letter.
FIELD_CODES = {"int32_data": "i", "int64_data": "q", "uint64_data": "Q"}
# Up to this many bytes, plain Python is quicker than importing numpy.
_FEW = 2**14
_STEP = 2**17


def _decode(chunks: Iterator[bytes], code: str) -> Iterator[Array]:
    import numpy as np

    from pzkm.converters.onnx.bulk import gather_varints

    rest = b""
    for chunk in chunks:
        for at in range(0, len(chunk), _STEP):
            data = np.frombuffer(rest + chunk[at : at + _STEP], np.uint8)
            ends = np.flatnonzero(data < 128) + 1
            rest = data[ends[-1] if len(ends) else 0 :].tobytes()
            lengths = np.diff(ends, prepend=0)
            if len(rest) > 9 or lengths.max(initial=0) > 10:
                raise damaged("a number is longer than ten bytes")
            yield gather_varints(data, ends - lengths, lengths).astype(f"<{code}")
    if rest:
        raise damaged("a list of numbers is cut off")


def _encode(chunks: Iterator[bytes], code: str) -> Iterator[bytes]:
    import numpy as np

    from pzkm.converters.onnx.bulk import encode_varints

    for chunk in whole_units(chunks, struct.calcsize(code)):
        for at in range(0, len(chunk), _STEP):
            yield encode_varints(np.frombuffer(chunk[at : at + _STEP], f"<{code}").astype(np.uint64))


def narrowed(wire: bytes, field: str, code: str) -> bytes | None:
    """Return a field's values as `code`s, or None if one does not fit."""
    if len(wire) > _FEW:
        arrays = list(_decode(iter([wire]), FIELD_CODES[field]))
        fit = all((array.astype(f"<{code}") == array).all() for array in arrays)
        return b"".join(array.astype(f"<{code}").tobytes() for array in arrays) if fit else None
    values = read_varints(wire)
    if field != "uint64_data":
        values = [signed(value, 32 if field == "int32_data" else 64) for value in values]
    try:
        return struct.pack(f"<{len(values)}{code}", *values)
    except struct.error:
        return None


def encoded(data: bytes, code: str) -> bytes:
    """Return the varints for `data`, a sequence of `code`s."""
    if len(data) > _FEW:
        return b"".join(_encode(iter([data]), code))
    return b"".join([varint(value) for (value,) in struct.iter_unpack(f"<{code}", data)])


class Decoded(Blob):
    """The plain bytes of a large typed field. `size` is what the tensor's shape calls for."""

    def __init__(self, wire: Blob, element: Element, size: int, what: str) -> None:
        self.wire, self.element, self.size, self._what = wire, element, size, what

    def _arrays(self) -> Iterator[Array]:
        return _decode(self.wire.chunks(), FIELD_CODES[self.element.field])

    def chunks(self) -> Iterator[bytes]:
        left = self.size
        for array in self._arrays():
            chunk = array.astype(f"<{self.element.code}").tobytes()
            left -= len(chunk)
            if left < 0:
                break
            yield chunk
        if left:
            raise PzkmError(f"{self._what} does not have the number of values that its shape calls for")

    @cached_property
    def _marks(self) -> tuple[list[int], list[int]]:
        """Places where a value starts, about `_STEP` apart: in the plain bytes, and in the varints."""
        import numpy as np

        width, plain, wire = struct.calcsize(self.element.code), [0], [0]
        for at in range(0, self.wire.size, _STEP):
            ends = np.flatnonzero(np.frombuffer(self.wire.read_range(at, _STEP), np.uint8) < 128)
            if len(ends):
                plain.append(plain[-1] + width * len(ends))
                wire.append(at + int(ends[-1]) + 1)
        if plain[-1] != self.size:
            raise PzkmError(f"{self._what} does not have the number of values that its shape calls for")
        return plain, wire

    def read_range(self, offset: int, length: int) -> bytes:
        plain, wire = self._marks
        first, last = bisect_right(plain, offset) - 1, bisect_left(plain, min(offset + length, self.size))
        varints = self.wire.read_range(wire[first], wire[last] - wire[first])
        arrays = _decode(iter([varints]), FIELD_CODES[self.element.field])
        data = b"".join(array.astype(f"<{self.element.code}").tobytes() for array in arrays)
        return data[offset - plain[first] :][:length]

    def stored_range(self) -> tuple[Source, int, int] | None:
        return self.wire.stored_range()

    def sample(self) -> tuple[str, str, int, object]:
        return self.element.field, self.element.code, self.wire.size, self.wire.sample()

    @cached_property
    def is_lossless(self) -> bool:
        """Whether `chunks` keeps every value. Finding out reads them all."""
        size = 0
        for array in self._arrays():
            narrow = array.astype(f"<{self.element.code}")
            if (narrow != array).any():
                return False
            size += narrow.nbytes
        return size == self.size


class _Encoded(Blob):
    def __init__(self, plain: Blob, code: str) -> None:
        self._plain, self._code = plain, code
        self.size = sum(map(len, self.chunks()))

    def chunks(self) -> Iterator[bytes]:
        return _encode(self._plain.chunks(), self._code)


def typed_field(blob: Blob, element: Element | None) -> tuple[str, bytes | Blob]:
    """Return the name and the packed bytes of the typed field that holds the values in `blob`."""
    if element is None or element.bits in (0, 6) or blob.size % struct.calcsize(element.code):
        raise PzkmError("a tensor with the encoding TYPED has bytes that do not fit its element type")
    if element.field not in FIELD_CODES:
        return element.field, blob
    if isinstance(blob, Decoded) and blob.element == element:
        return element.field, blob.wire
    if blob.size < SMALL:
        return element.field, encoded(bytes(blob.read()), element.code)
    return element.field, _Encoded(blob, element.code)
