"""Seeded random models that are full of what a simplifier rewrites, and of what it must not.

A graph grows by random proposals. ONNX Runtime runs each one at several input sizes, and only those that it
accepts are kept, so a proposal need only be plausible.
"""

import contextlib
import itertools
import random

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

# Values of the sizes n and m. The last is dropped once a proposal fails for it.
SIZES = [(2, 3), (1, 4), (3, 3), (0, 2)]
LAST = 2**63 - 1


def session(model, optimize=False):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def random_model(seed, steps=25):
    """Return a model, and sets of inputs that it accepts."""
    rng = random.Random(seed)
    while True:
        model, feeds = _attempt(rng, steps)
        # Loading infers shapes, which may reveal a clash that no single node showed.
        with contextlib.suppress(Exception):
            started = session(model)
            return model, [feed for feed in feeds if started.run(None, feed)]


def _attempt(rng, steps):
    graph = _Graph(rng, rng.choice([7, 9, 10, 11, 12, 13, 14, 17, 18, 21]), {}, len(SIZES), itertools.count())
    static = rng.random() < 0.3
    shapes = [["n", "m"], ["n", 2, "m", 4], ["n", 1, 6], [3, 4], ["m"], ["n", 4], []]
    inputs = []
    for shape in rng.sample(shapes, 3):
        name = graph.name()
        sizes = [dict(zip("nm", SIZES[0] if static else pair, strict=True)) for pair in SIZES]
        graph.values[name] = [graph.array([size.get(s, s) for s in shape]) for size in sizes]
        inputs.append(helper.make_tensor_value_info(name, 1, graph.shape(name) if static else shape))
    graph.grow(steps)
    read = {name for node in graph.nodes for name in node.input}
    made = [name for node in graph.nodes for name in node.output]
    outputs = [graph.info(name) for name in made if rng.random() < (0.1 if name in read else 0.85)]
    if rng.random() < 0.1:
        rng.shuffle(graph.nodes)
    model = graph.model(graph.nodes, inputs, outputs or [graph.info(made[-1])], graph.weights)
    return model, [{i.name: graph.values[i.name][run] for i in inputs} for run in range(graph.runs)]


