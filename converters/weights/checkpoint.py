"""Reading a checkpoint: a .safetensors file, an .npz archive, or the index of several. No value is read to open it."""

from __future__ import annotations

import io
import os
import re
import zipfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pzkm._core import arrays, elements
from pzkm._core.blobs import CHUNK, Blob, Span, whole_units
from pzkm._core.elements import Element
from pzkm._core.errors import PzkmError, errors_in_file, file_error, name_of, option, quoted
from pzkm._core.guard import forced, protect
from pzkm._core.source import Source
from pzkm._format.transposed import Matrix, Transposed
from pzkm.converters.bundles.paths import open_file
from pzkm.converters.json.text import parse_bytes
from pzkm.converters.weights import npz
from pzkm.converters.weights.files import SAFETENSORS

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_ELEMENTS = {code: elements.BY_NAME[name] for name, code in SAFETENSORS.items()}
# The limit that the format sets for its header, which serves for an index too.
_MOST_JSON = 100_000_000
# Saving again as one file may leave an earlier index and its shards behind, so that file comes first.
_IN_A_FOLDER = ("model.safetensors", "model.safetensors.index.json")
_SHARD = re.compile(r"-[0-9]+-of-([0-9]{1,9})\.safetensors$", re.IGNORECASE)
MERGE_ADAPTER = "merge it into its base model first, as with PEFT's merge_and_unload(), and load that checkpoint"


class StoredTensor(NamedTuple):
    element: Element
    shape: tuple[int, ...]
    #: The values as ONNX's `raw_data` would hold them.
    blob: Blob


Checkpoint = dict[str, StoredTensor]


def checkpoint_file(path: str) -> str:
    """Return `path`, or if it is a folder as `save_pretrained` writes it, the file that transformers would load."""
    if not os.path.isdir(path):
        return path
    if os.path.exists(os.path.join(path, "adapter_config.json")):
        raise file_error(path, f"this folder holds an adapter, such as LoRA's; {MERGE_ADAPTER}")
    files = [file for name in _IN_A_FOLDER if os.path.exists(file := os.path.join(path, name))]
    if not files:
        raise file_error(path, f"this folder has no {' and no '.join(_IN_A_FOLDER)}; name the checkpoint's file")
    return files[0]


def open_checkpoint(path: str) -> Checkpoint:
    """Return the tensors by name. `path` may be a URL or a folder."""
    path = checkpoint_file(path)
    if (shard := _SHARD.search(name_of(path) or "")) and int(shard[1]) > 1 and not forced():
        raise file_error(
            path,
            f"this is one of {int(shard[1])} shards; name their folder or .index.json, "
            f"or give {option('force', True)} to load this one alone",
        )
    source = _open(path)
    with errors_in_file(source.path):
        # A safetensors file starts with a length, whose high bytes are zero, as no text's are.
        start = source.read(0, min(source.size, 64))
        is_index = start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and b"\0" not in start
        return _sharded(source) if is_index and source.size <= _MOST_JSON else _single(source)


def _open(path: str) -> Source:
    protect(path, "a checkpoint")
    return open_file(path)


def _single(source: Source) -> Checkpoint:
    with errors_in_file(source.path):
        start = source.read(0, min(source.size, 9))
        if start[:4] in (b"PK\3\4", b"PK\5\6"):
            return _archive(source)
        if start[8:] == b"{":
            return _safetensors(source, int.from_bytes(start[:8], "little"))
        raise PzkmError("this is not a checkpoint: expected .safetensors, .npz, or the .index.json of shards")


def _sharded(source: Source) -> Checkpoint:
    files = parse_bytes(source.read(0, source.size)).get("weight_map")
    if not isinstance(files, dict) or not all(isinstance(file, str) for file in files.values()):
        raise PzkmError("this JSON is not the index of a checkpoint: it has no 'weight_map' from tensors to files")
    shards = {}
    for file in dict.fromkeys(files.values()):
        if os.path.isabs(file) or ".." in file.replace("\\", "/").split("/"):
            raise PzkmError(f"the shard {quoted(file)} lies outside the index's folder")
        beside = os.path.join(os.path.dirname(source.path or ""), file)
        shards[file] = _single(source.beside(file) if source.is_remote else _open(beside))
    for name, file in files.items():
        if name not in shards[file]:
            raise PzkmError(f"it puts tensor {quoted(name)} in {quoted(file)}, which does not have it")
    return {name: shards[file][name] for name, file in files.items()}


