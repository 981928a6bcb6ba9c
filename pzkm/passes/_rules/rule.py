"""The base class of rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from pzkm.passes._registry import Pass

if TYPE_CHECKING:
    import onnx


class Rule(Pass):
    """A pass that puts `replacement` wherever `pattern` matches and `condition` holds, in subgraphs too.

        @register("gelu")
        class Gelu(Rule):
            def pattern(self, op, x):
                return 0.5 * x * (1 + op.Erf(x / 2**0.5))

            def replacement(self, op, x):
                return op.Gelu(x)

    The parameters of `pattern` are its variables. The other two methods take, by name, those that they need.
    A match is left alone if a tensor inside it has another reader or is an output.
    """

    __module__ = "pzkm.passes"

    needs_weights = False
    #: How far a constant may be from the pattern's number, as a share of that number.
    tolerance: ClassVar[float] = 1e-4

    #: Returns an expression, or a list of alternatives.
    pattern: Callable[..., Any]
    #: Returns an expression, or `None` to leave the match alone.
    replacement: Callable[..., Any]
    #: Optional. Returns whether to replace the match.
    condition: Callable[..., Any]

    def __call__(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Return a rewritten copy of a model in memory."""
        from pzkm._graph.document import Document, all_tensors
        from pzkm.passes._pipeline import plan, run_steps

        with Document.from_proto(model) as doc:
            result = run_steps(doc, plan([self]))[0]
            for tensor in all_tensors(result.proto):
                result.materialize(tensor)
        return result.proto
