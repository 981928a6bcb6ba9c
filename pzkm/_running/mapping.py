"""Handing a model to a runtime with its weights mapped from where they lie, or else from a temporary file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from pzkm._core.atomic import writing
from pzkm._core.blobs import Blob
from pzkm._core.errors import PzkmError, file_error, printable
from pzkm._core.parallel import thread_pool
from pzkm._core.source import Stamp
from pzkm._format.header import ALIGNMENT
from pzkm._running.engines import MODEL_FILE
from pzkm._running.store import temporary_folder
from pzkm.converters.onnx import writer as onnx_write
from pzkm.converters.onnx.protobuf import MAX_MESSAGE, Values, size_of
from pzkm.converters.onnx.skeleton import Reference, Skeleton


class MappedModel(NamedTuple):
    """A model for ONNX Runtime, the folder of its weights, and the files there as they were when read."""

    #: Serialized, or the path of its file.
    model: bytes | str
    folder: str | None
    stamps: dict[str, Stamp]
    #: The weights in those files, whose checksums nothing has checked yet.
    unchecked: list[Blob]

    def check_files(self) -> None:
        for path, stamp in self.stamps.items():
            if not stamp.matches(Stamp.at(path)):
                raise file_error(path, "the file has changed since the session was started; start a new one")


def mapped(skeleton: Skeleton, most_in_memory: int = MAX_MESSAGE) -> MappedModel | None:
    """Return a model that points into the files where its weights lie, if it can be had."""
    folder = None if skeleton.path is None else os.path.dirname(os.path.realpath(skeleton.path))
    pointed: dict[object, Blob] = {}
    stamps: dict[str, Stamp] = {}
    locations: dict[str, str] = {}

    def point(reference: Reference, tensor: Values, loadable: bool) -> dict[str, bytes] | None:
        nonlocal folder
        blob = reference.blob
        if folder is None or not onnx_write.may_be_external(reference, tensor, loadable):
            return None
        with blob.file_range() as place:
            # Kernels may assume that elements are aligned, and inside an ONNX file they are not.
            if place is None or place[1] % 16:
                return None
            if place[0].absolute_path not in locations:
                path = os.path.realpath(place[0].absolute_path)
                if not pointed and not path.startswith(os.path.join(folder, "")):
                    folder = os.path.dirname(path)  # in a Hugging Face cache, a model and its data lie apart
                if not path.startswith(os.path.join(folder, "")) or printable(path) != path:
                    return None
                if place[0].changed_file():  # its name is another file's now
                    return None
                locations[place[0].absolute_path], stamps[path] = os.path.relpath(path, folder), place[0].stamp
            pointed[blob.identity] = blob
        return onnx_write.place_in(locations[place[0].absolute_path], place[1], blob.size)

    parts = onnx_write.assemble(skeleton, point)
    if size_of(parts) > min(MAX_MESSAGE, len(skeleton.data) + most_in_memory):
        return None
    return MappedModel(onnx_write.joined(parts), folder if pointed else None, stamps, list(pointed.values()))


def unpacked(skeleton: Skeleton, stack: ExitStack) -> MappedModel:
    """Write the large weights to a file that lasts as long as `stack`, and return a model that points there."""
    folder = stack.enter_context(temporary_folder())
    with writing(folder), open(os.path.join(folder, "weights"), "wb") as file:

        def copy(reference: Reference, tensor: Values, loadable: bool) -> dict[str, bytes] | None:
            if not onnx_write.may_be_external(reference, tensor, loadable):
                return None
            file.write(bytes(-file.tell() % ALIGNMENT))
            place = onnx_write.place_in("weights", file.tell(), reference.blob.size)
            file.writelines(reference.blob.chunks())
            return place

        parts = onnx_write.assemble(skeleton, copy)
    if size_of(parts) > MAX_MESSAGE:
        raise PzkmError("ONNX Runtime cannot load it: its small and sparse weights take more than 2 GiB")
    return MappedModel(onnx_write.joined(parts), folder, {}, [])


def in_one_file(skeleton: Skeleton, stack: ExitStack) -> MappedModel:
    """Write an ONNX file that holds the weights, and lasts as long as `stack`. A runtime copies those as it loads."""
    path = os.path.join(stack.enter_context(temporary_folder()), MODEL_FILE)
    onnx_write.write(skeleton, path)
    return MappedModel(path, None, {}, [])


@contextmanager
def checked_meanwhile(blobs: list[Blob]) -> Iterator[None]:
    """Check checksums on another thread during the block. Damage is raised in place of any error that it caused."""

    def check() -> None:
        for blob in blobs:
            blob.verify()

    with thread_pool(1) as pool:
        checking = pool.submit(check)
        try:
            yield
        except PzkmError:
            checking.result()
            raise
        checking.result()
