"""The arrays that go into a run and come out of it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from pzkm._core import elements
from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, StrPath, file_error, printable, quoted, suggest

_NUMPY_NAMES = {"float": "float32", "double": "float64"} | {name.replace("_", ""): name for name in elements.BY_NAME}


class Port(Protocol):
    """What ONNX Runtime says of an input or output."""

    name: str
    type: str
    shape: Sequence[int | str | None]


def _element(port: Port) -> str | None:
    name = port.type.removeprefix("tensor(").removesuffix(")")
    return _NUMPY_NAMES.get(name, name) if port.type.startswith("tensor(") else None


def _sizes(shape: Sequence[int | str | None]) -> str:
    return printable(f"[{','.join('?' if size is None else str(size) for size in shape)}]")


def _describe(port: Port) -> str:
    return f"{quoted(port.name)} ({_element(port) or port.type}{_sizes(port.shape) if port.shape else ''})"


def _array(given: Any, element: str) -> Array:
    """Python's own numbers and lists have no type, so they take the input's, as in ONNX Runtime."""
    array, wanted = np.asarray(given), elements.BY_NAME.get(element)
    if hasattr(given, "dtype") or wanted is None:
        return array
    kinds = "biuf" if wanted.is_float else "biu" if "int" in element else ""
    return np.asarray(given, wanted.dtype()) if array.dtype.kind in kinds or not array.size else array


def _strings(array: Array, port: Port) -> Array:
    """ONNX Runtime would take any other object, bytes included, for the text of its `repr`."""
    try:
        texts = [item if isinstance(item, str) else str(item, "utf-8") for item in array.flat]
    except (UnicodeDecodeError, TypeError):
        raise PzkmError(f"input {quoted(port.name)} must hold strings, or bytes in UTF-8") from None
    return np.array(texts, object).reshape(array.shape)


def _fitted(given: Any, port: Port) -> Any:
    element = _element(port)
    if element is None:
        return given
    try:
        array = _array(given, element)
    except (ValueError, OverflowError) as error:
        raise PzkmError(f"input {quoted(port.name)} is no array of {element}: {error}") from None
    # ONNX Runtime reports an unknown rank as it does a scalar's, and checks those itself.
    if port.shape and (
        array.ndim != len(port.shape)
        or any(isinstance(size, int) and 0 <= size != n for size, n in zip(port.shape, array.shape, strict=True))
    ):
        raise PzkmError(
            f"input {quoted(port.name)} has shape {_sizes(array.shape)}, but the model takes {_sizes(port.shape)}"
        )
    if element == "string" and array.dtype.kind in "OSUT":
        return _strings(array, port)
    if element.startswith("float8") and array.dtype.name in (element, "uint8"):
        return array.view(np.uint8)
    if array.dtype.name != element:
        raise PzkmError(f"input {quoted(port.name)} is {array.dtype.name}, but the model takes {element}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _with_sequences(arrays: Mapping[str, Any], ports: Mapping[str, Port]) -> dict[str, Any]:
    """Gather the items of each sequence `x` that is given as `flattened` writes one: `x/0`, `x/1`, and so on."""
    given = {str(name): value for name, value in arrays.items()}
    for name, port in ports.items():
        if "seq(" in port.type and name not in given:
            while (key := f"{name}/{len(given.get(name, ()))}") in given and key not in ports:
                given.setdefault(name, []).append(given.pop(key))
    return given


def checked(arrays: Mapping[str, Any], inputs: Sequence[Port], overridable: Sequence[Port]) -> dict[str, Any]:
    """Return the arrays as feeds, or name each one that is missing, unknown or misshapen."""
    ports = {port.name: port for port in (*inputs, *overridable)}
    arrays = _with_sequences(arrays, ports)
    missing = [port for port in inputs if port.name not in arrays and not port.type.startswith("optional")]
    faults = [f"input {_describe(port)} is missing" for port in missing]
    feeds = {}
    for name, given in arrays.items():
        try:
            if name not in ports:
                raise PzkmError(f"the model has no input {quoted(name)}{suggest(name, ports)}")
            feeds[name] = _fitted(given, ports[name])
        except PzkmError as error:
            faults.append(str(error))
    if faults:
        raise PzkmError("; ".join(faults[:8]) + (f"; and {len(faults) - 8} more" if faults[8:] else ""))
    return feeds


def typed(result: Any, port: Port) -> Any:
    """ONNX Runtime returns float8 values as their bytes."""
    name = _element(port) or ""
    return result.view(elements.BY_NAME[name].dtype()) if name.startswith("float8") else result


def check_output(output: StrPath, model: StrPath) -> None:
    if not os.fspath(output).lower().endswith(".npz"):
        raise file_error(output, "the outputs are written as a numpy archive; end the name in .npz")
    if os.path.exists(output) and os.path.exists(model) and os.path.samefile(output, model):
        raise file_error(output, "refusing to replace the model with its outputs")


def flattened(results: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    """Yield outputs as arrays: item `k` of a sequence or map `y` as `y/k`, an empty optional not at all."""
    for key, value in results.items():
        if isinstance(value, list | dict):
            yield from flattened(value if isinstance(value, dict) else dict(enumerate(value)), f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", np.asarray(value)