class _Graph:
    def __init__(self, rng, opset, values, runs, numbers, depth=0):
        self.rng, self.opset, self.runs, self.numbers, self.depth = rng, opset, runs, numbers, depth
        self.values = dict(values)  # by name, one array for each run
        self.nodes, self.weights = [], []

    def name(self):
        return f"t{next(self.numbers)}"

    def shape(self, name):
        return list(self.values[name][0].shape)

    def dtype(self, name):
        return self.values[name][0].dtype

    def info(self, name):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.dtype(name)), None)

    def array(self, shape, dtype=np.float32):
        """Quarters, so that most arithmetic is exact and a comparison cannot tip over."""
        whole = np.random.default_rng(self.rng.getrandbits(32)).choice([-9, -6, -4, -1, 1, 3, 4, 7], shape)
        return np.asarray(whole / 4 if np.dtype(dtype).kind == "f" else whole > 0 if dtype is bool else whole).astype(
            dtype
        )

    def model(self, nodes, inputs, outputs, weights=()):
        graph = helper.make_graph(nodes, "random", inputs, outputs, weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def constant(self, values, dtype=None):
        array, name = np.asarray(values, dtype), self.name()
        self.values[name] = [array] * len(SIZES)
        if self.rng.random() < 0.5:
            self.weights.append(numpy_helper.from_array(array, name))
        else:
            self.nodes.append(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array)))
        return name

    def ints(self, values):
        return self.constant(values, np.int64)

    def add(self, op, *inputs, outputs=1, captures=(), **attributes):
        """Add a node and return its first output, or raise if ONNX Runtime refuses it."""
        names = [self.name() for _ in range(outputs)]
        node = helper.make_node(op, inputs, names, **{k: v for k, v in attributes.items() if v is not None})
        reads = list(dict.fromkeys(filter(None, [*inputs, *captures])))
        started = session(self.model([node], map(self.info, reads), map(helper.make_empty_tensor_value_info, names)))
        results = []
        for run in range(self.runs):
            feeds = {name: self.values[name][run] for name in reads}
            # Not every kernel defines its result for an empty tensor.
            if run == len(SIZES) - 1 and op in _NOT_FOR_EMPTY and not all(a.size for a in feeds.values()):
                break
            try:
                results.append(started.run(None, feeds))
            except Exception:
                if run < len(SIZES) - 1:
                    raise
        arrays = [array for result in results for array in result]
        if any(a.size > 3000 or a.ndim > 6 or (a.dtype.kind == "f" and not (abs(a) < 1e4).all()) for a in arrays):
            raise ValueError("too large")
        self.runs = len(results)
        self.values.update(zip(names, map(list, zip(*results, strict=True)), strict=True))
        self.nodes.append(node)
        return names[0]

    def listed(self, op, x, since, **lists):
        """Add an operator whose lists were attributes before that opset."""
        if self.opset < since:
            return self.add(op, x, **lists)
        return self.add(op, x, *("" if items is None else self.ints(items) for items in lists.values()))

    def require_items(self, *names):
        if not all(array.size for name in names for array in self.values[name][: len(SIZES) - 1]):
            raise ValueError("ONNX Runtime's result is not defined for an empty tensor")

    def pick(self, wanted=lambda array: True):
        names = [name for name, arrays in self.values.items() if wanted(arrays[0])]
        return self.rng.choice(names[-2:] if self.rng.random() < 0.4 else names)

    def tensor(self, rank=None):
        if self.rng.random() < 0.25:
            dtype = self.rng.choice([np.float32, np.float32, np.float64, np.int64, np.int32, np.float16])
            return self.constant(
                self.array([self.rng.randint(1, 4) for _ in range(rank or self.rng.randint(0, 3))], dtype)
            )
        return self.pick(lambda a: rank in (None, a.ndim) and (a.dtype.kind == "f" or self.rng.random() < 0.2))

    def axis(self, rank):
        return self.rng.randrange(-rank, rank)

    def axes(self, rank, among=None):
        among = range(rank) if among is None else among
        chosen = self.rng.sample(among, self.rng.randint(1, min(2, len(among))))
        return [axis - rank * (self.rng.random() < 0.3) for axis in chosen]

    def size(self, x, axis):
        """Return a list of one size, computed as exporters do."""
        shape = self.add("Shape", x)
        if self.rng.random() < 0.5:
            return self.add("Gather", shape, self.ints([axis]))
        return self.listed("Unsqueeze", self.add("Gather", shape, self.ints(axis)), 13, axes=[0])

    def some_size(self):
        x = self.pick(lambda a: a.ndim)
        size = self.size(x, self.axis(len(self.shape(x))))
        if self.rng.random() < 0.4:
            size = self.add(
                self.rng.choice(["Add", "Sub", "Mul", "Div"]),
                size,
                self.ints([self.rng.choice([1, 2, -1, 3])]),
            )
        return size

    def target(self, x):
        """Return a shape of the size of `x`, in part computed."""
        rng, shape = self.rng, self.shape(x)
        order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.4 else range(len(shape))
        parts = [self.size(x, a) if rng.random() < 0.6 else self.ints([rng.choice([shape[a], 0])]) for a in order]
        if len(parts) > 1 and rng.random() < 0.3:
            parts[:2] = [self.add("Mul", *parts[:2])]
        if parts and rng.random() < 0.4:
            parts[rng.randrange(len(parts))] = self.ints([-1])
        if not parts or rng.random() < 0.4:
            parts.insert(rng.randint(0, len(parts)), self.ints([1]))
        return self.add("Concat", *parts, axis=0)

    def grow(self, steps):
        for _ in range(steps):
            state = len(self.nodes), len(self.weights), dict(self.values)
            try:
                x, proposal = self.tensor(), self.rng.choice(_PROPOSALS)
                for _ in range(self.rng.choice([1, 1, 2, 3])):
                    x = proposal(self, self.rng, x)
            except Exception:
                del self.nodes[state[0] :], self.weights[state[1] :]
                self.values = state[2]

    def subgraph(self, finish, inputs=()):
        """Return a graph of a few random nodes, whose outputs `finish` makes."""
        if self.depth == 2:
            raise ValueError("too deep")
        # With a counter of its own, its names recur in the other branch, and later on outside.
        numbers = itertools.count(next(self.numbers)) if self.rng.random() < 0.3 else self.numbers
        inner = _Graph(self.rng, self.opset, self.values | dict(inputs), self.runs, numbers, self.depth + 1)
        inner.grow(3)
        outputs = finish(inner)
        self.runs = inner.runs
        declared = [inner.info(name) for name, _ in inputs]
        return helper.make_graph(inner.nodes, "inner", declared, map(inner.info, outputs), inner.weights)


