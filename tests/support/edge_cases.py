"""One-node models at the edges of each operator: empty axes, stretched sizes, padding, rounding, infinities, scalars.

A generator takes a `Draw` and returns the node's inputs and attributes. A tuple stands for a float tensor of that
shape, and `None` for an omitted input. Many draws are invalid; only those that ONNX Runtime runs are compared.
"""

import random

import numpy as np

LARGEST = 2**63 - 1
#: Generators by (domain, operator).
GENERATORS = {}
SIZED_BY_FLOATS = ("Range",)


class Draw(random.Random):
    def __init__(self, seed, domain, op_type, opset):
        super().__init__(seed)
        self.domain, self.type, self.opset = domain, op_type, opset
        #: How many outputs the node has, or which.
        self.outputs = 1
        #: The type of the float tensors that are given by their shape alone.
        self.float = self.pick(np.float32, np.float32, np.float32, np.float64, np.float16)
        self._extreme = self.random() < 0.4

    def pick(self, *choices):
        return self.choice(choices)

    def maybe(self, value):
        return self.pick(value, None)

    def several(self, count, *choices):
        return [self.choice(choices) for _ in range(count)]

    def shape(self, least=0, most=3):
        return tuple(self.several(self.randint(least, most), 0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5))

    def stretched(self, shape):
        """Return a shape that broadcasts to `shape`."""
        return tuple(self.pick(size, size, 1) for size in shape[self.pick(0, 0, 1, len(shape)) :])

    def axis(self, rank):
        return self.randint(-rank, rank - 1) if rank else 0

    def axes(self, rank):
        return [axis - self.pick(0, rank) for axis in self.sample(range(rank), self.randint(0, rank))]

    def array(self, shape, dtype=None, choices=None):
        dtype = np.dtype(dtype or self.float)
        if choices is None and self._extreme and dtype.kind == "f" and self.type not in SIZED_BY_FLOATS:
            limits = np.finfo(dtype)
            choices = self.sample([-np.inf, np.inf, np.nan, limits.min, limits.max, limits.tiny, -0.0, -100, 100], 2)
            choices += [0, 1, -2.5]
        if choices is None:
            choices = {"f": (-3.8, -2.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 2.5, 7), "i": (-7, -2, -1, 0, 1, 2, 3, 5)}.get(
                np.dtype(dtype).kind, (0, 1, 1, 3)
            )
        return np.array(self.several(int(np.prod(shape)), *choices)).astype(dtype).reshape(shape)

    def numbers(self, shape):
        return self.array(shape, self.pick(self.float, np.int64, np.int64, np.int32))

    def listed(self, since, name, values):
        """Return (inputs, attributes) for a list that is an input from that opset on, and before it an attribute."""
        return ([ints(values)], {}) if self.opset >= since else ([], {name: values})


def ints(values):
    return None if values is None else np.array(values, np.int64)


def case(names, domain=""):
    def register(generator):
        GENERATORS.update({(domain, name): generator for name in names.split()})
        return generator

    return register


@case(
    """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN
    LeakyRelu Log MeanVarianceNormalization Mish Reciprocal Round Selu Shrink Sigmoid Sin Sinh Softplus Softsign Sqrt
    Swish Tan Tanh ThresholdedRelu"""
)
def _(d):
    return [d.shape(0, 4)], {}


@case("Identity Neg NonZero Relu Sign Size BitwiseNot")
def _(d):
    return [d.numbers(d.shape())], {}


@case("Dropout DynamicQuantizeLinear Unique")
def _(d):
    d.outputs = d.randint(1, 3)
    return [d.shape()], {}


@case(
    "Add Sub Mul Div Pow Equal Less LessOrEqual Greater GreaterOrEqual Max Min Sum Mean BitwiseAnd BitwiseOr BitwiseXor"
    " PRelu Mod"
)
def _(d):
    shape = d.shape()
    first = d.numbers(d.stretched(shape))
    # An integer division by zero would end the process.
    return [first, d.array(d.stretched(shape), first.dtype, (-3, -2, -1, 1, 2, 3))], {}


