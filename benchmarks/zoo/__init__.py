"""Exports real models of several families, with real inputs: `python -m benchmarks.zoo`."""
