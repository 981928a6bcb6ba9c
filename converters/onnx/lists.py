"""Writing a repeated field at once, which for a long one is far quicker than an item at a time."""

from __future__ import annotations

from array import array
from collections.abc import Sequence

from pzkm._core.blobs import join_many
from pzkm.converters.onnx.messages import to_bytes
from pzkm.converters.onnx.protobuf import FIXED32, LENGTH, VARINT, Written, varint
from pzkm.converters.onnx.runs import LONG


def _write_numbers(key: bytes, values: bytes, width: int | None) -> Written:
    from pzkm.converters.onnx import bulk

    return Written(bulk.write_fields(values, key, width))


def write_integers(number: int, values: Sequence[int]) -> Written:
    key = varint(number << 3 | VARINT)
    if len(values) > LONG // 4:
        return _write_numbers(key, (values if isinstance(values, array) else array("q", values)).tobytes(), None)
    return Written(b"".join([key + varint(value) for value in values]))


def write_floats(number: int, data: bytes) -> Written:
    key = varint(number << 3 | FIXED32)
    if len(data) > LONG:
        return _write_numbers(key, data, 4)
    return Written(b"".join([key + data[at : at + 4] for at in range(0, len(data), 4)]))


def write_messages(number: int, messages: Sequence[bytes]) -> Written:
    key = varint(number << 3 | LENGTH)
    starts = {size: key + varint(size) for size in set(map(len, messages))}
    return Written(join_many([starts[len(message)] + message for message in messages]))


def write_strings(number: int, texts: Sequence[str]) -> Written:
    key = varint(number << 3 | LENGTH)
    distinct = {text: to_bytes(text) for text in set(texts)}
    fields = {text: key + varint(len(data)) + data for text, data in distinct.items()}
    return Written(join_many(list(map(fields.__getitem__, texts))))
