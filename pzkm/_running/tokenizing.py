"""Turning a text file into sets of inputs, one for each line."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from pzkm._core.errors import PzkmError, StrPath, errors_in_file, import_extra, listed, option, printable
from pzkm._core.guard import protect
from pzkm._core.source import ModelLike, Source
from pzkm._core.text import decoded
from pzkm._running.feeds import Values
from pzkm._running.omitted import is_token_ids, main_inputs, padding_mask, token_types
from pzkm._running.ports import Ports
from pzkm.converters.nearby import read_file, read_nearby

TOKENIZER_FILE = "tokenizer.json"
# A longer line becomes several sets, unless the model or the tokenizer has a length of its own.
_LONGEST = 512


def _text(data: bytes) -> str:
    return "".join(decoded(Source(data)))


class Tokenizer:
    def __init__(self, path: StrPath | None, model: ModelLike | None, ports: Ports) -> None:
        ids = [port for port in main_inputs(ports) if is_token_ids(port)]
        if not ids:
            raise PzkmError(f"text is for a model of token ids, and this takes {listed(ports.inputs)}")
        self._ids = next((port for port in ids if "input_ids" in port.name), ids[0])
        self._mask, self._types = padding_mask(ports), token_types(ports)
        library = import_extra("tokenizers", "tokenizers")
        if path is not None:
            protect(path, "the tokenizer")
            data = read_file(path)
        elif model is not None and (nearby := read_nearby(model, TOKENIZER_FILE)):
            path, data = nearby
            protect(path, "the tokenizer")
        else:
            raise PzkmError(f"there is no {TOKENIZER_FILE} beside the model or above it; give {option('tokenizer')}")
        with errors_in_file(path):
            text = _text(data)
            try:
                settings = json.loads(text)
                self._padding, truncation = settings.get("padding") or {}, settings.get("truncation") or {}
                tokenizer = library.Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": None}))
                self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from 1.0 on
            except Exception as error:  # the only class of the library's errors before 1.0
                raise PzkmError(f"this is not a {TOKENIZER_FILE}: {printable(str(error)[:200])}") from None
        declared = self._ids.shape[-1] if self._ids.shape else None
        self._fixed = declared if isinstance(declared, int) else 0
        self._longest = self._fixed or truncation.get("max_length", _LONGEST)

    def sets(self, path: StrPath) -> Iterator[tuple[int, Callable[[], Values]]]:
        """Yield each set with the number of its line. For a model with token types, a tab divides a pair."""
        with errors_in_file(path):
            lines = _text(read_file(path)).splitlines()
            if not any(map(str.strip, lines)):
                raise PzkmError("it holds no text")
            for number, line in enumerate(lines, 1):
                for encoding in self._encodings(line.split("\t", 1) if self._types else [line]) if line.strip() else ():
                    yield number, partial(dict, self._arrays(encoding))

    def _encodings(self, texts: list[str]) -> Iterator[Any]:
        """Encode a text or a pair. If that is too long, the longer text is cut into parts between words."""
        (encoding,) = self._tokenizer.encode_batch([tuple(texts) if texts[1:] else texts[0]])
        if len(encoding.ids) <= self._longest:
            yield from [encoding] if len(encoding.ids) else ()
            return
        longer = max(range(len(texts)), key=lambda place: len(texts[place]))
        if len(texts[longer]) < 2:
            raise PzkmError(f"not even one letter fits the model's {self._longest} tokens")
        words = re.findall(r"\s*\S+", texts[longer])
        units = words if words[1:] else list(texts[longer])
        step = math.ceil(len(units) / math.ceil(len(encoding.ids) / self._longest))
        for at in range(0, len(units), step):
            yield from self._encodings([*texts[:longer], "".join(units[at : at + step]), *texts[longer + 1 :]])

    def _arrays(self, encoding: Any) -> Values:
        count = max(self._fixed - len(encoding.ids), 0)
        sides = (count, 0) if self._padding.get("direction") == "Left" else (0, count)
        columns = (
            (self._ids, encoding.ids, self._padding.get("pad_id", 0)),
            (self._mask, encoding.attention_mask, 0),
            (self._types, encoding.type_ids, 0),
        )
        rows = {
            port.name: np.pad(np.array(values, np.int64), sides, constant_values=pad)
            for port, values, pad in columns
            if port
        }
        return {name: row if len(self._ids.shape) == 1 else row[None] for name, row in rows.items()}
