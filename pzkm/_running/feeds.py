"""The arrays that go into a run and come out of it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from pzkm._core import elements
from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, StrPath, errors_in_file, file_error, printable, quoted, suggest, warn
from pzkm._core.source import ModelLike
from pzkm.converters.formats import open_any
from pzkm.converters.weights import npz

#: Arrays by tensor name. A sequence is a list, a map a dict, and an empty optional `None`.
Values = dict[str, Any]
InputSource = Mapping[str, Any] | StrPath
#: Arrays by name, an .npz file, a folder of such files, or a list of any of these.
Inputs = InputSource | Iterable[InputSource]

_NUMPY_NAMES = {"float": "float32", "double": "float64"} | {name.replace("_", ""): name for name in elements.BY_NAME}


class Port(Protocol):
    """What ONNX Runtime says of an input or output."""

    @property
    def name(self) -> str: ...
    @property
    def type(self) -> str: ...
    @property
    def shape(self) -> Sequence[int | str | None]: ...


def sources(inputs: Inputs) -> list[InputSource]:
    """Return one mapping or file for each set of inputs. A folder gives its .npz files, in order of name."""
    found: list[InputSource] = []
    for item in inputs if isinstance(inputs, Iterable) and not isinstance(inputs, Mapping | str) else [inputs]:
        if not isinstance(item, Mapping | str | os.PathLike):
            kind = type(inputs).__name__
            raise PzkmError(f"expected the inputs as a dict of arrays by name, an .npz file or a folder, not {kind}")
        found += _archives(item) if not isinstance(item, Mapping) and os.path.isdir(item) else [item]
    if not found:
        raise PzkmError("the list of inputs is empty")
    return found


def first_source(inputs: Inputs, shapes: object = None) -> InputSource:
    """Return the set for a command that takes only one."""
    refuse_shapes(shapes)
    first, *others = sources(inputs)
    if others:
        name = "the first" if isinstance(first, Mapping) else printable(os.fspath(first))
        warn(f"of the {len(others) + 1:,} sets of inputs, only {name} is used")
    return first


def refuse_shapes(shapes: object) -> None:
    if shapes:
        raise PzkmError("input shapes are for made-up inputs; give either the shapes or the inputs")


def _archives(folder: StrPath) -> list[str]:
    try:
        names = sorted(name for name in os.listdir(folder) if name.lower().endswith(".npz") and name[0] != ".")
    except OSError as error:
        raise file_error(folder, error) from None
    if not names:
        raise file_error(folder, "the folder holds no .npz file")
    return [os.path.join(folder, name) for name in names]


def read(source: InputSource, inputs: Sequence[Port], overridable: Sequence[Port]) -> Values:
    """Return one set of inputs as feeds. An error names the file."""
    if isinstance(source, Mapping):
        return checked(source, inputs, overridable)
    with errors_in_file(source):
        return checked(npz.read(source), inputs, overridable)


def element_name(port: Port) -> str | None:
    name = port.type.removeprefix("tensor(").removesuffix(")")
    return _NUMPY_NAMES.get(name, name) if port.type.startswith("tensor(") else None


def _sizes(shape: Sequence[int | str | None]) -> str:
    return printable(f"[{','.join('?' if size is None else str(size) for size in shape)}]")


def _describe(port: Port) -> str:
    return f"{quoted(port.name)} ({element_name(port) or port.type}{_sizes(port.shape) if port.shape else ''})"


def _array(given: Any, element: str) -> Array:
    """Python's own numbers and lists have no type, so they take the input's, as in ONNX Runtime."""
    array, wanted = np.asarray(given), elements.BY_NAME.get(element)
    if hasattr(given, "dtype") or wanted is None:
        return array
    kinds = "biuf" if wanted.is_float else "biu" if wanted.is_integer else ""
    return np.asarray(given, wanted.dtype()) if array.dtype.kind in kinds or not array.size else array


def _strings(array: Array, port: Port) -> Array:
    """ONNX Runtime would take any other object, bytes included, for the text of its `repr`."""
    try:
        texts = [item if isinstance(item, str) else str(item, "utf-8") for item in array.flat]
    except (UnicodeDecodeError, TypeError):
        raise PzkmError(f"input {quoted(port.name)} must hold strings, or bytes in UTF-8") from None
    return np.array(texts, object).reshape(array.shape)


def _fitted(given: Any, port: Port) -> Any:
    element = element_name(port)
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
    name = element_name(port) or ""
    return result.view(elements.BY_NAME[name].dtype()) if name.startswith("float8") else result


def check_output(output: StrPath, model: ModelLike) -> None:
    if not os.fspath(output).lower().endswith(".npz"):
        raise file_error(output, "the outputs are written as a numpy archive; end the name in .npz")
    if os.path.exists(output):
        with open_any(model) as opened:
            if opened.is_read_from(output):
                raise file_error(output, "refusing to replace the model with its outputs")


def flattened(results: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    """Yield outputs as arrays: item `k` of a sequence or map `y` as `y/k`, an empty optional not at all."""
    for key, value in results.items():
        if isinstance(value, list | dict):
            yield from flattened(value if isinstance(value, dict) else dict(enumerate(value)), f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", np.asarray(value)


def shapes_of(values: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: list(array.shape) for name, array in flattened(values)}
