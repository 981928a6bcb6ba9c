"""Two nodes that make a link fail in ONNX Runtime when another file has taken its PzkM file's place.

They read the header's checksum as external data, subtract the one that the link was made for, and reshape by the
difference. A size of 0 keeps the shape, and any other is an error. No output depends on them, and the runtime folds
them away as it loads the model.
"""

from __future__ import annotations

from pzkm._core import elements
from pzkm._core.source import Source
from pzkm.converters.onnx import writer
from pzkm.converters.onnx.messages import ENTRY, MESSAGES, TENSOR
from pzkm.converters.onnx.protobuf import Values
from pzkm.schema import records

_PREFIX = b"pzkm.link/"
_FOUND, _EXPECTED, _DIFFERENCE, _CHECKED = (
    _PREFIX + name for name in (b"found", b"expected", b"difference", b"checked")
)
# The runtime's error quotes the name of the node.
_MESSAGE = b"the .pzkm file was replaced; make the link again with pzkm convert --link"
# The format's version, and then the checksum: read as one int64, two files never differ by 1 or -1.
_OFFSET, _LENGTH = 16, 8
_GRAPH, _NODE, _VALUE, _OPSET = (
    MESSAGES[kind] for kind in (records.Graph, records.Layer, records.ValueInfo, records.OperatorSet)
)
_INT64_OF_ONE = b"\x0a\x08\x08\x07\x12\x04\x0a\x02\x08\x01"  # the TypeProto of int64[1]


def with_check(model: Values, source: Source, location: str) -> Values:
    """Return the fields of a link with the nodes added, if its opset has them."""
    opsets = map(_OPSET.read, model.get("opset_import", ()))
    if not any(opset.get("domain", b"") in (b"", b"ai.onnx") and opset.get("version", 0) >= 7 for opset in opsets):
        return model
    tensor = {"dims": [1], "onnx_data_type": elements.BY_NAME["int64"].onnx}
    place = writer.place_in(location, _OFFSET, _LENGTH)
    entries = [ENTRY.write({"key": key.encode(), "value": value}) for key, value in place.items()]
    found = tensor | {"name": _FOUND, "external_data": entries, "data_location": records.DataLocation.EXTERNAL}
    expected = tensor | {"name": _EXPECTED, "raw_data": source.read(_OFFSET, _LENGTH)}
    subtract = {"input": [_FOUND, _EXPECTED], "output": [_DIFFERENCE], "type": b"Sub"}
    reshape = {"input": [_EXPECTED, _DIFFERENCE], "output": [_CHECKED], "type": b"Reshape", "name": _MESSAGE}
    added = {"node": map(_NODE.write, (subtract, reshape)), "initializer": map(TENSOR.write, (found, expected))}
    if model.get("ir_version", 0) < 4:  # where every initializer is an input too
        added["input"] = map(_VALUE.write, ({"name": name, "type": _INT64_OF_ONE} for name in (_FOUND, _EXPECTED)))
    graph = _GRAPH.read(model["graph"])
    return model | {"graph": _GRAPH.write(graph | {key: [*graph.get(key, ()), *new] for key, new in added.items()})}


def without_check(model: Values) -> Values:
    if _FOUND not in model.get("graph", b""):
        return model
    graph = _GRAPH.read(model["graph"])
    for key in ("node", "initializer", "input", "value_info"):
        graph[key] = [item for item in graph.get(key, ()) if _PREFIX not in item]
    return model | {"graph": _GRAPH.write(graph)}
