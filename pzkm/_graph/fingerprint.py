"""Telling whether a report is about a model."""

from __future__ import annotations

import hashlib

from onnx import ModelProto


def fingerprint(model: ModelProto) -> str:
    """Return a digest of the main graph's nodes and wiring, and of its weights' types and shapes, but not values."""
    digest = hashlib.blake2b(digest_size=12)
    for node in model.graph.node:
        digest.update(ascii((node.op_type, *node.input, None, *node.output)).encode())
    digest.update(ascii(sorted((ascii(w.name), w.data_type, *w.dims) for w in model.graph.initializer)).encode())
    return digest.hexdigest()
