"""The base class of custom passes, and the record of their names."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, ClassVar, TypeVar

from pzkm._core.errors import PzkmError, quoted

if TYPE_CHECKING:
    import onnx


class Pass(ABC):
    """A change to a model: ONNX in, ONNX out. The first line of the docstring describes it in listings."""

    __module__ = "pzkm.passes"

    #: Set to false if the pass reads no large tensor. Those then arrive as references, with a name, a
    #: type and dims but no data. They can be moved, copied, renamed and dropped, and cost no memory.
    needs_weights: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Return the changed model. `model` is the pass's own copy, so it may be changed and returned."""


_P = TypeVar("_P", bound=Pass)

#: The passes that imported modules have registered.
REGISTERED: dict[str, type[Pass]] = {}
_target: ContextVar[dict[str, type[Pass]]] = ContextVar("target", default=REGISTERED)


def register(name: str) -> Callable[[type[_P]], type[_P]]:
    """Return a class decorator that makes a `Pass` available as `name`. It is built with no arguments."""
    if not isinstance(name, str):
        raise PzkmError('register takes the name of the pass: write @register("my_pass")')
    if not re.fullmatch(r"[^,\s]+", name):
        raise PzkmError(f"{quoted(name)} cannot name a pass: it is empty, or holds a comma or a space")

    def decorate(cls: type[_P]) -> type[_P]:
        if not (isinstance(cls, type) and issubclass(cls, Pass)):
            raise PzkmError(f"pass {quoted(name)} must be a subclass of pzkm.passes.Pass")
        if cls.__call__ is Pass.__call__:
            raise PzkmError(f"pass {quoted(name)} must define __call__(self, model)")
        passes = _target.get()
        old = passes.get(name, cls)
        # A notebook cell that is run again defines the same class anew.
        if (old.__module__, old.__qualname__) != (cls.__module__, cls.__qualname__):
            raise PzkmError(f"the name {quoted(name)} is already registered for {old.__qualname__}")
        passes[name] = cls
        return cls

    return decorate


@contextmanager
def collecting() -> Iterator[dict[str, type[Pass]]]:
    """Yield the passes that the block registers, in order, and keep them out of `REGISTERED`."""
    found: dict[str, type[Pass]] = {}
    token = _target.set(found)
    try:
        yield found
    finally:
        _target.reset(token)
