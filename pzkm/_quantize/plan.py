"""What each weight can become, and the encodings that all plans for one model share."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Literal, NamedTuple

import numpy as np
from onnx import TensorProto

from pzkm._core import progress
from pzkm._core.spool import Spool
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._quantize.int4 import BLOCK, Blocks
from pzkm._quantize.int8 import Channels
from pzkm._quantize.parameters import Parameters
from pzkm._quantize.weights import Use, Weight, find_weights

Weights = Literal["int8", "int4"]
Activations = Literal["none", "dynamic", "static"]

# The first opsets in which Cast and Mul take the type, and Mul broadcasts.
_FIRST_OPSET, _FIRST_BFLOAT16_OPSET = 7, 13
_LARGEST_FLOAT16 = float(np.finfo(np.float16).max)
# While a weight's largest value is in this range, its blocks' scales neither overflow float16 nor go coarse in it.
_HALF_SCALE_PEAKS = (2.0**-6, 2.0**15)


class Precision(NamedTuple):
    storage: Literal["int4", "int8", "float16", "untouched"]
    #: Whether the activations that meet the weight are quantized too.
    integer: bool = False


UNTOUCHED = Precision("untouched")

#: A weight that is missing is left untouched.
Plan = Mapping[Weight, Precision]


class Candidates:
    """The weights of a model, each with the precisions open to it. Making this reads every weight once."""

    def __init__(
        self,
        doc: Document,
        index: Index,
        weights_type: Weights,
        activations: Activations,
        excluded: Container[Node | Value],
    ) -> None:
        self.doc, self.index, self.activations, self.excluded = doc, index, activations, excluded
        self.weights = find_weights(doc, index, excluded, keep_small=activations == "static")
        #: For static quantization, the parameters of each activation that has any.
        self.calibration: dict[Value, Parameters] = {}
        #: Those of them that are rounded in every plan, as an ordered set.
        self.pinned: dict[Value, None] = {}
        self.channels: dict[Weight, Channels] = {}
        self.blocks: dict[Weight, Blocks] = {}
        self.weights_type, self._spool = weights_type, Spool()
        wanted = [weight for weight in self.weights if weight.reason is None]
        with progress.task("Reading", sum(doc.nbytes(weight.tensor) for weight in wanted)) as advance:
            for weight in wanted:
                self._examine(weight)
                advance(doc.nbytes(weight.tensor))

    def _examine(self, weight: Weight) -> None:
        needed = _FIRST_BFLOAT16_OPSET if weight.tensor.data_type == TensorProto.BFLOAT16 else _FIRST_OPSET
        if weight.value.scope.opsets.get("", 0) < needed:
            weight.reason = f"needs opset {needed}; run optimize --opset {needed} first"
            return
        channels = Channels(self.doc, weight)
        if not np.isfinite(peak := float(channels.peaks.max())):
            weight.reason = "holds NaN or infinity"
            return
        self.channels[weight] = channels
        if self.weights_type == "int4" and fits_blocks(weight):
            # With int8 activations and its optimiser off, ONNX Runtime gives zeros for scales that a Cast computes.
            half_scales = self.activations == "none" and _HALF_SCALE_PEAKS[0] <= peak <= _HALF_SCALE_PEAKS[1]
            self.blocks[weight] = Blocks(self.doc, weight, half_scales, self._spool)

    def can_be_integer(self, weight: Weight, use: Use) -> bool:
        """Whether a node can take quantized activations, once static ones are calibrated."""
        if self.activations == "none" or weight.tensor.data_type != TensorProto.FLOAT or use.is_cast:
            return False
        is_per_tensor = weight.given is not None and weight.given.axis is None
        if use.axis != weight.axis and not is_per_tensor:
            return False
        # ONNX Runtime fails to load a subgraph that dequantizes a weight of the graph around it.
        if self.activations == "static" and use.node.scope is not weight.value.scope:
            return False
        return use.is_product or (self.activations == "static" and use.node.is_op("Conv"))

    def ladder(self, weight: Weight) -> list[Precision]:
        """Return the precisions open to a weight, from the one that was asked for up to untouched."""
        if weight.reason:
            return [UNTOUCHED]
        steps = [Precision("int4")] * (weight in self.blocks) + [Precision("int8")]
        if any(self.can_be_integer(weight, use) for use in weight.uses):
            steps.insert(0, steps[0]._replace(integer=True))
        if weight.element.bits > 16 and self.channels[weight].peaks.max() <= _LARGEST_FLOAT16:
            steps.append(Precision("float16"))
        return [*steps, UNTOUCHED]

    def smallest(self) -> dict[Weight, Precision]:
        return {weight: self.ladder(weight)[0] for weight in self.channels}

    def size(self, weight: Weight, precision: Precision) -> int:
        """Return the bytes of a weight and its scales."""
        match precision.storage:
            case "int4":
                return self.blocks[weight].field("codes").size + self.blocks[weight].field("scale").size
            case "int8":
                return weight.count + weight.element.nbytes(weight.tensor.dims[weight.axis])
            case "float16":
                return 2 * weight.count
        return self.doc.nbytes(weight.tensor)

    def close(self) -> None:
        self._spool.close()


def fits_blocks(weight: Weight) -> bool:
    """Whether MatMulNBits can stand in for every node that reads the weight, and makes it smaller than int8."""
    if weight.given or weight.tensor.data_type not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        return False
    if not all(use.is_product and use.axis == weight.axis for use in weight.uses):
        return False
    return weight.tensor.dims[1 - weight.axis] > BLOCK // 2
