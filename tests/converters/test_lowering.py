import json
import math

import numpy as np
import onnx
import pytest
from legacy import SHARED, Legacy, conv_and_pool
from models import through
from numpy.lib.stride_tricks import sliding_window_view

import pzkm

pytestmark = pytest.mark.filterwarnings("error::pzkm.PzkmWarning")
RANDOM = np.random.default_rng(1)
X, Y = RANDOM.standard_normal((2, 1, 4, 6, 8), np.float32)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def windows(x, kernel, strides, pads=(0, 0, 0, 0), fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]], constant_values=fill)
    return sliding_window_view(padded, kernel, (2, 3))[:, :, :: strides[0], :: strides[1]]


def conv_then_max(x, weights, bias):
    y = np.einsum("nchwyx,ocyx->nohw", windows(x, (4, 4), (4, 4)), weights) + bias.reshape(-1, 1, 1)
    return windows(y, (2, 2), (2, 2)).max((4, 5))


def result(path, *inputs):
    target = through(path, ".onnx")
    onnx.checker.check_model(target, full_check=True)
    names = [port["name"] for port in pzkm.info(target)["inputs"]]
    return next(iter(pzkm.run(target, dict(zip(names, inputs, strict=True))).values()))


@pytest.fixture
def check(tmp_path):
    def check(type, x, expected, constants=None, layout="NCHW", **attributes):
        if layout == "NHWC":
            x, expected = x.transpose(0, 2, 3, 1), expected.transpose(0, 2, 3, 1)
        model = Legacy(layout)
        ports = {"input": model.input(x.shape)} | {key: model.constant(v) for key, v in (constants or {}).items()}
        model.layer(type, ports, expected.shape, "bool" if expected.dtype == bool else "float32", **attributes)
        actual = result(model.save(tmp_path / "old.pzkm"), x.reshape([*x.shape, 1, 1, 1][:4]))
        np.testing.assert_allclose(actual, expected.reshape([*expected.shape, 1, 1, 1][:4]), atol=1e-4)

    return check


layouts = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
WINDOW = {"strideY": 2, "strideX": 1, "padTop": 1, "padLeft": 0, "padBottom": 0, "padRight": 1}


def filters(weights, layout):
    return np.ascontiguousarray(weights.transpose(0, 2, 3, 1)) if layout == "NHWC" else weights


@layouts
def test_convolution(check, layout):
    weights, bias = normal(5, 4, 3, 2), normal(5)
    patches = windows(X, (3, 3), (2, 1), (1, 0, 0, 1))[..., ::2]
    expected = np.einsum("nchwyx,ocyx->nohw", patches, weights) + bias.reshape(-1, 1, 1)
    constants = {"biases": bias, "weights": filters(weights, layout)}
    check("Convolution2dLayer", X, expected, constants, layout, dilationX=2, **WINDOW)


@layouts
def test_depthwise_convolution(check, layout):
    weights = normal(2, 4, 3, 2)
    expected = np.einsum("nchwyx,mcyx->ncmhw", windows(X, (3, 2), (2, 1), (1, 0, 0, 1)), weights).reshape(1, 8, 3, 8)
    if layout == "NHWC":
        weights = weights.transpose(2, 3, 1, 0).reshape(1, 3, 2, 8)
    check("DepthwiseConvolution2dLayer", X, expected, {"weights": weights}, layout, **WINDOW)


@layouts
def test_transposed_convolution(check, layout):
    weights, full = normal(5, 4, 3, 2), np.zeros((1, 5, 13, 9), np.float32)
    for y, x in np.ndindex(3, 2):
        full[:, :, y : y + 11 : 2, x : x + 8] += np.einsum("nchw,oc->nohw", X, weights[:, :, y, x])
    check(
        "TransposeConvolution2dLayer", X, full[:, :, 1:, :-1], {"weights": filters(weights, layout)}, layout, **WINDOW
    )


@layouts
@pytest.mark.parametrize(
    ("kind", "method", "fill", "reduce"),
    [
        (b"\0", b"\1", np.nan, np.nanmax),
        (b"\1\0\0\0", b"\1", np.nan, np.nanmean),
        (b"average", b"IgnoreValue", 0, np.mean),
        (b"\2", b"\1", np.nan, lambda x, axes: np.sqrt(np.nanmean(x * x, axes))),
    ],
)
def test_pooling(check, layout, kind, method, fill, reduce):
    expected = reduce(windows(X, (3, 2), (2, 1), (1, 0, 0, 1), fill), (4, 5))
    check(
        "Pooling2dLayer",
        X,
        expected,
        None,
        layout,
        poolType=kind,
        paddingMethod=method,
        poolHeight=3,
        poolWidth=2,
        **WINDOW,
    )