_NOT_FOR_EMPTY = {
    "MatMul",
    "Gemm",
    "Conv",
    "ConvTranspose",
    "Pad",
    "Softmax",
    "LogSoftmax",
    "ArgMax",
    "Resize",
}
_NOT_FOR_EMPTY |= {"Concat", "MaxPool", "AveragePool", "BatchNormalization", "CumSum", "Tile", "Trilu"}
_NOT_FOR_EMPTY |= {f"Reduce{kind}" for kind in ("Sum", "Max", "Min", "Mean", "Prod", "L1", "SumSquare")}


def _unary(g, rng, x):
    return g.add(rng.choice(["Relu", "Neg", "Abs", "Identity", "Dropout", "Floor", "Sign", "Not", "Round", "Ceil"]), x)


def _binary(g, rng, x):
    op = rng.choice(["Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mod", "Pow", "Less", "Equal", "And", "Or"])
    shape = rng.choice([[], [1], [1] * 4, g.shape(x)[-1:], [2, 1], g.shape(x)])
    if op in ("Div", "Mod", "Pow"):
        other = g.constant(np.full(shape, rng.choice([1, 2] if op == "Pow" else [1, 2, -2])), g.dtype(x))
        return g.add(op, x, other, fmod=rng.randint(0, 1) if op == "Mod" else None)
    if rng.random() < 0.5:
        other = g.constant(rng.choice([np.zeros(shape), np.ones(shape), g.array(shape)]), g.dtype(x))
    else:
        other = g.pick(lambda a: a.dtype == g.dtype(x))
    return g.add(op, *rng.sample([x, other], 2))


def _twin(g, rng, x):
    node = rng.choice([node for node in g.nodes if node.op_type not in ("Constant", "If", "Loop")])
    inputs = node.input[::-1] if node.op_type in ("Add", "Sub", "Max") and rng.random() < 0.5 else node.input
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    return g.add(node.op_type, *inputs, outputs=len(node.output), **attributes)


def _cast(g, rng, x):
    kinds = ("FLOAT", "FLOAT", "INT64", "INT32", "BOOL", "DOUBLE")
    if rng.random() < 0.2:
        return g.add("CastLike", x, g.pick(lambda a: a.dtype != np.float16))
    return g.add("Cast", x, to=getattr(TensorProto, rng.choice(kinds)))


def _transpose(g, rng, x):
    rank = len(g.shape(x))
    return g.add("Transpose", x, perm=rng.sample(range(rank), rank) if rank and rng.random() < 0.8 else None)


