"""onnxscript's optimiser as a pass."""

from __future__ import annotations

from onnx import ModelProto

from pzkm._core.errors import PzkmError, import_extra
from pzkm.passes._registry import Pass


class Onnxscript(Pass):
    """Run onnxscript's optimiser, which must be installed. It loads every weight."""

    def __init__(self) -> None:
        self._optimizer = import_extra("onnxscript.optimizer", "onnxscript")

    def __call__(self, model: ModelProto) -> ModelProto:
        try:
            result: ModelProto = self._optimizer.optimize(model)
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__:  # the outer errors only name its own passes
                cause = cause.__cause__
            raise PzkmError(f"{type(cause).__name__}: {cause}") from error
        # It adds initializers without the inputs that they once needed.
        result.ir_version = max(result.ir_version, 4)
        return result
