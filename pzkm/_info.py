"""A summary of a model, from its graph alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from pzkm._core import elements
from pzkm._core.packed_weights import PACKED_DOMAIN, unpacked_counts
from pzkm._core.source import ModelLike
from pzkm._core.traits import PACKED_WEIGHT_INPUT
from pzkm._format import describe, header
from pzkm._format.contents import Contents, all_graphs, constants, dims_of, main_graph, runtime_ids
from pzkm.converters.bundles.paths import as_bundle, open_file
from pzkm.converters.bundles.summary import summary
from pzkm.converters.formats import data_bytes, read_source
from pzkm.schema import records


def _ports(graph: records.Graph, declared: Sequence[records.ValueInfo], ids: list[int]) -> list[dict[str, Any]]:
    wanted = set(ids)
    ports = []
    for value in declared:
        if value.tensor_id in wanted:
            tensor = graph.tensor_buffer[value.tensor_id]
            dtype, shape = describe.type_of(tensor, value.type)
            ports.append({"name": tensor.name or "", "dtype": dtype, "shape": None if shape is None else list(shape)})
    return ports


def _packed_parameters(model: records.PModel) -> dict[records.Tensor, int]:
    def count_bytes(tensor: records.Tensor) -> int | None:
        return elements.count(dims_of(tensor.shape)) if tensor.data_type == records.DataType.UINT8 else None

    counts: dict[records.Tensor, int] = {}
    for graph in all_graphs(model):
        for layer in graph.layer_buffer:
            if layer.type in PACKED_WEIGHT_INPUT and layer.domain == PACKED_DOMAIN and layer.attrs is not None:
                inputs = [graph.tensor_buffer[connect.tensor_id] for connect in layer.input_id]
                numbers = {item.key or "": item.i or 0 for item in layer.attrs.buffer}
                counts |= unpacked_counts(layer.type, inputs, numbers, count_bytes)
    return counts


def _weights(contents: Contents) -> dict[str, dict[str, int]]:
    totals: dict[str, Counter[str]] = {}
    packed = _packed_parameters(contents.model)
    for _, tensor in constants(contents.model, each_use=True):
        assert tensor.weights is not None
        element = elements.BY_PZKM.get(tensor.data_type)
        total = totals.setdefault(element.name if element else "unknown", Counter())
        total["tensors"] += 1
        total["parameters"] += packed.get(tensor, elements.count(dims_of(tensor.shape)) or 0)
        total["bytes"] += contents.blob(tensor.weights).size + describe.typed_bytes(tensor.weights)
    return {name: dict(total) for name, total in sorted(totals.items(), key=lambda item: -item[1]["bytes"])}


def info(path: ModelLike) -> dict[str, Any]:
    """Return what `pzkm info --json` prints: header, inputs, outputs, operators and weights by type.

    The counts include subgraphs, functions and constants in attributes. No weight is read.
    For a bundle it returns the members, their sizes and what they share.
    """
    source = open_file(path)
    if bundle := as_bundle(source):
        with closing(bundle):
            return {"kind": "info"} | summary(bundle)
    with read_source(source) as opened:
        contents = opened.contents(read_weights=False)
    model, graph = contents.model, main_graph(contents.model)
    inputs, outputs = runtime_ids(graph)
    operators = Counter(
        f"{layer.domain}.{layer.type or ''}" if layer.domain and layer.domain != "ai.onnx" else layer.type or ""
        for inner in all_graphs(model, each_use=True)
        for layer in inner.layer_buffer
    )
    weights = _weights(contents)
    is_onnx = opened.format == "onnx"
    created = None if is_onnx else describe.moment(model.create_time, contents.is_2021)
    return {
        "kind": "info",
        "format": opened.format,
        "format_version": None if is_onnx else contents.version or f"{header.MAJOR}.{header.MINOR}",
        "file_bytes": source.size,
        "data_bytes": data_bytes(opened.files),
        "compressed": contents.compressed,
        "name": graph.name or "",
        "author": model.author or "",
        "version": model.version or "",
        "created": created and created.isoformat(),
        "producer": " ".join(filter(None, (model.producer_name, model.producer_version))),
        "ir_version": model.ir_version,
        "opsets": {opset.domain or "ai.onnx": opset.version for opset in model.opset_import},
        "metadata": {entry.key or "": entry.value or "" for entry in model.metadata_props},
        "inputs": _ports(graph, graph.input, inputs),
        "outputs": _ports(graph, graph.output, outputs),
        "layers": operators.total(),
        "functions": len(model.functions),
        "operators": dict(operators.most_common()),
        "parameters": sum(total["parameters"] for total in weights.values()),
        "weight_bytes": sum(total["bytes"] for total in weights.values()),
        "weights": weights,
    }
