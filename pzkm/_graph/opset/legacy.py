"""Raising opsets 1 to 6, mostly by ONNX's version converter.

It is given one node at a time, since it drops a model's metadata and functions.
"""

from __future__ import annotations

import copy

from onnx import GraphProto, ModelProto, ValueInfoProto, helper, numpy_helper, version_converter

from pzkm._core.errors import printable
from pzkm._graph.opset.site import Inexpressible, Site

FIRST_MODERN = 7


def adapt(site: Site, following: int) -> None:
    """Replace the node by nodes of opset 7."""
    if site.op_type == "PRelu" and site.info(1).size != 1 and site.rank(1) == 1:
        _broadcast(site, 1)  # a slope for each channel
    elif site.op_type != "Gemm" and site.attribute("broadcast") is not None:
        _broadcast(site, site.attribute("axis") if site.attribute("broadcast") else None)
    else:
        _convert(site, following)


def _broadcast(site: Site, axis: int | None) -> None:
    """Line the second input up with the first from `axis` on, which the converter refuses for inner axes."""
    first, second = site.node.inputs
    if axis is not None and (axes := range(site.rank(1), site.rank(0) - axis % site.rank(0))):
        second = site.emit_with_axes("Unsqueeze", second, axes)
    site.replace(site.emit(site.op_type, first, second))


def _convert(site: Site, following: int) -> None:
    graph = GraphProto(name="node", node=[site.node.proto])
    graph.node[0].ClearField("name")
    for value in dict.fromkeys(filter(None, site.node.inputs)):
        graph.input.append(ValueInfoProto(name=value.name, type=site.conversion.info(value).type_proto()))
    for value in site.node.writes:
        graph.output.append(ValueInfoProto(name=value.name, type=site.conversion.info(value).type_proto()))
    model = ModelProto(ir_version=4, graph=graph, opset_import=[helper.make_opsetid("", site.version)])
    try:
        graph = version_converter.convert_version(model, following).graph
    except Exception as error:  # the converter's C++ raises several unrelated types
        cause = printable(str(error).rpartition("failed: ")[2].strip()[:200])
        raise Inexpressible(f"is beyond ONNX's version converter, which says: {cause}") from None
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    names = {name: site.constant(array, array.dtype).name for name, array in arrays.items()}
    names |= {name: site.fresh(node.op_type) for node in graph.node for name in node.output if name}
    for node in map(copy.deepcopy, graph.node):
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        site.add(node)
    results = dict(zip(site.node.writes, (names[info.name] for info in graph.output), strict=True))
    site.replace(*(value and site.node.scope.lookup(results[value]) for value in site.node.outputs))
