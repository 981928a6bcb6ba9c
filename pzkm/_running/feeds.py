"""The arrays that go into a run and come out of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pzkm._core import elements
from pzkm._core.arrays import Array
from pzkm._core.casts import converted
from pzkm._core.errors import PzkmError, StrPath, printable, quoted, suggest
from pzkm._running.ports import Port, Ports

#: Arrays by tensor name. A sequence is a list, a map a dict, and an empty optional `None`.
Values = dict[str, Any]
InputSource = Mapping[str, Any] | StrPath
#: Arrays by name, a file or its URL, a folder of files, or a list of any of these.
Inputs = InputSource | Iterable[InputSource]

_MOST_FAULTS = 8


def _sizes(shape: Sequence[int | str | None]) -> str:
    return printable(f"[{','.join('?' if size is None else str(size) for size in shape)}]")


def _describe(port: Port) -> str:
    return f"{quoted(port.name)} ({port.element or port.type}{_sizes(port.shape) if port.shape else ''})"


def _strings(array: Array, port: Port) -> Array:
    """ONNX Runtime would take any other object, bytes included, for the text of its `repr`."""
    try:
        texts = [item if isinstance(item, str) else str(item, "utf-8") for item in array.flat]
    except (UnicodeDecodeError, TypeError):
        raise PzkmError(f"input {quoted(port.name)} must hold strings, or bytes in UTF-8") from None
    return np.array(texts, object).reshape(array.shape)


def _has_shape(array: Array, shape: Sequence[int | str | None]) -> bool:
    pairs = zip(shape, array.shape, strict=False)
    return array.ndim == len(shape) and not any(isinstance(size, int) and 0 <= size != n for size, n in pairs)


def _shaped(array: Array, port: Port) -> Array:
    """Add the batch axis if it is missing. An unknown rank is reported as a scalar's, and left to the runtime."""
    for candidate in (array, array[None]):
        if not port.shape or _has_shape(candidate, port.shape):
            return candidate
    is_stack = array.ndim > 1 and any(_has_shape(array[:1], shape) for shape in (port.shape, (1, *port.shape)))
    raise PzkmError(
        f"input {quoted(port.name)} has shape {_sizes(array.shape)}, but the model takes {_sizes(port.shape)}"
        + (f"; if these are {len(array):,} samples, give each as a set of its own" if is_stack else "")
    )


def _fitted(given: Any, port: Port) -> Any:
    name = port.element
    if name is None:
        return given
    try:
        array = _shaped(np.asarray(given), port)
    except ValueError:
        raise PzkmError(f"input {quoted(port.name)} is ragged: pad its rows to one length") from None
    if name == "string" and (array.dtype.kind in "OSUT" or not array.size):
        return _strings(array, port)
    if name.startswith("float8") and array.dtype.name in (name, "uint8"):
        return array.view(np.uint8)
    array, element = array.astype(array.dtype.newbyteorder("="), copy=False), elements.BY_NAME.get(name)
    if array.dtype.name == name:
        return array
    mismatch = f"input {quoted(port.name)} is {array.dtype.name}, but the model takes {name}"
    if element is None or element.bits < 8 or array.dtype.kind in "OSUT" or name.startswith("float8"):
        raise PzkmError(mismatch)
    if element.is_float and array.dtype == np.uint8:
        raise PzkmError(f"{mismatch}; if these are pixels, scale them as the model expects")
    try:
        return converted(array, element)
    except PzkmError as error:
        raise PzkmError(f"{mismatch}: {error}") from None


def _with_sequences(arrays: Mapping[str, Any], ports: Mapping[str, Port]) -> dict[str, Any]:
    """Gather the items of each sequence `x` that is given as `flattened` writes one: `x/0`, `x/1`, and so on."""
    given = {str(name): value for name, value in arrays.items()}
    for name, port in ports.items():
        if "seq(" in port.type and name not in given:
            while (key := f"{name}/{len(given.get(name, ()))}") in given and key not in ports:
                given.setdefault(name, []).append(given.pop(key))
    return given


def fitted(arrays: Mapping[str, Any], ports: Ports) -> Values:
    """Return the arrays in their inputs' types and ranks. No value changes, apart from the rounding of floats."""
    inputs = ports.inputs
    return {
        name: _fitted(value, inputs[name]) if name in inputs else value
        for name, value in _with_sequences(arrays, inputs).items()
    }


def checked(arrays: Mapping[str, Any], ports: Ports) -> Values:
    """Return the arrays as feeds, or name each one that is missing, unknown or misshapen."""
    inputs = ports.inputs
    arrays = _with_sequences(arrays, inputs)
    missing = [port for port in ports.required if port.name not in arrays and not port.type.startswith("optional")]
    faults, feeds = [], {}
    for name, given in arrays.items():
        try:
            if name not in inputs:
                raise PzkmError(f"the model has no input {quoted(name)}{suggest(name, inputs)}")
            feeds[name] = _fitted(given, inputs[name])
        except PzkmError as error:
            faults.append(str(error))
    if faults := faults + [f"input {_describe(port)} is missing" for port in missing]:
        more = f"; and {len(faults) - _MOST_FAULTS} more" if faults[_MOST_FAULTS:] else ""
        raise PzkmError("; ".join(faults[:_MOST_FAULTS]) + more)
    return feeds


def flattened(results: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    """Yield outputs as arrays: item `k` of a sequence or map `y` as `y/k`, an empty optional not at all."""
    for key, value in results.items():
        if isinstance(value, list | dict):
            yield from flattened(value if isinstance(value, dict) else dict(enumerate(value)), f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", np.asarray(value)


def shapes_of(values: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: list(array.shape) for name, array in flattened(values)}