def _safetensors(source: Source, length: int) -> Checkpoint:
    if length > min(source.size - 8, _MOST_JSON):
        raise PzkmError("the safetensors header is truncated or damaged")
    tensors, places, start = {}, [], 8 + length
    header = parse_bytes(source.read(8, length))
    notes = header.pop("__metadata__", None)
    if notes is not None and not (isinstance(notes, dict) and all(isinstance(note, str) for note in notes.values())):
        raise PzkmError("the header is damaged: its metadata is not text by name")
    for name, entry in header.items():
        what = f"tensor {quoted(name)}"
        match entry:
            case {"dtype": str(code), "shape": list(shape), "data_offsets": [begin, end]} if all(
                type(number) is int and number >= 0 for number in (begin, end, *shape)
            ):
                element, _ = arrays.check_size(_ELEMENTS.get(code), shape, end - begin, what)
            case _:
                raise PzkmError(f"the header's entry for {what} is damaged")
        if start + end > source.size:
            raise PzkmError(f"the file is truncated: it ends before {what} does")
        tensors[name] = StoredTensor(element, tuple(shape), Span(source, start + begin, end - begin))
        places.append((begin, end, what))
    # The format has no checksum. That the tensors fill the file exactly is all that shows a wrong offset.
    position = 0
    for begin, end, what in sorted(places):
        if begin != position:
            raise PzkmError(
                f"the header is damaged: {what} {'overlaps another' if begin < position else 'follows a gap'}"
            )
        position = end
    if start + position != source.size:
        raise PzkmError(f"the file is damaged: it has {source.size - start - position:,} bytes after its last tensor")
    return tensors


class _Stream(io.RawIOBase):
    """A source as the file that `zipfile` wants."""

    def __init__(self, source: Source) -> None:
        self._source, self._position = source, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._source.size)[whence] + offset)
        return self._position

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer)
        count = max(0, min(len(view), self._source.size - self._position))
        view[:count] = self._source.read(self._position, count)
        self._position += count
        return count


class _Member(Blob):
    """The values of an array in an archive, in the order in which they are stored."""

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo, path: str | None) -> None:
        self._archive, self._info, self._path = archive, info, path
        with archive.open(info) as entry:
            self.shape, self.is_fortran, self.dtype = npz.read_header(entry)
            self._start = entry.tell()
        self.size = info.file_size - self._start

    def chunks(self) -> Iterator[bytes]:
        with npz.archive_errors(self._path), self._archive.open(self._info) as entry:
            entry.read(self._start)
            for chunk in whole_units(iter(lambda: entry.read(CHUNK), b""), self.dtype.itemsize):
                yield arrays.to_bytes(np.frombuffer(chunk, self.dtype))


def _archive(source: Source) -> Checkpoint:
    tensors = {}
    with npz.archive_errors(source.path):
        stream: Any = _Stream(source)
        archive = zipfile.ZipFile(stream)
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise PzkmError("this is a PyTorch pickle, which pzkm does not run; save the state dict as .safetensors")
        for info in archive.infolist():
            name, member = info.filename.removesuffix(".npy"), _Member(archive, info, source.path)
            if member.dtype.kind not in "biufc":
                raise PzkmError(f"array {quoted(name)} does not hold numbers")
            element = arrays.element_of(np.empty(0, member.dtype))
            arrays.check_size(element, member.shape, member.size, f"array {quoted(name)}")
            tensors[name] = StoredTensor(element, member.shape, _in_c_order(member) if member.is_fortran else member)
    return tensors


def _in_c_order(member: _Member) -> Blob:
    """Fortran order is C order with the axes reversed. Each transposition moves the first axis to its place."""
    blob: Blob = member
    width = member.dtype.itemsize
    for size in member.shape[:0:-1] if member.size else ():
        blob = Transposed(blob, Matrix(size, member.size // (size * width), width))
        width *= size
    return blob