def _reshape(g, rng, x):
    shape = g.shape(x)
    match rng.randrange(6):
        case 0:
            return g.add("Flatten", x, axis=rng.randint(0, len(shape)))
        case 1 | 2:
            return g.listed("Unsqueeze", x, 13, axes=g.axes(len(shape) + rng.randint(1, 2)))
        case 3 if 1 in shape:
            ones = [axis for axis, size in enumerate(shape) if size == 1]
            return (
                g.listed("Squeeze", x, 13, axes=g.axes(len(shape), ones)) if rng.random() < 0.8 else g.add("Squeeze", x)
            )
        case 4:
            return g.add("Reshape", x, g.ints(rng.choice([[-1], [0, -1], [-1, 2], shape, shape[::-1], [1, 0, -1]])))
    return g.add("Reshape", x, g.target(x), allowzero=1 if g.opset >= 14 and rng.random() < 0.3 else None)


def _slice(g, rng, x):
    axes = g.axes(len(g.shape(x)))
    starts = [rng.choice([0, 0, 0, 1, -1, -2, 2, -9, 9]) for _ in axes]
    ends = [rng.choice([LAST, LAST, 1, 2, 3, -1, -LAST, 9, 0]) for _ in axes]
    if g.opset < 10:
        return g.add("Slice", x, starts=starts, ends=ends, axes=axes)
    if len(axes) == 1 and rng.random() < 0.3:
        return g.add("Slice", x, g.ints(starts), rng.choice([g.some_size(), g.size(x, axes[0])]), g.ints(axes))
    steps = [rng.choice([1, 1, 2, -1, 3]) for _ in axes] if rng.random() < 0.5 else None
    return g.listed("Slice", x, 10, starts=starts, ends=ends, axes=axes if rng.random() < 0.8 else None, steps=steps)


def _move(g, rng, x):
    rank = len(g.shape(x))
    match rng.randrange(7):
        case 0:
            others = [
                rng.choice([x, g.pick(lambda a: (a.ndim, a.dtype) == (rank, g.dtype(x)))])
                for _ in range(rng.randint(0, 2))
            ]
            g.require_items(x, *others)
            return g.add("Concat", x, *others, axis=g.axis(rank))
        case 1:
            return g.add("Gather", x, g.ints(rng.choice([0, -1, [0], [1, 0], [[0], [-1]]])), axis=g.axis(rank))
        case 2:
            count = rng.randint(1, 3)
            return g.add("Split", x, outputs=count, axis=g.axis(rank), num_outputs=count if g.opset >= 18 else None)
        case 3:
            return g.add("Tile", x, g.ints([rng.choice([1, 1, 2]) for _ in range(rank)]))
        case 4:
            return g.add(
                "Expand",
                x,
                rng.choice([g.add("Shape", g.tensor()), g.ints([1] * rng.randint(0, 3)), g.some_size()]),
            )
        case 5:
            return g.add("Trilu", x, g.ints(rng.randint(-1, 1)), upper=rng.randint(0, 1))
    condition = rng.choice(
        [
            g.constant(np.full(rng.choice([[], [1, 1], [3]]), rng.random() < 0.5)),
            g.pick(lambda a: a.dtype == bool),
        ]
    )
    return g.add("Where", condition, *rng.sample([x, g.pick(lambda a: a.dtype == g.dtype(x))], 2))


def _sizes(g, rng, x):
    match rng.randrange(6):
        case 0:
            return (
                g.add("Shape", x, start=rng.choice([None, 1, -1]), end=rng.choice([None, -1, 2]))
                if g.opset >= 15
                else g.add("Shape", x)
            )
        case 1:
            return g.add("Size", x)
        case 2:
            return g.add("ConstantOfShape", g.target(x), value=numpy_helper.from_array(g.array([1])))
        case 3:
            limit = g.listed("Squeeze", g.some_size(), 13, axes=[0])
            return g.add("Range", g.ints(rng.choice([0, 0, 1])), limit, g.ints(rng.choice([1, 1, 2, -1])))
        case 4:
            return g.add("NonZero", x)
    target = g.target(x)
    unset = g.add("Equal", target, g.ints(-1))
    return g.add("Expand", x, g.add("Where", unset, g.ints(1), target))


