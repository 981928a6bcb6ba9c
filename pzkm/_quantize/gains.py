"""Estimating, without data, how strong each input of a product is."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from pzkm._core.arrays import Array
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.document import Document
from pzkm._graph.index import Value
from pzkm._quantize.weights import Weight

# Beside the mean of 1, so that a block of unused inputs still gets a scale that fits it.
_LEAST_POWER = 0.01


def _gain(weight: Weight, length: int) -> TensorProto | None:
    """Return the factors by which a normalisation has multiplied each of a product's inputs, if there are any."""

    def vector(value: Value | None) -> TensorProto | None:
        tensor = value.constant if value else None
        if tensor is None or list(tensor.dims) != [length] or tensor.data_type != weight.tensor.data_type:
            return None
        return tensor

    product = weight.uses[0].node
    left = product.input(0)
    if len(weight.uses) > 1 or left is None or product.attribute("transA"):
        return None
    node = left.producer
    if node and node.is_op("Add"):  # of the normalisation's bias
        shifted = [value for value in node.reads if vector(value) is None]
        node = shifted[0].producer if len(shifted) == 1 else None
    if node and node.proto.op_type in ops_with(Trait.LAYER_NORM):
        return vector(node.input(1))
    if node and node.is_op("Mul"):
        return next(filter(None, map(vector, node.reads)), None)
    return None


def estimated_power(doc: Document, weight: Weight, length: int) -> Array | None:
    """Estimate the mean square of each input, relative to the others. An error in its weights grows with that."""
    if (tensor := _gain(weight, length)) is None:
        return None
    gain = doc.array(tensor)
    if not 0 < (peak := np.abs(gain.astype(np.float64)).max()) < np.inf:
        return None
    power = np.square(gain / peak)
    relative: Array = np.maximum(power / power.mean(), _LEAST_POWER).astype(np.float32)
    return relative
