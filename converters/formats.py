"""Reading and writing a model in any format, as records or as an ONNX skeleton.

Each format's module is imported when it is met, because most runs need only two.
"""

from __future__ import annotations

from pzkm._core.errors import PzkmError, StrPath, errors_in_file, file_error, printable, warn
from pzkm._core.source import FileSource
from pzkm._format import reader, writer
from pzkm._format.contents import Contents
from pzkm.converters.onnx import exporter as onnx_export
from pzkm.converters.onnx import importer as onnx_import
from pzkm.converters.onnx import reader as onnx_read
from pzkm.converters.onnx import writer as onnx_write
from pzkm.converters.onnx.external import holds_weights, source_data_error
from pzkm.converters.onnx.skeleton import Skeleton
from pzkm.converters.sniff import output_format, source_format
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


class ModelFile:
    """A model in the form that its source gave, which turns into the other form on request."""

    def __init__(self, model: Contents | Skeleton, format: str, header: Header | None = None) -> None:
        self._model = model
        self.format = format
        self.path = model.path
        self.compressed = isinstance(model, Contents) and model.compressed
        self.header = header or Header(model.model if isinstance(model, Contents) else None)
        self._files = model.files if isinstance(model, Contents) else model.store.files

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

    def check_not_own_data(self, dst: StrPath) -> None:
        if holds_weights(self._files, dst):
            raise source_data_error(dst)

    def save(self, dst: StrPath, *, compress: bool = False, external_data: bool = False) -> None:
        format = check_target(dst, compress=compress, external_data=external_data)
        self.check_not_own_data(dst)
        if format == "onnx":
            onnx_write.write(self.skeleton(), dst, external_data=external_data)
        elif format == "pzkm":
            writer.write(self.current().contents(), dst, compress=compress)
        elif format == "json":
            from pzkm.converters.json import exporter as json_export

            json_export.write_file(self.contents(), dst, weights=True)
        else:
            from pzkm.converters.weights import files as weight_files

            weight_files.write(self.contents(), dst, format)

    def __enter__(self) -> ModelFile:
        return self

    def __exit__(self, *error: object) -> None:
        for file in self._files:
            file.close()


def check_target(dst: StrPath, *, compress: bool = False, external_data: bool = False) -> str:
    """Return the format of `dst`, if the options apply to it."""
    format = output_format(dst)
    if compress and format != "pzkm":
        raise file_error(dst, "only a .pzkm file can be compressed")
    if external_data and format != "onnx":
        raise file_error(dst, "only an .onnx file can have external data")
    return format


def open_any(path: StrPath) -> ModelFile:
    """Open a PzkM, ONNX or JSON file, told apart by content. No weight is held in memory."""
    source = FileSource(path)
    try:
        with errors_in_file(path):
            format = source_format(source)
            if format == "json":
                from pzkm.converters.json.importer import read

                return ModelFile(read(source), format)
            return ModelFile(reader.read(source) if format == "pzkm" else onnx_read.read(source), format)
    except PzkmError:
        source.close()
        raise
