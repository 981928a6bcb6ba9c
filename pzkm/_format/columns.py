"""Packing the layers or tensors of a large graph a field at a time, with numpy doing the arithmetic.

As in `schema/packing.py`, a position is a distance from the end of the buffer. 0 stands for an absent field.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import chain, count
from typing import Any, cast

import numpy as np

from pzkm._core.arrays import Array
from pzkm.schema import records
from pzkm.schema.limits import TABLE_SIZE
from pzkm.schema.packer import LAYOUTS, Packer
from pzkm.schema.packing import Layout

_BLOCK = 2048


@cache
def _getter(field: str) -> Callable[[Iterable[Any]], list[Any]]:
    """Return a reader of one field of many records. Compiled for that field, it takes half of attrgetter's time."""
    return cast(Callable[[Iterable[Any]], list[Any]], eval(f"lambda records: [record.{field} for record in records]"))


def _numbers(values: Iterable[int]) -> Array:
    return np.fromiter(values, np.int64)


def _write_tables(packer: Packer, layout: Layout, rows: int, columns: Sequence[tuple[str, Array]]) -> Array:
    """Write tables that have the same fields, given as `struct` letters and values. Return their positions.

    An offset has no letter, and its value is the position that it points to.
    """
    vtable = packer.vtable(layout)
    positions = packer.size + layout.size * np.arange(rows, 0, -1)
    tables, at = np.zeros((rows, layout.size), np.uint8), 0
    for code, values in (("i", vtable - positions), *columns):
        width = struct.calcsize(f"<{code or 'I'}")
        tables[:, at : at + width].view(f"<{code or 'I'}")[:, 0] = values if code else positions - at - values
        at += width
    packer.add(tables.tobytes())
    return positions


def _write_names(packer: Packer, names: list[str]) -> Array:
    """Write strings one after another. Names seldom repeat, so no equal ones are looked for."""
    text = "".join(names)
    data = text.encode("utf-8", "surrogateescape")
    is_one_byte_each = len(data) == len(text)
    lengths = _numbers(map(len, names if is_one_byte_each else [n.encode("utf-8", "surrogateescape") for n in names]))
    paddings = 4 - lengths % 4
    ends = np.cumsum(4 + lengths + paddings)
    starts = ends - paddings - lengths - 4
    block = np.zeros(ends.max(initial=0), np.uint8)
    block.view("<u4")[starts // 4] = lengths
    runs = np.stack([np.full_like(lengths, 4), lengths, paddings], axis=1)
    block[np.repeat(np.tile([False, True, False], len(names)), runs.ravel())] = np.frombuffer(data, np.uint8)
    packer.expanded += len(text)
    positions: Array = packer.add(block.tobytes()) - starts
    return positions


class _Ports:
    """Writes vectors of connections, with one `Connect` table for each tensor."""

    def __init__(self, packer: Packer, layers: Sequence[records.Layer]) -> None:
        self._packer = packer
        self._ids: dict[str, Array] = {}
        for field in ("input_id", "output_id"):
            connects = list(chain.from_iterable(_getter(field)(layers)))
            if any(connect.name is not None or connect.necessary for connect in connects):
                return
            self._ids[field] = _numbers(_getter("tensor_id")(connects))
        self._used = used = np.unique(np.concatenate(list(self._ids.values())))
        self._positions = _write_tables(packer, LAYOUTS[records.Connect].of("tensor_id"), len(used), [("I", used)])

    def write(self, field: str, vectors: list[Sequence[records.Connect]]) -> Array:
        packer = self._packer
        if len(self._ids) < 2:  # some have fields of 2021
            return _numbers(packer.tables(packer.Connect, vector) for vector in vectors)
        counts, ids = _numbers(map(len, vectors)), self._ids[field]
        starts = np.cumsum(counts + 1) - counts - 1
        words = np.empty(len(counts) + len(ids), "<u4")
        places = np.delete(np.arange(len(words)), starts)
        top = packer.size + words.nbytes
        words[starts], words[places] = counts, top - 4 * places - self._positions[self._used.searchsorted(ids)]
        packer.add(words.tobytes())
        packer.expanded += (4 + TABLE_SIZE) * len(ids)
        positions: Array = top - 4 * starts
        return positions


def _writer(packer: Packer, field: records.Field) -> Callable[[Any], int]:
    """Return the packer's own method for a field that is an offset."""
    if field.type != "table":
        return partial(packer.bytes, width=1) if field.vector else packer.string
    write: Callable[[Any], int] = getattr(packer, field.target)
    return partial(packer.tables, write) if field.vector else write


def _column(packer: Packer, field: records.Field, values: list[Any]) -> tuple[Array, Array]:
    """Return what each table holds for a field, and whether it has the field at all."""
    if field.counts:
        column = _numbers(map(bool, values)) if field.type == "bool" else np.minimum(_numbers(map(len, values)), 255)
    elif field.name == "name":
        column = np.zeros(len(values), np.int64)
        column[[name is not None for name in values]] = _write_names(packer, [n for n in values if n is not None])
    elif field.vector:
        write = _writer(packer, field)
        column = _numbers([write(value) if value else 0 for value in values])
    elif not field.code:
        column = _write_each_once(packer, _writer(packer, field), values)
    elif field.default is None:
        return _numbers([value or 0 for value in values]), np.array([value is not None for value in values])
    else:
        column = _numbers(values)
    return column, column != 0


def _write_offsets(packer: Packer, positions: Array) -> int:
    """As `Packer.offsets`."""
    top = packer.size + 4 * len(positions)
    packer.expanded += 4 * len(positions)
    packer.add((np.arange(top, packer.size, -4) - positions).astype("<u4").tobytes())
    return packer.add(struct.pack("<I", len(positions)))


def _write_each_once(packer: Packer, write: Callable[[Any], int], values: Sequence[Any]) -> Array:
    """Return the position of each string or record, of which few may be distinct. Every use counts as expanded."""
    index: dict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(index.__getitem__, values), np.int64, len(values))
    positions = []
    for value, uses in zip(index, np.bincount(codes).tolist(), strict=True):
        before = packer.expanded
        positions.append(0 if value is None else write(value))
        packer.expanded += (packer.expanded - before) * (uses - 1)
    return _numbers(positions).take(codes)


