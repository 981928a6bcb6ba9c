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
from pzkm.passes._rules.expressions import Call, Derived, Operand, Operators, Variable
from pzkm.passes._rules.matching import Match, Matcher, last_operators
from pzkm.passes._rules.replacing import Replacer, first_opset, parts
from pzkm.passes._rules.rule import Rule

_OP = {"op": Operators()}


def rewrite_of(description: str, *rules: Rule, limited: bool = True) -> Rewrite:
    """Return a rewrite that tries the rules in turn. A `limited` one keeps to the default pipeline's sizes."""
    by_operator: dict[str, list[tuple[_Prepared, Call]]] = {}
    for prepared in (_Prepared(rule, limited) for rule in rules):
        for pattern in prepared.patterns:
            for op in last_operators(pattern):
                by_operator.setdefault(op, []).append((prepared, pattern))

    def at_node(work: RewriteContext, node: Node) -> None:
        for prepared, pattern in by_operator[work.op(node)] if node.outputs else ():
            for match in Matcher(work, node.scope, prepared.rule.tolerance).matches(pattern, node):
                if prepared.apply(work, match):
                    return

    return Rewrite(description, at_node, set(by_operator))


class _Prepared:
    """A rule with its patterns built and its methods checked."""

    def __init__(self, rule: Rule, limited: bool) -> None:
        self.rule, self._limited = rule, limited
        if missing := [name for name in ("pattern", "replacement") if not hasattr(rule, name)]:
            raise PzkmError(f"a Rule must define {' and '.join(missing)}")
        parameters = inspect.signature(rule.pattern).parameters
        variables = {name: Variable(name, each.default is None) for name, each in parameters.items() if name != "op"}
        self._unbound = dict.fromkeys(variables)
        found = self._taking_names(rule.pattern)(variables)
        self.patterns: list[Call] = list(found) if isinstance(found, list | tuple) else [found]
        if not self.patterns or not all(isinstance(pattern, Call) for pattern in self.patterns):
            raise PzkmError("pattern must return an expression such as op.Relu(x), or a list of them")
        self._condition = self._taking_names(getattr(rule, "condition", lambda: True))
        self._replacement = self._taking_names(rule.replacement)

    def _taking_names(self, method: Callable[..., Any]) -> Callable[[dict[str, Any]], Any]:
        """Return a function that calls `method` with those of the variables that it names."""
        parameters = inspect.signature(method).parameters.values()
        names = [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]
        if unknown := [name for name in names if name != "op" and name not in self._unbound]:
            raise PzkmError(f"{method.__name__} takes {quoted(unknown[0])}, which is no variable of the pattern")
        return lambda values: method(**{name: _OP.get(name, values.get(name)) for name in names})

    def apply(self, work: RewriteContext, match: Match) -> bool:
        # What a rule has made without shrinking the graph could match again for ever.
        made: set[Node] = work.known.setdefault(self, set())
        if not made.isdisjoint(match.nodes):
            return False
        most = MOST_BYTES_READ if self._limited else None
        values = {k: Operand(work, v, most) if isinstance(v, Value) else v for k, v in match.bound.items()}
        if not self._condition(values) or (expression := self._replacement(values)) is None:
            return False
        members = {id(part): part for part in parts(expression)}.values()
        calls = [part for part in members if isinstance(part, Call)]
        if not self._is_possible(work, match, calls):
            return False
        arrays = (part.array if isinstance(part, Derived) else part for part in members)
        size = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
        if self._limited and size and not work.affords(size, *match.nodes):
            return False
        changes, known = work.changes, len(work.added)
        Replacer(work, match.nodes).replace(expression)
        if len(calls) >= len(match.nodes):
            made.update(match.nodes[:1], work.added[known:])
        return work.changes != changes

    @staticmethod
    def _is_possible(work: RewriteContext, match: Match, calls: list[Call]) -> bool:
        for call in calls:
            if not call.domain and (needed := first_opset(call.op_type, work.opset())) != work.opset():
                remedy = f"needs opset {needed} (--opset {needed})" if needed else "is not a standard operator"
                work.left[match.nodes[0]] = f"not made into {call.op_type}, which {remedy}"
                return False
        return True
