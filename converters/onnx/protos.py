"""From an `onnx.ModelProto` to a skeleton, with large tensors as references. Importing this imports onnx."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError, Message

from pzkm._core import arrays
from pzkm._core.blobs import SMALL, Blob
from pzkm._core.errors import PzkmError, quoted
from pzkm._core.source import Source
from pzkm.converters.onnx import reader
from pzkm.converters.onnx.data_files import LocalDataFiles
from pzkm.converters.onnx.messages import to_bytes
from pzkm.converters.onnx.protobuf import damaged
from pzkm.converters.onnx.skeleton import Reference, Skeleton, Store
from pzkm.schema.records import Encoding


def parse(data: bytes) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise damaged(str(error)) from None


def all_tensors(message: Message, *, sparse_only: bool = False) -> Iterator[onnx.TensorProto]:
    """Yield every `TensorProto` in a message, however deep, or only the parts of sparse tensors."""
    pending = [message]
    while pending:
        holder = pending.pop()
        for field, value in holder.ListFields():
            if field.message_type is not None and field.message_type.name != "ValueInfoProto":
                for item in [value] if isinstance(value, Message) else value:
                    if not isinstance(item, onnx.TensorProto):
                        pending.append(item)
                    elif not sparse_only or isinstance(holder, onnx.SparseTensorProto):
                        yield item


def refer(store: Store, tensor: onnx.TensorProto, blob: Blob) -> None:
    """Make `tensor`, which has no values, a reference to `blob`."""
    displaced = tensor.data_location if tensor.HasField("data_location") else None
    entries = tuple(entry.SerializeToString() for entry in tensor.external_data)
    location = store.add(Reference(blob, Encoding.RAW_DATA, displaced, entries))
    del tensor.external_data[:]
    tensor.external_data.add(key="location", value=location.decode())
    tensor.data_location = onnx.TensorProto.EXTERNAL


def new_tensor(store: Store, name: str, array: Any) -> onnx.TensorProto:
    """Return a new constant. A large one is a reference to a temporary file."""
    array = np.asarray(array)
    element = arrays.element_of(array)
    tensor = onnx.TensorProto(name=name, data_type=element.onnx, dims=array.shape)
    if not element.bits:
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise PzkmError(f"tensor {quoted(name)} must hold numbers alone, or strings alone")
        tensor.string_data.extend(to_bytes(item) if isinstance(item, str) else item for item in array.flat)
    elif element.nbytes(array.size) < SMALL:
        tensor.raw_data = arrays.to_bytes(array)
    else:
        flat, step = array.reshape(-1), 2**20
        pieces = (arrays.to_bytes(flat[at : at + step]) for at in range(0, flat.size, step))
        refer(store, tensor, store.spool.add(pieces))
    return tensor


def _serialized(store: Store, proto: onnx.ModelProto) -> bytes:
    try:
        return proto.SerializeToString()
    except (EncodeError, ValueError):  # above 2 GiB, so move the weights out first
        smaller = copy.deepcopy(proto)
        for tensor in all_tensors(smaller):
            if len(data := tensor.raw_data) >= SMALL:
                tensor.ClearField("raw_data")
                refer(store, tensor, store.spool.add([data]))
    try:
        return smaller.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise PzkmError(f"protobuf cannot write the graph: {error}") from None


def to_skeleton(proto: onnx.ModelProto, store: Store, folder: str | None = None) -> Skeleton:
    """Return the model serialized, with its large tensors as references. Any external data is in `folder`."""
    return reader.scan(Source(_serialized(store, proto)), store, LocalDataFiles(folder))
