"""Whether a tensor can take the place of the weight that has its name.

A fine-tuned tensor resembles the one that it was trained from. So the weight's present values show whether the
exporter transposed it, and whether it folded a scale into it.
"""

from __future__ import annotations

import math

import numpy as np

from pzkm._core.arrays import Array
from pzkm._edits.checkpoints.tensors import blob_as, layouts, squeezed
from pzkm.converters.weights.checkpoint import StoredTensor

#: Of a larger weight, only the first rows are compared.
_MOST_ELEMENTS = 2**19
_LEAST_CORRELATION = 0.45
_WIDEST_SCALE = 3.0
_SHORTEST_CHANNEL = 8


class Resemblance:
    """Compares a matrix or kernel with a weight, in one orientation. Vectors change too freely to tell anything."""

    def __init__(self, tensor: StoredTensor, weight: StoredTensor, transposed: bool) -> None:
        self._old = self._new = np.empty(0)
        #: None where there is no evidence, as for a weight that is all zeros.
        self.correlation: float | None = None
        shape = squeezed(weight)
        if len(shape) < 2 or not weight.element.is_float or min(weight.element.bits, tensor.element.bits) < 8:
            return
        shape = (max(1, min(shape[0], _MOST_ELEMENTS // math.prod(shape[1:]))), *shape[1:])
        self._old, self._new = _first_rows(weight, False, shape), _first_rows(tensor, transposed, shape)
        old, new = (array.reshape(-1) - array.mean() for array in (self._old, self._new))
        if old.any() and new.any():
            self.correlation = float(old @ new / (np.linalg.norm(old) * np.linalg.norm(new)))

    @property
    def _chance(self) -> float:
        """The standard deviation of the correlation of unrelated values."""
        return 1 / math.sqrt(self._old.size)

    def beats(self, other: Resemblance | None) -> bool:
        """Whether this orientation is clearly right: by itself, or beside the other one that the shapes allow."""
        if self.correlation is None:
            return False
        rival = (other and other.correlation) or 0
        is_near_copy = self.correlation > 0.99 and 1 - self.correlation < (1 - rival) / 4
        return is_near_copy or self.correlation - rival > 4 * self._chance

    def is_scaled_copy(self) -> bool:
        """Whether the weight is exactly the tensor times a factor, or one for each channel."""
        if self.correlation is None or min(self._old.shape[0], self._old[0].size) < _SHORTEST_CHANNEL:
            return False
        return any(_channels(self._old, self._new, axis)[0] < 0.01 for axis in (0, 1))

    def objection(self) -> str | None:
        """Return why the weight cannot be an earlier state of the tensor, if the evidence says so."""
        if self.correlation is None:
            return None
        if any(_is_scaled_by_channel(self._old, self._new, axis) for axis in (0, 1)):
            return "is the weight with another scale in each channel, so the exporter folded a normalization into that"
        if self.correlation + 3 * self._chance < _LEAST_CORRELATION:
            return f"does not resemble the weight of its name (correlation {self.correlation:.2f})"
        scale = float(np.linalg.norm(self._old) / np.linalg.norm(self._new))
        if self.beats(None) and not 1 / _WIDEST_SCALE < scale < _WIDEST_SCALE:
            return f"is the weight divided by {scale:.3g}, so the exporter folded a factor into that"
        return None


def _first_rows(tensor: StoredTensor, transposed: bool, shape: tuple[int, ...]) -> Array:
    data = blob_as(tensor, tensor.element, transposed).read_range(0, tensor.element.nbytes(math.prod(shape)))
    values = np.frombuffer(data, tensor.element.dtype()).astype(np.float64).reshape(shape)
    return np.where(np.abs(values) < 1e30, values, 0)  # a mask's infinities, and NaN


def _channels(old: Array, new: Array, axis: int) -> tuple[float, float]:
    """Return how far a typical channel is turned, as a sine, and how unevenly the channels are stretched."""
    old, new = (np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1) for array in (old, new))
    old_norms, new_norms = np.linalg.norm(old, axis=1), np.linalg.norm(new, axis=1)
    # The direction of a channel that training has let die is noise.
    live = (old_norms > old_norms.max() / 1e3) & (new_norms > new_norms.max() / 1e2)
    if old.shape[1] < _SHORTEST_CHANNEL or live.sum() < 2:
        return 1, 0
    cosines = (old * new).sum(axis=1)[live] / (old_norms * new_norms)[live]
    stretches = np.log(old_norms[live] / new_norms[live])
    return math.sqrt(max(0, 1 - np.median(cosines**2))), float(np.median(np.abs(stretches - np.median(stretches))))


def _is_scaled_by_channel(old: Array, new: Array, axis: int) -> bool:
    """Training turns a channel more than it stretches it. Folding stretches each by its own factor, and turns none."""
    turn, spread = _channels(old, new, axis)
    return turn < 0.7 and spread > 0.02 + turn**2 + 2 * turn / math.sqrt(old.size / old.shape[axis])


def orientations(tensor: StoredTensor, weight: StoredTensor) -> dict[bool, Resemblance]:
    """Return the comparisons that the shapes allow, by whether the tensor is transposed."""
    shapes = {False: squeezed(tensor), True: squeezed(tensor)[::-1]}
    return {
        transposed: Resemblance(tensor, weight, transposed)
        for transposed in layouts(tensor, weight)
        if shapes[transposed] == squeezed(weight)
    }
