"""Rewriting the tensors of a serialized ONNX model while reading little else.

Only messages that can hold a tensor are entered, and only if they are large or mention a location.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from pzkm._core.blobs import SMALL, Span
from pzkm._core.errors import PzkmError
from pzkm._core.source import Source
from pzkm.converters.onnx.protobuf import (
    FIXED32,
    LENGTH,
    VARINT,
    Part,
    check_depth,
    damaged,
    read_varint,
    size_of,
    skip_value,
    varint,
)

# A run of whole fields, or the key and the place of one large field.
Piece = bytes | tuple[int, Span]
# Takes a tensor, and whether both onnx and ONNX Runtime would find external data there; returns the new tensor.
Visitor = Callable[[list[Piece], bool], list[Part]]

_CHILDREN = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
}
# Before 1.28, ONNX Runtime loads external data in an attribute only if that is a Constant's.
_CHILDREN["operator attribute"] = _CHILDREN["attribute"]
# Protobuf merges repeats of these, so all their occurrences are one tensor.
_SINGULAR = {"attribute": (5, 22), "operator attribute": (5, 22), "sparse": (1, 2)}
_LOADER_SKIPS = {("model", 20), ("graph", 15), ("attribute", 22), ("attribute", 23), ("function", 11)}
_LOADER_SKIPS |= {("operator attribute", number) for number in (5, 10, 22, 23)}
_CONSTANT = b"\x22\x08Constant"  # the field op_type of a Constant node

# An attribute's last field, if its type is FLOATS, INTS or STRINGS.
_LIST_TYPES = (b"\xa0\x01\x06", b"\xa0\x01\x07", b"\xa0\x01\x08")

_MARGIN = SMALL + 20  # room for a small field with its key and length
# A run of varint and 32-bit fields. The attributes of a tree ensemble have millions.
_NUMBERS = re.compile(
    rb"(?s)(?:[%s][\x80-\xff]{0,9}[\x00-\x7f]|[%s]....)+"
    % tuple(re.escape(bytes(range(8 + wire, 128, 8))) for wire in (VARINT, FIXED32))
)


def _pieces(span: Span, always: tuple[int, ...], marker: bytes | None, top: bool = False) -> Iterator[Piece]:
    """Split a message into runs and fields: those that are large, numbered `always`, or hold `marker`."""
    source, position, end = span.source, span.offset, span.offset + span.size
    length = source.window
    while position < end:
        window = source.read(position, min(length, end - position))
        is_last = position + len(window) == end
        limit = len(window) if is_last else len(window) - _MARGIN
        marked = window.find(marker) if marker else -1
        at = start = run = 0
        try:
            while at < limit:
                start = at
                key = window[at]
                at += 1
                if key > 127:
                    key, at = read_varint(window, start)
                if key & 7 != LENGTH or key < 8:
                    numbers = _NUMBERS.match(window, start)
                    at = numbers.end() if numbers else skip_value(window, at, key)
                    continue
                size = window[at]
                at += 1
                if size > 127:
                    size, at = read_varint(window, at - 1)
                at += size
                if size >= SMALL or 0 <= marked < at or (always and key >> 3 in always):
                    if position + at > end:
                        break
                    yield window[run:start]
                    yield key, Span(source, position + at - size, size)
                    run = at
                    if marker and 0 <= marked < at:
                        marked = window.find(marker, at)
        except IndexError:
            if is_last:
                at = len(window) + 1
            else:  # a group, whose length is not stated, goes on beyond the window
                at, length = start, 4 * length
        if position + at > end:
            if top and source.read(span.offset, 1) == b"\x08":
                raise PzkmError(f"the ONNX file is truncated: it ends at byte {end:,}, in the middle of a field")
            raise damaged("a field runs past the end of its message")
        yield window[run:at]
        position += at


def inline(piece: Piece) -> bytes:
    if isinstance(piece, bytes):
        return piece
    key, span = piece
    return varint(key) + varint(span.size) + span.source.read(span.offset, span.size)


def _plain_list(attribute: Span) -> bytes | None:
    """Return an attribute whole if it is a list of numbers or strings, which would take long to search for tensors."""
    if attribute.size < SMALL or attribute.read_range(attribute.size - 3, 3) not in _LIST_TYPES:
        return None
    data = attribute.read_range(0, attribute.size)
    return None if b"location" in data else data


def _rewrite(kind: str, spans: list[Span], visit: Visitor, depth: int, loadable: bool) -> list[Part]:
    check_depth(depth)
    if kind == "tensor":
        return visit([piece for span in spans for piece in _pieces(span, (), None)], loadable)
    if kind.endswith("attribute") and (data := _plain_list(spans[0])) is not None:
        return [data]
    singular = _SINGULAR.get(kind, ())
    items: list[bytes | tuple[int, list[Span]]] = []
    merged: dict[int, list[Span]] = {}
    for span in spans:
        for piece in _pieces(span, singular, b"location", top=not depth):
            if isinstance(piece, bytes) or piece[0] >> 3 not in _CHILDREN[kind]:
                items.append(inline(piece))
            elif piece[0] in merged:
                merged[piece[0]].append(piece[1])
            else:
                items.append((piece[0], occurrences := [piece[1]]))
                if piece[0] >> 3 in singular:
                    merged[piece[0]] = occurrences
    children = _CHILDREN[kind]
    if kind == "node" and not any(isinstance(item, bytes) and _CONSTANT in item for item in items):
        children = {5: "operator attribute"}
    parts: list[Part] = []
    for item in items:
        if isinstance(item, bytes):
            parts.append(item)
        else:
            number = item[0] >> 3
            reached = loadable and (kind, number) not in _LOADER_SKIPS
            child = _rewrite(children[number], item[1], visit, depth + 1, reached)
            parts += varint(item[0]) + varint(size_of(child)), *child
    return parts


def rewrite_tensors(source: Source, visit: Visitor) -> list[Part]:
    """Return the model with each large or external tensor replaced by what `visit` makes of it."""
    return _rewrite("model", [Span(source, 0, source.size)], visit, 0, True)
