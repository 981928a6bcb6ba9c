"""From the Arm NN layers of a 2021 file to ONNX's operators (docs/format.md)."""

from pzkm.converters.legacy2021.graph import lower

__all__ = ["lower"]
