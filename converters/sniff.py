"""Telling a source's format by its content, or saying what else the file is."""

from __future__ import annotations

import re

from pzkm._core.errors import file_error
from pzkm._core.source import Source
from pzkm._core.text import encoding_of
from pzkm._format import generation2021, header

_COMMENTS = r"(?:\s|#[^\n]*+)*+"
# ONNX's text forms start with a field of ModelProto: bare, or inside <>, or else with a graph's signature.
_MODEL_FIELD = (
    "(?:ir_version|opset_import|producer_name|producer_version|domain|model_version|doc_string|graph|metadata_props)"
)
_ONNX_TEXTS = {
    "textproto": rf"{_COMMENTS}{_MODEL_FIELD}\s*[:{{<]",
    "onnxtxt": rf"{_COMMENTS}(?:<{_COMMENTS}{_MODEL_FIELD}\s*:|(?:\w+|\"[^\"]*\")\s*\([^=]*=>)",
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


def _other_kind(start: bytes, text: str, size: int) -> str | None:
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
    if text.startswith("version https://git-lfs"):
        return "a Git LFS pointer, not the model itself; run `git lfs pull`"
    if text.startswith("<?xml") and "<html" not in text:
        return "an XML file (OpenVINO's graph or a server's error message, perhaps), not a model that pzkm reads"
    if re.match("<[!?a-z]", text) and not start.startswith(b"<\0\0\0"):  # the latter is a root offset
        return "an HTML page, not a model; download the file itself rather than the page that shows it"
    return None


def source_format(source: Source) -> str:
    """Return the name of a format in `formats.FORMATS`, or raise an error that says what else the file is."""
    start = source.read(0, min(source.size, 4096))
    if not start:
        raise file_error(source.path, "the file is empty")
    # One mark is enough, as the other may be damaged, unless it is just the start of an ONNX producer's name.
    marks = (start[4:8] == header.IDENTIFIER) + (start[8:12] == header.MAGIC)
    if marks == 2 or (marks and start[:1] + start[2:3] != b"\x08\x12"):
        return "pzkm"
    text = start.decode(encoding_of(start), "replace").lstrip().lower()
    # Nearly every binary ONNX file starts with this byte, and need not wait for the patterns to be compiled.
    for name, pattern in _ONNX_TEXTS.items() if start[0] != 8 else ():
        if re.match(pattern, text):
            return name
    if kind := _other_kind(start, text, source.size):
        raise file_error(source.path, f"this is {kind}")
    if generation2021.is_plausible(source):
        return "pzkm"
    if text.startswith(("{", "[")) or (not text and start.strip(b"\0")):
        return "json"
    if not start.strip(b"\0"):
        raise file_error(source.path, "this is not a model: it starts with nothing but zeros")
    if not set(start) & _BINARY:
        raise file_error(source.path, "this is a text file, but neither JSON nor a text form of ONNX")
    return "onnx"
