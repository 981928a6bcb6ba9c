"""Folding zero padding into the convolution after it."""

from __future__ import annotations

from pzkm._graph.index import Node
from pzkm._graph.protos import inherit_notes
from pzkm.passes._engine.sweep import Rewrite, RewriteContext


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


FUSE_PAD_CONV = Rewrite("Fold zero padding into the Conv after it.", _pad_conv, {"Conv"})
