"""Running a model in ONNX Runtime, with its weights mapped from where they lie."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from pzkm._core.atomic import writing
from pzkm._core.blobs import Blob
from pzkm._core.errors import PzkmError, errors_in_file, file_error, import_extra, printable
from pzkm._core.locks import scratch_folder
from pzkm._core.parallel import thread_pool
from pzkm._core.source import ModelLike, Stamp
from pzkm._format.header import ALIGNMENT
from pzkm.converters.formats import open_any
from pzkm.converters.onnx import writer as onnx_write
from pzkm.converters.onnx.protobuf import MAX_MESSAGE, Values, size_of
from pzkm.converters.onnx.skeleton import Reference, Skeleton

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

    from pzkm._graph.document import Document

Providers = Sequence[str | tuple[str, dict[Any, Any]]]

_FOLDER_KEY = "session.model_external_initializers_file_folder_path"


@contextmanager
def runtime_errors(doing: str) -> Iterator[None]:
    """ONNX Runtime's exceptions share no base class of their own."""
    try:
        yield
    except (PzkmError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).removeprefix("[ONNXRuntimeError] : ")
        raise PzkmError(f"ONNX Runtime cannot {doing}: {printable(cause[:1000])}") from error


class _Plan(NamedTuple):
    """A model for ONNX Runtime, the folder of its weights, and the files there as they were when read."""

    model: bytes
    folder: str | None
    stamps: dict[str, Stamp]
    #: The weights in those files, whose checksums nothing has checked yet.
    unchecked: list[Blob]

    def check_files(self) -> None:
        for path, stamp in self.stamps.items():
            if not stamp.matches(Stamp.at(path)):
                raise file_error(path, "the file has changed since the session was started; start a new one")


def _mapped(skeleton: Skeleton, most_in_memory: int) -> _Plan | None:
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
    return _Plan(onnx_write.joined(parts), folder if pointed else None, stamps, list(pointed.values()))


def _unpacked(skeleton: Skeleton, stack: ExitStack) -> _Plan:
    """Write the large weights to a file that lasts as long as `stack`, and return a model that points there."""
    with writing(tempfile.gettempdir()):
        folder = stack.enter_context(scratch_folder(tempfile.gettempdir()))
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
    return _Plan(onnx_write.joined(parts), folder, {}, [])


@contextmanager
def _checked_meanwhile(blobs: list[Blob]) -> Iterator[None]:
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


def _name_folder(options: SessionOptions, folder: str | None) -> None:
    with suppress(RuntimeError):  # not set yet
        if options.get_session_config_entry(_FOLDER_KEY) == folder:
            return
    if folder is not None:
        options.add_session_config_entry(_FOLDER_KEY, folder)


def _release(attributes: dict[str, Any], scratch: ExitStack) -> None:
    """Unmap the weights and then delete their temporary file, as Windows cannot delete a mapped file."""
    attributes.clear()
    scratch.close()


def _start(
    skeleton: Skeleton,
    providers: Providers | None,
    options: SessionOptions | None,
    verify: bool = True,
    most_in_memory: int = MAX_MESSAGE,
) -> InferenceSession:
    runtime = import_extra("onnxruntime", "onnxruntime")
    if options is None:
        options = runtime.SessionOptions()
    with errors_in_file(skeleton.path), ExitStack() as stack:
        mapped = _mapped(skeleton, most_in_memory)
        plan = mapped or _unpacked(skeleton, stack)

        class Session(runtime.InferenceSession):  # type: ignore[misc, name-defined]
            def set_providers(self, *arguments: Any, **keywords: Any) -> None:
                """This loads the weights again, by their path."""
                plan.check_files()
                _name_folder(options, plan.folder)
                super().set_providers(*arguments, **keywords)

        with _checked_meanwhile(plan.unchecked if verify else []), runtime_errors("load the model"):
            _name_folder(options, plan.folder)
            started = Session(plan.model, options, providers=providers)
        plan.check_files()
        if mapped is None:
            weakref.finalize(started, _release, started.__dict__, stack.pop_all())
    return started


def session(
    path: ModelLike,
    providers: Providers | None = None,
    *,
    sess_options: SessionOptions | None = None,
    verify: bool = True,
) -> InferenceSession:
    """Return an ONNX Runtime session for a model file, which maps uncompressed weights straight from it.

    Checksums are checked while it loads, unless `verify` is false. Compressed weights are unpacked into memory, or
    above 2 GiB into a temporary file. `sess_options` gains the entry that names the weights' folder.
    """
    import_extra("onnxruntime", "onnxruntime")
    with open_any(path) as opened:
        return _start(opened.skeleton(), providers, sess_options, verify)


def document_session(
    doc: Document, providers: Providers | None = None, sess_options: SessionOptions | None = None
) -> InferenceSession:
    """Weights that cannot be mapped go to a temporary file, since the runtime holds inline ones three times."""
    return _start(doc.skeleton(), providers, sess_options, most_in_memory=2**20)
