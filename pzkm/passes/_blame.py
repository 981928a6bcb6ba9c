"""Finding where a user's pass is written."""

from __future__ import annotations

import inspect

from pzkm.passes._rules.definition import RuleDefinition


def definition(code: object) -> tuple[str, int] | None:
    """Return the file and line at which a function, a rule's `pattern` or a pass's `__call__` is written."""
    if not inspect.isroutine(code):
        code = inspect.getattr_static(code, "pattern" if _is_rule(code) else "__call__", None)
    compiled = getattr(inspect.unwrap(code), "__code__", None) if callable(code) else None
    return None if compiled is None else (compiled.co_filename, compiled.co_firstlineno)


def _is_rule(code: object) -> bool:
    return issubclass(code if isinstance(code, type) else type(code), RuleDefinition)
