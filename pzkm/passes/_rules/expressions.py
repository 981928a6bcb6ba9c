"""What patterns and replacements are made of."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, quoted, suggest
from pzkm._graph.index import Value
from pzkm._graph.operators import KNOWN_DOMAINS, operator_names
from pzkm._graph.shapes import Terms
from pzkm._graph.types import element_name
from pzkm.passes._engine.sweep import RewriteContext


def _arithmetic(op_type: str) -> tuple[Callable[[Any, Any], Call], Callable[[Any, Any], Call]]:
    return (lambda a, b: Call(op_type, (a, b), {})), (lambda b, a: Call(op_type, (a, b), {}))


class Expression:
    """Stands for a tensor. Python's arithmetic on it stands for ONNX's operators."""

    __array_ufunc__ = None  # so that `array * expression` comes here, rather than to numpy

    __add__, __radd__ = _arithmetic("Add")
    __sub__, __rsub__ = _arithmetic("Sub")
    __mul__, __rmul__ = _arithmetic("Mul")
    __truediv__, __rtruediv__ = _arithmetic("Div")
    __pow__, __rpow__ = _arithmetic("Pow")
    __matmul__, __rmatmul__ = _arithmetic("MatMul")

    def __neg__(self) -> Call:
        return Call("Neg", (self,), {})

    def __or__(self, other: Any) -> Either:
        return Either((self, other))

    def __ror__(self, other: Any) -> Either:
        return Either((other, self))


@dataclass(frozen=True, eq=False)
class Call(Expression):
    """The first output of an operator. A keyword is an attribute, or an input of that name in the schema."""

    op_type: str
    inputs: tuple[Any, ...]
    keywords: dict[str, Any]
    domain: str = ""
    outputs: int = 1


@dataclass(frozen=True, eq=False)
class Output(Expression):
    """A later output of an operator."""

    call: Call
    slot: int


@dataclass(frozen=True, eq=False)
class Either(Expression):
    """Alternatives in a pattern, which are tried in turn."""

    options: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Variable(Expression):
    """A parameter of a pattern. An optional one also matches an omitted input, and may be left out."""

    name: str
    optional: bool


@dataclass(frozen=True, eq=False)
class Derived(Expression):
    """A new constant that takes the place of another, and its name and notes."""

    array: Array
    origin: Value


class Operand(Expression):
    """The tensor that a variable has matched."""

    def __init__(self, work: RewriteContext, value: Value, most_bytes: int | None) -> None:
        self.work, self._most_bytes = work, most_bytes
        self.value = value

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def dtype(self) -> str | None:
        """Its element type, as numpy names it."""
        element = self.work.shapes[self.value].element
        return element_name(element) if element else None

    @property
    def shape(self) -> Terms | None:
        """Its sizes, or `None` if even the rank is unknown. A string is a size that varies; equal ones are equal."""
        return self.work.shapes[self.value].dims

    @property
    def is_constant(self) -> bool:
        return self.work.constant(self.value) is not None

    @cached_property
    def array(self) -> Array | None:
        """The values of a constant, which are read now. `None` for any other tensor."""
        return self.work.array(self.value, self._most_bytes)

    def with_values(self, array: Any) -> Derived:
        """Return a constant for the replacement that inherits this one's name, doc string and metadata."""
        return Derived(np.asarray(array), self.value)

    def __repr__(self) -> str:
        return f"<{quoted(self.name)}: {self.dtype}{list(self.shape or ())}>"


class Operators:
    """The `op` of a rule: `op.Conv(x, w, group=2)`, `op.Gelu(x, domain="com.microsoft")`, `op.Split(x, outputs=2)`."""

    def __getattr__(self, op_type: str) -> Callable[..., Call]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)

        def call(*inputs: Any, domain: str = "", outputs: int | None = None, **keywords: Any) -> Any:
            domain = "" if domain == "ai.onnx" else domain
            if domain in KNOWN_DOMAINS and op_type not in (known := operator_names(domain)):
                kind = f"an operator of {domain}" if domain else "an ONNX operator"
                raise PzkmError(f"{quoted(op_type)} is not {kind}{suggest(op_type, known)}")
            if outputs is None:
                return Call(op_type, inputs, keywords, domain)
            if not isinstance(outputs, int) or outputs < 1:
                raise PzkmError(f"`outputs` is how many outputs {op_type} has, not {outputs!r}")
            first = Call(op_type, inputs, keywords, domain, outputs)
            return (first, *(Output(first, slot) for slot in range(1, outputs)))

        return call


def parts(expression: Any) -> Iterator[Any]:
    """Yield an expression and all that it is made of."""
    yield expression
    if isinstance(expression, Call):
        for operand in (*expression.inputs, *expression.keywords.values()):
            yield from parts(operand)
    elif isinstance(expression, Output):
        yield from parts(expression.call)
    elif isinstance(expression, Either):
        for option in expression.options:
            yield from parts(option)
