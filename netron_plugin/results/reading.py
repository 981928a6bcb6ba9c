"""A report's JSON as the typed report, whichever release wrote it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache, partial
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

from pzkm._core.errors import PzkmError, quoted
from pzkm._core.reports import CompareReport, ProfileReport, QuantizeReport
from pzkm.converters.json.validation import FieldError, each, expected, mapping, within

Drawable = CompareReport | ProfileReport | QuantizeReport

_TYPES = {"compare": CompareReport, "quantize": QuantizeReport, "profile": ProfileReport}
# Release 1.1 wrote no `kind`, and told why a tensor has no error only in words.
_KEYS_OF_1_1 = {
    "compare": {"tensors", "outputs"},
    "quantize": {"nodes", "bytes_after"},
    "profile": {"nodes", "macs"},
    "diff": {"differences", "same"},
}
_CAUSES_OF_1_1 = {"holds NaN": "nan", "holds infinity": "infinity", "holds -infinity": "infinity"}
_WORDS = {str: "a string", bool: "true or false"}

_fields = cache(get_type_hints)


def _conformed(hint: Any, value: object) -> Any:
    """Check a value against a report's annotation. A key that an earlier release did not write is empty."""
    origin, parts = get_origin(hint), get_args(hint)
    if NoneType in parts:
        return None if value is None else _conformed(parts[0], value)
    if is_typeddict(hint):
        given = {} if value is None else mapping(value)
        return {key: within(key, _conformed, part, given.get(key)) for key, part in _fields(hint).items()}
    if origin is Literal:  # a later release may know more
        return _conformed(str, value)
    if value is None:
        return (origin or hint)()
    if origin is list:
        return each(value, partial(_conformed, parts[0]))
    if origin is dict:
        return {key: within(key, _conformed, parts[1], item) for key, item in mapping(value).items()}
    if hint in _WORDS and not isinstance(value, hint):
        raise expected(_WORDS[hint], value)
    if hint in (int, float) and not (type(value) in (int, float) and abs(value) < math.inf):  # type: ignore[arg-type]
        raise expected("a finite number", value)
    return value


def _kind_of(content: object) -> str:
    given = content if isinstance(content, Mapping) else {}
    kind = given.get("kind") or next((kind for kind, keys in _KEYS_OF_1_1.items() if keys <= given.keys()), None)
    if kind == "diff":
        raise PzkmError("this is the output of `pzkm diff`; to see that, give the second model as the diff")
    if not isinstance(kind, str) or kind not in _TYPES:
        what = f"a report of {quoted(kind)}, which has nothing to draw" if isinstance(kind, str) else "not a report"
        raise PzkmError(f"this is {what}; write one with the --json of `pzkm profile`, `compare` or `quantize`")
    return kind


def read_report(content: object) -> Drawable:
    """Return a report that has every key of its type, with a value of that key's type."""
    kind = _kind_of(content)
    try:
        report = _conformed(_TYPES[kind], content) | {"kind": kind}
    except FieldError as error:
        raise error.at_json_path() from None
    for row in (*report.get("tensors", ()), *report.get("outputs", ())):
        if row["error"] is None and row["cause"] is None:
            row["cause"] = _CAUSES_OF_1_1.get((row["note"] or "").partition(" where ")[0], "shape")
    return report  # type: ignore[no-any-return]
