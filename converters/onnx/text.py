"""ONNX's three text forms, which onnx itself parses. Their weights are held in memory."""

from __future__ import annotations

import warnings

import onnx

from pzkm._core.errors import PzkmError, printable
from pzkm._core.source import Source
from pzkm._core.text import decoded
from pzkm.converters.onnx import reader
from pzkm.converters.onnx.skeleton import Skeleton


def read(source: Source, form: str) -> Skeleton:
    """`form` is onnx's name for it: "textproto", "onnxtxt" or "json"."""
    text = "".join(decoded(source))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The onnxtxt format is experimental")
            data = onnx.load_model_from_string(text, form).SerializeToString()
    except MemoryError:
        raise
    except Exception as error:  # the three parsers share no base class
        cause = error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else error
        cause = " ".join(str(cause).split())
        raise PzkmError(f"onnx cannot read it as {form}: {printable(cause[:500])}") from None
    return reader.read(source, Source(data))
