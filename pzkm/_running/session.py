"""`pzkm.session`: an ONNX Runtime session in the caller's own process."""

from __future__ import annotations

import weakref
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from pzkm._core.errors import errors_in_file, import_extra
from pzkm._core.source import ModelLike
from pzkm._running import mapping
from pzkm._running.engines import FOLDER_KEY
from pzkm._running.runtime import CPU, Providers
from pzkm.converters.formats import open_any

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions


def _name_folder(options: SessionOptions, folder: str | None) -> None:
    with suppress(RuntimeError):  # not set yet
        if options.get_session_config_entry(FOLDER_KEY) == folder:
            return
    if folder is not None:
        options.add_session_config_entry(FOLDER_KEY, folder)


def _release(attributes: dict[str, Any], scratch: ExitStack) -> None:
    """Unmap the weights and then delete their temporary file, as Windows cannot delete a mapped file."""
    attributes.clear()
    scratch.close()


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
    runtime = import_extra("onnxruntime", "onnxruntime")
    options = runtime.SessionOptions() if sess_options is None else sess_options
    with open_any(path) as opened, errors_in_file(opened.path), ExitStack() as stack:
        skeleton = opened.skeleton()
        mapped = mapping.mapped(skeleton)
        plan = mapped or mapping.unpacked(skeleton, stack)

        class Session(runtime.InferenceSession):  # type: ignore[misc, name-defined]
            def set_providers(self, *arguments: Any, **keywords: Any) -> None:
                """This loads the weights again, by their path."""
                plan.check_files()
                _name_folder(options, plan.folder)
                super().set_providers(*arguments, **keywords)

        with mapping.checked_meanwhile(plan.unchecked if verify else []):
            _name_folder(options, plan.folder)
            try:
                started = Session(plan.model, options, providers=providers)
            except MemoryError:
                raise
            except Exception as error:  # ONNX Runtime's exceptions share no base class
                raise CPU.refusal("load the model", error) from error
        plan.check_files()
        if mapped is None:
            weakref.finalize(started, _release, started.__dict__, stack.pop_all())
    return started
