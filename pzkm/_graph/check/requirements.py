"""What operators require of their inputs and attributes, and ONNX's inference does not check."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from pzkm._core.traits import Trait, ops_with
from pzkm._graph.finding import Cause
from pzkm._graph.shapes import Term, Terms, numbers
from pzkm._graph.shapes.operation import Operation
from pzkm._graph.types import shape_text

#: The signature of a clash that a runtime meets only when it runs the node, and not when it loads the model.
WHEN_RUN = "when run"
#: Words what the input at a slot is: "'w' is float32[3,4]".
Describe = Callable[[int], str]
_CONVOLUTIONS = ("Conv", "ConvInteger", "ConvTranspose", "FusedConv", "QLinearConv")


def unmet_requirements(op: Operation, describe: Describe) -> Iterator[Cause]:
    if op.attribute("auto_pad", b"NOTSET") not in (b"NOTSET", b"") and op.attribute("pads") is not None:
        text = "has both 'auto_pad' and 'pads', which exclude each other"
        yield Cause("schema", "pads", text) if op.type in _CONVOLUTIONS else Cause("spec", "pads", text, "note")
    if op.type == "Cast" and not op.outputs[0].element and op.opset >= 6:
        yield Cause("type", "to", f"casts to {op.attribute('to')}, which is no element type")
    elif op.type == "Split" and (count := op.attribute("num_outputs", len(op.outputs))) != len(op.outputs):
        yield Cause("schema", "num_outputs", f"has {len(op.outputs)} outputs, but 'num_outputs' is {count}")
    elif op.type in _SHAPES:
        yield from (Cause("shape", WHEN_RUN, f"has a shape clash: {text}") for text in _SHAPES[op.type](op, describe))


def _differ(one: Term, other: Term) -> bool:
    return isinstance(one, int) and isinstance(other, int) and one != other


def _stretches_to(dims: Terms | None, target: Terms | None) -> bool:
    if dims is None or target is None:
        return True
    pairs = zip(dims[::-1], target[::-1], strict=False)
    return len(dims) <= len(target) and not any(size != 1 and _differ(size, wanted) for size, wanted in pairs)


def _convolution(op: Operation, describe: Describe) -> Iterator[str]:
    weight, bias = {"QLinearConv": (3, 8), "ConvInteger": (1, None)}.get(op.type, (1, 2))
    kernel, groups = numbers(op.dims(weight)), op.attribute("group", 1)
    if kernel is None or len(kernel) < 2:
        return
    if (stated := op.attribute("kernel_shape")) and tuple(stated) != kernel[2:]:
        yield f"'kernel_shape' is {shape_text(stated)}, but the kernel {describe(weight)}"
    made, taken = (kernel[0], kernel[1] * groups)[:: -1 if op.type == "ConvTranspose" else 1]
    for slot, axis, wanted in ((0, -1 if op.attribute("channels_last") else 1, taken), (bias, 0, made)):
        if slot is not None and len(dims := op.dims(slot) or ()) > max(axis, 0) and _differ(dims[axis], wanted):
            cause = f"the kernel {shape_text(kernel)} with group {groups} calls for {wanted} channels"
            yield f"{describe(slot)}, but {cause}"


def _gemm(op: Operation, describe: Describe) -> Iterator[str]:
    right, bias = (3, 6) if op.type == "QGemm" else (1, 2)
    a, b = op.dims(0) or ("", ""), op.dims(right) or ("", "")
    if len(a) != 2 or len(b) != 2:
        return
    rows, inner = a[::-1] if op.attribute("transA") else a
    other, columns = b[::-1] if op.attribute("transB") else b
    if _differ(inner, other):
        yield f"{describe(0)}, but {describe(right)}"
    elif not _stretches_to(op.dims(bias), (rows, columns)):
        yield f"the bias {describe(bias)}, but the product is {shape_text(map(op.symbols.name, (rows, columns)))}"


def _reshape(op: Operation, describe: Describe) -> Iterator[str]:
    dims, target = op.dims(0), op.outputs[0].dims
    if dims is not None and target is not None and op.symbols.differ_in_count(dims, target):
        yield f"{describe(0)}, which does not fit {shape_text(map(op.symbols.name, target))}"


def _per_channel(op: Operation, describe: Describe) -> Iterator[str]:
    """A scale, bias or zero point has one entry for each index of one axis of the data."""
    dims, axis = op.dims(0) or (), op.attribute("axis", 1)
    for slot in (1, 2) if -len(dims) <= axis < len(dims) and not op.attribute("block_size") else ():
        sizes = op.dims(slot) or ()
        if len(sizes) == 1 and _differ(sizes[0], dims[axis]) and (sizes[0] != 1 or op.type == "InstanceNormalization"):
            yield f"{describe(slot)}, but {describe(0)}"


def _parameters(op: Operation, describe: Describe) -> Iterator[str]:
    """A scale or bias is broadcast to the data, or has one entry for each item that is normalized together."""
    dims = op.dims(0)
    for slot in (1, 2) if dims is not None else ():
        count = op.symbols.product((dims or ())[op.attribute("axis", -1) :])
        if not _stretches_to(op.dims(slot), dims) and _differ(count, op.input(slot).size or ""):
            yield f"{describe(slot)}, but {describe(0)}"


def _gather(op: Operation, describe: Describe) -> Iterator[str]:
    dims, axis = op.dims(0) or (), op.attribute("axis", 0)
    if -len(dims) <= axis < len(dims) and isinstance(size := dims[axis], int):
        outside = [index for index in op.input(1).items or () if isinstance(index, int) and not -size <= index < size]
        if outside:
            yield f"{describe(0)}, which has no index {outside[0]} on axis {axis}"


_SHAPES: dict[str, Callable[[Operation, Describe], Iterator[str]]] = {
    **dict.fromkeys(_CONVOLUTIONS, _convolution),
    **dict.fromkeys(("Gemm", "FusedGemm", "QGemm"), _gemm),
    **dict.fromkeys(("InstanceNormalization", "QuantizeLinear", "DequantizeLinear"), _per_channel),
    **dict.fromkeys(ops_with(Trait.LAYER_NORM), _parameters),
    "Gather": _gather,
    "Reshape": _reshape,
}
