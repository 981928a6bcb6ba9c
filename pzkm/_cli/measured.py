"""The wording that the commands which run a model share."""

from collections.abc import Mapping, Sequence

from pzkm._core.errors import printable

_MOST_SHAPES = 3


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:,.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} us"


def shapes_text(shapes: Mapping[str, Sequence[object]]) -> str:
    """Return the first few shapes, spelled as `--input-shape` takes them."""
    listed = [f"{name}={','.join(map(str, shape)) or '[]'}" for name, shape in shapes.items()]
    more = f" and {len(listed) - _MOST_SHAPES:,} more" if listed[_MOST_SHAPES:] else ""
    return printable(" ".join(listed[:_MOST_SHAPES])) + more


def print_made_up(shapes: Mapping[str, Sequence[object]]) -> None:
    if shapes:
        print(f"The inputs were made up ({shapes_text(shapes)}); give real ones with --inputs.")
