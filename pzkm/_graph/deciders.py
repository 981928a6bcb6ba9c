"""The tensors that decide a size or a choice, which float16 and quantization must not round."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from pzkm._core.traits import LINEAR_OPS
from pzkm._graph.index import Index, Node, Scope, Value

# The inputs that give the size of an output. Scales and limits may be floats, and sizes be cast from floats.
_SIZES = (
    dict.fromkeys(("Reshape", "Expand", "Tile", "Pad", "Split", "SplitToSequence", "TopK", "OneHot", "Upsample"), (1,))
    | dict.fromkeys(("ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow", "Loop"), (0,))
    | dict.fromkeys(("CenterCropPad", "AffineGrid", "Col2Im", "DFT"), (1,))
    | {"Resize": (1, 2, 3), "Slice": (1, 2, 3, 4), "Range": (0, 1, 2), "STFT": (1, 3), "MaxUnpool": (2,)}
)
# These hold their inputs against thresholds, to choose items or a branch.
_CHOOSING = frozenset(
    {"If", "NonZero", "Unique", "NonMaxSuppression", "Binarizer", "LabelEncoder", "OneHotEncoder"}
    | {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}
)


def size_deciders(index: Index) -> set[Value]:
    """Return all that a size is computed from. In a speech model, that is the part that predicts durations."""
    seeds = (node.input(slot) for node in index.nodes() for slot in _SIZES.get(node.proto.op_type, ()))
    return _sources(index, seeds, stop=frozenset({"Shape", "Size"}))


def choice_deciders(index: Index) -> set[Value]:
    """Return what a choice is computed from since the last layer, so that a detector's layers may be rounded."""
    seeds: list[Value | None] = []
    for node in index.nodes():
        op = node.proto.op_type
        seeds += node.inputs if op in _CHOOSING else node.inputs[1:] if op == "Compress" else ()
        seeds += node.subgraphs[0].outputs[:1] if op == "Loop" and node.subgraphs else ()
    return _sources(index, seeds, stop=LINEAR_OPS | {"Shape", "Size"})


def _sources(index: Index, seeds: Iterable[Value | None], stop: frozenset[str]) -> set[Value]:
    """Return the seeds and all that they are computed from, across subgraphs and calls, after the `stop` operators."""
    callers: dict[Scope | None, list[Node]] = defaultdict(list)
    for node in index.nodes():
        callers[index.callee(node)].append(node)

    def sources(value: Value) -> Iterator[Value | None]:
        scope, node = value.scope, value.producer
        if node is not None:
            yield from node.inputs
            for body in (*node.subgraphs, *filter(None, [index.callee(node)])):
                yield from body.outputs
        elif value.is_input and scope.owner is not None:
            yield from (*scope.owner.inputs, *scope.outputs)
        elif value.is_input:
            yield from (caller.input(scope.inputs.index(value)) for caller in callers[scope])

    found: set[Value] = set()
    pending = list(seeds)
    while pending:
        value = pending.pop()
        if value is not None and value not in found and not (value.producer and value.producer.proto.op_type in stop):
            found.add(value)
            pending += sources(value)
    return found
