"""Noticing that the destination was forgotten, so that the last model to merge would be written over."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

from onnx import GraphProto

from pzkm._core.errors import PzkmError, StrPath, quoted
from pzkm._core.guard import refuse
from pzkm._edits.split import MANIFEST, listed_parts
from pzkm._graph.document import Document, load
from pzkm._graph.types import elements_differ, shapes_differ
from pzkm.converters.bundles.paths import split_path

_REMEDY = "name the file to write after the models"


def check_not_a_stage(dst: StrPath, merged: Document, connect: Sequence[tuple[str, str]]) -> None:
    """Refuse a `dst` that is a part of a split, or that would connect to `merged`. An earlier result is neither."""
    if not os.path.exists(dst) and not split_path(dst):
        return
    folder, name = os.path.split(dst)
    if name in (listed_parts(folder) or ()):
        refuse(dst, f"{MANIFEST} lists it as a part of a split", _REMEDY)
    try:
        with warnings.catch_warnings(action="ignore"), load(dst) as existing:
            theirs = existing.proto.graph
    except PzkmError:
        return
    ours = merged.proto.graph
    for first, second, which in ((ours, theirs, "next"), (theirs, ours, "previous")):
        for output, input in _connections(first, second, connect):
            # Where a model's own output fits its input, so does an earlier result's, and only the nodes tell.
            fits_itself = (output, input) in _connections(ours, ours, connect)
            if not (fits_itself and _resemble(ours, theirs)):
                refuse(dst, f"it looks like the {which} stage, as {quoted(output)} would feed {quoted(input)}", _REMEDY)


def _connections(
    first: GraphProto, second: GraphProto, connect: Sequence[tuple[str, str]]
) -> Iterator[tuple[str, str]]:
    """Yield the outputs of `first` that a merge would connect, each with the input of `second`."""
    outputs, inputs = ({info.name: info.type for info in side} for side in (first.output, second.input))
    for output, input in (*connect, *zip(outputs, outputs, strict=True)):
        if output in outputs and input in inputs:
            kinds = outputs[output], inputs[input]
            if not elements_differ(*kinds) and not shapes_differ(*kinds):
                yield output, input


def _resemble(one: GraphProto, other: GraphProto) -> bool:
    """Whether most of their operators are the same. One of several equal stages has at most half."""
    first, second = (Counter(node.op_type for node in graph.node) for graph in (one, other))
    return (first & second).total() > (first | second).total() / 2
