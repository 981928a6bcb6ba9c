"""Finding the weights that can be quantized, the nodes that read them, and why others are left."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from onnx import TensorProto

from pzkm._core import elements
from pzkm._core.errors import PzkmError, option, quoted, suggest
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._quantize.parameters import Parameters, given_parameters

#: Below this many elements, the nodes that restore a weight take much of what it saves.
LEAST_ELEMENTS = 1024
# Each channel has a scale of its own to pay for.
_LEAST_PER_CHANNEL = 4
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
_QUANTIZED_READERS = ops_with(Trait.QUANTIZED)


class Use(NamedTuple):
    """A node that reads a weight, itself or through Identity, Transpose and Cast."""

    node: Node
    slot: int
    #: The stored tensor's axis that holds this node's output channels, or for a Gather its rows.
    axis: int
    #: The stored axes, in the order in which the node sees them.
    order: tuple[int, ...]
    is_cast: bool

    @property
    def is_transposed(self) -> bool:
        return self.order != tuple(sorted(self.order))

    @property
    def is_product(self) -> bool:
        """Whether it multiplies an activation by the weight, as a matrix of its own type."""
        is_matrix = self.slot == 1 and len(self.order) == 2 and not self.is_cast
        return is_matrix and self.node.is_op("MatMul", "Gemm") and self.node.inputs[0] is not self.node.inputs[1]


@dataclass(eq=False)
class Weight:
    value: Value
    tensor: TensorProto
    uses: list[Use] = field(default_factory=list)
    #: Nodes that compute with it, but not as with a weight.
    other_readers: list[Node] = field(default_factory=list)
    #: Whether a graph returns it.
    is_returned: bool = False
    given: Parameters | None = None
    #: Why it is left as it is, if it is.
    reason: str | None = None

    @property
    def axis(self) -> int:
        """The axis that has a scale for each index."""
        return self.given.axis if self.given and self.given.axis is not None else self.uses[0].axis

    @property
    def count(self) -> int:
        return math.prod(self.tensor.dims)

    @property
    def element(self) -> elements.Element:
        return elements.BY_ONNX[self.tensor.data_type]

    def is_among(self, named: Container[Node | Value]) -> bool:
        """Whether it is named itself, or through a node that uses it."""
        return self.value in named or any(use.node in named for use in self.uses)


def _channel_axis(node: Node, slot: int, rank: int) -> int | None:
    """Return the axis of output channels, if this input of the node is a weight that can be quantized."""
    if node.domain or rank < 2 or any(entry.ref_attr_name for entry in node.proto.attribute):
        return None
    match node.proto.op_type, slot:
        case "MatMul", 0:
            return rank - 2
        case "MatMul", 1:
            return rank - 1
        case "Gemm", 0:
            return 1 if node.attribute("transA") else 0
        case "Gemm", 1:
            return 0 if node.attribute("transB") else 1
        case "Conv", 1:
            return 0
        case ("ConvTranspose", 1) | ("LSTM" | "GRU" | "RNN", 1 | 2):
            return 1
        case "Gather", 0 if node.attribute("axis", 0) in (0, -rank):
            return 0
    return None


def _follow(weight: Weight) -> None:
    """Sort the nodes that read a weight into its uses and the others."""
    rank = len(weight.tensor.dims)
    aliases = [(weight.value, tuple(range(rank)), False)]
    for value, order, is_cast in aliases:
        weight.is_returned |= bool(value.output_of)
        for node in value.consumers:
            output = node.writes[0] if len(node.writes) == 1 and node.writes[0].definitions == 1 else None
            perm = node.attribute("perm", range(rank)[::-1]) if node.is_op("Transpose") else range(rank)
            if output and node.is_op("Identity", "Transpose") and sorted(perm) == list(range(rank)):
                aliases.append((output, tuple(order[axis] for axis in perm), is_cast))
            elif output and node.is_op("Cast") and node.attribute("to") in _FLOATS:
                aliases.append((output, order, True))
            elif not node.is_op("Shape", "Size"):
                for slot in (slot for slot, read in enumerate(node.inputs) if read is value):
                    if (axis := _channel_axis(node, slot, rank)) is None or not node.writes:
                        weight.other_readers.append(node)
                    else:
                        weight.uses.append(Use(node, slot, order[axis], order, is_cast))


def _is_quantized(weight: Weight) -> bool:
    """Whether it is the integers or the parameters of a quantized tensor, or is rounded by the model itself."""
    readers = {node.proto.op_type for node in weight.other_readers}
    if weight.tensor.data_type in _FLOATS:
        is_parameter = weight.value in weight.value.scope.parameters
        return is_parameter or bool(readers & (_QUANTIZED_READERS | {"QuantizeLinear"}))
    return bool(readers & _QUANTIZED_READERS or weight.value.annotations or any(use.is_cast for use in weight.uses))


def _reason(index: Index, weight: Weight, excluded: Container[Node | Value], keep_small: bool) -> str | None:
    if _is_quantized(weight):
        return "already quantized"
    if weight.tensor.data_type not in _FLOATS:
        return "holds no floating-point numbers"
    if weight.is_among(excluded):
        return "excluded"
    if weight.value.constant is None:
        return "can be overridden, as it is also an input"
    if weight.is_returned:
        return "is an output"
    if any(map(index.callee, weight.other_readers)):
        return "is passed to a function; run the pass inline_functions first"
    if weight.other_readers:
        return f"is {'also ' * bool(weight.uses)}read by {weight.other_readers[0].proto.op_type}"
    if not weight.uses:
        return "is not used"
    if not weight.count:
        return "small"
    # An integer convolution or product needs an integer weight, however small.
    is_wanted = weight.value.annotations or (keep_small and weight.uses[0].node.is_op("Conv", "Gemm", "MatMul"))
    least = max(LEAST_ELEMENTS, _LEAST_PER_CHANNEL * weight.tensor.dims[weight.axis])
    return "small" if weight.count < least and not is_wanted else None


def find_weights(doc: Document, index: Index, excluded: Container[Node | Value], keep_small: bool) -> list[Weight]:
    """Return each constant that is a node's weight or is large. No large one is read."""
    weights = []
    for value in index.values():
        if (tensor := value.constant or value.initializer) is None or value.definitions != 1:
            continue
        if tensor.data_type not in elements.BY_ONNX or elements.count(tensor.dims) is None:
            continue
        weight = Weight(value, tensor)
        _follow(weight)
        if weight.uses or (len(tensor.dims) > 1 and weight.count >= LEAST_ELEMENTS):
            weight.reason = _reason(index, weight, excluded, keep_small)
            weight.given = None if weight.reason else given_parameters(doc, value)
            weights.append(weight)
    return weights


def _named(index: Index) -> Iterator[tuple[str, Node | Value]]:
    for node in index.nodes():
        yield from ((name, node) for name in (node.proto.name, *node.proto.output) if name)
    yield from ((value.name, value) for value in index.values() if value.is_weight or value.constant is not None)


def matching(index: Index, patterns: Collection[str], argument: str = "exclude") -> set[Node | Value]:
    """Return the nodes whose name or output matches a glob, and the weights whose name does."""
    named = list(_named(index)) if patterns else []
    found: set[Node | Value] = set()
    for pattern in patterns:
        # A name may hold brackets, which a glob reads otherwise.
        matches = [item for name, item in named if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            hint = suggest(pattern.strip("*"), (name for name, _ in named))
            raise PzkmError(f"{option(argument)} {quoted(pattern)} matches no node, output or weight{hint}")
        found.update(matches)
    return found
