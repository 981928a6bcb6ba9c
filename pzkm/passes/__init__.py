"""Write a pass: a class that takes an `onnx.ModelProto` and returns one. `pzkm.optimize` runs passes."""

from pzkm.passes._registry import Pass, register
from pzkm.passes._report import PassReport, Report

__all__ = ["Pass", "PassReport", "Report", "register"]