@layouts
def test_batch_normalization(check, layout):
    parts = {"mean": normal(4), "variance": normal(4) ** 2, "beta": normal(4), "gamma": normal(4)}
    mean, variance, beta, gamma = (part.reshape(4, 1, 1) for part in parts.values())
    check("BatchNormalizationLayer", X, (X - mean) / np.sqrt(variance + 0.5) * gamma + beta, parts, layout, eps=0.5)


@layouts
def test_resize(check, layout):
    check("ResizeLayer", X, X.repeat(2, 2).repeat(3, 3), None, layout, targetHeight=12, targetWidth=24, method=b"\0")
    linear = np.apply_along_axis(lambda row: np.interp(np.arange(16) / 2, np.arange(8), row), 3, X)
    check("ResizeBilinearLayer", X, linear, None, layout, targetHeight=6, targetWidth=16)


ACTIVATIONS = [
    1 / (1 + np.exp(-X)),
    0.5 * np.tanh(-0.25 * X),
    0.5 * X - 0.25,
    X.clip(0),
    X.clip(-0.25, 0.5),
    np.log1p(np.exp(X)),
    np.where(X > 0, X, 0.5 * X),
    abs(X),
    np.where(X > 0, np.sqrt(abs(X)), np.nan),
    X * X,
    np.where(X > 0, X, 0.5 * np.expm1(X)),
    X * (X + 3).clip(0, 6) / 6,
    X * (1 + np.vectorize(math.erf)(X / 2**0.5)) / 2,
]


@pytest.mark.parametrize("number", range(len(ACTIVATIONS)))
def test_activation(check, number):
    check("ActivationLayer", X, ACTIVATIONS[number], activationFunction=bytes([number]), a=0.5, b=-0.25)


@pytest.mark.parametrize(
    ("type", "expected"),
    {
        "Addition": X + Y,
        "Subtraction": X - Y,
        "Multiplication": X * Y,
        "Division": X / Y,
        "Maximum": np.maximum(X, Y),
        "Minimum": np.minimum(X, Y),
        "Greater": X > Y,
        "Equal": X == Y,
        "Prelu": np.where(X > 0, X, X * Y),
    }.items(),
)
def test_element_wise(check, type, expected):
    check(f"{type}Layer", X, expected, {"B": Y})


def test_the_other_layers(check):
    weights, bias = normal(192, 5), normal(5)
    dense = X.reshape(1, -1) @ weights + bias
    check("FullyConnectedLayer", X, dense, {"weights": weights, "biases": bias})
    check("FullyConnectedLayer", X, dense, {"weights": weights.T.copy(), "biases": bias}, transposeWeightsMatrix=b"\1")
    check("SoftmaxLayer", dense, np.exp(dense / 2) / np.exp(dense / 2).sum(), beta=0.5)
    check("ConcatLayer", X, np.concatenate([X, Y], 2), {"other": Y}, concatAxis=2)
    check("ReshapeLayer", X, X.reshape(12, 16), targetShape=np.uint32([12, 16]).tobytes())
    for mapping in (bytes([0, 3, 1, 2]), np.uint32([0, 3, 1, 2]).tobytes(), b"[0, 3, 1, 2]"):
        check("PermuteLayer", X, X.transpose(0, 2, 3, 1), dimMappings=mapping)
    padded = np.pad(X, [(0, 0), (1, 0), (0, 2), (3, 1)], constant_values=9)
    check("PadLayer", X, padded, padList=[0, 0, 1, 0, 0, 2, 3, 1], padValue=9.0)
    check("MeanLayer", X, X.mean((1, 3)), axis=[1, -1], keepDims=b"\0")
    check("FloorLayer", X, np.floor(X))
    check("RsqrtLayer", abs(X), abs(X) ** -0.5)


def test_a_reading_other_than_the_rule_is_reported(check):
    vector = normal(4)
    with pytest.warns(pzkm.PzkmWarning, match="the channels"):
        check("AdditionLayer", X, X + vector.reshape(4, 1, 1), {"B": vector})
    with pytest.warns(pzkm.PzkmWarning, match="concatAxis is taken to be 3"):
        check("ConcatLayer", X, np.concatenate([X, Y], 3), {"other": Y})


