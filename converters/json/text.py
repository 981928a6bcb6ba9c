"""Parsing JSON strictly, with errors that give the place."""

from __future__ import annotations

import json
import re
from typing import Any

from pzkm._core.errors import PzkmError, StrPath, errors_in_file, quoted
from pzkm._core.source import FileSource, Source
from pzkm._core.text import decoded

# jq rewrites -0.0 so, and as an integer it would lose its sign.
_NEGATIVE_ZERO = re.compile(r"-0[\s,\]}]")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise PzkmError(f"the key {quoted(key)} appears twice in one object")
            seen.add(key)
    return members


def _signed_integer(text: str) -> int | float:
    return -0.0 if text == "-0" else int(text)


def parse(text: str) -> Any:
    if not text.strip():
        raise PzkmError("the file is empty")
    try:
        integer = _signed_integer if _NEGATIVE_ZERO.search(text) else None
        return json.loads(text, object_pairs_hook=_without_repeats, parse_int=integer)
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise PzkmError(
            f"invalid JSON at line {error.lineno}, column {error.colno}: {cause[0].lower()}{cause[1:]}"
            + ("; the file may be truncated" if cut else "")
        ) from None
    except RecursionError:
        raise PzkmError("the JSON is nested too deeply") from None
    except ValueError:
        raise PzkmError("the JSON has a number with too many digits") from None


def parse_bytes(data: bytes) -> Any:
    return parse("".join(decoded(Source(data))))


def load_json(path: StrPath) -> Any:
    source = FileSource(path)
    try:
        with errors_in_file(path):
            return parse("".join(decoded(source)))
    finally:
        source.close()
