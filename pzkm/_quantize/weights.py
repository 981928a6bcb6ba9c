"""Finding the weights that can be quantized, the nodes that read them, and why others are left."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from onnx import TensorProto

from pzkm._core import elements
from pzkm._core.errors import PzkmError, option, quoted, suggest
from pzkm._core.traits import LINEAR_OPS, Trait, ops_with
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._graph.order import upstream
from pzkm._graph.shapes import Shapes
from pzkm._quantize.parameters import Parameters, given_parameters
from pzkm._quantize.uses import FLOATS, Use, find_readers, reshaped_dims

#: Below this many elements, the nodes that restore a weight take much of what it saves.
LEAST_ELEMENTS = 1024
# Each channel has a scale of its own to pay for.
_LEAST_PER_CHANNEL = 4
# A last layer this wide scores tokens, even in a model that is given its embeddings.
_LARGE_VOCABULARY = 30_000
_SMALLEST_VOCABULARY = 32
_QUANTIZED_READERS = ops_with(Trait.QUANTIZED)


@dataclass(eq=False)
class Weight:
    value: Value
    #: Its values, in the shape in which they are quantized.
    tensor: TensorProto
    stored_dims: list[int]
    uses: list[Use] = field(default_factory=list)
    #: Nodes that compute with it, but not as with a weight.
    other_readers: list[Node] = field(default_factory=list)
    #: Whether a graph returns it.
    is_returned: bool = False
    #: The nodes that pass it on to its uses, such as the Transpose that stands for a tied copy.
    between: list[Node] = field(default_factory=list)
    #: Whether it gives a language model's scores for each token.
    is_output_layer: bool = False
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
        """Whether it is named itself, or through a node that uses it or passes it on."""
        return self.value in named or any(node in named for node in (*self.between, *(u.node for u in self.uses)))


def _weight(doc: Document, shapes: Shapes, value: Value, tensor: TensorProto) -> Weight:
    """A weight that only a Reshape reads is seen in its new shape, so that the nodes behind that use it directly."""
    start, stored_dims = value, list(tensor.dims)
    if len(value.consumers) == 1 and not value.annotations and not value.output_of:
        (reader,) = value.consumers
        if len(dims := reshaped_dims(doc, reader, stored_dims) or ()) > 1 and math.prod(dims) >= LEAST_ELEMENTS:
            start, tensor = reader.writes[0], copy.deepcopy(tensor)
            tensor.dims[:] = dims
    return Weight(value, tensor, stored_dims, *find_readers(start, list(tensor.dims), shapes))


def _mark_output_layers(weights: list[Weight]) -> None:
    """An output layer is a last product with an output for each row of the largest embedding, or for very many."""
    uses = [use for weight in weights for use in weight.uses if use.node.proto.op_type in LINEAR_OPS]
    inner, _ = upstream(value for use in uses for value in use.node.reads)
    tables = (w.tensor.dims[use.axis] for w in weights for use in w.uses if use.node.is_op("Gather"))
    vocabulary = max((rows for rows in tables if rows >= _SMALLEST_VOCABULARY), default=None)
    for weight in weights:
        sizes = [weight.tensor.dims[use.axis] for use in weight.uses if use.is_product and use.node not in inner]
        weight.is_output_layer = any(size == vocabulary or size >= _LARGE_VOCABULARY for size in sizes)


def _is_quantized(weight: Weight) -> bool:
    """Whether it is the integers or the parameters of a quantized tensor, or is rounded by the model itself."""
    readers = {node.proto.op_type for node in weight.other_readers}
    if weight.tensor.data_type in FLOATS:
        is_parameter = weight.value in weight.value.scope.parameters
        return is_parameter or bool(readers & (_QUANTIZED_READERS | {"QuantizeLinear"}))
    return bool(readers & _QUANTIZED_READERS or weight.value.annotations or any(use.is_cast for use in weight.uses))


def _reason(index: Index, weight: Weight, excluded: Container[Node | Value], keep_small: bool) -> str | None:
    if _is_quantized(weight):
        return "already quantized"
    if weight.tensor.data_type not in FLOATS:
        return "holds no floating-point numbers"
    if weight.is_among(excluded):
        return "excluded"
    if weight.value.constant is None:
        return "can be overridden, as it is also an input; make it a constant with the edit remove_input"
    if weight.is_returned:
        return "is an output"
    if any(map(index.callee, weight.other_readers)):
        return "is passed to a function; run the pass inline_functions first"
    if weight.other_readers:
        return f"is {'also ' if weight.uses else ''}read by {weight.other_readers[0].proto.op_type}"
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
    weights, shapes = [], Shapes(doc, index)
    for value in index.values():
        if (tensor := value.constant or value.initializer) is None or value.definitions != 1:
            continue
        if tensor.data_type not in elements.BY_ONNX or elements.count(tensor.dims) is None:
            continue
        if len(tensor.dims) < 2 and math.prod(tensor.dims) < LEAST_ELEMENTS:
            continue
        weight = _weight(doc, shapes, value, tensor)
        if any(use.is_direct and not use.node.is_op("Add") for use in weight.uses) or (
            len(weight.tensor.dims) > 1 and weight.count >= LEAST_ELEMENTS
        ):
            weight.reason = _reason(index, weight, excluded, keep_small)
            weight.given = None if weight.reason else given_parameters(doc, value)
            weights.append(weight)
    _mark_output_layers(weights)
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
