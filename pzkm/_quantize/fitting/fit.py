"""Learning what each weight is multiplied by, and choosing the sets of inputs to learn it from."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from pzkm._core.errors import PzkmError
from pzkm._core.spool import Spool
from pzkm._core.traits import LINEAR_OPS
from pzkm._graph.document import Document
from pzkm._quantize.encodings import Original
from pzkm._quantize.fitting.balance import Balance
from pzkm._quantize.fitting.layout import Tap, tap_of
from pzkm._quantize.fitting.moments import Covariance, measure_moments
from pzkm._quantize.plan import Candidates
from pzkm._running.inputs import InputSets

# One set in this many is kept out of the fit, up to `_MOST_HELD_OUT`.
_HELD_OUT_EVERY = 4
_MOST_HELD_OUT = 8


class Fit:
    """Has the weights rounded to keep each layer's output on the user's inputs.

    A bound on the error would mean little on fitted inputs alone, so with `bounds_error` a set is always held out.
    """

    def __init__(self, candidates: Candidates, sets: InputSets | None, bounds_error: bool) -> None:
        self._candidates, self._count = candidates, len(sets or ())
        self._layers = [
            original
            for weight, original in candidates.originals.items()
            if not weight.given and any(use.node.proto.op_type in LINEAR_OPS for use in weight.uses)
        ]
        self._fitted: InputSets | None = None
        #: The sets to measure on, if there are enough to keep some out of the fit.
        self.held_out: InputSets | None = None
        self._summary: str | None = None
        if not sets or not self._layers:
            return
        if bounds_error and len(sets) == 1:
            self._summary = "The weights were not fitted: the only set of inputs tests the bound. Give more for both."
        else:
            self._fitted, self.held_out = _split(sets, fewest_held_out=int(bounds_error))

    def run(self) -> None:
        """Call it before any weight is encoded."""
        if self._fitted is None:
            return
        try:
            _learn(self._candidates.doc, self._layers, self._fitted, self._candidates.spool)
        except PzkmError as error:
            self._summary = f"The weights were not fitted to the inputs: {' '.join(str(error).splitlines())}"
            return
        count, layers = sum(original.covariance is not None for original in self._layers), len(self._layers)
        which = "The weights" if count == layers else f"Of the layers' {layers:,} weights, {count:,}"
        self._summary = f"{which} were fitted to {len(self._fitted):,} of the {self._count:,} sets of inputs."

    def notes(self, measured_on: InputSets | None) -> list[str]:
        found = [self._summary] if self._summary else []
        if measured_on is None:
            return found
        if measured_on is self.held_out:
            return [*found, f"The error was measured on the {len(measured_on):,} held out of the fit."]
        if all(original.covariance is None for original in self._layers):
            return found
        if self.held_out is None:
            advice = f"give at least {_HELD_OUT_EVERY} sets to have some held out"
            return [
                *found,
                f"The error was measured on the inputs that were fitted, and is larger on others; {advice}.",
            ]
        return [*found, f"The error was measured on all sets: those fitted, and the {len(self.held_out):,} held out."]


def _split(sets: InputSets, fewest_held_out: int) -> tuple[InputSets, InputSets | None]:
    """Return the sets to fit the weights to, and those to measure on, which are spread over all if there are enough."""
    count = min(max(len(sets) // _HELD_OUT_EVERY, fewest_held_out), _MOST_HELD_OUT)
    held_out = [(number + 1) * len(sets) // count - 1 for number in range(count)]
    fitted = InputSets([read for number, read in enumerate(sets.readers) if number not in held_out])
    return fitted, InputSets([sets.readers[number] for number in held_out]) if held_out else None


def _taps(original: Original) -> list[Tap]:
    """Return what a weight's layers read, if they all see it alike. A lookup in it has no say."""
    weight = original.weight
    taps = [tap_of(weight, use) for use in weight.uses if not use.node.is_op("Gather")]
    found = list(dict.fromkeys(filter(None, taps)))
    kinds = {use.node.is_op("ConvTranspose") for use in weight.uses}
    is_alike = all(taps) and len(kinds) == len({tap.layout for tap in found}) == 1
    return found if is_alike and found[0].layout.inputs > 1 else []  # a lone input has none to make up for it


def _learn(doc: Document, originals: Sequence[Original], sets: InputSets, spool: Spool) -> None:
    """Give each weight whose layers can be watched its covariance, and each plain matrix its balance."""
    taps = [_taps(original) for original in originals]
    moments = measure_moments(doc, dict.fromkeys(tap for found in taps for tap in found), sets, spool)
    matrices: dict[Tap, list[Original]] = {}
    for original, found in zip(originals, taps, strict=True):
        if seen := [moments[tap] for tap in found if tap in moments]:
            original.covariance, weight = Covariance(seen), original.weight
            if len(weight.uses) == 1 and weight.uses[0].is_product and weight.tensor.data_type == TensorProto.FLOAT:
                matrices.setdefault(found[0], []).append(original)
    for tap, sharing in matrices.items():
        power = Covariance([moments[tap]]).power.reshape(-1)[: tap.layout.inputs]
        balance = Balance(power, [original.channels for original in sharing])
        for original in sharing:
            original.balance = balance
