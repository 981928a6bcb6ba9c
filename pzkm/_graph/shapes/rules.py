"""The shapes of ONNX's operators, where its own inference knows too little, above all about symbolic sizes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

from pzkm._core.traits import Trait, ops_with
from pzkm._graph.shapes.info import Term, Terms, Trust, numbers
from pzkm._graph.shapes.operation import Operation
from pzkm._graph.shapes.symbols import is_size

#: Gives the shape of an operation's first output, with "" for each size that it cannot tell.
Rule = Callable[[Operation], Terms | None]


def same_shape(op: Operation) -> Terms | None:
    return op.dims(0)


def _as_sizes(op: Operation, slot: int) -> Terms | None:
    """Return a list that the operator accepts only if no item is negative."""
    terms = op.terms(slot)
    return terms and tuple(t if t == "" or is_size(t) else op.symbols.derived("size", t) for t in terms)


def _broadcast(op: Operation) -> Terms | None:
    shapes = [info.dims for info in op.inputs if info.dims is not None]
    return op.symbols.broadcast(shapes) if len(shapes) == len(op.inputs) and op.opset >= 7 else None


def _expand(op: Operation) -> Terms | None:
    dims, target = op.dims(0), _as_sizes(op, 1)
    return None if dims is None or target is None else op.symbols.broadcast([dims, target])


def _matmul(op: Operation) -> Terms | None:
    left, right = op.dims(0), op.dims(3 if op.type == "QLinearMatMul" else 1)
    if left is None or right is None or min(len(left), len(right)) < 2:
        return None
    return (*op.symbols.broadcast([left[:-2], right[:-2]]), left[-2], right[-1])


def _einsum(op: Operation) -> Terms | None:
    equation = op.attribute("equation").decode("latin-1").replace(" ", "").replace("...", ".")
    left, arrow, result = equation.partition("->")
    sizes: dict[str, list[Term]] = defaultdict(list)
    ellipses: list[Terms] = [()]
    for labels, info in zip(left.split(","), op.inputs, strict=False):
        head, dot, tail = labels.partition(".")
        if info.dims is None or len(info.dims) < len(head + tail) or (not dot and len(info.dims) > len(head)):
            return None
        end = len(info.dims) - len(tail)
        ellipses.append(info.dims[len(head) : end])
        for label, size in zip(head + tail, info.dims[: len(head)] + info.dims[end:], strict=True):
            sizes[label].append(size)
    if not arrow:
        result = "." + "".join(sorted(label for label, count in Counter(left).items() if count == 1 and label in sizes))
    dims: list[Term] = []
    for label in result:
        dims += op.symbols.broadcast(ellipses) if label == "." else [op.symbols.widest(sizes[label] or [""])]
    return tuple(dims)


def _reshape(op: Operation) -> Terms | None:
    dims, target, literal = op.dims(0), op.terms(1), op.attribute("allowzero")
    if target is None:
        return None

    def size(axis: int, term: Term) -> Term:
        if not is_size(term):
            return op.symbols.derived("rest", dims, target, axis, literal) if dims and "" not in target else ""
        if literal or (term != 0 and (isinstance(term, int) or op.trust is not Trust.PROOF)):
            return term
        if dims is None:
            return ""
        # A size that turns out to be 0 stands for the input's size on that axis.
        if axis >= len(dims) or dims[axis] == term:
            return term
        return dims[axis] if term == 0 else op.symbols.derived("or", term, dims[axis])

    result = [size(axis, term) for axis, term in enumerate(target)]
    if dims is not None and -1 in target:
        axis = target.index(-1)
        if (rest := op.symbols.quotient(dims, result[:axis] + result[axis + 1 :])) != "":
            result[axis] = rest
    return tuple(result)


def _flatten(op: Operation) -> Terms | None:
    dims, axis = op.dims(0), op.attribute("axis", 1)
    return ("", "") if dims is None else (op.symbols.product(dims[:axis]), op.symbols.product(dims[axis:]))


def _concat(op: Operation) -> Terms | None:
    shapes, axis = [info.dims or () for info in op.inputs], op.attribute("axis", 1)
    rank = max(map(len, shapes))
    if not -rank <= axis < rank:
        return None
    dims: list[Term] = [""] * rank
    dims[axis] = op.symbols.total([shape[axis] if len(shape) == rank else "" for shape in shapes])
    return tuple(dims)


def _squeeze(op: Operation) -> Terms | None:
    dims, axes = op.dims(0), op.integers(1, "axes")
    if dims is None or not axes:
        return None
    return tuple(size for axis, size in enumerate(dims) if axis not in axes and axis - len(dims) not in axes)


def _unsqueeze(op: Operation) -> Terms | None:
    dims, axes = op.dims(0), op.integers(1, "axes")
    if dims is None or not axes:
        return None
    result = list(dims)
    for axis in sorted(axis % (len(dims) + len(axes)) for axis in axes):
        result.insert(axis, 1)
    return tuple(result)


def _reduce(op: Operation) -> Terms | None:
    """Where the axes are known only at run time, the rank may still be."""
    dims, count = op.dims(0), op.input(1).size
    if dims is None or op.attribute("keepdims", 1):
        return dims and ("",) * len(dims)
    return ("",) * (len(dims) - count) if count else None


def _tile(op: Operation) -> Terms | None:
    dims, repeats = op.dims(0), _as_sizes(op, 1)
    if dims is None or repeats is None or len(dims) != len(repeats):
        return None
    return tuple(map(op.symbols.product, zip(dims, repeats, strict=True)))


def _range(op: Operation) -> Terms | None:
    start, limit, step = (op.input(slot).items for slot in range(3))
    if not (start and limit and step):
        return ("",)
    if start == (0,) and step == (1,) and is_size(limit[0]):
        return limit
    return (op.symbols.derived("range", start, limit, step),)


def _resize(op: Operation) -> Terms | None:
    """ONNX takes a list of sizes only if it knows them all."""
    dims, sizes = op.dims(0), _as_sizes(op, 3) if op.has(3) else None
    if dims is None or not sizes or op.attribute("keep_aspect_ratio_policy", b"stretch") != b"stretch":
        return None
    axes = op.attribute("axes") or range(len(dims))
    if len(axes) != len(sizes) or not all(-len(dims) <= axis < len(dims) for axis in axes):
        return None
    given = {axis % len(dims): size for axis, size in zip(axes, sizes, strict=True)}
    return tuple(given.get(axis, size) for axis, size in enumerate(dims))


def _slice(op: Operation) -> Terms | None:
    dims = op.dims(0)
    starts, ends = (op.terms(1), op.terms(2)) if op.has(1) else (op.attribute("starts"), op.attribute("ends"))
    if dims is None or starts is None or ends is None:
        return dims and ("",) * len(dims)
    axes = op.integers(3, "axes") if op.has(3) or op.attribute("axes") else range(len(starts))
    steps = op.terms(4) if op.has(4) else (1,) * len(starts)
    if axes is None or steps is None or not len(starts) == len(ends) == len(axes) == len(steps):
        return ("",) * len(dims)
    result = list(dims)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if not -len(dims) <= axis < len(dims):
            return None
        if start == 0 and step == 1 and (end == dims[axis] or (isinstance(end, int) and end >= 2**31 - 1)):
            continue
        result[axis] = "" if "" in (start, end, step) else op.symbols.derived("slice", dims[axis], start, end, step)
    return tuple(result)


def _pad(op: Operation) -> Terms | None:
    dims, pads = op.dims(0), op.terms(1)
    if dims is None or pads is None or op.has(3) or len(pads) != 2 * len(dims):
        return dims and ("",) * len(dims)
    return tuple(
        size if ends == (0, 0) else "" if "" in ends else op.symbols.derived("pad", size, ends)
        for size, ends in zip(dims, zip(pads, pads[len(dims) :], strict=False), strict=True)
    )


def _conv(op: Operation) -> Terms | None:
    kernel = numbers(op.dims(3 if op.type == "QLinearConv" else 1))
    if kernel is None or len(kernel) < 3:
        return None
    dims, count = op.dims(0) or ("",) * len(kernel), len(kernel) - 2
    if op.type == "ConvTranspose":
        return (dims[0], op.symbols.product([kernel[1], op.attribute("group", 1)]), *[""] * count)
    pads = op.per_axis("pads", 0, 2 * count)
    strides, dilations = (op.per_axis(name, 1, count) for name in ("strides", "dilations"))
    result = [dims[0], kernel[0]]
    for axis, size in enumerate(dims[2 : count + 2]):
        change = 0 if op.pads_itself else pads[axis] + pads[axis + count] - dilations[axis] * (kernel[axis + 2] - 1)
        same = size == "" or (change, strides[axis]) == (0, 1)
        result.append(size if same else op.symbols.derived("conv", size, change, strides[axis]))
    return tuple(result)


RULES: dict[str, Rule] = {
    **dict.fromkeys(ops_with(Trait.BROADCASTING), _broadcast),
    **dict.fromkeys(("Conv", "ConvInteger", "ConvTranspose", "QLinearConv"), _conv),
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul"), _matmul),
    **dict.fromkeys(("Dropout", "GroupNormalization", "MeanVarianceNormalization"), same_shape),
    **dict.fromkeys(("Imputer", "Normalizer", "Scaler"), same_shape),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax"), _reduce),
    **dict.fromkeys(("ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"), _reduce),
    "Concat": _concat,
    "ConstantOfShape": lambda op: _as_sizes(op, 0),
    "Einsum": _einsum,
    "Expand": _expand,
    "Flatten": _flatten,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "STFT": lambda op: ((op.dims(0) or ("",))[0], "", "", 2),
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Unsqueeze": _unsqueeze,
}
