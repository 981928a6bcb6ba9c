"""What every way of storing a weight can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from pzkm._core.arrays import Array
from pzkm._core.spool import Spool
from pzkm._graph.document import Document
from pzkm._quantize.channels import Channels
from pzkm._quantize.draft import Draft
from pzkm._quantize.fitting.balance import Balance, Exponents
from pzkm._quantize.fitting.moments import Covariance
from pzkm._quantize.storage import Stored
from pzkm._quantize.uses import Use
from pzkm._quantize.weights import Weight
from pzkm._running.error import error_of

Storage = Literal["int4", "int8", "float16", "untouched"]


@dataclass
class Original:
    """A weight, and all that is known of it before it is encoded."""

    doc: Document
    weight: Weight
    channels: Channels
    #: Where results that are costly to compute wait until they are written.
    spool: Spool
    #: Whether to keep it small while the model runs, even if its products then take longer for many rows.
    stays_small: bool = False
    #: Whether every zero point must be the middle of its range.
    is_symmetric: bool = False
    #: What it was multiplied by on real inputs.
    covariance: Covariance | None = None
    balance: Balance | None = None

    def balanced(self, exponents: Exponents) -> Channels:
        """Return the weight times the factors that even out its inputs, or as it is if it has none."""
        return Channels(self.doc, self.weight, self.balance.factors(exponents)) if self.balance else self.channels


class IntegerUses(NamedTuple):
    """The nodes that are to multiply a weight's codes by 8-bit activations."""

    uses: Sequence[Use] = ()
    #: The smallest scales at which their biases fit.
    least_scales: Array | float = 0.0
    #: Whether their activations are quantized in each run, and so can be evened out first.
    are_dynamic: bool = False


class Encoding(ABC):
    """One weight in one format. `integer` says whether the activations that meet it are quantized too."""

    name: ClassVar[Storage]
    #: Whether its operator quantizes activations by itself, with no calibration and no other node.
    quantizes_activations: ClassVar[bool] = False

    def __init__(self, original: Original, integer: bool) -> None:
        self.original, self.weight, self.integer = original, original.weight, integer

    @staticmethod
    @abstractmethod
    def accepts(original: Original) -> bool:
        """Whether the format can hold this weight, and makes it smaller."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The bytes of the weight and its parameters."""

    @abstractmethod
    def sample(self) -> tuple[Array, Array]:
        """Return a part of the weight as it is, and as it is after quantizing and dequantizing."""

    @abstractmethod
    def write(self, draft: Draft, integer: IntegerUses) -> Stored | None:
        """Replace the weight in a draft. Return its codes if the `integer` nodes are still to be given them."""

    def rounding_error(self) -> float:
        """Return the error of a part of the weight itself, which is that of its nodes on inputs without structure."""
        return error_of(*self.sample())
