"""Weights stored in float16, which a Cast restores."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from pzkm._core.arrays import Array
from pzkm._quantize.draft import Draft
from pzkm._quantize.encodings.base import Encoding, IntegerUses, Original
from pzkm._quantize.tiles import ComputedBlob


class Float16(Encoding):
    name = "float16"

    @staticmethod
    def accepts(original: Original) -> bool:
        return original.weight.element.bits > 16 and bool(original.channels.peaks.max() <= np.finfo(np.float16).max)

    @property
    def size(self) -> int:
        return 2 * self.weight.count

    def sample(self) -> tuple[Array, Array]:
        tile, _, _ = next(self.original.channels.matrix.tiles())
        return tile, tile.astype(np.float16).astype(tile.dtype)

    def write(self, draft: Draft, integer: IntegerUses) -> None:
        weight, matrix = self.weight, self.original.channels.matrix

        def compute() -> Iterator[bytes]:
            return matrix.map(lambda tile, *_: tile.astype(np.float16).tobytes())

        blob = ComputedBlob(matrix.blob, (self.name, matrix.dtype), self.size, compute)
        value, before = draft.values[weight.value], draft.first_reader(weight.value)
        half = draft.lazy_constant(before, f"{value.name}_float16", TensorProto.FLOAT16, weight.stored_dims, blob)
        draft.redefine(value, before, "Cast", [half], to=weight.tensor.data_type)
