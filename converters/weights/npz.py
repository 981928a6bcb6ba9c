"""numpy's .npz archives, without pickles."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from pzkm._core.arrays import Array
from pzkm._core.atomic import replacing
from pzkm._core.blobs import CHUNK
from pzkm._core.errors import PzkmError, StrPath, errors_in_file, printable, quoted
from pzkm._core.source import open_regular

UNNAMED = "arr_0"


class Member(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    chunks: Iterable[bytes]


def member(name: str, array: Array) -> Member:
    if array.dtype == object:
        array = array.astype(str)
    elif array.dtype.kind == "V" or array.dtype.name.startswith("float8"):  # numpy cannot save ml_dtypes' types
        array = array.astype(np.float32)
    return Member(name, array.dtype, array.shape, [array.tobytes()])


def _file_name(name: str, names: set[str]) -> str:
    """Asked for the array "w.npy", numpy gives the file of that name if there is one, so "w" must not have it."""
    if f"{name}.npy" not in names:
        return f"{name}.npy"
    if name.endswith(".npy"):
        raise PzkmError(f"numpy cannot tell {quoted(name)} from {quoted(name + '.npy')} in an .npz archive; rename one")
    return name


def write(path: StrPath, members: Iterable[Member]) -> None:
    """Stream arrays into an archive. numpy's own writer needs them whole, and refuses the name "file"."""
    members = list(members)
    names = {member.name for member in members}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, dtype, shape, chunks in members:
            # An unzip tool takes these names for paths.
            parts = name.replace("\\", "/").split("/")
            if printable(name) != name or ".." in parts or len(name.encode()) > 2**16 - 5:
                raise PzkmError(f"{quoted(name)} cannot be a name in an .npz archive; rename the tensor")
            with archive.open(zipfile.ZipInfo(_file_name(name, names)), "w", force_zip64=True) as entry:
                header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(entry, header)
                for chunk in chunks:
                    entry.write(chunk)


def write_arrays(path: StrPath, arrays: Mapping[str, Array]) -> None:
    with errors_in_file(path):
        write(path, (member(name, array) for name, array in arrays.items()))


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape of an .npy stream, whether it is in Fortran order, and its type."""
    try:
        old = np.lib.format.read_magic(stream) == (1, 0)
        return (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(stream)
    except Exception as error:  # numpy lets the tokenizer's and the parser's errors through
        raise PzkmError("the .npy header is missing or damaged") from error


def _read_array(entry: IO[bytes], name: str) -> Array:
    """Read an .npy stream, taking memory as the bytes arrive rather than on the header's word."""
    shape, fortran_order, dtype = read_header(entry)
    if dtype.hasobject:
        if not shape:
            raise PzkmError(
                f"array {quoted(name)} is a pickled object, such as a dict; save the arrays of one by name, "
                "with numpy.savez(file, **arrays)"
            )
        raise PzkmError(
            f"array {quoted(name)} holds pickled objects; pad ragged rows to one length or save each in its own file, "
            "and save strings with dtype=str"
        )
    data = bytearray()
    while len(data) < math.prod(shape) * dtype.itemsize and (chunk := entry.read(CHUNK)):
        data += chunk
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")


@contextmanager
def archive_errors(path: StrPath | None) -> Iterator[None]:
    """Report a failure to read the archive at `path`. The errors of zipfile and its codecs share no base class."""
    with errors_in_file(path):
        try:
            yield
        except (PzkmError, MemoryError):
            raise
        except Exception as error:
            cause = printable(str(error)[:200])
            raise PzkmError(f"this is not a readable .npz archive ({cause}); write it with numpy.savez") from None


def read(path: StrPath, data: bytes | None = None) -> dict[str, Array]:
    """Read the file, or its `data`. The array of an .npy file gets the name that `savez` would give it."""
    arrays = {}
    with archive_errors(path), open(open_regular(str(path))[0], "rb") if data is None else io.BytesIO(data) as file:
        is_single = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
        file.seek(0)
        if is_single:
            return {UNNAMED: _read_array(file, UNNAMED)}
        with zipfile.ZipFile(file) as archive:
            for info in archive.infolist():
                name = info.filename.removesuffix(".npy")
                with archive.open(info) as entry:
                    arrays[name] = _read_array(entry, name)
    return arrays