def write_strings(packer: Packer, texts: Sequence[str]) -> int:
    return _write_offsets(packer, _write_each_once(packer, packer.string, texts))


def write_all(packer: Packer, items: Sequence[records.Layer] | Sequence[records.Tensor]) -> int:
    """Write a vector of tables, in blocks whose records stay in the processor's cache from one field to the next."""
    blocks = [_write_block(packer, items[at : at + _BLOCK]) for at in range(0, len(items), _BLOCK)]
    return _write_offsets(packer, np.concatenate(blocks))


def _write_block(packer: Packer, items: Sequence[records.Layer] | Sequence[records.Tensor]) -> Array:
    """Write a table for each record, and return their positions."""
    kind = type(items[0])
    fields, layouts = {field.name: field for field in records.FIELDS[kind]}, LAYOUTS[kind]
    ports = _Ports(packer, items) if kind is records.Layer else None  # type: ignore[arg-type]
    masks, columns = np.zeros(len(items), np.int64), {}
    for name, bit in layouts.bits.items():
        field = fields[name]
        values = _getter(field.counts or name)(items)
        if ports and field.target == "Connect":
            column, present = ports.write(name, values), np.ones(len(items), bool)
        elif not field.counts and values[0] == field.default and values.count(field.default) == len(values):
            continue
        else:
            column, present = _column(packer, field, values)
        masks |= bit * present
        columns[bit] = "" if field.vector else field.code, column
    positions = np.empty(len(items), np.int64)
    for mask in np.flatnonzero(np.bincount(masks)).tolist():
        rows = np.flatnonzero(masks == mask)
        own = [(code, column[rows]) for bit, (code, column) in columns.items() if mask & bit]
        positions[rows] = _write_tables(packer, layouts[mask], len(rows), own)
    packer.expanded += TABLE_SIZE * len(items)
    return positions
