"""Rounding weights so that each layer keeps its output on real inputs."""
