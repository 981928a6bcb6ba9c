"""Fusing two operators into one: Conv and BatchNormalization, MatMul and Add, Pad and Conv."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from pzkm._graph.index import Node
from pzkm._graph.protos import inherit_notes
from pzkm.passes._engine.sweep import Rewrite, RewriteContext
from pzkm.passes._engine.workspace import MOST_BYTES_READ

# Runtimes have no Gemm for integers, though they have MatMul.
_FLOATS = frozenset({TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16})


def _attributes(node: Node) -> dict[str, Any]:
    return {entry.name: node.attribute(entry.name) or None for entry in node.proto.attribute}


def _conv_batchnorm(work: RewriteContext, norm: Node) -> None:
    conv = work.producer(norm, 0, "Conv", "ConvTranspose")
    if conv is None or not work.is_private(conv.outputs[0], norm) or any(norm.outputs[1:]):
        return
    if norm.attribute("training_mode") or not norm.attribute("spatial", 1):
        return
    if work.opset() < 7 and not norm.attribute("is_test"):
        return
    data, weight, bias = conv.inputs[0], conv.inputs[1], conv.input(2)
    tensor = work.constant(weight)
    if data is None or weight is None or tensor is None or tensor.data_type not in _FLOATS:
        return
    transposed, groups = conv.is_op("ConvTranspose"), conv.attribute("group", 1)
    if len(tensor.dims) < 3 or 0 in tensor.dims or groups < 1 or tensor.dims[0] % groups:
        return
    channels = tensor.dims[1] * groups if transposed else tensor.dims[0]
    vectors = [*norm.inputs[1:], *filter(None, [bias])]
    if any(work.constant(value) is None or work.shapes[value].dims != (channels,) for value in vectors):
        return
    size = work.doc.nbytes(tensor)
    if size > MOST_BYTES_READ or not work.affords(size, conv, norm):
        return
    scale, shift, mean, variance, *offset = (np.asarray(work.array(value), np.float64) for value in vectors)
    kernel = work.doc.array(tensor)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + norm.attribute("epsilon", float(np.float32(1e-5))))
        if transposed:  # the kernel is [groups * inputs, outputs of one group, ...]
            scaled = kernel.reshape(groups, -1, *kernel.shape[1:2], kernel[0, 0].size)
            scaled = scaled * factor.reshape(groups, 1, -1, 1)
        else:
            scaled = kernel.reshape(channels, -1) * factor[:, None]
        new_kernel = scaled.reshape(kernel.shape).astype(kernel.dtype)
        new_bias = (((offset[0] if offset else 0) - mean) * factor + shift).astype(kernel.dtype)
    if not (np.isfinite(new_kernel).all() and np.isfinite(new_bias).all()):
        return
    like = bias or vectors[1]
    assert like is not None
    inputs = [
        data,
        work.new_constant(norm.scope, f"{weight.name}_fused", new_kernel, like=weight),
        work.new_constant(norm.scope, f"{like.name}_fused", new_bias, like=like),
    ]
    work.set_outputs(norm, norm.outputs[:1])
    work.fuse(conv, norm, conv.proto.op_type, inputs, **_attributes(conv))


def _matmul_add(work: RewriteContext, add: Node) -> None:
    if work.opset() < 7 or add.inputs[0] is add.inputs[1]:
        return
    for slot in (0, 1):
        matmul, bias = work.producer(add, slot, "MatMul"), add.inputs[1 - slot]
        if matmul is None or bias is None or not work.is_private(matmul.outputs[0], add):
            continue
        left, right = (work.shapes[value] for value in matmul.inputs)
        if left.element not in _FLOATS or left.dims is None or right.dims is None:
            continue
        dims = work.shapes[bias].dims
        if (len(left.dims), len(right.dims)) != (2, 2) or dims is None or len(dims) > 2:
            continue
        # Add may stretch either side; Gemm only its bias.
        product = (right.dims[1], left.dims[0])
        if all(size in (1, full) for size, full in zip(reversed(dims), product, strict=False)):
            work.fuse(matmul, add, "Gemm", [*matmul.reads, bias])
            return


def _zero_pads(work: RewriteContext, pad: Node, rank: int) -> list[int] | None:
    """Return what the node adds before, then after, each axis, if that is nothing but zeros."""
    pads = work.shapes.integers(pad, 1, "pads")
    axes = work.shapes.integers(pad, 3, "axes") if pad.input(3) else range(rank)
    if pads is None or axes is None or len(pads) != 2 * len(axes) or min(pads, default=0) < 0:
        return None
    if pad.attribute("mode", b"constant") != b"constant" or pad.attribute("value"):
        return None
    if pad.input(2) and ((fill := work.array(pad.input(2), 8)) is None or fill.any()):
        return None
    full = [0] * 2 * rank
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        if not -rank <= axis < rank:
            return None
        full[axis % rank], full[axis % rank + rank] = before, after
    return full


def _pad_conv(work: RewriteContext, conv: Node) -> None:
    pad = work.producer(conv, 0, "Pad")
    dims = work.shapes[conv.inputs[1]].dims or work.shapes[conv.inputs[0]].dims
    if pad is None or dims is None or conv.attribute("auto_pad", b"NOTSET") not in (b"NOTSET", b"VALID"):
        return
    rank = len(dims)
    pads = _zero_pads(work, pad, rank)
    if pads is None or rank < 3 or any(pads[:2] + pads[rank : rank + 2]):
        return
    spatial = pads[2:rank] + pads[rank + 2 :]
    own = conv.attribute("pads") or [0] * len(spatial)
    if len(own) != len(spatial) or (any(own) and conv.attribute("auto_pad") == b"VALID"):
        return
    inherit_notes(conv.proto, pad.proto)
    work.update(conv, pads=[a + b for a, b in zip(own, spatial, strict=True)], auto_pad=None)
    work.rewire(conv, [pad.inputs[0], *conv.inputs[1:]])


FUSE_CONV_BATCHNORM = Rewrite(
    "Fold a BatchNormalization into the Conv or ConvTranspose before it.",
    _conv_batchnorm,
    {"BatchNormalization"},
)
FUSE_MATMUL_ADD = Rewrite("Turn a MatMul of matrices and an Add into a Gemm.", _matmul_add, {"Add"})
FUSE_PAD_CONV = Rewrite("Fold zero padding into the Conv after it.", _pad_conv, {"Conv"})
