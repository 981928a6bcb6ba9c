"""Putting a checkpoint's tensors into an exported model."""
