"""Static quantization, judged by what ONNX Runtime makes of the result."""

import warnings

import numpy as np
import onnx
import pytest
from quantizing import arrays, build, fused_operators, node, normal, operators, quantized, runtime, true_error

import pzkm

INTEGER_LAYERS = ("QLinearConv", "QGemm", "QLinearMatMul", "MatMulIntegerToFloat")


def static(model, folder, inputs, **options):
    return quantized(model, folder, "int8", "static", inputs=inputs, **options)


def run(model, feeds, optimized=True):
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimized:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def errors(model, result, feeds, part=...):
    """Return the larger error of a part of the first output, with the optimiser on and off."""
    expected = run(model, feeds)[0][part]
    found = (run(result, feeds, optimized)[0][part] for optimized in (True, False))
    return max(np.linalg.norm(expected - each) / np.linalg.norm(expected) for each in found)


def integer_layers(result, folder):
    fused = fused_operators(result, folder)
    return sum(fused[op] for op in INTEGER_LAYERS)


def reasons(report):
    return {row["name"]: row["reason"] for row in report["nodes"] if row["reason"]}


def filters(outputs, inputs, size=3, seed=0):
    return normal(outputs, inputs, size, size, seed=seed) / (inputs * size * size) ** 0.5


def between_convolutions(middle, channels=8, opset=19, **weights):
    """Return a model in which the `middle` nodes make b of a, with a convolution before and after them."""
    feeds = {"x": normal(2, 4, 7, 7)}
    nodes = [node("Conv", "x w1", "a", pads=[1] * 4), *middle, node("Conv", "b w2", "y", pads=[1] * 4)]
    return build(nodes, feeds, {"w1": filters(8, 4), "w2": filters(8, channels), **weights}, opset=opset), feeds


def pool(op="AveragePool", **attributes):
    return [node(op, "a", "b", **{"kernel_shape": [2, 2], "strides": [2, 2]} | attributes)]


SCALES = {"s": np.float32([1, 1, 2, 2])}
# The nodes between two convolutions, their constants, and whether all of it computes in integers.
BETWEEN = {
    "average": (pool(), {}, True),
    "average with pads": (pool(pads=[1, 0, 0, 1]), {}, True),
    "average counting pads": (pool(pads=[1, 0, 0, 1], count_include_pad=1), {}, True),
    "average, same": (pool(auto_pad="SAME_LOWER", count_include_pad=1), {}, True),
    "dilations of 1": (pool(dilations=[1, 1]), {}, False),
    "dilations": (pool(dilations=[2, 2]), {}, False),
    "ceil_mode": (pool(ceil_mode=1, count_include_pad=1), {}, False),
    "ceil_mode behind Identity": (
        [
            node("Identity", "a", "i"),
            node("AveragePool", "i", "b", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, count_include_pad=1),
        ],
        {},
        False,
    ),
    "max": (pool("MaxPool", ceil_mode=1, dilations=[2, 2], pads=[1] * 4), {}, True),
    "global": ([node("GlobalAveragePool", "a", "b")], {}, True),
    "SiLU": ([node("Sigmoid", "a", "g"), node("Mul", "a g", "b")], {}, True),
    "LeakyRelu": ([node("LeakyRelu", "a", "b", alpha=0.1)], {}, True),
    "Relu6": ([node("Clip", "a lo hi", "b")], {"lo": np.float32(0), "hi": np.float32(1.7)}, True),
    "Clip around zero": ([node("Clip", "a lo hi", "b")], {"lo": np.float32(-1), "hi": np.float32(1)}, False),
    "Clip above zero": ([node("Clip", "a lo hi", "b")], {"lo": np.float32(0.5), "hi": np.float32(2)}, False),
    "nearest": ([node("Resize", "a _ s", "b")], SCALES | {"_": np.float32([])}, True),
    "linear": ([node("Resize", "a _ s", "b", mode="linear")], SCALES | {"_": np.float32([])}, False),
    "split and joined": (
        [node("Split", "a", "p q", axis=1, num_outputs=2), node("Concat", "q p", "b", axis=1)],
        {},
        True,
    ),
    "Softmax": ([node("Softmax", "a", "b", axis=1)], {}, False),
    "ConvTranspose": (
        [node("ConvTranspose", "a w", "b")],
        {"w": filters(8, 8, 4) * np.geomspace(1e-3, 1, 8, dtype="f")[:, None, None]},
        False,
    ),
}


