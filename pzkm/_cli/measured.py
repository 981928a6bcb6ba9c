"""The wording that the commands which run a model share."""

from collections.abc import Mapping, Sequence

from pzkm._core.errors import printable, quoted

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


def print_check(differences: Mapping[str, float] | None, made_up: bool) -> None:
    """Report on `--check`, if there was one."""
    if differences is not None:
        name, gap = max(differences.items(), key=lambda item: item[1], default=("", 0.0))
        print(f"Check passed: the largest difference is {gap:.3g}{f', in {quoted(name)}' if gap else ''}.")
        if made_up:
            print("The inputs were made up; give real ones with --inputs.")
