"""`pzkm.compare` and its command."""

import json

import numpy as np
import pytest
from measured import in_onnx_runtime, layers, negated, renamed
from models import saved, small_cnn
from onnxruntime import quantization
from random_graphs import random_model
from rewriting import operators, parse, rewritten
from typer.testing import CliRunner

import pzkm
from pzkm._cli.app import app
from pzkm._running.error import ErrorSum, error_of

X = {"x0": np.random.default_rng(1).standard_normal((5, 48), np.float32)}


def rows(found):
    return {row["name"]: row for row in found["tensors"]}


def unary(*bodies, **weights):
    return [parse(f"(float[1,40] x) => (float[] y) {{{body}}}", **weights) for body in bodies]


def test_the_error_is_that_of_plain_runs_on_the_worst_set():
    a, b = layers(), negated(layers(), "w1")
    sets = [X, {"x0": X["x0"][:2] * 3}]
    runs = [[in_onnx_runtime(model, values)[0] for model in (a, b)] for values in sets]
    found = pzkm.compare(a, b, sets)
    (output,) = found["outputs"]
    assert output["error"] == pytest.approx(max(np.linalg.norm(p - q) / np.linalg.norm(p) for p, q in runs), rel=1e-4)
    assert (output["name"], output["node"], output["output"]) == ("x4", "/block.3/Sum", "x4")
    assert (found["agree"], found["first"], found["matched"]) == (False, "/block.1/MatMul", 16)
    assert pzkm.compare(a, b, sets, tolerance=1)["agree"]


def test_added_error_is_kept_apart_from_inherited_error():
    found = rows(pzkm.compare(layers(), negated(negated(layers(), "w1"), "w3", 2), X))
    assert [name for name, row in found.items() if row["added"]] == ["m1", "m3"]
    assert found["m1"]["added"] == found["m1"]["error"] and found["m2"]["error"] > 0.1
    # A later fault adds what it would add by itself.
    assert found["m3"]["added"] == pytest.approx(
        rows(pzkm.compare(layers(), negated(layers(), "w3", 2), X))["m3"]["error"]
    )


@pytest.mark.filterwarnings("ignore:to_float16")
@pytest.mark.parametrize(
    ("change", "first"),
    [
        (renamed, "/block.2/MatMul"),
        (lambda model: renamed(rewritten(model, "default")), "/block.2/Add"),  # the end of the Gemm
        (lambda model: rewritten(model, "to_float16"), "/block.2/MatMul"),
        (lambda model: renamed(rewritten(model, "to_float16")), "/block.2/MatMul"),
    ],
)
def test_tensors_are_matched_whatever_their_names(change, first):
    same = pzkm.compare(layers(), change(layers()), X)
    assert same["agree"] and same["first"] is None and same["matched"] >= 12
    assert max(row["error"] for row in same["tensors"]) < 5e-3
    assert pzkm.compare(layers(), change(negated(layers(), "w2")), X)["first"] == first


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_model_that_onnx_runtime_quantized(form, tmp_path):
    values = {"image": np.random.default_rng(0).standard_normal((1, 3, 32, 32), np.float32)}

    class Reader(quantization.CalibrationDataReader):
        pending = iter([values])

        def get_next(self):
            return next(self.pending, None)

    source, result = saved(rewritten(small_cnn()), tmp_path / "a.onnx"), tmp_path / "b.onnx"
    options = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(source, result, Reader(), reduce_range=True, **options)
    assert "Relu" not in operators(pzkm.to_onnx(result))
    found = pzkm.compare(source, result, values)
    # The quantizer gives a Relu's name to the Conv before it, whose values are not clipped yet.
    assert [0 < row["error"] < 0.1 for row in found["tensors"] if row["type"] == "Relu"] == [True, True]
    assert all(row["added"] < 0.1 for row in found["tensors"])


def test_a_name_that_changed_its_meaning_is_not_blamed():
    a, b = unary(
        "s = Sin(x) m = MatMul(s, w) t = Mul(m, k) y = Tanh(t)",
        "r = Sin(x) s = Mul(r, k) t = MatMul(s, w) y = Sigmoid(t)",
        w=(40, 40),
        k=np.float32(0.125),
    )
    found = pzkm.compare(a, b)
    assert found["first"] == "y" and max(row["error"] for row in found["tensors"][:-1]) < 1e-5


def test_a_clamped_mask_is_no_difference():
    masks = {name: np.float32([0, value] * 20) for name, value in (("huge", -3e38), ("small", -1e4))}
    a, b = unary("s = Add(x, huge) p = Softmax(s) y = Sin(p)", "s = Add(x, small) p = Softmax(s) y = Cos(p)", **masks)
    found = pzkm.compare(a, b)
    assert found["first"] == "y" and rows(found)["s"]["error"] == 0


def test_a_node_that_only_magnifies_an_error_is_not_blamed():
    a, b = unary(*(f"m = Mul(x, {k}) y = Sub(m, x)" for k in "jk"), j=np.float32(1.0001), k=np.float32(1.00015))
    found = pzkm.compare(a, b)
    assert rows(found)["m"]["error"] < found["tolerance"] and found["first"] == "m"


def test_the_first_infinity_is_named_but_not_a_mask():
    body = "s = Add(x, mask) p = Softmax(s) h = Cast<to={}>(p) k = CastLike(big, h) b = Mul(h, k) c = Mul(b, k) "
    weights = {"mask": np.float32([0, -np.inf] * 20), "big": np.float32(5000)}
    a, b = unary(*(body.format(to) + "d = Sub(c, c) y = Cast<to=1>(d)" for to in (1, 10)), **weights)
    found = pzkm.compare(a, b)
    assert [(item["model"], item["node"], item["kind"]) for item in found["non_finite"]] == [("b", "c", "infinity")]
    assert found["first"] == "c" and found["outputs"][0]["error"] is None and "NaN" in found["outputs"][0]["note"]
    json.dumps(found, allow_nan=False)


