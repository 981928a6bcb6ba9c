"""What a rule consists of. The engine and the built-in rules need no more; `Rule` adds ways to run one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar


class RuleDefinition:
    #: How far a constant may be from the pattern's number, as a share of that number.
    tolerance: ClassVar[float] = 1e-4

    #: Returns an expression, a tuple of them for several outputs, or a list of alternatives.
    pattern: Callable[..., Any]
    #: Returns an expression for each output, or `None` to leave the match alone.
    replacement: Callable[..., Any]
    #: Optional. Returns whether to replace the match.
    condition: Callable[..., Any]
