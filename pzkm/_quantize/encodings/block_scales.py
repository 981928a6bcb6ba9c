"""Searching for the scale, and the zero point, with which a block of values loses least in 4 bits."""

from __future__ import annotations

import numpy as np

from pzkm._core.arrays import Array
from pzkm._quantize.fitting.gptq import Grid

BLOCK = 32
# Each trial maps a block's largest value to minus this. Beyond 8 it is clipped, to give the rest finer steps.
_TRIALS = (7.0, 7.4, 7.7, 8.0, 8.3, 8.6, 9.0)
# With a zero point, each trial spreads a block's range over this many steps. Beyond 15 its ends are clipped.
_SPANS = (14.0, 14.5, 15.0, 15.5, 16.0, 16.6, 17.4)

ScaleType = np.dtype[np.floating]


def symmetric_search(blocks: Array, power: Array | None, scale_type: ScaleType) -> tuple[Array, Array]:
    """Return the codes, from -8 to 7, and the scale of each block. Its values lie along the first axis.

    Each trial's scale is refitted by least squares, in which large values and inputs of high `power` count for more.
    """
    high, low = blocks.max(0), blocks.min(0)
    peak = np.where(high > -low, high, low)
    peak[np.abs(peak) < np.finfo(np.float32).tiny] = np.inf  # which makes the block zeros
    unit = blocks / -peak
    importance = np.abs(unit)
    importance += np.sqrt(np.einsum("kbc,kbc->bc", unit, unit) / BLOCK)
    if power is not None:
        importance *= power
    codes, weighted = np.empty_like(unit), np.empty_like(unit)
    best_gain, step = np.zeros_like(peak), np.ones_like(peak)
    for trial in _TRIALS:
        np.multiply(unit, trial, out=codes)
        np.clip(np.rint(codes, out=codes), -8, 7, out=codes)
        np.multiply(codes, importance, out=weighted)
        along = np.einsum("kbc,kbc->bc", weighted, unit)
        fitted = along / np.maximum(np.einsum("kbc,kbc->bc", weighted, codes), 1e-6)
        gain = fitted * along  # what this scale takes off the squared error
        step = np.where(gain > best_gain, fitted, step)
        np.maximum(gain, best_gain, out=best_gain)
    scales = np.where(np.isinf(peak), 0, -peak * step).astype(scale_type)
    np.divide(blocks, np.where(scales == 0, np.inf, scales).astype(np.float32), out=codes)
    return np.clip(np.rint(codes, out=codes), -8, 7, out=codes), scales


def symmetric_grid(blocks: Array, cost: Array, scale_type: ScaleType) -> Grid:
    """Return the grid of each block of [part, input, output], given what an error costs at each input."""
    relative = (cost / cost.max(1, keepdims=True)).T[:, :, None]
    _, scale = symmetric_search(blocks.swapaxes(0, 1), relative, scale_type)
    return Grid(scale.astype(np.float32), np.full(scale.shape, -8, np.float32), np.full(scale.shape, 7, np.float32))


def shifted_grid(blocks: Array, cost: Array, scale_type: ScaleType) -> Grid:
    """Like `symmetric_grid`, with a zero point for each block."""
    low, high = np.minimum(blocks.min(1, keepdims=True), 0), np.maximum(blocks.max(1, keepdims=True), 0)
    width = np.where(high - low < np.finfo(np.float32).tiny, np.inf, high - low)  # which makes the block zeros
    unit, middle = blocks / width, (high + low) / 2 / width
    cost = (cost / cost.max(1, keepdims=True))[:, None]
    codes = np.empty_like(unit)
    best_gain, step, lowest = np.zeros_like(width), np.zeros_like(width), np.zeros_like(width)
    for span in _SPANS:
        first = np.clip(np.rint(middle * span - 7.5), -15, 0)
        np.rint(np.multiply(unit, span, out=codes), out=codes)
        np.minimum(np.maximum(codes, first, out=codes), first + 15, out=codes)
        along = cost @ (codes * unit)
        fitted = along / np.maximum(cost @ np.square(codes, out=codes), 1e-20)
        is_better = fitted * along > best_gain
        step, lowest = np.where(is_better, fitted, step), np.where(is_better, first, lowest)
        np.maximum(fitted * along, best_gain, out=best_gain)
    scale = (np.where(np.isinf(width), 0, width) * step).astype(scale_type).astype(np.float32)
    return Grid(scale[:, 0], lowest[:, 0], lowest[:, 0] + 15)
