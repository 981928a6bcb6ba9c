"""Lazy collections whose look-ups suggest the nearest names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Protocol, TypeVar, overload

from pzkm._core.errors import UnknownNameError, plural, printable, quoted, suggest


class _HasName(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=_HasName)
V = TypeVar("V")


def _unknown(path: str, kind: str, name: object, names: Iterable[str]) -> UnknownNameError:
    error = UnknownNameError(f"{printable(path)}: there is no {kind} {quoted(str(name))}{suggest(str(name), names)}")
    error.located = True
    return error


def _summary(kind: str, count: int, names: Iterable[str]) -> str:
    shown = ", ".join(map(quoted, islice(names, 6))) + (", ..." if count > 6 else "")
    return f"<{plural(count, kind)}{': ' if count else ''}{shown}>"


class Listing(Sequence[T]):
    """A sequence that also takes a name for an index, and gives the first item of that name."""

    def __init__(
        self,
        path: str,
        kind: str,
        length: int,
        make: Callable[[int], T],
        search: Callable[[str], list[int] | None] = lambda name: None,
    ) -> None:
        self._path, self._kind, self._length, self._make, self._search = path, kind, length, make, search
        self._items: dict[int, T] = {}

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, item in enumerate(self):
            positions.setdefault(item.name, []).append(position)
        return positions

    def _find(self, name: str) -> list[int]:
        found = self._search(name)
        return self._positions.get(name, []) if found is None else found

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(self._length))

    def __contains__(self, item: object) -> bool:
        return bool(self._find(item)) if isinstance(item, str) else super().__contains__(item)

    @overload
    def __getitem__(self, key: int | str) -> T: ...
    @overload
    def __getitem__(self, key: slice) -> list[T]: ...
    def __getitem__(self, key: int | str | slice) -> T | list[T]:
        if isinstance(key, slice):
            return [self[position] for position in range(self._length)[key]]
        if isinstance(key, str):
            if not (found := self._find(key) or self._positions.get(key)):
                raise _unknown(self._path, self._kind, key, self._positions)
            key = found[0]
        if not -self._length <= key < self._length:
            raise IndexError(f"there is no {self._kind} {key}: the graph has {self._length:,}")
        key = range(self._length)[key]
        if key not in self._items:
            self._items[key] = self._make(key)
        return self._items[key]

    def __repr__(self) -> str:
        return _summary(self._kind, self._length, (item.name for item in self))


class Lookup(Mapping[str, V]):
    """A mapping that makes a value each time that it is asked for.

    `makers` gives a function for each name. Until that is needed, `search`, if given, finds a single one.
    """

    def __init__(
        self,
        path: str,
        kind: str,
        makers: Callable[[], dict[str, Callable[[], V]]],
        search: Callable[[str], Callable[[], V] | None] | None = None,
    ) -> None:
        self._path, self._kind, self._list, self._search = path, kind, makers, search

    @cached_property
    def _makers(self) -> dict[str, Callable[[], V]]:
        self._search = None
        return self._list()

    def __len__(self) -> int:
        return len(self._makers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def _find(self, name: object) -> Callable[[], V] | None:
        return (self._search or self._makers.get)(name) if isinstance(name, str) else None

    def __contains__(self, name: object) -> bool:
        return self._find(name) is not None

    def __getitem__(self, name: str) -> V:
        make = self._find(name) or self._makers.get(name)
        if make is None:
            raise _unknown(self._path, self._kind, name, self._makers)
        return make()

    def __repr__(self) -> str:
        return _summary(self._kind, len(self), self)
