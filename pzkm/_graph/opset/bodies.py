"""Replacing a node by a function's body: ONNX's definition of its operator, or a function of the model."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto

from pzkm._graph.index import Node, Value, subgraphs
from pzkm._graph.operators import operator_of
from pzkm._graph.opset.site import MOST_ELEMENTS, Site
from pzkm._graph.protos import remove_where

# ONNX's bodies derive their constants with these. Folded, they leave a short graph.
_FOLDED = frozenset(
    ("Add", "Cast", "Concat", "Div", "Identity", "Mul", "Neg", "Range", "Reshape", "Sqrt", "Sub", "Unsqueeze")
)


def expand(site: Site) -> bool:
    """Replace the node by ONNX's definition of its operator. Returns whether there is one."""
    operator = operator_of(site.node)
    assert operator is not None
    schema: Any = operator.schema  # onnx's stubs lack the methods for function bodies
    proto = site.node.proto
    if any(entry.ref_attr_name for entry in proto.attribute):
        return False
    data = b""
    if versions := [v for v in schema.context_dependent_function_opset_versions if v <= site.version]:
        infos = [site.conversion.info(value) for value in site.node.inputs]
        if all(info.is_typed for info, value in zip(infos, site.node.inputs, strict=True) if value):
            types = [info.type_proto().SerializeToString() for info in infos]
            with suppress(RuntimeError, ValueError):  # it has no body for these types or attributes
                data = schema.get_context_dependent_function_with_opset_version(
                    max(versions), proto.SerializeToString(), types
                )
    elif versions := [v for v in schema.function_opset_versions if v <= site.version]:
        data = schema.get_function_with_opset_version(max(versions))
    function = FunctionProto.FromString(data)
    if function.node:
        defaults = {name: entry.default_value for name, entry in schema.attributes.items() if entry.default_value.type}
        _splice(site, function, defaults, simplify=True)
    return bool(function.node)


def inline(site: Site, function: FunctionProto) -> None:
    """Replace a call by the body of the model's function."""
    for entry in function.opset_import:
        site.graph.import_domain(site.node.scope, "" if entry.domain == "ai.onnx" else entry.domain, entry.version)
    _splice(site, function, {entry.name: entry for entry in function.attribute_proto}, simplify=False)


def _splice(site: Site, function: FunctionProto, defaults: Mapping[str, AttributeProto], simplify: bool) -> None:
    attributes = {**defaults, **{entry.name: entry for entry in site.node.proto.attribute}}
    names = {name: site.fresh(name) for node in function.node for name in _defined(node) if name}
    names |= {name: value.name if (value := site.input(slot)) else "" for slot, name in enumerate(function.input)}
    for original in function.node:
        proto = copy.deepcopy(original)
        _bind(proto, names, attributes)
        node = site.add(proto)
        if simplify and (constant := _simplified(site, node)):
            names[original.output[0]] = constant.name
    inner = {name for node in function.node for name in node.output} - {*function.output}
    for info in function.value_info:  # which is all that is known of a custom operator's output
        if info.name in inner:
            site.graph.declare(site.node.scope, ValueInfoProto(name=names[info.name], type=info.type))
    site.replace(*(site.node.scope.lookup(names.get(name, "")) for name in function.output))


def _defined(node: NodeProto) -> Iterator[str]:
    yield from node.output
    for _, graph in subgraphs(node):
        yield from (entry.name for entries in (graph.input, graph.initializer) for entry in entries)
        yield from (name for inner in graph.node for name in _defined(inner))


def _bind(node: NodeProto, names: Mapping[str, str], attributes: Mapping[str, AttributeProto]) -> None:
    """Give a node of the body the call's tensors and attributes."""
    node.input[:] = [names.get(name, name) for name in node.input]
    node.output[:] = [names.get(name, name) for name in node.output]
    for _, graph in subgraphs(node):
        _bind_graph(graph, names, attributes)
    remove_where(node.attribute, lambda entry: bool(entry.ref_attr_name) and entry.ref_attr_name not in attributes)
    for entry in node.attribute:
        if entry.ref_attr_name:
            name = entry.name
            entry.CopyFrom(attributes[entry.ref_attr_name])
            entry.name = name


def _bind_graph(graph: GraphProto, names: Mapping[str, str], attributes: Mapping[str, AttributeProto]) -> None:
    for entries in (graph.input, graph.output, graph.value_info, graph.initializer):
        for entry in entries:
            entry.name = names.get(entry.name, entry.name)
    for node in graph.node:
        _bind(node, names, attributes)


def _simplified(site: Site, node: Node) -> Value | None:
    """Write a new node as an exporter would. Returns a constant if that can stand for its output."""
    graph, conversion = site.graph, site.conversion
    if node.is_op("CastLike") and (element := conversion.info(node.inputs[1]).element):
        graph.set_operator(node, "Cast")
        site.released += graph.set_inputs(node, node.inputs[:1])
        graph.set_attributes(node, [AttributeProto(name="to", type=AttributeProto.INT, i=element)])
    elif node.is_op("Sum") and len(node.inputs) == 2:
        graph.set_operator(node, "Add")
    array = site.contents(node.outputs[0]) if len(node.outputs) == 1 else None
    if array is None and node.is_op(*_FOLDED) and (conversion.info(node.outputs[0]).size or 0) <= MOST_ELEMENTS:
        inputs = [site.contents(value) for value in node.inputs]
        if all(each is not None for each in inputs):
            results = conversion.analyses(node.scope)[0].evaluate(node, inputs)
            array = results[0] if results else None
    return None if array is None or array.dtype == object else site.constant(array, array.dtype)
