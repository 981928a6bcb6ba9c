"""Estimating, without data, how strong each input of a product is."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from pzkm._core.arrays import Array
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.document import Document
from pzkm._graph.index import Value
from pzkm._quantize.uses import producer_before
from pzkm._quantize.weights import Weight

# Beside the mean of 1, so that a block of unused inputs still gets a scale that fits it.
_LEAST_POWER = 0.01
# Exporters put these between a normalisation and a product, to flatten a batch or to keep only its last token.
_KEEPING_ROWS = ops_with(Trait.RESHAPING) | {"Slice"}
# Smaller factors are not worth their nodes, and larger ones cost the other inputs' weights too many bits.
_OUTLIER_FACTORS = (1.5, 8)


def _gain(weight: Weight, length: int) -> TensorProto | None:
    """Return the factors by which a normalisation has multiplied each of a product's inputs, if there are any."""

    def vector(value: Value | None) -> TensorProto | None:
        tensor = value.constant if value else None
        if tensor is None or list(tensor.dims) != [length] or tensor.data_type != weight.tensor.data_type:
            return None
        return tensor

    products = [use.node for use in weight.uses if not use.node.is_op("Gather")]
    left = products[0].input(0) if len(products) == 1 else None
    if left is None or products[0].attribute("transA"):
        return None
    node = producer_before(left, _KEEPING_ROWS)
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


def outlier_factors(doc: Document, weight: Weight) -> Array | None:
    """Return factors that tame the inputs of a matrix which a normalisation amplifies far more than the rest."""
    if (power := estimated_power(doc, weight, weight.tensor.dims[1 - weight.axis])) is None:
        return None
    factors: Array = np.clip((power / np.median(power)) ** 0.25, 1, _OUTLIER_FACTORS[1])
    return factors if factors.max() >= _OUTLIER_FACTORS[0] else None
