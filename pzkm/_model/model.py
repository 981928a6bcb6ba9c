"""An open model file."""

from __future__ import annotations

from datetime import datetime

from pzkm._core.errors import quoted
from pzkm._core.source import ModelLike, OpenModel, Source
from pzkm._format import describe
from pzkm._model.graph import Graph, entries
from pzkm._model.storage import open_storage


class Model(Graph, OpenModel):
    """The main graph, and what the file says of itself. `pzkm.open` makes one."""

    __module__ = "pzkm"

    @property
    def path(self) -> str:
        """Empty for a model that was opened from memory."""
        return self._path

    def _duplicate_source(self) -> Source:
        return self._storage.duplicate_source()

    @property
    def author(self) -> str:
        return self._storage.model.author or ""

    @property
    def version(self) -> str:
        return self._storage.model.version or ""

    @property
    def created(self) -> datetime | None:
        """In UTC. A 2021 file gives its writer's local time, and an ONNX file None."""
        return describe.moment(self._storage.model.create_time, self._storage.is_2021)

    @property
    def doc_string(self) -> str:
        return self._storage.model.doc_string or ""

    @property
    def metadata(self) -> dict[str, str]:
        return entries(self._storage.model.metadata_props)

    @property
    def opsets(self) -> dict[str, int]:
        """The version of each operator domain; ONNX's own is ""."""
        return {opset.domain or "": opset.version or 0 for opset in self._storage.model.opset_import}

    def close(self) -> None:
        """Release the file. Arrays already taken stay valid; reading anything else raises `PzkmError`."""
        self._storage.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._storage.closed:
            return f"<pzkm.Model from {quoted(self.path)}, closed>"
        counts = f"{len(self.layers):,} layers, {len(self.tensors):,} tensors"
        return f"<pzkm.Model {quoted(self.name)} from {quoted(self.path)}: {counts}>"


def open(path: ModelLike, verify: bool = False) -> Model:
    """Map a model file, and decode only what is then asked for. ONNX, JSON and 2021 graphs are read in full.

    Bounds are checked as parts are read, but checksums would mean reading everything: pass `verify=True`
    to check the graph's and every weight's at once.
    """
    return Model(open_storage(path, verify), None, None)