def _reduce(g, rng, x):
    rank, op = len(g.shape(x)), rng.choice(sorted(op for op in _NOT_FOR_EMPTY if op.startswith("Reduce")))
    g.require_items(x)
    match rng.randrange(6):
        case 0:
            return g.add("ArgMax", x, axis=g.axis(rank), keepdims=rng.randint(0, 1))
        case 1:
            return g.add("CumSum", x, g.ints(g.axis(rank)), exclusive=rng.randint(0, 1), reverse=rng.randint(0, 1))
        case 2:
            return g.add(rng.choice(["Softmax", "LogSoftmax"]), x, axis=rng.choice([None, g.axis(rank)]))
    return g.listed(op, x, 13 if op == "ReduceSum" else 18, axes=g.axes(rank) if rng.random() < 0.8 else None)


def _linear(g, rng, x):
    x = x if rng.random() < 0.3 else g.tensor(2)
    columns = rng.choice([1, 3])
    product = g.add("MatMul", x, g.constant(g.array([g.shape(x)[-1], columns], g.dtype(x))))
    shape = rng.choice([[columns], [], [1, columns], [3], [2, 1], [2, columns], [1, 1, columns]])
    bias = g.constant(g.array(shape, g.dtype(x))) if rng.random() < 0.7 else g.tensor()
    return g.add("Add", *rng.sample([product, bias], 2))


def _pad(g, rng, x):
    rank = len(g.shape(x))
    pads = [rng.choice([0, 0, 1, 2, -1]) * (axis % rank > 1 or rng.random() < 0.1) for axis in range(2 * rank)]
    mode, fill = rng.choice([None, None, None, "edge", "constant"]), rng.choice([None, 0.0, 0.0, 1.0])
    g.require_items(x)
    if g.opset < 11:
        return g.add("Pad", x, pads=pads, mode=mode, value=fill)
    return g.add("Pad", x, g.ints(pads), "" if fill is None else g.constant(fill, g.dtype(x)), mode=mode)