def test_what_cannot_be_lowered_is_named(check, tmp_path):
    with pytest.raises(pzkm.PzkmError, match=r"no lowering.*'LstmLayer'"):
        check("LstmLayer", X, X)
    assert pzkm.info(tmp_path / "old.pzkm")["operators"] == {"LstmLayer": 1}
    with pytest.raises(pzkm.PzkmError, match=r"'layer_0' \(FloorLayer\).*states \[1, 4, 6, 2\]"):
        check("FloorLayer", X, X[..., :2])


@pytest.mark.parametrize("quirks", [False, True])
def test_a_2021_file_works_everywhere(tmp_path, quirks):
    model, weights, bias = conv_and_pool(quirks=quirks)
    path, x = model.save(tmp_path / "old.PZKM", identifier=quirks), normal(1, 3, 16, 16)
    with pzkm.open(path) as old:
        assert (old.author, old.version, str(old.created)) == ("作者", "v2.1", "2021-07-08 09:10:11")
        assert (old.layers[0].type, dict(old.layers[0].attributes)) == ("Convolution2dLayer", {"padTop": 0})
        assert old.outputs[0].producer is old.layers[1]
        assert [array.shape for array in old.weights.values()] == [(10, 3, 4, 4), (10, 1, 1, 1)]
    assert pzkm.info(path)["parameters"] == 490
    dump = through(path, ".json").rename(tmp_path / "old.json")
    assert json.loads(dump.read_text("utf-8"))["layer_buffer"][1]["attrs"]["buffer"][1] == {
        "key": "poolWidth",
        "value": 2,
    }
    with pytest.warns(pzkm.PzkmWarning, match="poolType is not set; assuming Max"):
        for source in (path, dump, through(path, ".pzkm")):
            np.testing.assert_allclose(result(source, x), conv_then_max(x, weights, bias), atol=1e-4)
        assert pzkm.info(through(path, ".pzkm"))["created"] == "2021-07-08T09:10:11+00:00"


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs pengzhikang's own files")
def test_the_original_files(tmp_path):
    assert pzkm.open(SHARED / "one-layer.pmodelmeta").weights["tensor_1"].sum() == pytest.approx(-18)
    assert len(pzkm.to_onnx(SHARED / "one-layer.pmodelmeta").graph.output) == 1
    (path := tmp_path / "first.pzkm").write_bytes((SHARED / "first.pzkm").read_bytes())
    x = normal(1, 3, 416, 416)
    with pytest.warns(pzkm.PzkmWarning, match="poolType"):
        np.testing.assert_allclose(result(path, x), conv_then_max(x, *pzkm.open(path).weights.values()), atol=1e-4)


def test_weights_follow_their_own_layout_where_both_would_fit(tmp_path):
    x, weights = normal(1, 3, 6, 6), normal(5, 3, 3, 3)
    model = Legacy("NHWC")
    ports = {"input": model.input([1, 6, 6, 3]), "weights": model.constant(weights, "NCHW")}
    model.layer("Convolution2dLayer", ports, [1, 2, 2, 5])
    with pytest.warns(pzkm.PzkmWarning, match="OIHW"):
        actual = result(model.save(tmp_path / "old.pzkm"), x.transpose(0, 2, 3, 1))
    np.testing.assert_allclose(actual, np.einsum("nchwyx,ocyx->nhwo", windows(x, (3, 3), (3, 3)), weights), atol=1e-4)


@pytest.mark.parametrize("chance", [0, 1, 2])
def test_an_unconnected_bias_is_not_added(tmp_path, chance):
    x, weights, model = normal(1, 4), normal(4, 4), Legacy()
    ports = {"input": model.input([1, 4]), "weights": model.constant(weights), "biases": chance}
    model.layer("FullyConnectedLayer", ports, [1, 4], transposeWeightsMatrix=b"\0")
    with pytest.warns(pzkm.PzkmWarning, match="unconnected"):
        actual = result(model.save(tmp_path / "old.pzkm"), x.reshape(1, 4, 1, 1))
    np.testing.assert_allclose(actual.reshape(1, 4), x @ weights, atol=1e-4)


def test_a_vector_that_would_also_fit_the_batch_goes_to_the_channels(check):
    x, vector = normal(3, 3, 2, 2), normal(3)
    with pytest.warns(pzkm.PzkmWarning, match="the channels"):
        check("AdditionLayer", x, x + vector.reshape(3, 1, 1), {"B": vector})


def test_a_rearranged_weight_keeps_its_name(tmp_path):
    model, _, bias = conv_and_pool()
    with pytest.warns(pzkm.PzkmWarning, match="poolType"):
        weights = pzkm.open(through(model.save(tmp_path / "old.pzkm"), ".onnx")).weights
    assert list(weights) == ["tensor_1", "tensor_2"] and weights["tensor_2"].tolist() == bias.tolist()