def test_an_error_against_zeros_has_a_note_in_place_of_a_number():
    (output,) = pzkm.compare(*unary("y = Sub(x, x)", "y = Add(x, x)"))["outputs"]
    assert (output["error"], output["note"], output["agrees"]) == (None, "is no longer all zero", False)


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_agree_with_their_simplified_form_in_every_matched_tensor(seed):
    model, feeds = random_model(seed)
    found = pzkm.compare(model, rewritten(model), feeds)
    assert found["agree"] and found["matched"] and all(row["error"] < 1e-3 for row in found["tensors"])


def test_a_subgraph_counts_as_one_node():
    branch = "then_branch = t () => (float[] p) {{p = {}(s)}}, else_branch = e () => (float[] q) {{q = Neg(s)}}"
    text = "s = Sin(x) [choice] c = If(yes) <" + branch + "> y = Tanh(c)"
    found = pzkm.compare(*unary(text.format("Abs"), text.format("Relu"), yes=True))
    assert found["first"] == "choice" and rows(found)["y"]["added"] == 0


def test_random_operators_draw_the_same_numbers():
    a, b = unary("r = RandomNormalLike(x) y = Add(x, r)", "noise = RandomNormalLike(x) y = Add(noise, x)")
    assert pzkm.compare(a, b)["outputs"][0]["error"] == 0


def test_shapes_that_depend_on_values_may_come_apart():
    text = "g = Greater(x, {}) n = NonZero(g) f = Cast<to=1>(n) y = Sqrt(f)"
    found = pzkm.compare(*unary(text.format("j"), text.format("k"), j=np.float32(0), k=np.float32(1)))
    assert found["first"] == "g" and "has shape" in found["outputs"][0]["note"] and rows(found)["y"]["added"] == 0


def test_added_error_is_left_out_where_the_tensors_do_not_fit():
    a, b = unary(*(f"t = Tile(x, r{n}) y = Reshape(t, s{n})" for n in "12"), r1=[1, 1], r2=[2, 1], s1=[40], s2=[80])
    with pytest.warns(pzkm.PzkmWarning, match="what each node adds is not measured"):
        assert pzkm.compare(a, b)["first"] == "t"


def test_interfaces_may_differ():
    a = parse("(float[n,4] x) => (float[] y, float[] z) {y = Relu(x) z = Neg(x)}")
    assert pzkm.compare(a, parse("(float16[3,4] p) => (float16[] q, float16[] r) {q = Relu(p) r = Neg(p)}"))["agree"]
    wide = parse("(double[n,4] x) => (double[] y, double[] z) {y = Relu(x) z = Neg(x)}")
    assert [row["added"] for row in pzkm.compare(a, wide)["tensors"]] == [0, 0]
    found = pzkm.compare(a, parse("(float[n,4] x) => (float[] y) {y = Relu(x)}"))
    assert not found["agree"] and found["outputs_only_in"] == {"a": ["z"], "b": []}
    with pytest.raises(pzkm.PzkmError, match=r"second model does not take the original.s inputs.*takes \[n,5\]"):
        pzkm.compare(a, parse("(float[n,5] x) => (float[] y) {y = Relu(x)}"))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([3.0, 4.0], [3.0, 5.0], 0.2),
        ([3e30, 4e30], [3e30, 5e30], 0.2),
        ([3.0, 4.0, np.nan, -np.inf], [3.0, 5.0, np.nan, -np.inf], 0.2),
        ([1.0, 2.0], [1.0, np.nan], np.inf),
        ([0.0], [1.0], np.inf),
        ([0.0], [0.0], 0),
        ([], [], 0),
        ([2**60], [2**60 + 1], 2.0**-60),
        (["a", "b", "c", "d"], ["a", "b", "c", "x"], 0.5),
    ],
)
def test_error(a, b, expected):
    a, b = np.array(a), np.array(b)
    assert error_of(a, b) == error_of([a, a], [b, b]) == pytest.approx(expected, rel=1e-9, abs=0)


def test_error_of_maps_and_of_the_worst_set():
    total = ErrorSum()
    total.add([{"p": 3.0, "q": 0.0}], [{"q": 0.0, "p": 3.0}])
    total.add([{"p": 4.0}], [{"p": 5.0}])
    assert (total.errors, total.error) == ([0, 0.25], 0.25)


def test_the_command_answers_first_and_exits_as_diff(tmp_path):
    a, b = str(saved(layers(), tmp_path / "a.onnx")), str(saved(negated(layers(), "w1"), tmp_path / "b.onnx"))
    result = CliRunner().invoke(app, ["compare", a, b])
    lines = result.stdout.splitlines()
    assert result.exit_code == 1 and lines[0].startswith("The outputs differ: 'x4' has an error of")
    assert lines[2].startswith("The difference starts at MatMul node '/block.1/MatMul'")
    assert (
        lines[1].startswith("Accuracy is unknown: the inputs were made up (x0=1,48)") and "Matched 16 of" in lines[-1]
    )
    result = CliRunner().invoke(app, ["compare", a, a, "--json", "--input-shape", "x0=3,48"])
    assert result.exit_code == 0 and json.loads(result.stdout)["inputs"]["shapes"] == {"x0": [3, 48]}
    assert CliRunner().invoke(app, ["compare", a, "missing.onnx"]).exit_code == 2
