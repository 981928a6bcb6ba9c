"""Where ONNX's inference gives a size that ONNX Runtime does not. tests/graph/test_differential.py finds these."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from pzkm._graph.shapes.info import Term, Terms, Trust
from pzkm._graph.shapes.operation import Operation


def corrected_shape(op: Operation, dims: Terms) -> Terms | None:
    """Return a shape that ONNX has inferred for one of the operation's outputs, as far as the runtime agrees."""
    correct = _CORRECTIONS.get(op.type)
    return correct(op, dims) if correct else dims


def _leading(dims: Terms, count: int) -> Terms:
    return dims[:count] + ("",) * len(dims[count:])


def _spatial(op: Operation, dims: Terms, corrected: Callable[[int, int, int], Term]) -> Terms:
    """Replace each spatial size by `corrected(axis, input size, inferred size)`."""
    kept = list(_leading(dims, 2))
    for axis, (old, new) in enumerate(zip((op.dims(0) or ())[2:], dims[2:], strict=False)):
        if isinstance(old, int) and isinstance(new, int):
            kept[axis + 2] = corrected(axis, old, new)
    return tuple(kept)


def _pool(op: Operation, dims: Terms) -> Terms:
    strides, dilations, kernel = (op.per_axis(name, 1, len(dims)) for name in ("strides", "dilations", "kernel_shape"))
    pads, count = op.per_axis("pads", 0, 2 * len(dims)), len(dims) - 2
    # Beside VALID, ONNX applies `pads` and the runtime ignores them.
    if ignores_pads := op.attribute("auto_pad") == b"VALID" and any(pads):
        pads = [0] * len(pads)

    def corrected(axis: int, size: int, result: int) -> Term:
        stride = max(strides[axis], 1)
        if op.pads_itself:
            return result if dilations[axis] == 1 and kernel[axis] >= stride and result == -(-size // stride) else ""
        room = size + pads[axis] + pads[axis + count] - dilations[axis] * (kernel[axis] - 1) - 1
        steps = -(-room // stride) if op.attribute("ceil_mode") else room // stride
        # The runtime drops a window that would start in the padding at the end, as ONNX does only from opset 22.
        if op.attribute("ceil_mode") and steps * stride >= size + pads[axis]:
            steps -= 1
        return steps + 1 if room >= 0 and (result == steps + 1 or ignores_pads) else ""

    return _spatial(op, dims, corrected)


def _conv_transpose(op: Operation, dims: Terms) -> Terms:
    if not op.pads_itself:
        return dims
    strides, kernel = op.per_axis("strides", 1, len(dims)), (op.dims(1) or ("",) * len(dims))[2:]

    def corrected(axis: int, size: int, result: int) -> Term:
        covers = isinstance(width := kernel[axis], int) and width >= strides[axis]
        return result if covers and result == size * strides[axis] else ""

    return _spatial(op, dims, corrected) if len(kernel) == len(dims[2:]) else _leading(dims, 2)


def _slice(op: Operation, dims: Terms) -> Terms:
    for end, step in zip(op.terms(2) or (), op.terms(4) or (), strict=False):
        # Stepping backwards, the runtime takes the largest integer for "to the start".
        if not isinstance(step, int) or (step < 0 and not (isinstance(end, int) and end < 2**31 - 1)):
            return _leading(dims, 0)
    # In opset 10, ONNX takes a varying size to survive any slicing.
    return tuple(size if isinstance(size, int) else "" for size in dims)


def _prelu(op: Operation, dims: Terms) -> Terms | None:
    """The runtime also stretches the data to the slope."""
    slope = op.dims(1)
    return dims if op.opset < 7 or slope is None else op.symbols.broadcast([dims, slope])


def _range(op: Operation, dims: Terms) -> Terms:
    exact = all(info.items or (info.data and info.data[0] % 1 == 0) for info in op.inputs)
    return dims if exact else _leading(dims, 0)


def _resize(op: Operation, dims: Terms) -> Terms:
    if op.has(3):
        return dims if op.attribute("keep_aspect_ratio_policy", b"stretch") == b"stretch" else _leading(dims, 0)
    scales = op.attribute("scales") or op.inputs[min(len(op.inputs) - 1, 2)].data
    sizes, axes = op.dims(0), op.attribute("axes") or range(len(dims))
    if not scales or not sizes or op.attribute("coordinate_transformation_mode") == b"tf_crop_and_resize":
        return _leading(dims, 0)
    result = list(dims)
    for axis, scale in zip(axes, scales, strict=False):
        # The runtime multiplies in float32, and ONNX in float32 or float64 depending on its version.
        size = sizes[axis]
        if isinstance(size, int) and scale < 2**31:
            agrees = result[axis] == math.floor(size * scale) == int(np.float32(size) * np.float32(scale))
            result[axis] = result[axis] if agrees else ""
        else:
            result[axis] = size if scale == 1 else ""
    return tuple(result)


def _squeeze(op: Operation, dims: Terms) -> Terms | None:
    if op.integers(1, "axes") != () or op.dims(0) is None:
        return None if op.signature.has_early_negative_axis else dims
    # ONNX takes an empty list to mean no axis, and the runtime every axis of size 1.
    if any(isinstance(size, str) for size in dims) or (1 in dims and op.trust is Trust.PROOF):
        return None
    return tuple(size for size in dims if size != 1)


_CORRECTIONS: dict[str, Callable[[Operation, Terms], Terms | None]] = {
    "AveragePool": _pool,
    "ConvTranspose": _conv_transpose,
    "Einsum": lambda op, dims: _leading(dims, 0),  # ONNX does not stretch a size of 1
    "LpPool": _pool,
    "MaxPool": _pool,
    "MaxUnpool": lambda op, dims: _leading(dims, 2),
    # A scalar gives no row by the specification, and one in practice.
    "NonZero": lambda op, dims: dims if op.dims(0) else _leading(dims, 0),
    "PRelu": _prelu,
    "Range": _range,
    "Resize": _resize,
    "STFT": lambda op, dims: _leading(dims, 1),
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Unsqueeze": lambda op, dims: None if op.signature.has_early_negative_axis else dims,
    "Upsample": _resize,
}
