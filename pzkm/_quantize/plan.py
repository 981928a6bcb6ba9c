"""What each weight can become, and the encodings that all plans for one model share."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

import numpy as np
from onnx import TensorProto

from pzkm._core import progress
from pzkm._core.errors import PzkmError, option, quoted
from pzkm._core.spool import Spool
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._quantize.bases import is_fixed_basis
from pzkm._quantize.calibrate import Calibration, StaticOptions
from pzkm._quantize.channels import Channels
from pzkm._quantize.encodings import ENCODINGS, Encoding, Original, Storage
from pzkm._quantize.uses import Use
from pzkm._quantize.weights import Weight, find_weights, matching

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
        excluded: Collection[Node | Value],
        precisions: Mapping[str, Storage] | None = None,
    ) -> None:
        self.doc, self.index, self.activations, self.excluded = doc, index, activations, excluded
        self.weights = find_weights(doc, index, excluded, keep_small=activations == "static")
        self.calibration: Calibration | None = None
        named = {glob: matching(index, [glob], "precision") for glob in precisions or {}}
        self._named = {item for items in named.values() for item in items}
        #: The weights whose precision the user has set.
        self.chosen: dict[Weight, Precision] = {}
        #: The weights that can be encoded.
        self.originals: dict[Weight, Original] = {}
        self._encodings: dict[tuple[Weight, Precision], Encoding] = {}
        self.weights_type, self.spool = weights_type, Spool()
        wanted = [weight for weight in self.weights if weight.reason is None]
        with progress.task("Reading", sum(doc.nbytes(weight.tensor) for weight in wanted)) as advance:
            for weight in wanted:
                self._examine(weight)
                advance(doc.nbytes(weight.tensor))
        for glob, storage in (precisions or {}).items():
            self._choose(glob, named[glob], storage)
        # A language model reads every weight for each token, so its speed too follows their size in memory.
        if any(weight.is_output_layer for weight in self.weights):
            for weight, original in self.originals.items():
                original.stays_small = weight not in self.chosen

    def _examine(self, weight: Weight) -> None:
        needed = _FIRST_BFLOAT16_OPSET if weight.tensor.data_type == TensorProto.BFLOAT16 else _FIRST_OPSET
        if weight.value.scope.opsets.get("", 0) < needed:
            weight.reason = f"needs opset {needed}; run optimize with {option('opset', needed)} first"
            return
        channels = Channels(self.doc, weight)
        if not np.isfinite(channels.peaks.max()):
            weight.reason = "holds NaN or infinity"
            return
        is_wanted = weight.given or weight.is_among(self._named)
        if not is_wanted and is_fixed_basis(self.doc, weight.tensor, [use.node for use in weight.uses]):
            weight.reason = "is a fixed basis, such as a Fourier transform or a filter bank"
            return
        self.originals[weight] = Original(self.doc, weight, channels, self.spool)

    def _choose(self, glob: str, named: Collection[Node | Value], storage: Storage) -> None:
        """Give the named weights a format, or the next larger that holds them. Raise if that does nothing as asked."""
        weights = [weight for weight in self.weights if weight.is_among(named)]
        able = {weight: self._steps(weight, storage)[0] for weight in weights if weight in self.originals}
        if not weights:
            cause = "matches no node with a weight"
        elif not able:
            cause = f"matches only weights that are left, such as {quoted(weights[0].value.name)} ({weights[0].reason})"
        elif storage == "int4" and Precision(storage) not in able.values():
            cause = "matches no weight that int4 can hold"
        else:
            self.chosen |= able
            return
        raise PzkmError(f"{option('precision')} {quoted(glob)} {cause}")

    def prepare_static(self, options: StaticOptions) -> Calibration:
        """Set up static activations, which are still to be calibrated."""
        if options.symmetric:
            for weight, original in self.originals.items():
                original.is_symmetric = True
                if weight.given:
                    weight.given.require_symmetric(weight.value)
        in_floats = {*self.excluded, *self._named}
        self.calibration = Calibration(self.doc, self.index, in_floats, self.integer_uses(self.smallest()), options)
        return self.calibration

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
        if not use.is_direct or (use.axis != weight.axis and not is_per_tensor):
            return False
        # ONNX Runtime fails to load a subgraph that dequantizes a weight of the graph around it.
        if self.activations == "static" and use.node.scope is not weight.value.scope:
            return False
        return use.is_product or (self.activations == "static" and use.node.is_op("Conv"))

    def integer_uses(self, plan: Plan) -> dict[Node, tuple[Weight, Use]]:
        """Return the nodes that the plan makes products of 8-bit integers. A product of two weights is none."""
        weights = {use.node for weight in self.weights for use in weight.uses if use.slot == 0}
        return {
            use.node: (weight, use)
            for weight, precision in plan.items()
            for use in weight.uses
            if precision.integer
            and not ENCODINGS[precision.storage].quantizes_activations
            and self.can_be_integer(weight, use)
            and use.node not in weights
        }

    def _steps(self, weight: Weight, lowest: Storage) -> list[Precision]:
        wanted = list(ENCODINGS)[list(ENCODINGS).index(lowest) :]
        return [*(Precision(storage) for storage in self.storages(weight) if storage in wanted), UNTOUCHED]

    def ladder(self, weight: Weight) -> list[Precision]:
        """Return the precisions open to a weight, from the one that was asked for up to untouched."""
        if weight.reason or weight in self.chosen:
            return [self.chosen.get(weight, UNTOUCHED)]
        # An embedding loses much in 4 bits, so it gets them only by name.
        steps = self._steps(weight, "int8" if any(use.is_lookup for use in weight.uses) else self.weights_type)
        # A few inputs of an output layer dwarf the rest, so even one scale for each row is too coarse.
        is_coarse = weight.is_output_layer and steps[0].storage == "int8"
        if not is_coarse and any(self.can_be_integer(weight, use) for use in weight.uses):
            steps.insert(0, steps[0]._replace(integer=True))
        return steps

    def smallest(self) -> dict[Weight, Precision]:
        return {weight: self.ladder(weight)[0] for weight in self.originals}

    def size(self, weight: Weight, precision: Precision) -> int:
        """Return the bytes of a weight and its scales."""
        return self.doc.nbytes(weight.tensor) if precision == UNTOUCHED else self.encoding(weight, precision).size

    def rounding_error(self, weight: Weight, precision: Precision) -> float:
        return 0.0 if precision == UNTOUCHED else self.encoding(weight, precision).rounding_error()

    def close(self) -> None:
        self.spool.close()
