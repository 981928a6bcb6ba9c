"""Names that nothing has yet."""

from __future__ import annotations

from collections.abc import Callable


class Names:
    """Hands out each name once, and none that `is_taken`."""

    def __init__(self, is_taken: Callable[[str], object]) -> None:
        self._is_taken = is_taken
        self._reserved: set[str] = set()
        self._counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        """Return `stem` if it is free, else `stem_1`, `stem_2`..., and reserve it."""
        name = stem
        while not name or name in self._reserved or self._is_taken(name):
            count = self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{count}"
        self._reserved.add(name)
        return name

    def reserve(self, name: str) -> None:
        self._reserved.add(name)

    def release(self) -> None:
        """Forget what was reserved, so that the next name depends on `is_taken` alone."""
        self._reserved.clear()
        self._counts.clear()