@pytest.mark.parametrize("case", BETWEEN)
def test_the_runtime_fuses_what_was_meant_and_no_more(tmp_path, case):
    middle, constants, is_integer = BETWEEN[case]
    model, feeds = between_convolutions(middle, **constants)
    result, _ = static(model, tmp_path, feeds)
    fused = fused_operators(result, tmp_path)
    assert errors(model, result, feeds) < 0.05
    assert fused["QLinearConv"] == 2
    assert (fused["QuantizeLinear"] == 1) == is_integer


def test_a_clip_from_zero_is_dropped_at_any_bound(tmp_path):
    for high in np.linspace(2.1, 6, 8, dtype=np.float32):
        constants = {"lo": np.float32(0), "hi": high, "w1": filters(8, 4) * 9}
        model, feeds = between_convolutions([node("Clip", "a lo hi", "b")], **constants)
        assert fused_operators(static(model, tmp_path, feeds)[0], tmp_path)["Clip"] == 0


@pytest.mark.parametrize("how", [{"exclude": "/b"}, {"precision": "/b=float16"}])
def test_a_layer_between_integer_layers_keeps_its_weight(tmp_path, how):
    model, feeds = between_convolutions([node("Conv", "a w", "b")], w=filters(8, 8, 4, seed=1))
    result, _ = static(model, tmp_path, feeds, **how)
    assert integer_layers(result, tmp_path) == 2
    kept = [array for array in arrays(onnx.load(tmp_path / "fused.onnx")).values() if array.size >= 1024]
    assert [array.dtype for array in kept] == [np.float32]


def test_an_excluded_addition_is_not_fused(tmp_path):
    model, feeds = between_convolutions([node("Conv", "a w", "c"), node("Add", "a c", "b")], w=filters(8, 8, 1))
    assert fused_operators(static(model, tmp_path, feeds)[0], tmp_path)["QLinearAdd"] == 1
    assert fused_operators(static(model, tmp_path, feeds, exclude="/b")[0], tmp_path)["QLinearAdd"] == 0


# The nodes from x to y, and the shape of x.
PRODUCTS = {
    "matrix and bias": ([node("MatMul", "x w", "m"), node("Add", "b m", "y")], (6, 32)),
    "fixed batch and bias": ([node("MatMul", "x w", "m"), node("Add", "m b", "y")], (2, 6, 32)),
    "residual": ([node("MatMul", "x w", "m"), node("Add", "m x", "y")], (6, 32)),
    "computed bias": ([node("Neg", "b", "n"), node("MatMul", "x w", "m"), node("Add", "m n", "y")], (2, 6, 32)),
    "Gemm with factors": ([node("Gemm", "x w b", "y", alpha=0.5, beta=2.0)], (6, 32)),
    "Gemm without its bias": ([node("Gemm", "x w b", "y", beta=0.0)], (6, 32)),
    "Gemm with a matrix": ([node("Gemm", "x w x", "y")], (6, 32)),
}


@pytest.mark.parametrize("followed", [False, True])
@pytest.mark.parametrize("case", PRODUCTS)
def test_a_product_is_fused_with_any_bias_and_a_dead_channel(tmp_path, case, followed):
    nodes, shape = PRODUCTS[case]
    weights = {"w": normal(32, 32) / 6, "b": normal(32) * 3, "v": normal(32, 16)}
    weights["w"][:, :8] *= 1e-12
    weights["w"][:, 8] = 0
    nodes = [*nodes, node("Relu", "y", "r"), node("MatMul", "r v", "z")] if followed else nodes
    feeds, used = {"x": normal(*shape)}, {name for item in nodes for name in item.input}
    model = build(nodes, feeds, {name: weights[name] for name in weights if name in used}, nodes[-1].output)
    result, _ = static(model, tmp_path, feeds)
    assert integer_layers(result, tmp_path) == 1 + followed
    assert errors(model, result, feeds) < 0.03


