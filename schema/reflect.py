"""The schema as flatc understands it, in the form that the templates use."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flatbuffers import number_types
from flatbuffers.table import Table as FlatTable

FLATC_VERSION = "25.12.19"
SCHEMA_FILE = Path(__file__).with_name("pzkm.fbs")

# reflection.fbs's BaseType, from Bool on.
_BASE_TYPES = "bool byte ubyte short ushort int uint long ulong float double string vector table".split()  # noqa: SIM905
_STRUCT_CODES = dict(zip(_BASE_TYPES, "?bBhHiIqQfd", strict=False))


@dataclass(frozen=True)
class Field:
    name: str
    slot: int
    type: str  # of the element, in a vector: a scalar type such as "uint", "string", "table" or "struct"
    vector: bool
    target: str | None  # the name of the table, struct or enum
    optional: bool  # a scalar declared `= null`
    default: int
    offset: int  # in a struct, bytes from its start
    attributes: dict[str, str]
    doc: str

    @property
    def code(self) -> str | None:
        """The `struct` module's letter for a scalar type."""
        return _STRUCT_CODES.get(self.type)


@dataclass(frozen=True)
class Table:
    name: str
    fields: list[Field]  # in slot order
    struct_size: int  # 0 for a table
    shared: bool
    doc: str


@dataclass(frozen=True)
class Schema:
    tables: list[Table]
    structs: list[Table]
    enums: dict[str, dict[str, int]]


class _Node:
    """A table of the binary schema. Slots are those of FlatBuffers' reflection.fbs."""

    def __init__(self, buffer: bytes, position: int) -> None:
        self._table = FlatTable(buffer, position)

    def _at(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

    def number(self, slot: int, flags: Any) -> int:
        return int(self._table.GetSlot(4 + 2 * slot, 0, flags))

    def text(self, slot: int) -> str:
        return str(self._table.String(self._table.Pos + self._at(slot)), "utf-8")

    def child(self, slot: int) -> _Node:
        return _Node(self._table.Bytes, self._table.Indirect(self._table.Pos + self._at(slot)))

    def _elements(self, slot: int) -> list[int]:
        at = self._at(slot)
        return [self._table.Vector(at) + 4 * i for i in range(self._table.VectorLen(at))] if at else []

    def children(self, slot: int) -> list[_Node]:
        return [_Node(self._table.Bytes, self._table.Indirect(at)) for at in self._elements(slot)]

    def doc(self, slot: int) -> str:
        return " ".join(str(self._table.String(at), "utf-8").strip() for at in self._elements(slot))

    def attributes(self, slot: int) -> dict[str, str]:
        return {pair.text(0): pair.text(1) for pair in self.children(slot)}

    @property
    def name(self) -> str:
        return self.text(0).rpartition(".")[2]


def flatc(*arguments: str | Path) -> None:
    """Run the pinned flatc: `$FLATC`, or the one on the PATH."""
    program = shutil.which(os.environ.get("FLATC", "flatc"))
    found = program and subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    if not program or not found or found.split()[-1] != FLATC_VERSION:
        raise RuntimeError(
            f"this needs flatc {FLATC_VERSION}: micromamba install -c conda-forge flatbuffers={FLATC_VERSION}"
        )
    subprocess.run([program, *map(str, arguments)], check=True)


def load_schema() -> Schema:
    with tempfile.TemporaryDirectory() as folder:
        flatc("--binary", "--schema", "--bfbs-comments", "-o", folder, SCHEMA_FILE)
        buffer = Path(folder, "pzkm.bfbs").read_bytes()
    root = _Node(buffer, int.from_bytes(buffer[:4], "little"))
    objects, enums = root.children(0), root.children(1)

    def field(node: _Node) -> Field:
        type_ = node.child(1)
        kind = _BASE_TYPES[type_.number(0, number_types.Int8Flags) - 2]
        vector = kind == "vector"
        if vector:
            kind = _BASE_TYPES[type_.number(1, number_types.Int8Flags) - 2]
        index = type_.number(2, number_types.Int32Flags) if type_._at(2) else None
        target = None if index is None else (objects if kind == "table" else enums)[index]
        if target and kind == "table" and target.number(2, number_types.BoolFlags):
            kind = "struct"
        return Field(
            name=node.name,
            slot=node.number(2, number_types.Uint16Flags),
            type=kind,
            vector=vector,
            target=target.name if target else None,
            optional=not vector and kind in _STRUCT_CODES and bool(node.number(11, number_types.BoolFlags)),
            default=node.number(4, number_types.Int64Flags),
            offset=node.number(3, number_types.Uint16Flags),
            attributes=node.attributes(9),
            doc=node.doc(10),
        )

    tables = [
        Table(
            name=node.name,
            fields=sorted(map(field, node.children(1)), key=lambda item: item.slot),
            struct_size=node.number(4, number_types.Int32Flags),
            shared="shared" in node.attributes(5),
            doc=node.doc(6),
        )
        for node in objects
    ]
    return Schema(
        tables=[table for table in tables if not table.struct_size],
        structs=[table for table in tables if table.struct_size],
        enums={
            node.name: {value.name: value.number(1, number_types.Int64Flags) for value in node.children(1)}
            for node in enums
        },
    )
