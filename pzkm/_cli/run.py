"""The command run."""

from typing import Annotated, Any

import typer

from pzkm._cli import console, options
from pzkm._core import units
from pzkm._core.errors import quoted
from pzkm._core.summary import shapes_text

_FIRST_VALUES = 4


def run(
    model: options.Model,
    inputs: options.Inputs = None,
    input_shape: options.InputShapes = None,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="OUT.npz", help="Also write the outputs here.")
    ] = None,
    runtime: options.Runtime = "cpu",
    timeout: options.Timeout = None,
    tokenizer: options.Tokenizer = None,
    force: options.Force = False,
) -> None:
    """Run a model once, and show its outputs and the time.

    Example: pzkm run model.pzkm --inputs in.npz -o out.npz
    """
    from pzkm._running.feeds import shapes_of
    from pzkm._running.run import timed_run
    from pzkm._running.runtime import Runtime

    done = timed_run(
        model,
        inputs or None,
        output,
        options.input_shapes(input_shape),
        Runtime.named(runtime),
        timeout,
        tokenizer,
        force,
    )
    console.print_rows([(name, *_summary(value)) for name, value in done.outputs.items()])
    print(f"Ran once in {units.duration(done.seconds)}.")
    if not inputs and done.inputs:
        print(f"The inputs were made up ({shapes_text(shapes_of(done.inputs))}); give real ones with --inputs.")


def _summary(value: Any) -> tuple[str, str, str]:
    """Return the type and shape, the range, and the first values."""
    from pzkm._format.describe import type_text

    if value is None:
        return "empty optional", "", ""
    if isinstance(value, list):
        kind, extent, first = _summary(value[0]) if value else ("", "", "")
        return f"sequence of {len(value):,}{', the first ' if value else ''}{kind}", extent, first
    if isinstance(value, dict):
        return f"map of {len(value):,}", "", _listed([f"{_item(k)}: {_item(v)}" for k, v in value.items()], len(value))
    first = _listed([_item(item) for item in value.flat[:_FIRST_VALUES].tolist()], value.size)
    return type_text("string" if value.dtype == object else str(value.dtype), value.shape), _range(value), first


def _item(item: Any) -> str:
    if isinstance(item, str):
        return quoted(item if len(item) <= 20 else item[:20] + "...")
    return f"{item:.4g}" if isinstance(item, float | complex) else str(item)


def _listed(items: list[str], count: int) -> str:
    return "[" + ", ".join([*items[:_FIRST_VALUES], *["..."] * (count > _FIRST_VALUES)]) + "]"


def _range(array: Any) -> str:
    import numpy as np

    if array.dtype.kind in "Oc":
        return ""
    numbers = array if array.dtype.kind in "iub" or array.itemsize > 2 else array.astype(np.float32)
    finite = numbers[np.isfinite(numbers)]
    parts = [f"{_item(finite.min().item())} to {_item(finite.max().item())}"] if finite.size else []
    nans = int(np.isnan(numbers).sum())
    for count, kind in ((nans, "NaN"), (array.size - finite.size - nans, "infinite")):
        parts += [f"{count:,} {kind}"] if count else []
    return ", ".join(parts)