def test_a_mask_after_a_product_is_no_bias(tmp_path):
    feeds = {"x": normal(6, 32), "mask": np.where(normal(6, 16) > 0, 0, -1e9).astype("f")}
    nodes = [node("MatMul", "x w", "m"), node("Add", "m mask", "a"), node("Softmax", "a", "y")]
    model = build(nodes, feeds, {"w": normal(32, 16) / 6})
    result, _ = static(model, tmp_path, feeds)
    assert integer_layers(result, tmp_path) == 1 and errors(model, result, feeds) < 0.03


def detector(head):
    """Return a model whose output has 4 rows of boxes in pixels, and then 6 of scores."""
    feeds = {"x": normal(1, 4, 12, 12)}
    wide, narrow = filters(4, 16, 1) * 80, filters(6, 16, 1) * 2
    weights = {"w": filters(16, 4), "shape": np.int64([1, 10, -1]), "parts": np.int64([4, 6])}
    nodes = [node("Conv", "x w", "c"), node("Relu", "c", "r")]
    if head == "joined":
        weights |= {"w1": wide, "b1": np.full(4, 320, "f"), "w2": narrow, "b2": np.full(6, -3, "f")}
        nodes += [node("Conv", "r w1 b1", "h1"), node("Conv", "r w2 b2", "h2"), node("Concat", "h1 h2", "h", axis=1)]
    else:
        weights |= {"w1": np.concatenate([wide, narrow]), "b1": np.float32([320] * 4 + [-3] * 6)}
        nodes.append(node("Conv", "r w1 b1", "h"))
    if head == "raw":
        return build([*nodes, node("Reshape", "h shape", "y")], feeds, weights), feeds
    nodes += [node("Reshape", "h shape", "f"), node("Split", "f parts", "boxes logits", axis=1)]
    nodes += [node("Sigmoid", "logits", "scores"), node("Concat", "boxes scores", "y", axis=1)]
    return build(nodes, feeds, weights), feeds


@pytest.mark.parametrize("head, integer", [("joined", 3), ("cut", 1), ("raw", 1)])
def test_scores_share_no_scale_with_boxes(tmp_path, head, integer):
    model, feeds = detector(head)
    result, report = static(model, tmp_path, feeds)
    assert errors(model, result, feeds, np.s_[:, 4:]) < 0.05
    assert integer_layers(result, tmp_path) == integer
    assert head == "joined" or "'h' has parts of very different range" in reasons(report)["/h"]


def test_uneven_parts_inside_a_model(tmp_path):
    middle = [
        node("Conv", "a w", "c"),
        node("Concat", "a c", "j", axis=1),
        node("MaxPool", "j", "b", kernel_shape=[2, 2]),
    ]
    last = filters(8, 16) * np.float32([1] * 8 + [1 / 20] * 8)[:, None, None]
    model, feeds = between_convolutions(middle, w=filters(8, 8, 1) * 20, w2=last)
    result, report = static(model, tmp_path, feeds)
    assert errors(model, result, feeds) < 0.05 and list(reasons(report)) == ["/y"]
    forced, _ = static(model, tmp_path, feeds, all_layers=True)
    assert integer_layers(forced, tmp_path) == 3 and errors(model, forced, feeds) > 0.06


def test_unscaled_columns_and_their_recorded_parameters(tmp_path):
    sizes = np.geomspace(1, 1e4, 32, dtype=np.float32)
    feeds = {"x": normal(64, 32) * sizes}
    nodes = [node("MatMul", "x w", "m"), node("Tanh", "m", "t"), node("MatMul", "t v", "y")]
    model = build(nodes, feeds, {"w": normal(32, 16) / sizes[:, None] / 6, "v": normal(16, 16)})
    recorded, _ = quantized(model, tmp_path, inputs=feeds, record_only=True)
    for source, inputs in ((model, feeds), (recorded, None)):
        result, report = static(source, tmp_path, inputs)
        assert reasons(report) == {"/m": "one scale is too coarse for the channels of 'x'"}
        assert operators(result)["QuantizeLinear"] == 1


