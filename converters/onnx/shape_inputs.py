"""The tensors whose values ONNX's shape inference reads. It cannot read external data, so these stay in the graph."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pzkm.converters.onnx.messages import MESSAGES, TENSOR
from pzkm.converters.onnx.protobuf import Values, check_depth
from pzkm.converters.onnx.skeleton import PREFIX
from pzkm.schema import records

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
_BY_SLOTS = {
    (0,): "BlackmanWindow ConstantOfShape HammingWindow HannWindow",
    (1,): "AffineGrid CenterCropPad Expand Reshape Split SplitToSequence Squeeze Tile TopK Unpack Unsqueeze Upsample "
    + " ".join(f"Reduce{name}" for name in _REDUCTIONS.split()),
    (0, 1): "MelWeightMatrix OneHot",  # before opset 11, it checks that no index of OneHot is negative
    (0, 1, 2): "Range",
    (1, 2): "Col2Im DFT",
    (1, 2, 3): "Resize",
    (1, 2, 3, 4): "Slice",
    (1, 3): "Pad STFT",
}
#: The inputs that are read, by operator.
READ_INPUTS = {name.encode(): slots for slots, names in _BY_SLOTS.items() for name in names.split()}

_REFERENCE = re.compile(re.escape(PREFIX) + rb"\d+")
_MODEL, _GRAPH, _FUNCTION, _NODE, _ATTRIBUTE = (
    MESSAGES[kind] for kind in (records.PModel, records.Graph, records.Function, records.Layer, records.AttrMeta)
)


def read_by_inference(skeleton: bytes) -> set[bytes]:
    """Return the locations of such tensors among a skeleton's references. Names are matched across all scopes."""
    model = _MODEL.read(skeleton)
    functions = [_FUNCTION.read(function) for function in model.get("functions", ())]
    callees = {function.get("name", b""): function.get("input", []) for function in functions}
    types = (b"\x22%c%s" % (len(name), name) if len(name) < 128 else name for name in (*READ_INPUTS, *callees))
    matters = re.compile(b"|".join(map(re.escape, (*types, PREFIX))))
    read: set[bytes] = set()
    holders: list[tuple[bytes, bytes]] = []  # a name, and the message that has its values
    arguments: list[tuple[bytes, bytes]] = []  # what a call passes, and the function's name for it
    for graph, nodes in (
        pair for body in (_GRAPH.read(model.get("graph", b"")), *functions) for pair in _scopes(body, matters)
    ):
        holders += [
            (TENSOR.read(item).get("name", b""), item) for item in graph.get("initializer", ()) if PREFIX in item
        ]
        for node in nodes:
            op_type, inputs = node.get("type", b""), node.get("input", [])
            read.update(inputs[slot] for slot in READ_INPUTS.get(op_type, ()) if slot < len(inputs))
            arguments += zip(inputs, callees.get(op_type, ()), strict=False)
            if op_type == b"Constant":
                holders += zip(node.get("output", ()), node.get("attribute", ()), strict=False)
    while passed := {actual for actual, formal in arguments if formal in read} - read:
        read |= passed
    return {location for name, holder in holders if name in read for location in _REFERENCE.findall(holder)}


def _scopes(graph: Values, matters: re.Pattern[bytes], depth: int = 0) -> Iterator[tuple[Values, list[Values]]]:
    """Yield a graph and its subgraphs, each with those of its nodes whose bytes match."""
    check_depth(depth)
    nodes = [_NODE.read(node) for node in filter(matters.search, graph.get("node", ()))]
    yield graph, nodes
    for attribute in (item for node in nodes for item in node.get("attribute", ()) if matters.search(item)):
        if body := _ATTRIBUTE.read(attribute).get("g"):
            yield from _scopes(_GRAPH.read(body), matters, depth + 1)
