"""Symbols for sizes that are known only when the model runs, and arithmetic on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import count

from pzkm._graph.shapes.info import Term, Terms

# Longer products and broadcasts are not taken apart, so that a chain of them costs linear time.
_MOST_PARTS = 16


def is_size(term: Term) -> bool:
    """Whether the term is known not to be negative."""
    return term >= 0 if isinstance(term, int) else term.startswith("s")


class Symbols:
    """Makes symbols, and gives the same one for the same computation on the same terms."""

    def __init__(self) -> None:
        self._numbers = count()
        self._derived: dict[Hashable, str] = {}
        self._broadcast_of: dict[str, frozenset[str]] = {}
        self._factors: dict[str, tuple[int, Counter[str]]] = {}
        #: What the model calls a size.
        self.names: dict[str, str] = {}
        #: How many symbols stand for something that no computation on other terms gives.
        self.unexplained = 0

    def fresh(self, size: bool = True) -> str:
        self.unexplained += 1
        return self.derived(self.unexplained, size=size)

    def derived(self, *recipe: Hashable, size: bool = True) -> str:
        symbol = self._derived.get(recipe)
        if symbol is None:
            symbol = self._derived[recipe] = f"{'s' if size else 'v'}{next(self._numbers)}"
        return symbol

    def name(self, size: Term) -> int | str | None:
        """Return a size as the model would declare it: a number, one of its own names, or `None`."""
        if isinstance(size, int):
            return size
        names = {self.names.get(part) for part in self._parts(size)}
        return names.pop() if len(names) == 1 else None

    def total(self, sizes: Sequence[Term]) -> Term:
        number = sum(size for size in sizes if isinstance(size, int))
        symbols = sorted(size for size in sizes if isinstance(size, str))
        if "" in symbols or number >= 2**63:
            return ""
        if not symbols or (len(symbols) == 1 and not number):
            return symbols[0] if symbols else number
        return self.derived("sum", number, *symbols)

    def product(self, sizes: Iterable[Term]) -> Term:
        return self._term(*self._factorized(sizes))

    def quotient(self, sizes: Iterable[Term], divisors: Iterable[Term]) -> Term:
        """Return one product over another if the second cancels out, and otherwise ""."""
        (number, symbols), (divisor, cancelled) = self._factorized(sizes), self._factorized(divisors)
        if not divisor or number % divisor or "" in cancelled or not cancelled <= symbols:
            return ""
        return self._term(number // divisor, symbols - cancelled)

    def differ_in_count(self, one: Terms, other: Terms) -> bool:
        """Whether tensors of these shapes cannot have as many items as each other, unless a varying size is 0."""
        (number, symbols), (other_number, others) = self._factorized(one), self._factorized(other)
        return symbols == others and "" not in symbols and number != other_number

    def _factorized(self, sizes: Iterable[Term]) -> tuple[int, Counter[str]]:
        number, symbols = 1, Counter[str]()
        for size in sizes:
            if isinstance(size, int):
                number *= size
            elif size in self._factors:
                number *= self._factors[size][0]
                symbols += self._factors[size][1]
            else:
                symbols[size] += 1
        return number, symbols

    def _term(self, number: int, symbols: Counter[str]) -> Term:
        if "" in symbols or not 0 <= number < 2**63:
            return ""
        if not number or not symbols:
            return number
        if number == 1 and symbols.total() == 1:
            return next(iter(symbols))
        symbol = self.derived("product", number, *sorted(symbols.elements()))
        if symbols.total() <= _MOST_PARTS:
            self._factors[symbol] = number, symbols
        return symbol

    def _parts(self, symbol: str) -> frozenset[str]:
        """Return the sizes whose broadcast the symbol stands for."""
        return self._broadcast_of.get(symbol) or frozenset({symbol})

    def broadcast(self, shapes: Sequence[Terms]) -> Terms:
        rank = max(map(len, shapes))
        return tuple(self.widest([dims[axis] for dims in shapes if len(dims) >= -axis]) for axis in range(-rank, 0))

    def widest(self, sizes: Sequence[Term]) -> Term:
        """Return the size that these broadcast to."""
        symbols = set()
        for size in sizes:
            if isinstance(size, str):
                symbols.add(size)
            elif size != 1:
                return size
        if "" in symbols:
            return ""
        if len(symbols) < 2:
            return symbols.pop() if symbols else 1
        # Broadcasting with a size that is already part of the result changes nothing.
        parts = frozenset().union(*map(self._parts, symbols))
        result = self.derived("broadcast", parts)
        if len(parts) <= _MOST_PARTS:
            self._broadcast_of[result] = parts
        return result


class UnifyingSymbols(Symbols):
    """Takes varying sizes that are broadcast against each other to be equal, though one of them may be 1."""

    def __init__(self) -> None:
        super().__init__()
        self._older: dict[Term, Term] = {}
        self._ambiguous: set[Term] = set()

    def unified(self, size: Term) -> Term:
        """Return the one term that stands for all that are taken to equal `size`."""
        while size in self._older:
            size = self._older[size]
        return size

    def is_ambiguous(self, size: Term) -> bool:
        """Whether sizes that the model does not give one name have been taken to equal this one."""
        return self.unified(size) in self._ambiguous

    def widest(self, sizes: Sequence[Term]) -> Term:
        varying = {self.unified(size) for size in sizes if size != 1}
        if not varying or not all(size and isinstance(size, str) for size in varying):
            return super().widest(sizes)
        widest, *others = sorted(varying, key=lambda symbol: int(str(symbol)[1:]))
        if others:
            self._older |= dict.fromkeys(others, widest)
            self._ambiguous.add(widest)
        return widest

    def _factorized(self, sizes: Iterable[Term]) -> tuple[int, Counter[str]]:
        number, symbols = super()._factorized(map(self.unified, sizes))
        return number, Counter(str(self.unified(symbol)) for symbol in symbols.elements())
