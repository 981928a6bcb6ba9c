"""onnxscript's optimiser as a pass."""

from __future__ import annotations

from onnx import ModelProto

from pzkm._errors import import_extra
from pzkm.passes._registry import Pass


class Onnxscript(Pass):
    """Run onnxscript's optimiser, which must be installed. It loads every weight."""

    def __init__(self) -> None:
        self._optimizer = import_extra("onnxscript.optimizer", "onnxscript")

    def __call__(self, model: ModelProto) -> ModelProto:
        result: ModelProto = self._optimizer.optimize(model)
        return result
