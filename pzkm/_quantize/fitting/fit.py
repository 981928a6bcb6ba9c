"""Learning what each weight is multiplied by, and choosing the sets of inputs to learn it from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Fit:
    """What came of fitting a model's weights to inputs."""

    #: The sets to measure on, if there were enough to keep some out of the fit.
    held_out: InputSets | None = None
    summary: str | None = None
    is_fitted: bool = False

    def notes(self, measured_on: InputSets | None) -> list[str]:
        found = [self.summary] if self.summary else []
        if not self.is_fitted or measured_on is None:
            return found
        if self.held_out is None:
            advice = f"give at least {_HELD_OUT_EVERY} sets to have some held out"
            return [
                *found,
                f"The error was measured on the inputs that were fitted, and is larger on others; {advice}.",
            ]
        if measured_on is self.held_out:
            return [*found, f"The error was measured on the {len(self.held_out):,} held out of the fit."]
        return [*found, f"The error was measured on all sets: those fitted, and the {len(self.held_out):,} held out."]


def fit_weights(candidates: Candidates, sets: InputSets | None, bounds_error: bool) -> Fit:
    """Have the weights rounded to keep each layer's output on the user's inputs. Call it before any is encoded.

    A bound on the error would mean little on fitted inputs alone, so with `bounds_error` a set is always held out.
    """
    layers = [
        original
        for weight, original in candidates.originals.items()
        if not weight.given and any(use.node.proto.op_type in LINEAR_OPS for use in weight.uses)
    ]
    if not sets or not layers:
        return Fit()
    if bounds_error and len(sets) == 1:
        return Fit(summary="The weights were not fitted: the only set of inputs tests the bound. Give more for both.")
    fitted, held_out = _split(sets, fewest_held_out=int(bounds_error))
    try:
        _learn(candidates.doc, layers, fitted, candidates.spool)
    except PzkmError as error:
        return Fit(summary=f"The weights were not fitted to the inputs: {' '.join(str(error).splitlines())}")
    count = sum(original.covariance is not None for original in layers)
    which = "The weights" if count == len(layers) else f"Of the layers' {len(layers):,} weights, {count:,}"
    summary = f"{which} were fitted to {len(fitted):,} of the {len(sets):,} sets of inputs."
    return Fit(held_out if count else None, summary, is_fitted=bool(count))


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
