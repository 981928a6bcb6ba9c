"""Outputs that another device has computed, read from files to be held against the original's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any, TypeGuard

import numpy as np

from pzkm._core.errors import PzkmError, errors_in_file, name_of, option
from pzkm._running import input_files
from pzkm._running.feeds import Inputs
from pzkm._running.staged import Observation
from pzkm._running.verdict import Baseline, Errors


def are_outputs(other: object) -> TypeGuard[Inputs]:
    """Whether it is arrays by name, an .npz or .npy file, or a folder or list of those, rather than a model."""
    if isinstance(other, str | os.PathLike):
        return os.path.isdir(other) or (name_of(other) or "").lower().endswith((".npz", ".npy"))
    return isinstance(other, Mapping | list | tuple)


class GivenOutputs:
    def __init__(self, baseline: Baseline, outputs: Inputs) -> None:
        self._baseline, self._sets = baseline, list(map(input_files.arrays_in, input_files.sources(outputs)))
        if len(self._sets) != len(baseline.sets):
            raise PzkmError(
                f"there are {len(baseline.sets):,} sets of inputs but {len(self._sets):,} of outputs; "
                f"give a file for each set of {option('inputs')}, in the same order"
            )
        name, read = self._sets[0]
        first = read()
        self.has_16bit_floats = any(getattr(array, "dtype", None) == np.float16 for array in first.values())
        #: The outputs' names, where a sequence or map `y` has its items as `y/0`, `y/1` and so on.
        self.names = list(dict.fromkeys(map(self._output_of, first)))
        with errors_in_file(name):
            self.pairs = baseline.paired_outputs(self.names)

    def _output_of(self, key: str) -> str:
        holders = (name for name in self._baseline.names if key.startswith(f"{name}/"))
        return key if key in self._baseline.names else next(holders, key)

    def errors(self) -> Errors:
        return self._baseline.errors(self._observations(), self.pairs)

    def _observations(self) -> Iterator[Observation]:
        for number, (_, read) in enumerate(self._sets):
            arrays = read()
            for name, original in self.pairs.items():
                yield Observation(number, name, _like(self._baseline.expected(number, original), arrays, name))


def _like(expected: Any, arrays: Mapping[str, Any], key: str) -> Any:
    """Return the arrays at `key` in the form of the original's value. Devices drop axes, or give flat buffers."""
    if isinstance(expected, list | dict) and key in arrays:
        return arrays[key]
    if isinstance(expected, dict):
        return {item: np.asarray(arrays[f"{key}/{item}"]).item() for item in expected if f"{key}/{item}" in arrays}
    if isinstance(expected, list):
        items = {name.removeprefix(f"{key}/").partition("/")[0] for name in arrays if name.startswith(f"{key}/")}
        return [_like(expected[n] if expected[n:] else None, arrays, f"{key}/{n}") for n in range(len(items))]
    if arrays.get(key) is None:
        return None
    found = np.asarray(arrays[key])
    if (
        expected is not None
        and found.size == expected.size
        and found.squeeze().shape in (expected.squeeze().shape, (found.size,))
    ):
        return found.reshape(expected.shape)
    return found