def _convolution(g, rng, x):
    x = g.tensor(rng.choice([3, 4]))
    x = _pad(g, rng, x) if rng.random() < 0.6 else x
    count, channels = len(g.shape(x)) - 2, g.shape(x)[1]
    groups, op = rng.choice([1, channels]), rng.choice(["Conv", "Conv", "ConvTranspose"])
    g.require_items(x)
    kernel = [rng.randint(1, 2) for _ in range(count)]
    kernel = [2 * groups, channels // groups, *kernel] if op == "Conv" else [channels, 2, *kernel]
    padding = rng.choice(
        [
            {},
            {"pads": [rng.randint(0, 1) for _ in range(2 * count)]},
            {"auto_pad": rng.choice(["VALID", "SAME_UPPER"])},
        ]
    )
    padding["dilations"] = [rng.choice([1, 1, 2])] * count
    bias = [g.constant(g.array([2 * groups]))] * rng.randint(0, 1)
    y = g.add(
        op,
        x,
        g.constant(g.array(kernel)),
        *bias,
        group=groups,
        strides=[rng.randint(1, 2)] * count,
        **padding,
    )
    if rng.random() < 0.3:
        return y
    vectors = [g.array([2 * groups]) for _ in range(3)] + [np.full(2 * groups, 3.0, np.float32)]
    return g.add("BatchNormalization", y, *map(g.constant, vectors), epsilon=1.0)


def _resample(g, rng, x):
    x = g.tensor(4)
    g.require_items(x)
    if rng.random() < 0.5:
        scales = g.constant([1, 1, rng.choice([0.7, 1.5, 2]), rng.choice([0.6, 1, 1.1])], np.float32)
        return g.add("Shape", g.add("Resize", x, g.constant([], np.float32), scales))
    options = {"kernel_shape": [2, 2], "strides": [rng.randint(1, 3)] * 2, "ceil_mode": rng.choice([None, 1])}
    options |= rng.choice([{"pads": [rng.randint(0, 1)] * 4}, {"auto_pad": "VALID"}, {"dilations": [2, 1]}])
    return g.add("Shape", g.add(rng.choice(["MaxPool", "AveragePool"]), x, **options))


def _index(g, rng, x):
    shape = g.shape(x)
    axis = g.axis(len(shape))
    places = np.random.default_rng(rng.getrandbits(32)).integers(-1, shape[axis], shape)
    g.require_items(x)
    match rng.randrange(8):
        case 0:
            return g.add("GatherElements", x, g.ints(places), axis=axis)
        case 1:
            return g.add("GatherND", x, g.ints(rng.choice([[[0], [-1]], [0], [[0, 0]]])))
        case 2:
            reduction = rng.choice(["add", "mul", "max"])
            return g.add("ScatterElements", x, g.ints(places), x, axis=axis, reduction=reduction)
        case 3:
            return g.add("ScatterND", x, g.ints([[-1]]), g.constant(g.array([1, *shape[1:]], g.dtype(x))))
        case 4:
            values = g.constant([0.5, 2], np.float32)
            return g.add("OneHot", g.ints([0, -1, 2, 5]), g.ints(3), values, axis=rng.randint(-1, 1))
        case 5:
            return g.add("Compress", x, g.constant([True, False][: shape[axis]]), axis=rng.choice([None, axis]))
        case 6:
            return g.add("Split", x, outputs=2, axis=axis, split=[1, shape[axis] - 1])
    low, high = rng.sample([-1.0, 0.5, None], 2)
    if g.opset < 11:
        return g.add("Clip", x, min=low, max=high)
    return g.add("Clip", x, *("" if bound is None else g.constant(bound, g.dtype(x)) for bound in (low, high)))


def _branch(g, rng, x):
    if g.opset < 11:
        raise ValueError("both branches would need the same shapes")
    match rng.randrange(3):
        case 0:
            condition = g.constant(rng.random() < 0.5)
        case 1:
            condition = g.add(
                rng.choice(["Equal", "Less", "Greater"]),
                g.some_size(),
                rng.choice([g.ints([rng.randint(-1, 4)]), g.some_size()]),
            )
        case _:
            condition = g.add("Greater", g.add("ReduceSum", g.tensor(), keepdims=0), g.constant(0, np.float32))
    count = rng.randint(1, 2)

    def finish(inner):
        return [
            inner.add(rng.choice(["Identity", "Neg"]), inner.pick(lambda a: a.dtype == g.dtype(x)))
            for _ in range(count)
        ]

    branches = {"then_branch": g.subgraph(finish), "else_branch": g.subgraph(finish)}
    return g.add("If", condition, outputs=count, captures=list(g.values), **branches)


def _loop(g, rng, x):
    step, going, carried = g.name(), g.name(), g.name()
    inputs = [
        (step, [np.array(0)] * len(SIZES)),
        (going, [np.array(True)] * len(SIZES)),
        (carried, g.values[x]),
    ]

    def finish(inner):
        grown = inner.add("Concat", carried, carried, axis=0) if rng.random() < 0.4 else inner.add("Neg", carried)
        return [inner.add("Identity", going), grown, inner.add("Size", inner.pick())]

    body = g.subgraph(finish, inputs)
    for info in body.input[:2]:
        info.type.tensor_type.shape.SetInParent()
    return g.add("Loop", g.ints(2), g.constant(True), x, outputs=2, captures=list(g.values), body=body)


_PROPOSALS = [
    _unary,
    _binary,
    _binary,
    _twin,
    _cast,
    _transpose,
    _reshape,
    _reshape,
    _reshape,
    _slice,
    _slice,
]
_PROPOSALS += [_move, _move, _sizes, _reduce, _linear, _pad, _convolution, _resample, _index, _branch, _loop]
