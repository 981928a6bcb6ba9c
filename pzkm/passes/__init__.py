"""Write a pass, as a `Rule` or as a class from `onnx.ModelProto` to `onnx.ModelProto`. `pzkm.optimize` runs passes."""

from pzkm.passes._registry import Pass, register
from pzkm.passes._report import PassReport, Report
from pzkm.passes._rules.rule import Rule

__all__ = ["Pass", "PassReport", "Report", "Rule", "register"]
