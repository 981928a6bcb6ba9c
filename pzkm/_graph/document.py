"""A model to work on: an `onnx.ModelProto` whose large tensors are references to bytes in files."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from pzkm._core import arrays, elements
from pzkm._core.arrays import Array
from pzkm._core.blobs import SMALL, Blob, in_memory
from pzkm._core.errors import PzkmError, StrPath, errors_in_file, quoted
from pzkm._core.source import ModelLike
from pzkm._graph import text
from pzkm.converters.bundles.paths import split_path
from pzkm.converters.formats import Header, ModelFile, changed_file, check_target, is_read_from, open_any, stored_bytes
from pzkm.converters.onnx import protos
from pzkm.converters.onnx import writer as onnx_write
from pzkm.converters.onnx.messages import TENSOR, to_text
from pzkm.converters.onnx.protobuf import MAX_MESSAGE, damaged
from pzkm.converters.onnx.protos import all_tensors as all_tensors
from pzkm.converters.onnx.protos import parse as parse
from pzkm.converters.onnx.skeleton import PREFIX, Reference, Skeleton, Store
from pzkm.schema.records import Encoding

_PREFIX = PREFIX.decode()


class Document:
    """References may be copied, renamed, reshaped or dropped like any other `TensorProto`."""

    def __init__(self, proto: onnx.ModelProto, store: Store | None = None) -> None:
        self.proto = proto
        self.path: str | None = None
        self.format = "onnx"
        self.header = Header()
        #: How its file keeps the weights, and so how a changed copy is saved.
        self.compressed = self.external_data = False
        #: The bytes that each escaped name or note stands for.
        self.escapes: dict[bytes, bytes] = {}
        self._store = store or Store()

    @classmethod
    def from_proto(cls, proto: onnx.ModelProto, base_dir: StrPath | None = None) -> Document:
        """Return a document for a copy of `proto`, whose external data, if any, is in `base_dir`."""
        if not isinstance(proto, onnx.ModelProto):
            raise PzkmError(f"expected an onnx.ModelProto, not {type(proto).__name__}")
        document = cls(proto)
        document._parse(document.skeleton(None if base_dir is None else os.fspath(base_dir)).data)
        return document

    def _parse(self, data: bytes) -> None:
        try:
            data, self.escapes = text.escaped(data)
        except DecodeError as error:
            raise damaged(str(error)) from None
        self.proto = parse(data)

    def with_proto(self, proto: onnx.ModelProto) -> Document:
        """Return a document with the same weights and header, and `proto` itself as its graph."""
        other = copy.copy(self)
        other.proto, other.header = proto, copy.copy(self.header)
        return other

    def share_weights(self, other: Document) -> None:
        """Let the graph hold tensors and names that were copied from another document."""
        self._store.include(other._store)
        self.escapes = other.escapes | self.escapes

    def copy(self) -> Document:
        """Return a document with a graph of its own, and the same weights."""
        return self.with_proto(copy.deepcopy(self.proto))

    @staticmethod
    def is_reference(tensor: onnx.TensorProto) -> bool:
        if tensor.data_location != onnx.TensorProto.EXTERNAL or not tensor.external_data:
            return False
        location = tensor.external_data[0].value
        return isinstance(location, str) and location.startswith(_PREFIX)

    def reference(self, tensor: onnx.TensorProto) -> Reference | None:
        return self._store.get(tensor.external_data[0].value.encode()) if self.is_reference(tensor) else None

    def nbytes(self, tensor: onnx.TensorProto) -> int:
        """Return the size of a tensor's values, without reading them."""
        if reference := self.reference(tensor):
            return reference.blob.size
        element = elements.BY_ONNX.get(tensor.data_type)
        if element and element.bits:
            return element.nbytes(elements.count(tensor.dims) or 0)
        return sum(map(len, tensor.string_data)) + len(tensor.raw_data)

    @staticmethod
    def _describe(tensor: onnx.TensorProto) -> tuple[elements.Element | None, list[int], str]:
        return elements.BY_ONNX.get(tensor.data_type), list(tensor.dims), f"tensor {quoted(tensor.name)}"

    def _blob(self, tensor: onnx.TensorProto) -> Blob | None:
        if reference := self.reference(tensor):
            return reference.blob
        return in_memory(tensor.raw_data) if tensor.HasField("raw_data") else None

    def blob(self, tensor: onnx.TensorProto) -> Blob:
        """Return the values of a tensor of numbers, as `raw_data` would hold them."""
        return self._blob(tensor) or in_memory(arrays.to_bytes(self.array(tensor)))

    def array(self, tensor: onnx.TensorProto) -> Array:
        """Return the values of any tensor, read-only and checked against their checksum."""
        element, dims, what = self._describe(tensor)
        with errors_in_file(self.path):
            blob = self._blob(tensor)
            if blob is None:
                entries = getattr(tensor, element.field) if element else ()
                if element and not element.bits:
                    entries = [to_text(entry) for entry in entries]
                return arrays.from_entries(entries, element, dims, what)
            arrays.check_size(element, dims, blob.size, what)
            return arrays.from_bytes(blob.read(), element, dims, what)

    def arrays(self, tensor: onnx.TensorProto) -> Iterator[Array]:
        """Yield the values as flat arrays of bounded size."""
        blob = self._blob(tensor)
        with errors_in_file(self.path):
            yield from (arrays.pieces(blob, *self._describe(tensor)) if blob else [self.array(tensor).reshape(-1)])

    def chunks(self, tensor: onnx.TensorProto) -> Iterator[bytes]:
        """Yield the values as `raw_data` would hold them, or each string after its length."""
        if blob := self._blob(tensor):
            with errors_in_file(self.path):
                yield from blob.chunks()
        elif tensor.data_type == onnx.TensorProto.STRING:
            yield from (len(item).to_bytes(8, "little") + item for item in tensor.string_data)
        else:
            yield arrays.to_bytes(self.array(tensor))

    def materialize(self, tensor: onnx.TensorProto) -> None:
        """Make a reference a plain tensor that holds its values."""
        if self.is_reference(tensor):
            with errors_in_file(self.path):
                values = TENSOR.read(tensor.SerializeToString())
                reference = self._store.resolve(values)
                assert reference is not None
                if reference.blob.size > MAX_MESSAGE - 2**20:
                    raise PzkmError(f"tensor {quoted(tensor.name)} is too large for a TensorProto (2 GiB)")
                onnx_write.embed(values, reference)
                tensor.ParseFromString(onnx_write.joined(TENSOR.parts(values)))

    def refer(self, tensor: onnx.TensorProto, blob: Blob) -> None:
        """Make `tensor`, which has no values, a reference to `blob`."""
        protos.refer(self._store, tensor, blob)

    def fill(self, tensor: onnx.TensorProto, blob: Blob) -> onnx.TensorProto:
        """Give `tensor`, which has no values, those of `blob`, and return it. Only a small blob is read now."""
        if blob.size < SMALL:
            tensor.raw_data = bytes(blob.read())
        else:
            self.refer(tensor, blob)
        return tensor

    def tensor(self, name: str, array: Any) -> onnx.TensorProto:
        """Return a new constant. A large one is a reference to a temporary file."""
        return protos.new_tensor(self._store, name, array)

    def skeleton(self, folder: str | None = None) -> Skeleton:
        """Return the graph serialized, with any large tensors that it holds made references too."""
        with errors_in_file(self.path):
            return protos.to_skeleton(self.proto, self._store, folder)._replace(path=self.path)

    def save(self, dst: StrPath, compress: bool | None = None, external_data: bool = False) -> None:
        """Write the model in the format that the extension names: compressed, or with external data, as its source."""
        format = check_target(dst)
        if compress is None:  # a bundle is compressed as a whole, so no member's source decides that
            compress = self.compressed and format == "pzkm" and not split_path(dst)
        external_data |= self.external_data and format == "onnx"
        skeleton = self.skeleton()
        skeleton = skeleton._replace(data=text.restored(skeleton.data, self.escapes))
        ModelFile(skeleton, self.format, self.header).save(dst, compress=compress, external_data=external_data)

    def changed_file(self) -> str | None:
        """Return a file of the model that has been overwritten, replaced or removed since it was opened."""
        return changed_file(self._store.files)

    def is_read_from(self, path: StrPath) -> bool:
        """Whether `path` is the model's file, or one of its data files."""
        return is_read_from(self._store.files, path)

    def stored_bytes(self) -> int | None:
        """Return the size of its file and data files, if it has any."""
        return stored_bytes(self._store.files)

    def close(self) -> None:
        for file in self._store.files:
            file.close()

    def __enter__(self) -> Document:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def load(model: ModelLike) -> Document:
    """Open a model of any format, told apart by content. No weight is read."""
    return from_model_file(open_any(model))


def from_model_file(opened: ModelFile) -> Document:
    with errors_in_file(opened.path):
        skeleton = opened.skeleton()
        document = Document(onnx.ModelProto(), skeleton.store)
        document._parse(skeleton.data)
    document.path, document.format = opened.path, opened.format
    document.header, document.compressed = opened.header, opened.compressed
    document.external_data = _is_mostly_external(document)
    return document


def _is_mostly_external(doc: Document) -> bool:
    """Exporters leave some weights in the model's file, such as those that shape inference reads."""
    references = filter(None, map(doc.reference, doc.proto.graph.initializer))
    return sum(each.blob.size if each.encoding == Encoding.EXTERNAL else -each.blob.size for each in references) > 0
