"""Messages in the words of the page's forms, where those of an operation speak of an edit list's fields."""

from __future__ import annotations

import re

_FIELDS = {
    "new": "the name",
    "name": "the name",
    "key": "the key",
    "type": "the operator",
    "value": "the value",
    "dtype": "the type",
    "shape": "the shape",
    "scale": "the scale",
    "zero_point": "the zero point",
    "axis": "the axis",
    "npy": "the file",
}
# A tensor or node may be called "scale" too, so a field's name counts only in these places.
_FIELD = re.compile(rf"(?:^|(?<=: ))'({'|'.join(_FIELDS)})'(?= must | is wrong)|'(dtype)'(?= must be an element)")
_PHRASES = {
    "give 'dtype' and 'shape'": "give its type and shape",
    "give 'dtype' to convert them": "give the type to convert them to",
    "give 'shape' if that is meant": "change the shape field if that is meant",
    "give 'shape'": "give its shape",
    "needs an 'axis'": "needs an axis",
    "add a set_type operation": "set its type",
    "use set_weight, with 'shape' or 'dtype'": "change its type or shape together with its values",
    "use set_shape": "set its shape",
    "(set_type and set_shape)": "(set its type and shape)",
    "name that as 'graph', or use extract": "open that graph first, or extract it",
    "give 'axes', such as {\"x\": 0}": "set the inputs' shapes instead",
    "run inline_functions first": "run the pass inline_functions first",
}


def in_page_words(message: str) -> str:
    message = _FIELD.sub(lambda match: _FIELDS[match[1] or match[2]], message)
    for phrase, words in _PHRASES.items():
        message = message.replace(phrase, words)
    return message
