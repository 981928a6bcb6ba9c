"""From a skeleton to an ONNX file, with a data file beside it where one is needed."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import groupby
from typing import BinaryIO

from pzkm._core import elements, progress
from pzkm._core.atomic import Draft, mode_of, replacing, writing
from pzkm._core.blobs import CHUNK, SMALL, Blob, expect, first_equal, in_memory
from pzkm._core.copying import write_blobs
from pzkm._core.errors import PzkmError, StrPath, errors_in_file, warn
from pzkm._core.links import entry
from pzkm._core.locks import publishing
from pzkm._core.source import Source
from pzkm.converters.onnx import varints
from pzkm.converters.onnx.data_files import LocalDataFiles, holds_weights, source_data_error
from pzkm.converters.onnx.messages import ENTRY, TENSOR
from pzkm.converters.onnx.protobuf import MAX_MESSAGE, Part, Values, size_of
from pzkm.converters.onnx.shape_inputs import read_by_inference
from pzkm.converters.onnx.skeleton import Reference, Skeleton
from pzkm.converters.onnx.walk import Piece, inline, rewrite_tensors
from pzkm.schema.records import DataLocation, Encoding

# ONNX asks for offsets at page boundaries, so that weights can be mapped.
_PAGE = 4096

# Takes a reference, its tensor, and whether every loader would find external data there. Gives the
# external_data entries that place the values, or None to have them in the tensor.
Placer = Callable[[Reference, Values, bool], dict[str, bytes] | None]


def may_be_external(reference: Reference, tensor: Values, loadable: bool) -> bool:
    """Whether this tensor belongs in a data file: it is large, and the oldest runtime that we allow finds it there."""
    return loadable and reference.blob.size >= SMALL and getattr(reference.blob, "is_lossless", True)


def place_in(location: str, offset: int, size: int) -> dict[str, bytes]:
    return {"location": os.fsencode(location), "offset": b"%d" % offset, "length": b"%d" % size}


def embed(tensor: Values, reference: Reference) -> None:
    """Put the values into the fields of a `TensorProto`, in their original encoding if that is inline."""
    if reference.encoding == Encoding.TYPED:
        element = elements.BY_ONNX.get(tensor.get("onnx_data_type", 0))
        field, packed = varints.typed_field(reference.blob, element)
        if size_of([packed]):
            tensor[field] = packed
        return
    tensor["raw_data"] = reference.blob
    if reference.encoding == Encoding.EXTERNAL:  # as onnx.load leaves it
        tensor["external_data"], tensor["data_location"] = [], DataLocation.DEFAULT


def _point(tensor: Values, place: dict[str, bytes], was_external: bool) -> None:
    """Make a tensor external, keeping the order of its entries and any that are not ours."""
    entries = [ENTRY.read(item) for item in tensor["external_data"]] if was_external else []
    present = {item.get("key") for item in entries}
    entries += [{"key": key.encode()} for key in ("location", "offset", "length") if key.encode() not in present]
    for item in entries:
        key = item.get("key", b"").decode("latin-1")
        if key in place:
            item["value"] = place[key]
    # These describe the old data file. ONNX Runtime's prepacked_N are offsets of copies that it can make again.
    stale = (b"basepath", b"prepacked") if "checksum" in place else (b"basepath", b"prepacked", b"checksum")
    tensor["external_data"] = [ENTRY.write(item) for item in entries if not item.get("key", b"").startswith(stale)]
    tensor["data_location"] = DataLocation.EXTERNAL


def assemble(skeleton: Skeleton, placer: Placer, *, asks_loadable: bool = True) -> list[Part]:
    """Return the ONNX model in pieces, with each reference embedded or placed as `placer` says.

    A placer that ignores its last argument can save a search of the nodes, with `asks_loadable`.
    """
    in_graph = set(map(skeleton.store.get, read_by_inference(skeleton.data))) if asks_loadable else ()

    def visit(pieces: list[Piece], loadable: bool) -> list[Part]:
        data = b"".join(map(inline, pieces))
        tensor = TENSOR.read(data) if b"location" in data else {}
        reference = skeleton.store.resolve(tensor)
        if reference is None:
            return [data]
        place = placer(reference, tensor, loadable and reference not in in_graph)
        if place is None:
            embed(tensor, reference)
        else:
            _point(tensor, place, reference.encoding == Encoding.EXTERNAL)
        return TENSOR.parts(tensor)

    return rewrite_tensors(Source(skeleton.data), visit)


def joined(parts: list[Part]) -> bytes:
    expect(part for part in parts if not isinstance(part, bytes))
    return b"".join([part if isinstance(part, bytes) else part.read() for part in parts])


def _copy(parts: list[Part], file: BinaryIO, advance: progress.Advance) -> None:
    blobs = [in_memory(part) if isinstance(part, bytes) else part for part in _with_bytes_joined(parts)]
    write_blobs(file, blobs, advance)


def _with_bytes_joined(parts: list[Part]) -> Iterator[Part]:
    for is_bytes, run in groupby(parts, lambda part: isinstance(part, bytes)):
        items = list(run)
        yield from [joined(items)] if is_bytes else items


class _DataFile:
    """Decides which tensors go to the data file, and where."""

    def __init__(self, everything: bool) -> None:
        self._everything = everything
        self.blobs: dict[Blob, int] = {}  # to offsets
        self.parts: list[Part] = []
        self.has_checksums = False
        self.sha1 = b"0" * 40

    def placer(self, name: str) -> Placer:
        def place(reference: Reference, tensor: Values, loadable: bool) -> dict[str, bytes] | None:
            blob = reference.blob
            was_external = reference.encoding == Encoding.EXTERNAL
            if not (may_be_external(reference, tensor, loadable) if self._everything else was_external):
                return None
            self.has_checksums |= was_external and any(b"checksum" in item for item in reference.external_data)
            return place_in(name, self.blobs.setdefault(blob, 0), blob.size) | {"checksum": self.sha1}

        return place

    def lay_out(self, most: int | None) -> None:
        """Give each blob an offset, aligned less widely if the file would be larger than `most`."""
        blobs = list(self.blobs)
        first = first_equal(blobs)
        for alignment in (_PAGE, 64):
            self.parts, size = [], 0
            for index, blob in enumerate(blobs):
                if first[index] == index and blob.size:
                    padding = bytes(-size % alignment)
                    self.parts += padding, blob
                    self.blobs[blob] = size + len(padding)
                    size += len(padding) + blob.size
                self.blobs[blob] = self.blobs[blobs[first[index]]]
            if most is None or size <= most:
                break


def _rewrites_own_data(skeleton: Skeleton, path: str, data_path: str) -> bool:
    """Whether `data_path` holds the source's weights, which may be replaced only along with the source."""
    if not holds_weights(skeleton.store.files, data_path):
        return False
    # Replacing a link to the model would leave the model itself pointing into the new data.
    linked = os.path.islink(path) and not os.path.islink(data_path)
    is_pzkm = any(isinstance(files, LocalDataFiles) and files.links for files in skeleton.store.files)
    if not is_pzkm and (skeleton.path is None or (entry(skeleton.path) == entry(path) and not linked)):
        return True
    raise source_data_error(data_path)


