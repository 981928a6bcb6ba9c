"""Quantization: finding weights, rounding them, rewriting their nodes, and measuring what that costs."""
