"""The table of formats, and a model that is open in any of them, as records or as an ONNX skeleton.

Each format's module is imported when it is met, because most runs need only two.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

from pzkm._core.atomic import check_local
from pzkm._core.blobs import expect
from pzkm._core.errors import PzkmError, StrPath, errors_in_file, file_error, printable, quoted, warn
from pzkm._core.guard import refuse
from pzkm._core.source import FileSource, ModelLike, Source, Stamp, is_model_proto
from pzkm._format import reader, writer
from pzkm._format.contents import Contents, now
from pzkm.converters.bundles.paths import MemberSource, holds_bundle, member_among, model_in, open_file, split_path
from pzkm.converters.onnx import exporter as onnx_export
from pzkm.converters.onnx import importer as onnx_import
from pzkm.converters.onnx import reader as onnx_read
from pzkm.converters.onnx import writer as onnx_write
from pzkm.converters.onnx.data_files import DataFiles, holds_weights, source_data_error
from pzkm.converters.onnx.skeleton import Skeleton, Store
from pzkm.converters.sniff import source_format
from pzkm.schema import records


class Header:
    """What a PzkM file says of itself and ONNX has no field for. None leaves the choice to the writer."""

    def __init__(self, model: records.PModel | None = None) -> None:
        self.author = model.author if model else None
        self.version = model.version if model else None
        self.created = model.create_time if model else None

    def apply(self, model: records.PModel) -> None:
        model.author = model.author if self.author is None else self.author
        model.version = model.version if self.version is None else self.version
        model.create_time = self.created or model.create_time


def changed_file(files: Iterable[object]) -> str | None:
    """Return one of a model's open `files` that has been overwritten, replaced or removed since it was opened."""
    return next(filter(None, (file.changed_file() for file in files if isinstance(file, Source | DataFiles))), None)


def is_read_from(files: Sequence[object], path: StrPath) -> bool:
    """Whether `path` is the file, or a data file, of the model that has these open `files`."""
    if source := member_among(files):
        bundle, name = split_path(path) or (path, source.member.path)
        return name in (source.member.path, *source.member.data_files) and is_read_from([source.bundle.source], bundle)
    stamp = Stamp.at(os.fspath(path))
    is_model = stamp is not None and any(isinstance(f, FileSource) and f.stamp.file == stamp.file for f in files)
    return is_model or holds_weights(files, path)


def data_bytes(files: Sequence[object]) -> int:
    """Return the size of the data files of the model that has these open `files`."""
    if (source := member_among(files)) and source.member.graph is not None:
        return sum(source.bundle.records[name].length for name in set(source.member.data_files))
    return sum(file.total_bytes() for file in files if isinstance(file, DataFiles))


def stored_bytes(files: Sequence[object]) -> int | None:
    """Return the size of a model's file and data files, or None if it has no file. A member counts as unpacked."""
    source = next((file for file in files if isinstance(file, Source) and file.path), None)
    return None if source is None else source.size + data_bytes(files)


class ModelFile:
    """A model in the form that its source gave, which turns into the other form on request."""

    def __init__(self, model: Contents | Skeleton, format: str, header: Header | None = None) -> None:
        self._model = model
        self.format = format
        self.path = model.path
        self.compressed = isinstance(model, Contents) and model.compressed
        self.header = header or Header(model.model if isinstance(model, Contents) else None)
        self.files = model.files if isinstance(model, Contents) else model.store.files

    def contents(self, *, read_weights: bool = True) -> Contents:
        """Return the records. Without `read_weights` they are for looking at, not for saving."""
        contents = self._model
        if isinstance(contents, Skeleton):
            importer = onnx_import.Importer(contents, read_weights)
            contents = importer.run()
            if importer.rearranged and read_weights and self.path:
                warn(
                    f"{printable(self.path)} is not in protobuf's canonical form, "
                    "so it will return to ONNX as an equal model but not as the same bytes"
                )
        self.header.apply(contents.model)
        return contents

    def skeleton(self) -> Skeleton:
        return self._model if isinstance(self._model, Skeleton) else onnx_export.to_skeleton(self._model)

    def current(self) -> ModelFile:
        """Return the model in today's format: that of 2021 has its layers lowered to ONNX's operators."""
        old = isinstance(self._model, Contents) and self._model.is_2021
        return ModelFile(self.skeleton(), self.format, self.header) if old else self

    def changed_file(self) -> str | None:
        return changed_file(self.files)

    def is_read_from(self, path: StrPath) -> bool:
        return is_read_from(self.files, path)

    def stored_bytes(self) -> int | None:
        return stored_bytes(self.files)

    def check_not_own_data(self, dst: StrPath) -> None:
        if holds_weights(self.files, dst):
            raise source_data_error(dst)

    def save(self, dst: StrPath, *, compress: bool = False, external_data: bool = False) -> None:
        format = FORMATS[check_target(dst, compress=compress, external_data=external_data)]
        assert format.write is not None
        self.check_not_own_data(dst)
        for file in self.files:
            if isinstance(file, Source | DataFiles):
                file.check_readable()
        with destination(dst, compress=compress) as path:
            format.write(self, path, WriteOptions(compress and path is dst, external_data))

    def link(self, dst: StrPath) -> None:
        """Write an ONNX file whose external data is this PzkM file."""
        from pzkm.converters.onnx import link

        if split_path(dst):
            raise file_error(dst, "a link cannot be in a bundle, where no runtime would find it")
        link.write(self._model, self.files, dst)

    def __enter__(self) -> ModelFile:
        return self

    def __exit__(self, *error: object) -> None:
        for file in self.files:
            file.close()


