"""The public conversions."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, TextIO

from pzkm._core.atomic import writing
from pzkm._core.errors import PzkmError, StrPath, errors_in_file, file_error, option
from pzkm._core.guard import guarded
from pzkm._core.source import ModelLike
from pzkm.converters.bundles.paths import as_bundle, open_file
from pzkm.converters.formats import check_target, destination, format_by_extension, is_read_from, open_any, read_source
from pzkm.converters.onnx import writer as onnx_write
from pzkm.converters.onnx.data_files import holds_weights, source_data_error
from pzkm.converters.onnx.protobuf import MAX_MESSAGE, size_of

if TYPE_CHECKING:
    import onnx

    from pzkm.converters.json.exporter import Dump


def _check_author(dst: StrPath, format: str, author: str | None) -> None:
    if author is not None and format not in ("pzkm", "json"):
        raise file_error(dst, "only a .pzkm or .json file has an author")


def convert(
    src: ModelLike,
    dst: StrPath,
    compress: bool = False,
    *,
    external_data: bool = False,
    author: str | None = None,
    link: bool = False,
    force: bool = False,
) -> None:
    """Convert a PzkM, ONNX or JSON model to the format that the extension of `dst` names.

    The weights are streamed and checked. `dst` appears whole or not at all, and may be `src`.
    `compress` and `author` apply to PzkM; `external_data` puts an ONNX file's weights in `dst` + ".data".
    With `link`, `dst` is a small ONNX file whose external data is `src` itself, an uncompressed PzkM file.
    Links to `dst` are renewed. If one cannot be, it takes `force` to replace `dst`, as in every function that writes.
    """
    format = check_target(dst, compress=compress, external_data=external_data)
    _check_author(dst, format, author)
    if link and format != "onnx":
        raise file_error(dst, "only an .onnx file can be a link")
    if link and external_data:
        link_option, data_option = option("link", True), option("external_data", True)
        raise file_error(dst, f"a link has no data file of its own; give either {link_option} or {data_option}")
    with guarded(dst, force), open_any(src) as opened:
        if link:
            opened.link(dst)
            return
        if author is not None:
            opened.header.author = author
        opened.save(dst, compress=compress, external_data=external_data)


def from_onnx(
    model_proto: onnx.ModelProto,
    dst: StrPath,
    compress: bool = False,
    *,
    author: str | None = None,
    base_dir: StrPath | None = None,
    force: bool = False,
) -> None:
    """Write a model in memory to `dst`. External data that it has not loaded is read from `base_dir`."""
    from pzkm._graph.document import Document

    _check_author(dst, check_target(dst, compress=compress), author)
    with guarded(dst, force), Document.from_proto(model_proto, base_dir) as document:
        document.header.author = author
        document.save(dst, compress=compress)


def to_onnx(path: ModelLike) -> onnx.ModelProto:
    """Return a model file as a `ModelProto` that holds all its weights, as `onnx.load` would."""
    from pzkm.converters.onnx.protos import parse

    with open_any(path) as opened, errors_in_file(path):
        parts = onnx_write.assemble(opened.skeleton(), lambda *_: None)
        if size_of(parts) > MAX_MESSAGE:
            raise PzkmError(
                "a ModelProto cannot hold more than 2 GiB; use pzkm.session to run the model, "
                "or pzkm.convert to write it with external data"
            )
        return parse(onnx_write.joined(parts))


def _is_stream(path: StrPath) -> bool:
    """Whether `path` is to be written into rather than replaced: a pipe, a device, or a name like /dev/stdout."""
    is_alias = os.path.dirname(os.path.abspath(path)) in ("/dev", "/dev/fd")
    return os.path.exists(path) and not os.path.isdir(path) and (is_alias or not os.path.isfile(path))


def dump(path: ModelLike, output: StrPath | TextIO | None = None, *, weights: bool = False) -> None:
    """Write a model as JSON to a file, a text stream or, by default, standard output.

    Without `weights`, large tensors are summarised and not read; with it, `convert` can restore the model.
    A bundle's dump lists its members, with the dump of each model.
    """
    from pzkm.converters.json.bundle import bundle_dump
    from pzkm.converters.json.exporter import Dump

    with closing(open_file(path)) as source:
        if bundle := as_bundle(source):
            _write_dump(bundle_dump(bundle, weights=weights), [source], output, is_whole=False)
        else:
            with read_source(source) as opened:
                model = Dump.of(opened.contents(read_weights=weights), weights=weights)
                _write_dump(model, opened.files, output, is_whole=weights)


def _write_dump(dump: Dump, files: Sequence[object], output: StrPath | TextIO | None, *, is_whole: bool) -> None:
    if not isinstance(output, str | os.PathLike):
        dump.write_stream(output)
    elif holds_weights(files, output):
        raise source_data_error(output)
    elif not is_whole and is_read_from(files, output):
        raise file_error(output, "refusing to replace the model with a dump that lacks its weights")
    elif _is_stream(output):
        with writing(output), open(output, "a", encoding="utf-8") as stream:
            dump.write_stream(stream)
    elif format_by_extension(output) not in (None, "json"):  # it would replace a model, or pass for one
        raise file_error(output, "a dump is JSON; end the name in .json, or use `pzkm convert` to write this format")
    else:
        with destination(output) as file:
            dump.write_file(file)