@case("And Or Xor Not")
def _(d):
    shape = d.shape()
    return [d.array(d.stretched(shape), bool) for _ in range(d.pick(1, 2, 2))], {}


@case("BitShift")
def _(d):
    return [d.array((3,), np.uint8), d.array((3,), np.uint8, (0, 1, 7))], {"direction": d.pick("LEFT", "RIGHT")}


@case("Where")
def _(d):
    shape = d.shape()
    return [d.array(d.stretched(shape), dtype) for dtype in (bool, np.int64, np.int64)], {}


@case("Cast")
def _(d):
    return [d.numbers(d.shape())], {"to": d.pick(1, 6, 7, 9, 11)}


@case("Clip")
def _(d):
    low, high = d.maybe(d.pick(-1.0, 2.0)), d.maybe(1.0)
    if d.opset < 11:
        return [d.shape()], {"min": low, "max": high}
    return [d.shape(), *(None if bound is None else np.array(bound, d.float) for bound in (low, high))], {}


@case("Softmax LogSoftmax Hardmax Flatten LpNormalization")
def _(d):
    shape = d.shape(1)
    return [shape], {"axis": d.maybe(d.axis(len(shape)))}


@case("ArgMax ArgMin")
def _(d):
    shape, last = d.shape(1), d.maybe(1) if d.opset >= 12 else None
    return [shape], {"axis": d.axis(len(shape)), "keepdims": d.pick(0, 1), "select_last_index": last}


def reduction(since):
    def generator(d):
        shape = d.shape()
        inputs, attributes = d.listed(since, "axes", d.maybe(d.axes(len(shape))))
        attributes |= {"keepdims": d.pick(0, 1), "noop_with_empty_axes": d.maybe(1) if d.opset >= since else None}
        return [d.numbers(shape), *inputs], attributes

    return generator


case("ReduceSum")(reduction(13))
case("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare")(
    reduction(18)
)


@case("Squeeze")
def _(d):
    shape = d.shape(0, 4)
    inputs, attributes = d.listed(13, "axes", d.maybe([axis for axis in d.axes(len(shape)) if shape[axis] == 1]))
    return [d.numbers(shape), *inputs], attributes


@case("Unsqueeze")
def _(d):
    shape, count = d.shape(), d.randint(0, 2)
    rank = len(shape) + count
    inputs, attributes = d.listed(13, "axes", [axis - d.pick(0, rank) for axis in d.sample(range(rank), count)])
    return [d.numbers(shape), *inputs], attributes


@case("Reshape")
def _(d):
    shape = d.shape()
    target = [d.pick(size, size, 0) for size in d.pick(shape, shape[::-1], shape[:1], (*shape, 1))]
    if target and d.pick(0, 1):
        target[d.axis(len(target))] = -1
    return [d.numbers(shape), ints(target)], {"allowzero": d.maybe(1) if d.opset >= 14 else None}


@case("Transpose")
def _(d):
    shape = d.shape()
    return [d.numbers(shape)], {"perm": d.maybe(d.sample(range(len(shape)), len(shape)))}


@case("Shape")
def _(d):
    return [d.shape()], {name: d.maybe(d.randint(-5, 5)) for name in ("start", "end") if d.opset >= 15}


@case("Concat")
def _(d):
    shape = list(d.shape(1))
    axis, inputs = d.axis(len(shape)), []
    for _ in range(d.randint(1, 3)):
        shape[axis] = d.randint(0, 3)
        inputs.append(d.array(shape, np.int64))
    return inputs, {"axis": axis}


@case("Split")
def _(d):
    shape, d.outputs = list(d.shape(1)), d.randint(1, 3)
    axis, sizes = d.axis(len(shape)), d.maybe(d.several(d.outputs, 0, 1, 2))
    shape[axis] = sum(sizes) if sizes else d.randint(d.outputs, 7)
    inputs, attributes = d.listed(13, "split", sizes)
    count = d.outputs if d.opset >= 18 and not sizes else None
    return [d.numbers(shape), *inputs], {**attributes, "axis": axis, "num_outputs": count}


