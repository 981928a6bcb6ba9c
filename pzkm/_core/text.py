"""Text as editors and shells save it: UTF-8, UTF-16 or UTF-32, with or without a BOM."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterator

from pzkm._core.errors import PzkmError
from pzkm._core.source import Source


def encoding_of(data: bytes) -> str:
    """Return the codec for text that starts with a BOM or in ASCII. It drops the BOM."""
    return json.detect_encoding(data)


def decoded(source: Source) -> Iterator[str]:
    """Yield the text of a file in pieces."""
    encoding = encoding_of(source.read(0, min(source.size, 4)))
    try:
        yield from codecs.iterdecode(source.chunks(0, source.size), encoding)
    except UnicodeError:
        raise PzkmError(f"the text is not valid {encoding.upper().removesuffix('-SIG')}; save it as UTF-8") from None
