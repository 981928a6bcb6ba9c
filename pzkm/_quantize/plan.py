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
from pzkm._quantize.channels import Channels
from pzkm._quantize.encodings import ENCODINGS, Encoding, Original, Storage
from pzkm._quantize.parameters import Parameters
from pzkm._quantize.weights import Use, Weight, find_weights

Weights = Literal["int8", "int4"]
Activations = Literal["none", "dynamic", "static"]

# The first opsets in which Cast and Mul take the type, and Mul broadcasts.
_FIRST_OPSET, _FIRST_BFLOAT16_OPSET = 7, 13


class Precision(NamedTuple):
    storage: Storage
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
        #: The weights that can be encoded.
        self.originals: dict[Weight, Original] = {}
        self._encodings: dict[tuple[Weight, Precision], Encoding] = {}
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
        if not np.isfinite(channels.peaks.max()):
            weight.reason = "holds NaN or infinity"
            return
        self.originals[weight] = Original(self.doc, weight, channels, self._spool)

    def storages(self, weight: Weight) -> list[Storage]:
        """Return the formats that can hold a weight, the smallest first, whatever was asked for."""
        original = self.originals.get(weight)
        return [name for name, kind in ENCODINGS.items() if original and kind.accepts(original)]

    def encoding(self, weight: Weight, precision: Precision) -> Encoding:
        """Return the weight in one of its `storages`. What was calibrated by the first call is used."""
        if (weight, precision) not in self._encodings:
            kind = ENCODINGS[precision.storage]
            self._encodings[weight, precision] = kind(self.originals[weight], precision.integer)
        return self._encodings[weight, precision]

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
        wanted = list(ENCODINGS)[list(ENCODINGS).index(self.weights_type) :]
        steps = [Precision(storage) for storage in self.storages(weight) if storage in wanted]
        if any(self.can_be_integer(weight, use) for use in weight.uses):
            steps.insert(0, steps[0]._replace(integer=True))
        return [*steps, UNTOUCHED]

    def smallest(self) -> dict[Weight, Precision]:
        return {weight: self.ladder(weight)[0] for weight in self.originals}

    def size(self, weight: Weight, precision: Precision) -> int:
        """Return the bytes of a weight and its scales."""
        return self.doc.nbytes(weight.tensor) if precision == UNTOUCHED else self.encoding(weight, precision).size

    def rounding_error(self, weight: Weight, precision: Precision) -> float:
        return 0.0 if precision == UNTOUCHED else self.encoding(weight, precision).rounding_error()

    def close(self) -> None:
        self._spool.close()
