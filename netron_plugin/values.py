"""A small tensor's values as text, for the editor's fields and a diff's sidebar."""

from __future__ import annotations

import json
import math

from onnx import TensorProto

from pzkm._core.errors import PzkmError
from pzkm._graph.document import Document

_MOST_VALUES = 256


def listed(doc: Document, tensor: TensorProto) -> tuple[str | None, str | None]:
    """Return the values as a person would type them, or else why they are not shown. No large weight is read."""
    if (count := math.prod(tensor.dims)) > _MOST_VALUES:
        return None, f"Its {count:,} values are too many to list here (at most {_MOST_VALUES})."
    try:
        array = doc.array(tensor)
    except PzkmError as error:
        return None, f"Its values cannot be listed: {error}."
    if array.dtype.kind == "f":  # the shortest digits that give the same number again
        array = array.astype(str).astype(float)
    return json.dumps(array.tolist(), ensure_ascii=False, default=str), None