@case("Slice")
def _(d):
    shape = d.shape(1)
    axes = d.axes(len(shape))
    starts, ends = (d.several(len(axes), 0, 0, 1, 2, -1, -2, -9, 9, 2**31 - 1, LARGEST, -LARGEST) for _ in "se")
    if d.opset < 10:
        return [d.numbers(shape)], {"starts": starts, "ends": ends, "axes": d.maybe(axes)}
    return [d.numbers(shape), *map(ints, (starts, ends, d.maybe(axes), d.several(len(axes), 1, 1, 2, -1, -2)))], {}


@case("Gather")
def _(d):
    shape = d.shape(1)
    return [d.numbers(shape), d.array(d.shape(0, 2), np.int64, (0, -1, 1))], {"axis": d.axis(len(shape))}


@case("GatherElements ScatterElements")
def _(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    places = [1 if place == axis % len(shape) else d.pick(size, 1) for place, size in enumerate(shape)]
    return [shape, d.array(places, np.int64, (0, -1)), *d.pick([], [tuple(places)])], {"axis": axis}


@case("GatherND")
def _(d):
    shape, batch = d.shape(2), d.pick(0, 1) if d.opset >= 12 else 0
    places = (*shape[:batch], *d.shape(0, 1), d.randint(1, len(shape) - batch))
    return [shape, d.array(places, np.int64, (0, -1))], {"batch_dims": batch or None}


@case("ScatterND")
def _(d):
    shape = d.shape(1)
    return [shape, ints([[d.pick(0, -1)]]), (1, *shape[1:])], {}


@case("Expand")
def _(d):
    shape = d.shape()
    return [d.numbers(d.stretched(shape)), ints(d.stretched(shape))], {}


@case("Tile")
def _(d):
    shape = d.shape()
    return [d.numbers(shape), ints(d.several(len(shape), 0, 1, 2))], {}


@case("ConstantOfShape")
def _(d):
    return [ints(d.shape())], {"value": d.maybe(d.numbers((1,)))}


@case("Range")
def _(d):
    dtype = d.pick(np.int64, np.int32, np.float32, np.float64)
    steps = (1, 2, -1, -3) if np.dtype(dtype).kind == "i" else (0.1, 0.3, 1, -0.7, 2)
    return [d.array((), dtype), d.array((), dtype), d.array((), dtype, steps)], {}


@case("OneHot")
def _(d):
    shape = d.shape(0, 2)
    depth = d.array(d.pick((), (1,)), d.pick(np.float32, np.int64), (1, 3, 3.7))
    return [d.numbers(shape), depth, (2,)], {"axis": d.axis(len(shape) + 1)}


@case("Pad")
def _(d):
    shape, mode = d.shape(1), d.pick("constant", "constant", "edge", "reflect", "wrap")
    axes = d.maybe(d.axes(len(shape))) if d.opset >= 18 else None
    pads = d.several(2 * len(shape if axes is None else axes), 0, 0, 1, 2, -1 if mode == "constant" else 0)
    inputs, attributes = d.listed(11, "pads", pads)
    return [shape, *inputs, None, ints(axes)], {**attributes, "mode": mode}


@case("TopK")
def _(d):
    shape, k, d.outputs = d.shape(1), d.randint(0, 2), 2
    return [shape, ints([k] if d.opset >= 10 else None)], {"axis": d.axis(len(shape)), "k": k if d.opset < 10 else None}


@case("Compress")
def _(d):
    shape = d.shape(1)
    return [shape, d.array(d.shape(1, 1), bool)], {"axis": d.maybe(d.axis(len(shape)))}


@case("CumSum")
def _(d):
    shape = d.shape(1)
    return [d.numbers(shape), ints(d.axis(len(shape)))], {"exclusive": d.maybe(1), "reverse": d.maybe(1)}


@case("Trilu")
def _(d):
    return [d.shape(2), ints(d.maybe(d.randint(-3, 3)))], {"upper": d.pick(0, 1)}


@case("EyeLike")
def _(d):
    return [d.shape(2, 2)], {"k": d.randint(-3, 3), "dtype": d.maybe(7)}


@case("Det")
def _(d):
    return [(*d.shape(0, 2), 2, 2)], {}


def product_shapes(d):
    batch, (rows, inner, columns) = d.shape(0, 2), d.shape(3, 3)
    left, right = (*d.stretched(batch), rows, inner), (*d.stretched(batch), inner, columns)
    return d.pick(left, left, (inner,)), d.pick(right, right, (inner,))


@case("MatMul")
def _(d):
    return list(product_shapes(d)), {}


@case("MatMulInteger")
def _(d):
    return [d.array(shape, np.uint8) for shape in product_shapes(d)], {}


@case("Gemm")
@case("FusedGemm", "com.microsoft")
def _(d):
    (rows, inner, columns), first, second = d.shape(3, 3), d.pick(1, -1), d.pick(1, -1)
    inputs = [(rows, inner)[::first], (inner, columns)[::second], d.stretched((rows, columns))]
    activation = "Relu" if d.domain else None
    return inputs, {"transA": int(first < 0), "transB": int(second < 0), "beta": d.maybe(0.0), "activation": activation}


@case("Einsum")
def _(d):
    equation = d.pick("bik,bkj->bij", "ij,jk", "...ik,...kj->...ij", "ii->i", "ba,aB", "i,i->", "...i, i", "ij,ij->ji")
    sizes, batch = dict(zip("abijkB", d.several(6, 1, 2, 3), strict=True)), d.shape(0, 2)
    inputs = []
    for labels in equation.replace(" ", "").partition("->")[0].split(","):
        head = [d.pick(size, 1) for size in batch] if "." in labels else ()
        inputs.append((*head, *(d.pick(sizes[label], sizes[label], 1) for label in labels.strip("."))))
    return inputs, {"equation": equation}


def window(d, count, dilated=True):
    """Return the sizes of an image and the attributes of a window that slides over it."""
    padding = d.pick(None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    return d.several(count, 1, 2, 3, 4, 5, 6, 7, 12), {
        "kernel_shape": d.several(count, 1, 2, 3),
        "strides": d.maybe(d.several(count, 1, 2, 3)),
        "dilations": d.maybe(d.several(count, 1, 2)) if dilated else None,
        "auto_pad": padding,
        "pads": d.maybe(d.several(2 * count, 0, 0, 1, 2)),
    }


def pool(ceil_since, dilations_since):
    def generator(d):
        sizes, attributes = window(d, d.randint(1, 2), d.opset >= dilations_since)
        return [(1, 2, *sizes)], {**attributes, "ceil_mode": d.maybe(1) if d.opset >= ceil_since else None}

    return generator


case("MaxPool")(pool(10, 10))
case("AveragePool")(pool(10, 19))
case("LpPool")(pool(18, 18))


@case("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _(d):
    return [(1, 2, *d.shape(1))], {}


@case("Conv")
@case("FusedConv", "com.microsoft")
def _(d):
    (sizes, attributes), groups = window(d, d.randint(1, 2)), d.pick(1, 2)
    kernel = (4, 2 // groups, *attributes["kernel_shape"])
    return [(d.pick(0, 1, 2), 2, *sizes), kernel, d.maybe((4,))], {**attributes, "group": groups}


@case("ConvTranspose")
def _(d):
    (sizes, attributes), groups = window(d, d.randint(1, 2)), d.pick(1, 2)
    attributes |= {"group": groups, "output_padding": d.maybe(d.several(len(sizes), 0, 1))}
    if d.random() < 0.3:
        attributes["output_shape"] = [size * d.pick(1, 2) for size in sizes]
    return [(1, 2, *sizes), (2, 3, *attributes["kernel_shape"])], attributes


@case("MaxUnpool")
def _(d):
    shape, stride = (1, 1, d.randint(1, 3)), d.randint(1, 3)
    attributes = {"kernel_shape": [2], "strides": [stride], "pads": d.maybe([1, 0])}
    return [shape, np.zeros(shape, np.int64), ints(d.maybe([1, 1, 9]))], attributes


@case("Resize Upsample")
def _(d):
    shape = (1, 2, *d.several(2, 1, 3, 5, 10, 30))
    scales = np.array([1, 1, *d.several(2, 0.1, 0.3, 0.5, 0.7, 1, 1.1, 1.5, 2, 2.3, 4 / 3)], np.float32)
    if d.opset < 11:
        return ([shape], {"scales": scales.tolist()}) if d.opset < 9 else ([shape, scales], {})
    region, sizes, attributes = np.float32([]), ints([1, 2, *d.several(2, 1, 4, 7)]), {}
    if d.opset >= 18 and d.pick(0, 1):
        policy = d.pick(None, "not_larger", "not_smaller")
        scales, sizes, attributes = scales[2:], sizes[2:], {"axes": d.pick([2, 3], [-1, -2])}
        attributes["keep_aspect_ratio_policy"] = policy
    elif d.random() < 0.3:
        region = np.float32([0, 0, 0.2, 0.1, 1, 1, 0.8, 0.7])
        attributes = {"coordinate_transformation_mode": "tf_crop_and_resize"}
    return [shape, region, *d.pick([scales], [np.float32([]), sizes])], attributes


@case("DepthToSpace SpaceToDepth")
def _(d):
    return [tuple(d.several(4, 4, 8))], {"blocksize": d.pick(1, 2)}


@case("BatchNormalization InstanceNormalization")
def _(d):
    d.float = np.float32  # an empty float16 input would end the process
    return [(2, 3, *d.shape(0, 2)), *[(3,)] * d.pick(2, 4)], {}


@case("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _(d):
    shape, d.outputs = tuple(d.several(d.randint(1, 3), 1, 2, 3)), d.randint(1, 3)
    axis = d.axis(len(shape))
    return [shape, shape[axis:]], {"axis": axis}


@case("RNN GRU LSTM")
def _(d):
    gates, ways, d.outputs = {"RNN": 1, "GRU": 3, "LSTM": 4}[d.type], d.pick(1, 2), 2
    inputs = [(d.randint(1, 3), d.randint(1, 2), 3), (ways, 2 * gates, 3), (ways, 2 * gates, 2)]
    return inputs, {"hidden_size": 2, "direction": "bidirectional" if ways == 2 else d.pick("forward", "reverse")}


@case("STFT")
def _(d):
    signal = d.pick((2, 16), (2, 16, 1), (1, 13, 1))
    return [signal, ints(d.randint(1, 5)), None, ints(d.pick(4, 5))], {"onesided": d.maybe(d.pick(0, 1))}


@case("DFT")
def _(d):
    inputs, axis = [(2, d.randint(2, 5), 3, d.pick(1, 2)), ints(d.maybe(d.pick(3, 4)))], d.maybe(d.pick(1, 2, -2))
    attributes = {"onesided": d.maybe(1), "inverse": d.maybe(1), "axis": axis if d.opset < 20 else None}
    return [*inputs, ints(axis if d.opset >= 20 else None)], attributes


@case("GridSample")
def _(d):
    return [(2, 3, 4, 4), (2, *d.shape(2, 2), 2)], {}


@case("CenterCropPad")
def _(d):
    shape = tuple(d.several(d.randint(1, 3), 1, 2, 5))
    axes = d.maybe(d.axes(len(shape)))
    return [shape, ints(d.several(len(shape if axes is None else axes), 1, 2, 6))], {"axes": axes}


@case("Attention")
def _(d):
    batch, length, keys = d.several(3, 1, 2, 3)
    if d.pick(0, 1):
        return [(batch, length, 8), (batch, keys, 4), (batch, keys, 6)], {"q_num_heads": 4, "kv_num_heads": 2}
    d.outputs = 3
    caches = [(batch, 2, 5, 2), (batch, 2, 5, 3)]
    return [(batch, 4, length, 2), (batch, 2, keys, 2), (batch, 2, keys, 3), None, *caches], {}
