"""The adapters, by operator and by the opset that changed it."""

from __future__ import annotations

from collections.abc import Callable

from pzkm._graph.opset.site import Site

Adapter = Callable[[Site], None]
DOWN: dict[tuple[str, int], Adapter] = {}
UP: dict[tuple[str, int], Adapter] = {}


def down_from(version: int, *op_types: str) -> Callable[[Adapter], Adapter]:
    return _registering(DOWN, version, op_types)


def up_to(version: int, *op_types: str) -> Callable[[Adapter], Adapter]:
    return _registering(UP, version, op_types)


def _registering(
    table: dict[tuple[str, int], Adapter], version: int, op_types: tuple[str, ...]
) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        for op_type in op_types:
            assert (op_type, version) not in table
            table[op_type, version] = adapter
        return adapter

    return register