def _data_mode(skeleton: Skeleton, model: Draft) -> int | None:
    """Return the permissions for a new data file: no wider than its model's, or than those of the data it succeeds."""
    mode = model.mode
    if mode is not None and skeleton.path is not None and entry(skeleton.path) == entry(model.path):
        for files in skeleton.store.files:
            for path in files.paths() if isinstance(files, LocalDataFiles) else ():
                mode &= mode_of(path) or mode
    return mode


def _write_pair(skeleton: Skeleton, path: str, data: _DataFile) -> None:
    """Write the model and its data file so that, at every moment, the model at `path` is whole.

    Two files cannot be replaced in one step. So an existing model is first replaced by one that points
    to a copy of the data under a name of its own; then nothing uses the old data file, and it can go.
    The copy is not a hard link because onnx refuses data files that have several.
    """
    data_path = f"{path}.data"
    interim_path = os.path.join(os.path.dirname(path), f"pzkm-{os.urandom(8).hex()}.data")
    with ExitStack() as stack, writing(path):
        model = stack.enter_context(Draft(path))
        weights = stack.enter_context(Draft(data_path, _data_mode(skeleton, model)))
        for blob in data.blobs:
            blob.check()
        data.lay_out(os.path.getsize(data_path) if _rewrites_own_data(skeleton, path, data_path) else None)
        advance = stack.enter_context(progress.task("Writing", size_of(data.parts)))
        _copy(data.parts, weights.file, advance)
        if data.has_checksums:
            import hashlib

            weights.file.seek(0)
            data.sha1 = hashlib.file_digest(weights.file, "sha1").hexdigest().encode()  # type: ignore[call-overload]

        def write_model(draft: Draft, data_name: str) -> None:
            _copy(assemble(skeleton, data.placer(os.path.basename(data_name))), draft.file, lambda done: None)

        write_model(model, data_path)
        steps = [weights, model]
        # Without the lock, two writers could leave the graph of one with the weights of the other.
        stack.enter_context(publishing(path))
        if replaces := os.path.exists(path):
            interim_weights = stack.enter_context(Draft(interim_path, weights.mode))
            interim_model = stack.enter_context(Draft(path))
            weights.file.seek(0)
            shutil.copyfileobj(weights.file, interim_weights.file, CHUNK)
            write_model(interim_model, interim_path)
            steps = [interim_weights, interim_model, *steps]
        _publish_in_order(steps, sync=replaces)
    with suppress(OSError):
        os.unlink(interim_path)


def _publish_in_order(drafts: list[Draft], sync: bool) -> None:
    """Publish drafts that alternate between a data file and the model that uses it."""
    for draft in drafts:
        draft.finish(sync=sync)
    for weights, model in zip(drafts[::2], drafts[1::2], strict=True):
        weights.publish(sync=sync)
        try:
            model.publish(sync=sync)
        except PzkmError:
            if not weights.replaces:
                with suppress(OSError):
                    os.unlink(weights.path)
            raise


def write(skeleton: Skeleton, path: StrPath, *, external_data: bool = False) -> None:
    path = os.fspath(path)
    with errors_in_file(skeleton.path):
        for everything in (external_data, True):
            data = _DataFile(everything)
            parts = assemble(skeleton, data.placer(os.path.basename(path) + ".data"), asks_loadable=everything)
            # Offsets are not laid out yet, and each may lengthen its tensor and the messages around it.
            if size_of(parts) + 32 * len(data.blobs) <= MAX_MESSAGE:
                break
        else:
            raise PzkmError("ONNX cannot hold this model: even with external data it is larger than 2 GiB")
        if data.blobs:
            _write_pair(skeleton, path, data)
        else:
            with replacing(path) as file, progress.task("Writing", size_of(parts)) as advance:
                _copy(parts, file, advance)
        if everything and not external_data:
            warn(f"ONNX cannot hold more than 2 GiB, so the weights are in {os.path.basename(path)}.data")
