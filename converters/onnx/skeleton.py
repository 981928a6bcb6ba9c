"""An ONNX model whose large and external tensors are references: what all conversions pass through."""

from __future__ import annotations

import itertools
import os
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from pzkm._core.blobs import Blob
from pzkm._core.errors import PzkmError
from pzkm._format.contents import Closable
from pzkm.converters.onnx.messages import ENTRY
from pzkm.converters.onnx.protobuf import Values
from pzkm.schema.records import DataLocation

if TYPE_CHECKING:
    from pzkm._core.spool import Spool

# onnx's checker takes a location that starts with "#" for data in memory. The random part keeps a file
# from passing its own locations off as references.
PREFIX = f"#pzkm/{os.urandom(6).hex()}/".encode()
_numbers = itertools.count()


class Reference(NamedTuple):
    """A tensor's values in the layout of `raw_data`, and the fields that the reference displaced."""

    blob: Blob
    encoding: int
    data_location: int | None = None
    external_data: tuple[bytes, ...] = ()  # serialized entries

    def restore(self, tensor: Values) -> None:
        tensor["external_data"] = list(self.external_data)
        tensor["data_location"] = self.data_location
        if self.data_location is None:
            del tensor["data_location"]


class Store:
    """The references of a model, by location, and the open files behind them."""

    def __init__(self) -> None:
        self._references: dict[bytes, Reference] = {}
        self.files: list[Closable] = []

    @cached_property
    def spool(self) -> Spool:
        """A temporary file for weights that are made in memory."""
        from pzkm._core.spool import Spool

        self.files.append(spool := Spool())
        return spool

    @property
    def nbytes(self) -> int:
        return sum(reference.blob.size for reference in self._references.values())

    def add(self, reference: Reference) -> bytes:
        location = b"%s%d" % (PREFIX, next(_numbers))
        self._references[location] = reference
        return location

    def include(self, other: Store) -> None:
        """Take on another model's references and files. No two stores use the same location."""
        self._references |= other._references
        self.files += other.files

    def get(self, location: bytes) -> Reference:
        if location not in self._references:
            raise PzkmError("a tensor refers to the weights of another model")
        return self._references[location]

    def refer(self, tensor: Values, blob: Blob, encoding: int) -> None:
        """Make the fields of a `TensorProto` a reference to `blob`."""
        displaced = tensor.get("data_location"), tuple(tensor.get("external_data", ()))
        location = self.add(Reference(blob, encoding, *displaced))
        tensor["external_data"] = [ENTRY.write({"key": b"location", "value": location})]
        tensor["data_location"] = DataLocation.EXTERNAL

    def resolve(self, tensor: Values) -> Reference | None:
        """If the fields of a `TensorProto` are a reference, undo `refer` and return it."""
        entries = tensor.get("external_data")
        if not entries or PREFIX not in entries[0] or tensor.get("data_location") != DataLocation.EXTERNAL:
            return None
        reference = self.get(ENTRY.read(entries[0]).get("value", b""))
        reference.restore(tensor)
        return reference


class Skeleton(NamedTuple):
    data: bytes  # a serialized ModelProto
    store: Store
    path: str | None = None
    rearranged: bool = False  # a tensor of the source was not in protobuf's canonical form
