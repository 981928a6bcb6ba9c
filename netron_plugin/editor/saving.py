"""Writing the edited model. The page never names a file: it picks a format, and whether to overwrite."""

from __future__ import annotations

import itertools
import os
import tempfile
import zipfile

from pzkm._core.atomic import writing
from pzkm._core.errors import PzkmError, is_url, name_of
from pzkm._graph.document import Document

FORMATS = ("pzkm", "onnx")


class Saver:
    def __init__(self, source: object) -> None:
        path = name_of(source) or "model"
        # A model from a URL or from memory has no folder, so it is saved in the working folder.
        self._folder, name = os.path.split(os.path.abspath(os.path.basename(path) if is_url(path) else path))
        self.stem = os.path.splitext(name)[0]
        self._last: dict[str, str] = {}
        self._downloads: tempfile.TemporaryDirectory[str] | None = None
        #: The file of the latest download.
        self.download: str | None = None

    def _path(self, format: str, number: int = 1) -> str:
        if format not in FORMATS:
            raise PzkmError(f"the format must be one of {', '.join(FORMATS)}")
        return os.path.join(self._folder, f"{self.stem}.edited{f'-{number}' * (number > 1)}.{format}")

    def replaceable(self, format: str) -> str | None:
        """Return the file that a request to overwrite means: the one last saved, or an earlier run's."""
        path = self._last.get(format) or self._path(format)
        return path if os.path.isfile(path) else None

    def save(self, doc: Document, format: str, overwrite: bool) -> str:
        """Write beside the source, and return the path."""
        paths = (self._path(format, number) for number in itertools.count(1))
        free = next(path for path in paths if not os.path.lexists(path) and not os.path.lexists(f"{path}.data"))
        path = (overwrite and self.replaceable(format)) or free
        doc.save(path)
        self._last[format] = path
        return path

    def prepare_download(self, doc: Document, format: str) -> str:
        """Write the file to send, and return its name. ONNX with a data file becomes one ZIP archive."""
        name = os.path.basename(self._path(format))
        self.download = None
        with writing(tempfile.gettempdir()):
            if self._downloads is not None:
                self._downloads.cleanup()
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