@pytest.mark.parametrize("activation", ["Tanh", "Relu"])
def test_a_state_that_calibration_left_at_zero(tmp_path, activation):
    sets = [{"x": normal(4, 32, seed=seed) / 9, "state": np.zeros((4, 32), "f")} for seed in range(3)]
    nodes = [node("MatMul", "x w", "m"), node("MatMul", "state u", "r"), node("Add", "m r", "s")]
    nodes += [node(activation, "s", "next"), node("MatMul", "next v", "y")]
    model = build(nodes, sets[0], {name: normal(32, 32, seed=ord(name)) / 4 for name in "wuv"}, ["y", "next"])
    result, report = static(model, tmp_path, sets)
    assert errors(model, result, sets[0] | {"state": normal(4, 32)}) < 0.03
    assert set(reasons(report)) == {"/r", "/y"} and "2 of the 3 layers: 'state' never varies" in report["notes"][-1]
    assert not reasons(static(model, tmp_path, [*sets, sets[0] | {"state": normal(4, 32)}])[1])


@pytest.mark.parametrize("source", ["input", "Range"])
def test_positions_outgrow_their_calibration(tmp_path, source):
    def feeds(length):
        return {"x": normal(length, 16), "positions": np.arange(length)}

    nodes = [node("Shape", "x", "size", end=1), node("Squeeze", "size", "n"), node("Range", "zero n one", "counted")]
    nodes += [
        node("Cast", "positions" if source == "input" else "counted", "f", to=1),
        node("Unsqueeze", "f axis", "p"),
    ]
    nodes += [
        node("MatMul", "p u", "e"),
        node("MatMul", "x w", "m"),
        node("Add", "m e", "s"),
        node("MatMul", "s w", "t"),
    ]
    nodes += [node("LayerNormalization", "t gain", "l"), node("MatMul", "l w", "y")]
    weights = {"u": normal(1, 16) / 9, "w": normal(16, 16) / 4, "gain": np.ones(16, "f")}
    model = build(nodes, feeds(8), weights | {"zero": np.int64(0), "one": np.int64(1), "axis": np.int64([1])})
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.shape.dim[0].dim_param = "length"
    result, report = static(model, tmp_path, feeds(8))
    assert set(reasons(report)) == {"/e", "/t"} and "holds positions" in reasons(report)["/e"]
    assert errors(model, result, feeds(200)) < 0.06


def test_inputs_that_are_all_zero_are_refused(tmp_path):
    model, feeds = between_convolutions(pool())
    with pytest.raises(pzkm.PzkmError, match="calibration inputs are all zero"):
        static(model, tmp_path, {"x": feeds["x"] * 0})


def test_nan_inside_the_model_names_its_file(tmp_path):
    feeds = {"x": np.abs(normal(4, 32))}
    model = build([node("Sqrt", "x", "s"), node("MatMul", "s w", "y")], feeds, {"w": normal(32, 32)})
    np.savez(tmp_path / "good.npz", **feeds)
    np.savez(tmp_path / "negative.npz", x=-feeds["x"])
    with pytest.warns(pzkm.PzkmWarning) as caught:
        _, report = static(model, tmp_path, tmp_path)
    first, second = (str(warning.message) for warning in caught)
    assert "'s' holds NaN" in first and "negative.npz" in first and "no layer computes in integers" in second
    assert reasons(report) == {"/y": "'s' holds NaN or infinity"}


