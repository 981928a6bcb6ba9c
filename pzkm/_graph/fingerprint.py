"""Telling whether a report is about a model."""

from __future__ import annotations

import hashlib

from onnx import ModelProto


def fingerprint(model: ModelProto) -> str:
    """Return a digest of the main graph's nodes and their wiring. File format and weights' values do not enter it."""
    digest = hashlib.blake2b(digest_size=12)
    for node in model.graph.node:
        digest.update(ascii((node.op_type, *node.input, None, *node.output)).encode())
    return digest.hexdigest()
