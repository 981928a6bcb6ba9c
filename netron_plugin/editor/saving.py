"""Writing the edited model. The page never names a file: it picks a format, and whether to overwrite."""

from __future__ import annotations

import itertools
import os
import tempfile
import zipfile
from collections.abc import Callable

from pzkm._core.atomic import replacing, writing
from pzkm._core.errors import PzkmError, is_url, name_of
from pzkm._core.source import Stamp
from pzkm._graph.document import Document
from pzkm.converters.bundles.paths import split_path

FORMATS = ("pzkm", "onnx")


def _free(path: Callable[[str], str]) -> str:
    """Return the first of `path("")`, `path("-2")`, ... that neither a file nor a data file has."""
    paths = (path(f"-{number}" if number > 1 else "") for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path) and not os.path.lexists(f"{path}.data"))


class Saver:
    def __init__(self, source: object) -> None:
        path = name_of(source) or "model"
        if named := split_path(path):  # beside the bundle, which has to stay as it is while it is edited
            path = os.path.join(os.path.dirname(named[0]), os.path.basename(path))
        # A model from a URL or from memory has no folder, so it is saved in the working folder.
        self._folder, name = os.path.split(os.path.abspath(os.path.basename(path) if is_url(path) else path))
        self.stem = os.path.splitext(name)[0]
        self._last: dict[str, str] = {}
        # For each format, what was saved last and the state in which that left its file.
        self._written: dict[str, tuple[object, Stamp | None]] = {}
        self._downloads: tempfile.TemporaryDirectory[str] | None = None
        #: The file of the latest download.
        self.download: str | None = None

    def _path(self, format: str, suffix: str = "") -> str:
        if format not in FORMATS:
            raise PzkmError(f"the format must be one of {', '.join(FORMATS)}")
        return os.path.join(self._folder, f"{self.stem}.edited{suffix}.{format}")

    def replaceable(self, format: str) -> str | None:
        """Return the file that a request to overwrite means: the one last saved, or an earlier run's."""
        path = self._last.get(format) or self._path(format)
        return path if os.path.isfile(path) else None

    def save(self, doc: Document, version: object, format: str, overwrite: bool) -> str:
        """Write beside the source, and return the path. A `version` that the last file still holds gets no second."""
        if format in self._last and self._written[format] == (version, Stamp.at(self._last[format])):
            return self._last[format]
        path = (overwrite and self.replaceable(format)) or _free(lambda suffix: self._path(format, suffix))
        doc.save(path)
        self._last[format], self._written[format] = path, (version, Stamp.at(path))
        return path

    def save_edit_list(self, text: str) -> str:
        """Write an edit list beside the source, or if that fails among the temporary files. Returns the path."""

        def write(folder: str) -> str:
            path = _free(lambda suffix: os.path.join(folder, f"{self.stem}.edits{suffix}.json"))
            with replacing(path) as file:
                file.write(text.encode("utf-8", "backslashreplace"))
            return path

        try:
            return write(self._folder)
        except PzkmError:
            return write(tempfile.gettempdir())

    def remove_download(self) -> None:
        self.download = None
        if self._downloads is not None:
            self._downloads.cleanup()

    def prepare_download(self, doc: Document, format: str) -> str:
        """Write the file to send, and return its name. ONNX with a data file becomes one ZIP archive."""
        name = os.path.basename(self._path(format))
        self.remove_download()
        with writing(tempfile.gettempdir()):
            self._downloads = tempfile.TemporaryDirectory(prefix="pzkm-", ignore_cleanup_errors=True)
            path = os.path.join(self._downloads.name, name)
            doc.save(path)
            if os.path.exists(f"{path}.data"):
                with zipfile.ZipFile(f"{path}.zip", "w") as archive:
                    for member in (path, f"{path}.data"):
                        archive.write(member, os.path.basename(member))
                        os.unlink(member)
                path += ".zip"
        self.download = path
        return os.path.basename(path)
