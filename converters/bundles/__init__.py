"""Bundles: a folder of models and other files in one PzkM file (docs/bundles.md)."""
