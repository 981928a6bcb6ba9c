"""Converting a model to another version of ONNX's operator set, up or down."""

from pzkm._graph.opset.convert import OpsetError, check_version, opset_of, with_opset
from pzkm._graph.opset.ir_version import allow_element, least_ir_version, set_ir_version

__all__ = [
    "OpsetError",
    "allow_element",
    "check_version",
    "least_ir_version",
    "opset_of",
    "set_ir_version",
    "with_opset",
]
