"""Rules as a rewrite, which the engine runs as it does the built-in ones."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from pzkm._core.errors import PzkmError, quoted
from pzkm._graph.index import Node, Value
from pzkm.passes._engine.sweep import Rewrite, RewriteContext
from pzkm.passes._engine.workspace import MOST_BYTES_READ
from pzkm.passes._rules.definition import RuleDefinition
from pzkm.passes._rules.expressions import Call, Derived, Expression, Operand, Operators, Variable, parts
from pzkm.passes._rules.matching import Match, Matcher, last_operators
from pzkm.passes._rules.replacing import Replacer

#: An expression for each output.
Pattern = tuple[Expression, ...]
_OP = {"op": Operators()}


def rewrite_of(description: str, *rules: RuleDefinition, limited: bool = True) -> Rewrite:
    """Return a rewrite that tries the rules in turn. A `limited` one keeps to the default pipeline's sizes."""
    by_operator: dict[str, list[tuple[_Prepared, Pattern]]] = {}
    for prepared in (_Prepared(rule, limited) for rule in rules):
        for pattern in prepared.patterns:
            for op in last_operators(pattern[0]):
                by_operator.setdefault(op, []).append((prepared, pattern))

    def at_node(work: RewriteContext, node: Node) -> None:
        for prepared, pattern in by_operator[work.op(node)]:
            for match in Matcher(work, node.scope, pattern, prepared.rule.tolerance).matches(node):
                if prepared.apply(work, pattern, match) is None:
                    return

    return Rewrite(description, at_node, set(by_operator))


def explain(rule: RuleDefinition, work: RewriteContext, node: Node) -> str:
    """Try the rule at one node, and say what came of it: a line for each of the pattern's alternatives."""
    prepared, lines = _Prepared(rule, limited=False), []
    for pattern in prepared.patterns:
        matcher, obstacle = Matcher(work, node.scope, pattern, rule.tolerance), None
        for match in matcher.matches(node):
            if (obstacle := prepared.apply(work, pattern, match)) is None:
                return "the rule applies"
        lines.append(obstacle or matcher.failure())
    return "\n".join(lines if len(lines) == 1 else (f"pattern {n}: {line}" for n, line in enumerate(lines, 1)))


def _as_outputs(expression: Any) -> tuple[Any, ...]:
    return expression if isinstance(expression, tuple) else (expression,)


class _Prepared:
    """A rule with its patterns built and its methods checked."""

    def __init__(self, rule: RuleDefinition, limited: bool) -> None:
        self.rule, self._limited = rule, limited
        if missing := [name for name in ("pattern", "replacement") if not hasattr(rule, name)]:
            raise PzkmError(f"a Rule must define {' and '.join(missing)}")
        parameters = inspect.signature(rule.pattern).parameters
        variables = {name: Variable(name, each.default is None) for name, each in parameters.items() if name != "op"}
        self._unbound = dict.fromkeys(variables)
        found = self._taking_names(rule.pattern)(variables)
        self.patterns: list[Pattern] = list(map(_as_outputs, found if isinstance(found, list) else [found]))
        if not self.patterns or not all(pattern and all(map(last_operators, pattern)) for pattern in self.patterns):
            raise PzkmError(
                "pattern must return an expression such as op.Relu(x), or a list of them, or a tuple of outputs"
            )
        self._condition = self._taking_names(getattr(rule, "condition", lambda: True))
        self._replacement = self._taking_names(rule.replacement)

    def _taking_names(self, method: Callable[..., Any]) -> Callable[[dict[str, Any]], Any]:
        """Return a function that calls `method` with those of the variables that it names."""
        parameters = inspect.signature(method).parameters.values()
        names = [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]
        if unknown := [name for name in names if name != "op" and name not in self._unbound]:
            raise PzkmError(f"{method.__name__} takes {quoted(unknown[0])}, which is no variable of the pattern")
        return lambda values: method(**{name: _OP.get(name, values.get(name)) for name in names})

    def apply(self, work: RewriteContext, pattern: Pattern, match: Match) -> str | None:
        """Replace the match, or return why it stays."""
        # What a rule has made without shrinking the graph could match again for ever.
        made: set[Node] = work.known.setdefault(self, set())
        if not made.isdisjoint(match.nodes):
            return "the rule has made this match itself"
        most = MOST_BYTES_READ if self._limited else None
        values = {k: Operand(work, v, most) if isinstance(v, Value) else v for k, v in match.bound.items()}
        if not self._condition(values):
            return "the pattern matches, but the condition is false"
        if (found := self._replacement(values)) is None:
            return "the pattern matches, but the replacement is None"
        if len(expressions := _as_outputs(found)) != len(pattern):
            raise PzkmError(f"the pattern has {len(pattern)} outputs, but the replacement has {len(expressions)}")
        members = {id(part): part for expression in expressions for part in parts(expression)}.values()
        calls = [part for part in members if isinstance(part, Call)]
        if not all(call.domain or work.has_operator(match.nodes[0], call.op_type) for call in calls):
            return f"the pattern matches, but is {work.left[match.nodes[0]]}"
        arrays = (part.array if isinstance(part, Derived) else part for part in members)
        size = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
        if self._limited and size and not work.affords(size, *match.nodes):
            return "the replacement would make the model larger"
        changes, known = work.changes, len(work.added)
        Replacer(work, match.nodes).replace([match.places[output] for output in pattern], expressions)
        if len(calls) >= len(match.nodes):
            made.update(match.nodes[:1], work.added[known:])
        return None if work.changes != changes else "the replacement changes nothing"
