"""PzkM: a compact model file, and the tools to convert, read, run, view and edit it."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pzkm._core.errors import PzkmError, PzkmWarning

if TYPE_CHECKING:
    from pzkm._builder import Builder, Value
    from pzkm._bundle import Bundle, pack, unpack
    from pzkm._convert import convert, dump, from_onnx, to_onnx
    from pzkm._diff.diff import diff
    from pzkm._diff.difference import Difference
    from pzkm._edits.edit import edit
    from pzkm._edits.extract import extract
    from pzkm._edits.merge.merge import merge
    from pzkm._edits.split import split
    from pzkm._graph.finding import Finding
    from pzkm._info import info
    from pzkm._model.graph import Graph, Layer, Quantization, Tensor
    from pzkm._model.model import Model, open
    from pzkm._quantize.quantize import quantize
    from pzkm._running.compare import compare
    from pzkm._running.profiling.profile import profile
    from pzkm._running.run import run
    from pzkm._running.session import session
    from pzkm._verify import verify
    from pzkm.netron_plugin.view import view
    from pzkm.passes._optimize import optimize

__version__ = "1.2.0"

# ONNX Runtime reports its use to Microsoft unless this is set when it is imported. Child processes inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Each name is imported on first use: onnx alone takes longer to import than most commands to run.
_HOMES = {
    "_builder": ("Builder", "Value"),
    "_bundle": ("Bundle", "pack", "unpack"),
    "_diff.diff": ("diff",),
    "_diff.difference": ("Difference",),
    "_edits.edit": ("edit",),
    "_edits.extract": ("extract",),
    "_edits.merge.merge": ("merge",),
    "_edits.split": ("split",),
    "_info": ("info",),
    "_model.graph": ("Graph", "Layer", "Quantization", "Tensor"),
    "_model.model": ("Model", "open"),
    "_quantize.quantize": ("quantize",),
    "_running.compare": ("compare",),
    "_running.profiling.profile": ("profile",),
    "_running.run": ("run",),
    "_running.session": ("session",),
    "_graph.finding": ("Finding",),
    "_verify": ("verify",),
    "_convert": ("convert", "dump", "from_onnx", "to_onnx"),
    "netron_plugin.view": ("view",),
    "passes._optimize": ("optimize",),
}

__all__ = [
    "Builder",
    "Bundle",
    "Difference",
    "Finding",
    "Graph",
    "Layer",
    "Model",
    "PzkmError",
    "PzkmWarning",
    "Quantization",
    "Tensor",
    "Value",
    "compare",
    "convert",
    "diff",
    "dump",
    "edit",
    "extract",
    "from_onnx",
    "info",
    "merge",
    "open",
    "optimize",
    "pack",
    "profile",
    "quantize",
    "run",
    "session",
    "split",
    "to_onnx",
    "unpack",
    "verify",
    "view",
]


def __dir__() -> list[str]:
    return sorted(__all__)


def _load(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(import_module(f"pzkm.{home}"), name)
            return value
    raise AttributeError(f"module 'pzkm' has no attribute {name!r}")


if not TYPE_CHECKING:  # hidden from type checkers, which would otherwise accept any name
    __getattr__ = _load
