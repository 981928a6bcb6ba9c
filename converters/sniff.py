"""Telling formats apart: a source by its content, a target by its extension."""

from __future__ import annotations

import os
import re

from pzkm._core.errors import StrPath, file_error, quoted
from pzkm._core.source import FileSource
from pzkm._format import generation2021, header

_EXTENSIONS = {
    ".pzkm": "pzkm",
    ".pmodelmeta": "pzkm",
    ".onnx": "onnx",
    ".json": "json",
    ".safetensors": "safetensors",
    ".npz": "npz",
}
_BINARY = set(range(32)) - set(b"\t\n\r")
_PYTORCH = "a PyTorch file; export it with torch.onnx.export first"
# What a file is, by the bytes at an offset.
_SIGNATURES = (
    (4, b"TFL3", "a TFLite (TensorFlow Lite) model; convert it to ONNX first, with tf2onnx for example"),
    (4, b"ORTM", "an ORT format model; use the ONNX file that it was made from"),
    (4, b"ET1", "an ExecuTorch program; export the PyTorch model to ONNX instead"),
    (0, b"GGUF", "a GGUF file, which has weights but no graph"),
    (0, b"\x89HDF", "an HDF5 (Keras) file; convert it to ONNX first"),
    (0, b"\x93NUMPY", "a numpy array, not a model"),
    (0, b"BZh", "a bzip2 archive; unpack it first"),
    (0, b"\xfd7zXZ", "an xz archive; unpack it first"),
    (0, b"7z\xbc\xaf", "a 7-Zip archive; unpack it first"),
    (0, b"\x1f\x8b", "a gzip archive; unpack it first"),
    (0, b"\x28\xb5\x2f\xfd", "a zstd archive; unpack it first"),
    *((0, bytes([0x80, protocol]), f"a pickle, probably {_PYTORCH}") for protocol in (2, 3, 4, 5)),
)


def _as_text(start: bytes) -> str:
    if start[:2] in (b"\xff\xfe", b"\xfe\xff"):
        start = start[2:]
    return start.removeprefix(b"\xef\xbb\xbf").replace(b"\0", b"").decode("latin-1").lstrip().lower()


def _other_kind(start: bytes, size: int) -> str | None:
    for offset, signature, kind in _SIGNATURES:
        if start.startswith(signature, offset) and not (offset and start[2:4] != b"\0\0"):
            return kind
    if start.startswith(b"PK\x03\x04"):
        if b".npy" in start:
            return "a numpy archive, which has arrays but no graph"
        return _PYTORCH if b".pkl" in start else "a ZIP archive (PyTorch or Keras, perhaps), not a model"
    if re.match(rb"[^\0-\x1f]{1,99}\0", start) and start.startswith(b"ustar", 257):
        return "a tar archive; unpack it first"
    if start[8:9] == b"{" and 2 <= int.from_bytes(start[:8], "little") <= size - 8:
        return "a safetensors file, which has weights but no graph"
    text = _as_text(start)
    if text.startswith("version https://git-lfs"):
        return "a Git LFS pointer, not the model itself; run `git lfs pull`"
    if text.startswith("<?xml") and "<html" not in text:
        return "an XML file (OpenVINO's graph or a server's error message, perhaps), not a model that pzkm reads"
    if re.match("<[!?a-z]", text) and not start.startswith(b"<\0\0\0"):  # the latter is a root offset
        return "an HTML page, not a model; download the file itself rather than the page that shows it"
    return None


def source_format(source: FileSource) -> str:
    """Return "pzkm", "json" or "onnx", or raise an error that says what else the file is."""
    start = source.read(0, min(source.size, 4096))
    if not start:
        raise file_error(source.path, "the file is empty")
    # One mark is enough, as the other may be damaged, unless it is just the start of an ONNX producer's name.
    marks = (start[4:8] == header.IDENTIFIER) + (start[8:12] == header.MAGIC)
    if marks == 2 or (marks and start[:1] + start[2:3] != b"\x08\x12"):
        return "pzkm"
    if kind := _other_kind(start, source.size):
        raise file_error(source.path, f"this is {kind}")
    if generation2021.is_plausible(source):
        return "pzkm"
    text = _as_text(start)
    if text.startswith(("{", "[")) or (not text and start.strip(b"\0")):
        return "json"
    if not start.strip(b"\0"):
        raise file_error(source.path, "this is not a model: it starts with nothing but zeros")
    if not set(start) & _BINARY:
        raise file_error(source.path, "this is a text file, neither a binary model nor JSON that starts with '{'")
    return "onnx"


def input_format(path: StrPath) -> str:
    source = FileSource(path)
    try:
        return source_format(source)
    finally:
        source.close()


def _extension(path: StrPath) -> str:
    name = os.path.basename(path)
    return name[name.rfind(".") :].lower() if "." in name else ""


def check_dump_name(path: StrPath) -> None:
    """A dump may have any name but that of a binary format, where it would replace a model or pass for one."""
    if _EXTENSIONS.get(_extension(path), "json") != "json":
        raise file_error(path, "a dump is JSON; end the name in .json, or use `pzkm convert` to write this format")


def output_format(path: StrPath) -> str:
    extension = _extension(path)
    if extension not in _EXTENSIONS:
        raise file_error(
            path,
            f"cannot tell the format from {f'the extension {quoted(extension)}' if extension else 'the name'}; "
            "end it in .pzkm, .onnx, .json, .safetensors or .npz",
        )
    return _EXTENSIONS[extension]