def fourier(length, layout):
    phases = 2 * np.pi * np.outer(np.arange(length // 2 + 1), np.arange(length)) / length
    window = np.pad(np.hanning(length // 2), length // 4) if layout == "padded" else np.hanning(length)
    parts = np.stack([np.cos(phases), np.sin(phases)]).astype("f") * window.astype("f")
    return (parts.swapaxes(0, 1) if layout == "alternating" else parts).reshape(-1, length)


@pytest.mark.parametrize("length", [64, 400])
@pytest.mark.parametrize("layout", ["stacked", "alternating", "padded"])
def test_a_fourier_basis_stays_exact_in_any_layout(tmp_path, length, layout):
    basis, feeds = fourier(length, layout), {"x": normal(2, 1, length)}
    nodes = [node("Conv", "x filters", "c"), node("ConvTranspose", "c inverse", "t"), node("MatMul", "t columns", "m")]
    weights = {"filters": basis[:, None], "inverse": basis[:, None] / 9, "columns": basis.T.copy()}
    model = build([*nodes, node("MatMul", "m learned", "y")], feeds, weights | {"learned": normal(len(basis), 32)})
    _, report = quantized(model, tmp_path)
    assert {row["name"] for row in report["weights"] if "fixed basis" in (row["reason"] or "")} == set(weights)
    _, report = quantized(model, tmp_path, precision={"columns": "int8"})
    assert {row["name"] for row in report["weights"] if row["precision"] == "int8"} == {"columns", "learned"}


@pytest.mark.parametrize("activations", ["none", "dynamic", "static"])
@pytest.mark.parametrize(
    "after, is_exact",
    [
        ([node("Mul", "m m", "p"), node("Max", "p floor", "c"), node("Log", "c", "f")], True),
        ([node("Sin", "m", "s"), node("Cos", "m", "c"), node("Add", "s c", "f")], True),
        ([node("Sin", "m", "s"), node("Add", "s m", "f")], False),
        ([node("Softmax", "m", "s"), node("Log", "s", "f")], False),
    ],
)
def test_a_layer_before_a_logarithm_or_a_phase(tmp_path, activations, after, is_exact):
    feeds, weights = {"x": normal(8, 32)}, {"w": normal(32, 32), "v": normal(32, 40), "floor": np.float32(1e-9)}
    model = build([node("MatMul", "x w", "m"), *after, node("MatMul", "f v", "y")], feeds, weights)
    result, _ = quantized(model, tmp_path, "int8", activations, inputs=feeds)
    assert ("w" in arrays(result)) == is_exact and "v" not in arrays(result)


def test_symmetric_has_zero_points_of_0_and_float_biases(tmp_path):
    nodes = [node("Conv", "a w bias", "c"), node("Relu", "c", "b")]
    model, feeds = between_convolutions(nodes, w=filters(8, 8, 1), bias=normal(8))
    result, _ = static(model, tmp_path, feeds, symmetric=True)
    constants = arrays(result)
    zero_points = [constants[item.input[2]] for item in result.graph.node if "uantizeLinear" in item.op_type]
    assert len(zero_points) == 11 and all(each.dtype == np.int8 and not each.any() for each in zero_points)
    assert constants["bias"].dtype == np.float32 and errors(model, result, feeds) < 0.04
    pzkm.edit(model, tmp_path / "given.onnx", [{"op": "set_quantization", "name": "x", "scale": 1, "zero_point": 3}])
    with pytest.raises(pzkm.PzkmError, match="parameters of 'x' are not int8 with a zero point of 0"):
        static(tmp_path / "given.onnx", tmp_path, feeds, symmetric=True)


def test_every_product_can_be_followed_by_quantize_linear(tmp_path):
    feeds = {"x": normal(2, 6, 32)}
    nodes = [node("MatMul", "x w", "m"), node("Add", "m b", "a"), node("Tanh", "a", "t"), node("MatMul", "t w", "y")]
    model = build(nodes, feeds, {"w": normal(32, 32) / 6, "b": normal(32)})
    result, _ = static(model, tmp_path, feeds, matmul_outputs=True)
    readers = {name: item.op_type for item in result.graph.node for name in item.input}
    assert [readers[item.output[0]] for item in result.graph.node if item.op_type == "MatMul"] == ["QuantizeLinear"] * 2
    assert fused_operators(result, tmp_path)["QLinearMatMul"] == 2 and true_error(model, result, feeds) < 0.03


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_calibration_methods_clip_a_long_tail(tmp_path, symmetric):
    feeds = {"x": np.random.default_rng(0).laplace(size=(2**15, 32)).astype("f")}
    model = build([node("MatMul", "x w", "y")], feeds, {"w": np.eye(32, dtype="f")})
    scales, found = {}, {}
    for method in ("minmax", "percentile", "mse"):
        with warnings.catch_warnings(action="error"):
            result, _ = static(model, tmp_path, feeds, calibration=method, symmetric=symmetric)
        scales[method], found[method] = arrays(result)["x_scale"], true_error(model, result, feeds)
    assert scales["minmax"] == pytest.approx(np.abs(feeds["x"]).max() / 127 if symmetric else np.ptp(feeds["x"]) / 255)
    assert scales["percentile"] == pytest.approx(np.log(5e4) / 127, rel=0.05)
    assert found["mse"] <= found["percentile"] < found["minmax"]
