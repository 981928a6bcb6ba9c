"""What an output stands for, as far as its name and the nodes before it tell."""

from __future__ import annotations

import re
from typing import NamedTuple

from pzkm._core.traits import Trait, ops_with
from pzkm._graph.index import Node, Value
from pzkm._running.ports import is_cache

_SQUASHING = frozenset({"Sigmoid", "Softmax", "HardSigmoid"})
# Scores stay scores through these, and logits stay logits through the latter.
_MOVING = ops_with(Trait.DATA_MOVEMENT | Trait.QUANTIZING) | {"Cast", "Where", "Mul"}
_SELECTING = _MOVING | {"ReduceMax", "ReduceMean", "Max", "TopK", "GatherElements", "GatherND", "Compress", "MaxPool"}
_SHIFTING = _MOVING - {"Concat"} | {"Add", "Sub", "Div"}
_HEADS = ops_with(Trait.PRODUCT) | {"LogSoftmax"}
_CHOOSING = frozenset(
    {"ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero", "Multinomial", "LabelEncoder", "CategoryMapper"}
    | {"LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier", "ArrayFeatureExtractor"}
)
_MOST_VISITED = 64


class Role(NamedTuple):
    cache: bool = False
    logits: bool = False
    #: Whether its values, or some of them, come from a sigmoid or a softmax, or its name says as much.
    scores: bool = False
    #: Whether a Concat has joined such values with others.
    joined: bool = False
    #: Whether any integers in it name a class or a place, so that 901 is no nearer to 900 than 5 is.
    labels: bool = False


def role_of(output: Value) -> Role:
    name = output.name.lower()
    if is_cache(name):
        return Role(cache=True)
    if "logit" in name:
        return Role(logits=True)
    before = {node.proto.op_type for node in _nodes_before(output, _SELECTING)}
    labels = bool(before & _CHOOSING or re.search(r"label|class|token|sequences|ind(ex|ices)|(\b|_)ids?\b", name))
    return _role_of_floats(output, name, before)._replace(labels=labels)


def _role_of_floats(output: Value, name: str, before: set[str]) -> Role:
    if before & _SQUASHING:
        return Role(scores=True, joined="Concat" in before)
    if re.search("prob|conf", name):
        return Role(scores=True)
    ends = {node.proto.op_type for node in _nodes_before(output, _SHIFTING)} - _SHIFTING
    is_head = bool(ends) and ends <= _HEADS and not re.search("embed|hidden|feature|state|box", name)
    return Role(logits=is_head, scores="score" in name)


def _nodes_before(value: Value, through: frozenset[str]) -> list[Node]:
    """Return its producer, and that node's own producers while they are of the operators to look `through`."""
    nodes = [value.producer] if value.producer else []
    for node in nodes:
        if node.proto.op_type in through and len(nodes) < _MOST_VISITED:
            data = node.inputs[1:] if node.is_op("Where") else node.inputs
            data = data[:1] if node.is_op("Reshape", "Gather", "Slice", "Expand", "TopK") else data
            producers = (read.producer for read in data if read is not None and read.constant is None)
            nodes += [other for other in dict.fromkeys(producers) if other is not None and other not in nodes]
    return nodes
