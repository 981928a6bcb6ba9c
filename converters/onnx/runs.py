"""Reading a long repeated field of protobuf in one go.

Each function takes a message, the position after the field's `first` item, and its one-byte key. It returns the
items so far and the position after them. Anything irregular ends the run, and is left to `Message.read`.
"""

from __future__ import annotations

from array import array
from contextlib import suppress

#: From about this many bytes on, a list is worth importing numpy for.
LONG = 2**14


def read_messages(data: bytes, at: int, key: int, first: bytes) -> tuple[list[bytes], int]:
    """Stops at the first message of 16 KiB or more."""
    items, last = [first], len(data) - 2
    while at < last and data[at] == key:
        size = data[at + 1]
        if size < 128:
            items.append(data[at + 2 : (at := at + 2 + size)])
        elif 0 < data[at + 2] < 128:
            items.append(data[at + 3 : (at := at + 3 + size - 128 + 128 * data[at + 2])])
        else:
            break
    return items, at


class _Strings(dict[bytes, bytes]):
    """Gives one object for equal strings that follow a one-byte length, and a `KeyError` for anything else."""

    def __missing__(self, piece: bytes) -> bytes:
        if not piece or piece[0] != len(piece) - 1 or piece[0] > 127:
            raise KeyError(piece)
        string = self[piece] = piece[1:]
        return string


def read_strings(data: bytes, at: int, key: int, first: bytes) -> tuple[list[bytes], int]:
    """Cutting at the key gives each string after its length, up to the first string that holds that byte."""
    pieces, items = data[at:].split(bytes([key])), [first]
    if pieces.pop(0):
        return items, at
    with suppress(KeyError):
        items.extend(map(_Strings().__getitem__, pieces))
    return items, len(data) - sum(len(piece) + 1 for piece in pieces[len(items) - 1 :])


def read_integers(data: bytes, at: int, key: int, first: int) -> tuple[array[int], int]:
    from pzkm.converters.onnx import bulk

    values = array("Q", [first])
    return values, bulk.read_fields(data, at, key, None, values.frombytes)


def read_floats(data: bytes, at: int, key: int, first: bytes) -> tuple[list[bytes], int]:
    from pzkm.converters.onnx import bulk

    values = [first]
    return values, bulk.read_fields(data, at, key, 4, values.append)
