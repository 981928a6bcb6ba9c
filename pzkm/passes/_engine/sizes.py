"""Where ONNX's shape inference knows too little for symbolic sizes, or more than runtimes agree on."""

from __future__ import annotations

from collections.abc import Callable

from onnx import TensorProto

from pzkm._graph.index import Node
from pzkm.passes._engine.facts import UNKNOWN, Fact, Symbols, Term, Terms, is_size, numbers
from pzkm.passes._engine.workspace import Workspace

BROADCASTING = frozenset(
    {"Add", "Sub", "Mul", "Div", "Mod", "Pow", "And", "Or", "Xor", "Where", "Max", "Min", "Sum", "Mean"}
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
)
_POOLS = frozenset({"MaxPool", "AveragePool", "LpPool"})


def refine(
    op: str, node: Node, inputs: list[Fact], outputs: list[Fact], symbols: Symbols, work: Workspace
) -> list[Fact]:
    """Return `outputs` with better sizes. An unknown size is ""."""
    if not outputs:
        return outputs
    if (trusted := _trusted_axes(op, node, inputs, work)) is not None:
        return [
            fact._replace(dims=fact.dims and fact.dims[:trusted] + ("",) * len(fact.dims[trusted:])) for fact in outputs
        ]
    fact = outputs[0]
    if op == "Slice" and fact.dims:  # in opset 10, ONNX takes a varying size to survive any slicing
        fact = fact._replace(dims=tuple(size if isinstance(size, int) else "" for size in fact.dims))
        outputs = [fact]
    if fact.dims is not None and "" not in fact.dims:
        return outputs
    rule = _broadcast if op in BROADCASTING and work.opset() >= 8 else _RULES.get(op)
    dims = rule(node, inputs, symbols) if rule else None
    if dims is None or (fact.dims is not None and len(fact.dims) != len(dims)):
        return outputs
    if fact.dims is not None:
        dims = tuple(ours if theirs == "" else theirs for ours, theirs in zip(dims, fact.dims, strict=True))
    return [fact._replace(dims=dims), *outputs[1:]]


def _trusted_axes(op: str, node: Node, inputs: list[Fact], work: Workspace) -> int | None:
    """Return how many leading sizes to believe, where the rest depend on a runtime's rounding."""
    if op in _POOLS and (node.attribute("ceil_mode") or _pads_itself(node)):
        return 2
    if op == "ConvTranspose" and _pads_itself(node):
        return 2
    if op == "NonZero" and not inputs[0].dims:  # a scalar gives no row by the specification, one in practice
        return 0
    if op == "STFT":
        return 1
    if op == "MaxUnpool":
        return 2
    if op == "Slice" and any(
        not isinstance(step, int) or (step < 0 and not (isinstance(end, int) and end < 2**31 - 1))
        for end, step in zip(_at(inputs, 2).items or (), _at(inputs, 4).items or (), strict=False)
    ):
        return 0
    if op == "Range" and inputs[0].element not in (TensorProto.INT64, TensorProto.INT32):
        bounds = [work.array(value, 8) for value in node.inputs]
        return None if all(b is not None and (b % 1 == 0).all() for b in bounds) else 0
    if op in ("Resize", "Upsample") and node.input(3) is None:
        # Whole numbers and halves multiply exactly in any precision; a region of interest scales too.
        scales = work.array(node.inputs[-1] if len(node.inputs) < 3 else node.inputs[2], 64)
        cropped = node.attribute("coordinate_transformation_mode") == b"tf_crop_and_resize"
        return None if scales is not None and (scales * 16 % 1 == 0).all() and not cropped else 0
    return 0 if op == "Resize" and node.attribute("keep_aspect_ratio_policy", b"stretch") != b"stretch" else None


def _pads_itself(node: Node) -> bool:
    return node.attribute("auto_pad", b"NOTSET") not in (b"NOTSET", b"VALID")


def _at(inputs: list[Fact], slot: int) -> Fact:
    return inputs[slot] if slot < len(inputs) else UNKNOWN


def _terms(fact: Fact) -> Terms | None:
    """Return the items of a list of sizes, with "" for each that is not known."""
    if fact.items is None and fact.is_followed:
        return ("",) * (fact.size or 0)
    return fact.items


def _as_sizes(fact: Fact, symbols: Symbols) -> Terms | None:
    """Return a list that the operator accepts only if no item is negative."""
    terms = _terms(fact)
    if terms is None:
        return None
    return tuple(t if is_size(t) else symbols.derived("size", t) if t else symbols.fresh() for t in terms)


def _broadcast(node: Node, inputs: list[Fact], symbols: Symbols) -> Terms | None:
    shapes = [fact.dims for fact in inputs if fact.dims is not None]
    return symbols.broadcast(shapes) if len(shapes) == len(inputs) else None