class WriteOptions(NamedTuple):
    compress: bool
    external_data: bool


def _read_member(source: MemberSource) -> ModelFile:
    contents = source.bundle.contents(source.member.path)
    contents.files = [source]
    if source.member.kind == records.MemberKind.PZKM:
        return ModelFile(contents, "pzkm")
    contents.model.create_time = now()
    return ModelFile(contents, "onnx")


def _read_json(source: Source) -> ModelFile:
    from pzkm.converters.json import importer

    contents = importer.read(source)
    return _read_onnx_text("json", source) if contents is None else ModelFile(contents, "json")


def _read_onnx_text(form: str, source: Source) -> ModelFile:
    from pzkm.converters.onnx import text

    return ModelFile(text.read(source, form), "onnx")


def _contents_to_write(model: ModelFile) -> Contents:
    contents = model.contents()
    expect(contents.blobs)
    return contents


def _write_pzkm(model: ModelFile, dst: StrPath, options: WriteOptions) -> None:
    from pzkm.converters.onnx.link import renewing

    with renewing(dst, compress=options.compress) as path:
        writer.write(model.current().contents(), path, compress=options.compress)


def _write_onnx(model: ModelFile, dst: StrPath, options: WriteOptions) -> None:
    onnx_write.write(model.skeleton(), dst, external_data=options.external_data)


def _write_json(model: ModelFile, dst: StrPath, options: WriteOptions) -> None:
    from pzkm.converters.json import exporter

    exporter.Dump.of(_contents_to_write(model), weights=True).write_file(dst)


def _write_weights(format: str, model: ModelFile, dst: StrPath, options: WriteOptions) -> None:
    from pzkm.converters.weights import files

    files.write(_contents_to_write(model), dst, format)


class Format(NamedTuple):
    """A source's format is told by its content (sniff.py), and a target's by one of the `extensions`."""

    read: Callable[[Source], ModelFile] | None = None
    write: Callable[[ModelFile, StrPath, WriteOptions], None] | None = None
    extensions: tuple[str, ...] = ()


FORMATS = {
    "pzkm": Format(lambda source: ModelFile(reader.read(source), "pzkm"), _write_pzkm, (".pzkm", ".pmodelmeta")),
    "onnx": Format(lambda source: ModelFile(onnx_read.read(source), "onnx"), _write_onnx, (".onnx",)),
    "json": Format(_read_json, _write_json, (".json",)),
    "textproto": Format(partial(_read_onnx_text, "textproto")),
    "onnxtxt": Format(partial(_read_onnx_text, "onnxtxt")),
    "safetensors": Format(None, partial(_write_weights, "safetensors"), (".safetensors",)),
    "npz": Format(None, partial(_write_weights, "npz"), (".npz",)),
}


def _extension(path: StrPath) -> str:
    name = os.path.basename(path)
    return name[name.rfind(".") :].lower() if "." in name else ""


def format_by_extension(path: StrPath) -> str | None:
    return next((name for name, format in FORMATS.items() if _extension(path) in format.extensions), None)


def check_target(dst: StrPath, *, compress: bool = False, external_data: bool = False) -> str:
    """Return the format of `dst`, if the options apply to it."""
    check_local(dst)
    format = format_by_extension(dst)
    if format is None:
        clue = f"the extension {quoted(_extension(dst))}" if _extension(dst) else "the name"
        *others, last = (format.extensions[0] for format in FORMATS.values() if format.write)
        raise file_error(dst, f"cannot tell the format from {clue}; end it in {', '.join(others)} or {last}")
    if named := split_path(dst):
        from pzkm.converters.bundles.writer import check_member

        check_member(*named)
    if compress and format != "pzkm" and not named:
        raise file_error(dst, "only a .pzkm file can be compressed")
    if external_data and format != "onnx":
        raise file_error(dst, "only an .onnx file can have external data")
    return format


def destination(dst: StrPath, *, compress: bool = False) -> AbstractContextManager[StrPath]:
    """Give the file to write for `dst`: itself, or one that becomes that member of a bundle after the block."""
    if named := split_path(dst):
        from pzkm.converters.bundles.writer import adding

        return adding(*named, compress=compress)
    if holds_bundle(dst):
        refuse(dst, "it is a bundle, whose other files would be lost", "name a member, as in a folder")
    return nullcontext(dst)


def read_source(source: Source) -> ModelFile:
    """Open the model in `source`, which the result owns and closes. A bundle stands for its only model."""
    source = model_in(source)
    try:
        with errors_in_file(source):
            if isinstance(source, MemberSource) and source.member.graph is not None:
                return _read_member(source)
            read = FORMATS[source_format(source)].read
            assert read is not None
            return read(source)
    except PzkmError:
        source.close()
        raise


def open_any(model: ModelLike) -> ModelFile:
    """Open a model of any format, told apart by content. No weight of a binary file is held in memory."""
    if is_model_proto(model):  # which may be too large to serialize
        from pzkm.converters.onnx import protos

        return ModelFile(protos.to_skeleton(model, Store()), "onnx")
    return read_source(open_file(model))
