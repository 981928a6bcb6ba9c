"""The shown model as a virtual PzkM file, made quickly from the one before it.

An edit changes few nodes. The others keep their records, and a FlatBuffer is built from its end, so the
packer can keep their bytes too and put what is new in front.
"""

from __future__ import annotations

from collections.abc import Sequence

from pzkm._format.writer import VirtualFile
from pzkm._graph.document import Document
from pzkm.converters.onnx.importer import Importer, Scope
from pzkm.converters.onnx.messages import to_bytes
from pzkm.converters.onnx.skeleton import Skeleton
from pzkm.schema import records
from pzkm.schema.packer import Packer

# By a node's position and bytes: its record, and the names and ids of its tensors.
Layers = dict[tuple[int, bytes], tuple[records.Layer, list[bytes], list[int]]]


def _needs_no_segment(attribute: records.AttrMeta) -> bool:
    """Segments are numbered anew in each image."""
    others = attribute.g, attribute.graphs, attribute.tensors, attribute.sparse_tensor, attribute.sparse_tensors
    weights = attribute.t.weights if attribute.t else None
    return not any(others) and (weights is None or weights.segment is None)


class _Importer(Importer):
    def __init__(self, skeleton: Skeleton, layers: Layers) -> None:
        super().__init__(skeleton, read_weights=False)
        self._earlier = layers

    def layer(self, id: int, node: bytes, scope: Scope) -> records.Layer:
        known = self._earlier.get((id, node))
        if known and [scope[name].tensor_id for name in known[1]] == known[2]:
            return known[0]
        layer = super().layer(id, node, scope)
        if layer.attrs is None or all(map(_needs_no_segment, layer.attrs.buffer)):
            ids = [connect.tensor_id for connect in (*layer.input_id, *layer.output_id)]
            self._earlier[id, node] = layer, [to_bytes(scope.tensors[at].name or "") for at in ids], ids
        return layer


class _Packer(Packer):
    def __init__(self) -> None:
        super().__init__()
        self._placed: dict[object, int] = {}

    def Layer(self, r: records.Layer) -> int:
        return self._placed.get(r) or self._placed.setdefault(r, super().Layer(r))

    def Tensor(self, r: records.Tensor) -> int:
        if r.tesor_type == records.TensorType.CONST or r.shape:
            return super().Tensor(r)
        key = r.id, r.name, r.data_type
        return self._placed.get(key) or self._placed.setdefault(key, super().Tensor(r))

    def structs(self, values: Sequence[tuple[int, ...]], layout: str) -> int:
        """The segment table stays at the very end, where the writer fills it in."""
        return self._placed.get(layout) or self._placed.setdefault(layout, super().structs(values, layout))


class Imager:
    def __init__(self) -> None:
        self._layers: Layers = {}
        self._packer = _Packer()
        self._segments = self._room = 0

    def image(self, doc: Document) -> VirtualFile:
        """Return the model as a virtual PzkM file. No weight is read."""
        if self._packer.size > self._room:  # too much of it is left over from earlier images
            self._layers, self._packer = {}, _Packer()
        contents = _Importer(doc.skeleton(), self._layers).run()
        doc.header.apply(contents.model)
        if len(contents.blobs) != self._segments:
            self._packer, self._segments = _Packer(), len(contents.blobs)
        is_first = not self._packer.size
        image = VirtualFile(contents, self._packer)
        if is_first:
            self._room = 4 * self._packer.size
        return image
