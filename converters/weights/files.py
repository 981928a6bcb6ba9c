"""The main graph's initializers as a .safetensors or .npz file, streamed."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

from pzkm._core import arrays, elements, progress
from pzkm._core.atomic import replacing
from pzkm._core.blobs import SMALL, Blob
from pzkm._core.elements import Element
from pzkm._core.errors import PzkmError, StrPath, errors_in_file, quoted, warn, warn_of_file
from pzkm._format import values
from pzkm._format.contents import Contents, constants, dims_of, expected_bytes, main_graph
from pzkm.converters.weights import npz
from pzkm.schema import records

SAFETENSORS = {
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
    "float4_e2m1fn": "F4",
}


class _Weight(NamedTuple):
    name: str
    tensor: records.Tensor
    element: Element
    blob: Blob | None  # None if the values must be decoded: sparse, strings, or an irregular typed field

    @property
    def what(self) -> str:
        return f"tensor {quoted(self.name)}"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dims_of(self.tensor.shape))  # type: ignore[arg-type]


def _weights(contents: Contents) -> list[_Weight]:
    graph = main_graph(contents.model)
    found: dict[str, _Weight] = {}
    for id in (*graph.initializer, *graph.sparse_initializer):
        tensor = graph.tensor_buffer[id]
        name, stored = tensor.name or "", tensor.weights
        what, dims = f"tensor {quoted(name)}", dims_of(tensor.shape)
        if name in found:
            raise PzkmError(f"two weights are named {quoted(name)}")
        element, _ = arrays.counted(elements.BY_PZKM.get(tensor.data_type), dims, what)
        blob = contents.blob(stored) if stored and stored.encoding != records.Encoding.NONE else None
        if blob:
            blob.check()
            arrays.check_size(element, dims, blob.size, what)
        found[name] = _Weight(name, tensor, element, blob)
    written = {weight.what for weight in found.values()}
    large = (what for what, tensor in constants(contents.model) if (expected_bytes(tensor) or 0) >= SMALL)
    if others := [what for what in large if what not in written]:
        more = f" and {len(others) - 1} more" if others[1:] else ""
        warn(f"only the main graph's initializers are written, so not {others[0]}{more}")
    return list(found.values())


def _substitute(weight: _Weight, format: str) -> Element:
    """Return the weight's type, or if the format lacks it, a wider one that holds its values exactly."""
    element = weight.element
    if format == "npz":
        if element.in_numpy or not element.bits:
            return element
    # Readers of safetensors take four-bit values in pairs, along the last axis.
    elif element.name in SAFETENSORS and (element.bits >= 8 or (weight.shape or (1,))[-1] % 2 == 0):
        return element
    if element.name in ("string", "complex128"):
        raise PzkmError(f"{weight.what} is of type {element.name}, which safetensors lacks; write .npz instead")
    return elements.BY_NAME["float32" if element.is_float else "uint8" if element.name[0] == "u" else "int8"]


def _chunks(contents: Contents, weight: _Weight, element: Element, advance: progress.Advance) -> Iterator[bytes]:
    if weight.blob is None:
        array = values.array_of(weight.tensor, values.reader_of(contents), weight.what)
        yield arrays.to_bytes(array.astype(element.dtype()))
    elif element == weight.element:
        for chunk in weight.blob.chunks():
            yield chunk
            advance(len(chunk))
    else:
        for piece in arrays.pieces(weight.blob, weight.element, weight.shape, weight.what):
            yield piece.astype(element.dtype()).tobytes()
            advance(weight.element.nbytes(piece.size))


def _safetensors_header(weights: list[tuple[_Weight, Element]]) -> bytes:
    header, at = {}, 0
    for weight, element in weights:
        if weight.name == "__metadata__" or any("\ud800" <= letter <= "\udfff" for letter in weight.name):
            raise PzkmError(f"{quoted(weight.name)} cannot be a name in a safetensors file; rename the tensor")
        span = [at, at := at + element.nbytes(elements.count(weight.shape) or 0)]
        header[weight.name] = {
            "dtype": SAFETENSORS[element.name],
            "shape": weight.shape,
            "data_offsets": span,
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def write(contents: Contents, path: StrPath, format: str) -> None:
    with errors_in_file(contents.path):
        weights = [(weight, _substitute(weight, format)) for weight in _weights(contents)]
        for old, new in dict.fromkeys((w.element.name, e.name) for w, e in weights if w.element != e):
            warn_of_file(path, f"{format} cannot hold some {old} weights, so they are written as {new}, exactly")
        with progress.task("Writing", sum(w.blob.size for w, _ in weights if w.blob)) as advance:
            if format == "npz":
                members = (
                    npz.Member(w.name, element.dtype(), w.shape, _chunks(contents, w, element, advance))
                    if element.bits
                    else npz.member(w.name, values.array_of(w.tensor, values.reader_of(contents), w.what))
                    for w, element in weights
                )
                npz.write(path, members)
                return
            # The format allows no padding, so the widest elements go first and all stay aligned.
            weights.sort(key=lambda pair: -pair[1].bits)
            with replacing(path) as file:
                file.write(_safetensors_header(weights))
                for weight, element in weights:
                    file.writelines(_chunks(contents, weight, element, advance))
