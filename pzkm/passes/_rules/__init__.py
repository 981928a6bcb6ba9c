"""Rewrites that are written as a pattern and its replacement."""
