"""Fusing attention and rotary embeddings, which are recognised by following each axis rather than by a pattern."""
