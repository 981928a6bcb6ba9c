"""Moving long base64 strings from JSON text to a temporary file, so that the rest fits in memory."""

from __future__ import annotations

import binascii
import json
import os
import re
from collections.abc import Iterator

from pzkm._core.blobs import Blob, in_memory, whole_units
from pzkm._core.errors import PzkmError
from pzkm._core.source import Source
from pzkm._core.spool import Spool
from pzkm._core.text import decoded
from pzkm.converters.json import text as json_text

# Inside a string every quote is escaped, so this matches only a key and the start of its value.
_START = re.compile(r'"base64"\s{0,64}:\s{0,64}"')
_LONGEST_START = 140
_SHORT = 2048


def _from_base64(pieces: Iterator[str]) -> Iterator[bytes]:
    ended = False
    for piece in whole_units((piece.encode("ascii") for piece in pieces), 4):
        if ended:
            raise ValueError("data after the padding")
        ended = piece.endswith(b"=")
        yield binascii.a2b_base64(piece, strict_mode=True)


class Lifted:
    """A parsed JSON file. `blob` gives the bytes of the value of any key "base64" in it."""

    def __init__(self, source: Source) -> None:
        self.spool = Spool()
        self._blobs: dict[str, Blob | None] = {}
        self._token = os.urandom(8).hex()
        self._pieces = decoded(source)
        self._text, self._at = "", 0
        self.value = json_text.parse("".join(self._without_blobs()))

    def blob(self, text: str) -> Blob | None:
        """Return None if the text was not base64."""
        if text in self._blobs:
            return self._blobs[text]
        try:
            return in_memory(b"".join(_from_base64(iter([text]))))
        except ValueError:
            return None

    def _read_on(self) -> bool:
        more = next(self._pieces, None)
        self._text, self._at = self._text[self._at :] + (more or ""), 0
        return more is not None

    def _without_blobs(self) -> Iterator[str]:
        while True:
            match = _START.search(self._text, self._at)
            end = match.end() if match else max(len(self._text) - _LONGEST_START, self._at)
            yield self._text[self._at : end]
            self._at = end
            if match and self._text.find('"', end, end + _SHORT) < 0:
                yield self._lift()
            elif not match and not self._read_on():
                yield self._text
                return

    def _lift(self) -> str:
        name, pieces = f"{self._token}:{len(self._blobs)}", self._string()
        try:
            self._blobs[name] = self.spool.add(_from_base64(pieces))
        except ValueError:
            self._blobs[name] = None
            for _ in pieces:
                pass
        return name

    def _string(self) -> Iterator[str]:
        """Yield the rest of a string, and stop before its closing quote."""
        while True:
            quote = self._text.find('"', self._at)
            end = quote if quote >= 0 else len(self._text)
            if quote < 0 and (escape := self._text.rfind("\\", max(self._at, end - 6))) >= 0:
                end = escape
            piece, self._at = self._text[self._at : end], end
            if "\\" in piece:  # some writers escape "/" or "+"
                try:
                    piece = json.loads(f'"{piece}"')
                except ValueError:
                    piece = "?"
            yield piece
            if quote >= 0:
                return
            if not self._read_on():
                raise PzkmError("the JSON ends in the middle of a weight; the file is truncated")
