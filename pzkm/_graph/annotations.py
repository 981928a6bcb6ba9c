"""Quantization parameters as ONNX keeps them: annotations that name initializers, and change no result."""

from __future__ import annotations

from collections.abc import Mapping

from pzkm._core.arrays import Array
from pzkm._graph.document import Document
from pzkm._graph.index import Scope, Value
from pzkm._graph.mutable import MutableGraph

#: The keys of an annotation, by the names of the parameters.
KEYS = {"scale": "SCALE_TENSOR", "zero_point": "ZERO_POINT_TENSOR", "axis": "AXIS_TENSOR"}


def add_parameters(
    doc: Document, graph: MutableGraph, scope: Scope, stem: str, parameters: Mapping[str, Array]
) -> dict[str, Value]:
    """Add parameters as weights that `scope` sees, and return them as `MutableGraph.annotate` takes them."""
    # Before IR 4 a subgraph could have no initializer, but it sees the main graph's.
    home = scope if graph.main.overridable else graph.main
    return {
        KEYS[key]: graph.add_constant(home, doc.tensor(graph.names.fresh(f"{stem}_{key}"), array))
        for key, array in parameters.items()
    }


def parameters_of(value: Value) -> dict[str, Value]:
    """Return the tensors that hold a value's scale, zero point and axis, as far as it is annotated with them."""
    named = {
        entry.key: parameter
        for annotation in value.annotations
        for entry, parameter in zip(annotation.proto.quant_parameter_tensor_names, annotation.parameters, strict=True)
    }
    return {name: named[key] for name, key in KEYS.items() if key in named}