def _expand(node: Node, inputs: list[Fact], symbols: Symbols) -> Terms | None:
    dims, target = inputs[0].dims, _as_sizes(inputs[1], symbols)
    return None if dims is None or target is None else symbols.broadcast([dims, target])


def _matmul(node: Node, inputs: list[Fact], symbols: Symbols) -> Terms | None:
    left, right = inputs[0].dims, inputs[1].dims
    if left is None or right is None or min(len(left), len(right)) < 2:
        return None
    return (*symbols.broadcast([left[:-2], right[:-2]]), left[-2], right[-1])


def _reshape(node: Node, inputs: list[Fact], symbols: Symbols) -> Terms | None:
    dims, target = inputs[0].dims, _terms(_at(inputs, 1))
    if target is None:
        return None
    literal = node.attribute("allowzero")

    def size(axis: int, term: Term) -> Term:
        if not is_size(term):
            return symbols.derived("rest", dims, target, axis, literal) if dims and "" not in target else ""
        if literal or (isinstance(term, int) and term > 0):
            return term
        if dims is None:
            return ""
        # A size that turns out to be 0 stands for the input's size on that axis.
        if axis >= len(dims) or dims[axis] == term:
            return term
        return dims[axis] if term == 0 else symbols.derived("or", term, dims[axis])

    return tuple(size(axis, term) for axis, term in enumerate(target))


def _range(node: Node, inputs: list[Fact], symbols: Symbols) -> Terms | None:
    start, limit, step = (fact.items for fact in inputs)
    if not (start and limit and step):
        return None
    if start == (0,) and step == (1,) and is_size(limit[0]):
        return limit
    return (symbols.derived("range", start, limit, step),)


def _slice(node: Node, inputs: list[Fact], symbols: Symbols) -> Terms | None:
    if len(inputs) == 1:  # before opset 10, the bounds were attributes
        sliced = node.attribute("axes") or range(len(node.attribute("starts")))
        kept = inputs[0].dims
        return kept and tuple("" if i in sliced or i - len(kept) in sliced else d for i, d in enumerate(kept))
    dims, starts, ends = inputs[0].dims, _terms(_at(inputs, 1)), _terms(_at(inputs, 2))
    if dims is None or starts is None or ends is None:
        return None
    axes = numbers(inputs[3].items) if node.input(3) else range(len(starts))
    steps = _terms(inputs[4]) if node.input(4) else (1,) * len(starts)
    if axes is None or steps is None or not len(starts) == len(ends) == len(axes) == len(steps):
        return None
    result = list(dims)
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        if not -len(dims) <= axis < len(dims):
            return None
        start, end, step = bounds
        if start == 0 and step == 1 and (end == dims[axis] or (isinstance(end, int) and end >= 2**31 - 1)):
            continue
        result[axis] = "" if "" in bounds else symbols.derived("slice", dims[axis], start, end, step)
    return tuple(result)


def _pad(node: Node, inputs: list[Fact], symbols: Symbols) -> Terms | None:
    dims, pads = inputs[0].dims, _terms(_at(inputs, 1))
    if dims is None or pads is None or node.input(3) or len(pads) != 2 * len(dims):
        return None
    return tuple(
        size if ends == (0, 0) else "" if "" in ends else symbols.derived("pad", size, ends)
        for size, ends in zip(dims, zip(pads, pads[len(dims) :], strict=False), strict=True)
    )


def _conv(node: Node, inputs: list[Fact], symbols: Symbols) -> Terms | None:
    dims, kernel = inputs[0].dims, numbers(inputs[1].dims)
    if dims is None or kernel is None or len(dims) != len(kernel) or _pads_itself(node):
        return None
    count = len(dims) - 2
    pads = node.attribute("pads", [0] * 2 * count)
    strides, dilations = (node.attribute(name, [1] * count) for name in ("strides", "dilations"))
    if count < 1 or (len(pads), len(strides), len(dilations)) != (2 * count, count, count):
        return None
    result = [dims[0], kernel[0]]
    for axis, size in enumerate(dims[2:]):
        change = pads[axis] + pads[axis + count] - dilations[axis] * (kernel[axis + 2] - 1)
        same = (change, strides[axis]) == (0, 1)
        result.append(size if same else symbols.derived("conv", size, change, strides[axis]))
    return tuple(result)


_RULES: dict[str, Callable[[Node, list[Fact], Symbols], Terms | None]] = {
    "ConstantOfShape": lambda node, inputs, symbols: _as_sizes(inputs[0], symbols),
    "Conv": _conv,
    "Expand": _expand,
    "MatMul": _matmul,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
}
