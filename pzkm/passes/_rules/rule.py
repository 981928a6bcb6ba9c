"""The base class of rules."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pzkm._core.errors import PzkmError, quoted, suggest
from pzkm.passes._registry import Pass
from pzkm.passes._rules.definition import RuleDefinition

if TYPE_CHECKING:
    import onnx

    from pzkm._core.source import ModelLike


class Rule(RuleDefinition, Pass):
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

    def __call__(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Return a rewritten copy of a model in memory."""
        # Imported here, so that defining a rule does not load onnx.
        from pzkm._graph.document import Document, all_tensors
        from pzkm.passes._pipeline import plan, run_steps

        with Document.from_proto(model) as doc:
            result = run_steps(doc, plan([self]))[0]
            for tensor in all_tensors(result.proto):
                result.materialize(tensor)
        return result.proto

    def explain(self, model: onnx.ModelProto | ModelLike, node: str) -> str:
        """Return why the rule does not apply at a node, or "the rule applies". The model stays as it is.

        `node` names the node that should compute the pattern's first output, or one of that node's outputs.
        """
        import onnx

        from pzkm._graph.document import Document, load
        from pzkm.passes._engine.sweep import RewriteContext
        from pzkm.passes._rules.rewriting import explain

        with Document.from_proto(model) if isinstance(model, onnx.ModelProto) else load(model) as doc:
            work = RewriteContext(doc.copy(), alone=True, spared=())
            nodes = [each for scope in work.main.inward() for each in scope.nodes]
            named = {value.name: each for each in nodes for value in each.writes}
            named |= {each.proto.name: each for each in nodes if each.proto.name}
            if node not in named:
                raise PzkmError(f"there is no node or output {quoted(node)}{suggest(node, named)}")
            return explain(self, work, named[node])
