"""`pzkm.run`: one run of a model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, StrPath, errors_in_file, import_extra
from pzkm._running import feeds as _feeds
from pzkm._running.session import Providers, runtime_errors, session
from pzkm.converters.weights import npz


def run(
    path: StrPath,
    inputs: Mapping[str, Any] | StrPath,
    output: StrPath | None = None,
    *,
    providers: Providers | None = None,
) -> dict[str, Array]:
    """Run a model once on arrays, given by name or as an .npz file, and return its outputs by name.

    They are also written to `output`, an .npz file, if that is given.
    """
    if not isinstance(inputs, Mapping | str | os.PathLike):
        raise PzkmError(f"expected the inputs as a dict of arrays by name or an .npz file, not {type(inputs).__name__}")
    if output is not None:
        _feeds.check_output(output, path)
    arrays = inputs if isinstance(inputs, Mapping) else npz.read(inputs)
    options = import_extra("onnxruntime", "onnxruntime").SessionOptions()
    options.log_severity_level = 4  # errors arrive as exceptions, and its log would print names raw
    started = session(path, providers, sess_options=options)
    with errors_in_file(path if isinstance(inputs, Mapping) else inputs):
        feeds = _feeds.checked(arrays, started.get_inputs(), started.get_overridable_initializers())
    with errors_in_file(path), runtime_errors("run the model"):
        pairs = zip(started.get_outputs(), started.run(None, feeds), strict=True)
        results = {port.name: _feeds.typed(result, port) for port, result in pairs}
    if output is not None:
        npz.write_arrays(output, dict(_feeds.flattened(results)))
    return results
