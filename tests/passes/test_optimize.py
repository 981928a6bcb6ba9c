"""`pzkm.optimize` and its commands: input shapes, the check and the report."""

import re

import numpy as np
import onnx
import pytest
from models import ROOT, saved
from rewriting import available, operators, parse
from tools import cli
from typer.testing import CliRunner

import pzkm
from pzkm._cli.app import app
from pzkm._graph.types import describe

DYNAMIC = "(float[n,m] x, float[n,m] z, float[3] k) => (float[n,m] y, int64[2] s) {y = Add(x, z) s = Shape(y)}"


@pytest.fixture
def optimize(tmp_path):
    def optimize(model, *arguments, **options):
        source = saved(parse(model) if isinstance(model, str) else model, tmp_path / "in.onnx")
        return pzkm.optimize(source, tmp_path / "out.onnx", *arguments, **options)

    return optimize


def swapping(old, new):
    def swap(model):
        for body in (model.graph, *(entry.g for node in model.graph.node for entry in node.attribute)):
            for node in body.node:
                node.op_type = new if node.op_type == old else node.op_type
        return model

    return [swap]


def test_input_shapes_spread_and_make_values_static(optimize, tmp_path):
    optimize(DYNAMIC, input_shapes={"x": [4, 384]}, check=True)
    result = onnx.load(tmp_path / "out.onnx")
    assert operators(result) == "Add"
    assert {describe(info.type) for info in (*result.graph.input[:2], result.graph.output[0])} == {"float32[4,384]"}


def test_input_shapes_may_rule_out_a_branch(optimize, tmp_path):
    branches = "<then_branch = t () => (float[] p) {p = Squeeze(x, z)}, else_branch = e () => (float[] q) {q = Neg(x)}>"
    text = f"(float[n] x) => (float[] y) {{s = Size(x) c = Equal(s, one) y = If(c) {branches}}}"
    optimize(parse(text, one=1, z=[0]), input_shapes={"x": [3]}, check=True)
    assert operators(onnx.load(tmp_path / "out.onnx")) == "Neg"


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"xx": [1, 1]}, "has no input 'xx'; did you mean 'x'"),
        ({"x": [1]}, "is float32[n,m], so its shape cannot be [1]"),
        ({"k": [4]}, "to change a fixed size"),
        ({"x": [-1, 2]}, "must be a list of sizes"),
        ({"x": None}, "must be a list of sizes"),
        ({"x": [2, 3], "z": [2, 4]}, "does not work with the given input shapes: Add node"),
    ],
)
def test_wrong_input_shapes(optimize, shapes, message):
    with pytest.raises(pzkm.PzkmError, match=rf"in\.onnx: .*{re.escape(message)}"):
        optimize(DYNAMIC, input_shapes=shapes)


def test_report_adds_up(cnn_pzkm):
    report = pzkm.optimize(cnn_pzkm, cnn_pzkm, "default,to_float16")
    fused = next(done for done in report.passes if done.name == "fuse_conv_batchnorm")
    assert fused.nodes_before - fused.nodes_after == 1
    assert [done.nodes_after for done in report.passes[:-1]] == [done.nodes_before for done in report.passes[1:]]
    result = pzkm.to_onnx(cnn_pzkm)
    assert (report.total.nodes_before, report.total.nodes_after) == (10, len(result.graph.node))
    assert report.total.bytes_after == pytest.approx(result.ByteSize(), rel=0.01)
    assert report.differences is None


def test_no_passes_change_no_byte(cnn_onnx, tmp_path):
    pzkm.optimize(cnn_onnx, tmp_path / "out.onnx", "none")
    assert (tmp_path / "out.onnx").read_bytes() == cnn_onnx.read_bytes()


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        ("(float[1] x) => (float[1] y) {y = Relu(x)}", "Relu", "Abs"),
        ("(int64[n] x) => (int64[n] y) {y = Add(x, x)}", "Add", "Mul"),
        ("(float[4] x) => (float[4] y) {r = RandomNormalLike(x) y = Add(x, r)}", "Add", "Sub"),
        (
            "(float[4] x, bool c) => (float[4] y) {y = If(c) <then_branch = t () => (float[4] p) {p = Relu(x)},"
            "else_branch = e () => (float[4] q) {q = Sin(x)}>}",
            "Sin",
            "Cos",
        ),
    ],
)
def test_check_fails_on_a_mismatch_and_only_then(optimize, tmp_path, text, old, new):
    with pytest.raises(pzkm.PzkmError, match=r"check failed: output 'y' has an error of"):
        optimize(text, swapping(old, new), check=True)
    assert not (tmp_path / "out.onnx").exists()
    assert optimize(text, check=True).differences == {"y": 0}


def test_check_on_given_inputs(optimize):
    text, swap = "(float[2] x) => (float[2] y) {y = Relu(x)}", swapping("Relu", "Abs")
    assert optimize(text, swap, inputs={"x": np.float32([1, 2])}).differences == {"y": 0}
    assert optimize(text, swap, inputs={"x": np.float32([1, -0.25])}, tolerance=0.5).differences == {"y": 0.25}
    with pytest.raises(pzkm.PzkmError, match=r"input 'x' .* is missing"):
        optimize(text, inputs={})


def test_check_says_when_it_cannot_run_the_original(optimize):
    with pytest.raises(pzkm.PzkmError, match="cannot load the model"):
        optimize("(float x) => (float y) {y = my.Unknown(x)}", check=True)
    with pytest.raises(pzkm.PzkmError, match="Give `inputs` that it accepts"):
        optimize(parse("(float[n] x) => (float[] y) {y = Reshape(x, k)}", k=[1001]), check=True)


def test_check_is_not_passed_by_outputs_that_say_nothing(optimize):
    with pytest.raises(pzkm.PzkmError, match="check failed"):
        optimize("(float[1] x) => (float[1] y) {a = Abs(x) y = Acosh(a)}", swapping("Acosh", "Asin"), check=True)
    with pytest.warns(pzkm.PzkmWarning, match="no verdict: output 'y' holds no finite number"):
        optimize("(float[1] x) => (float[1] y) {a = Sub(x, x) y = Div(a, a)}", check=True)


def test_command(tmp_path):
    source = saved(parse(DYNAMIC), tmp_path / "in.onnx")
    example = (ROOT / "examples" / "replace_add_with_sub.py").read_text()
    for name in ("a.py", "b.py", "c,d.py"):
        (tmp_path / name).write_text(example)
    options = "--custom-pass", "a.py,b.py", "--custom-pass", "c,d.py", "--input-shape", "x=4,384"
    result = cli("optimize", source, "out.pzkm", *options, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("replace_add_with_sub") == 3
    assert operators(pzkm.to_onnx(tmp_path / "out.pzkm")) == "Sub"
    result = cli("optimize", source, "other.pzkm", *options, "--check", cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)


def test_command_reports_the_check(cnn_onnx):
    result = CliRunner().invoke(app, ["optimize", str(cnn_onnx), str(cnn_onnx), "--check"])
    assert re.search(r"fuse_conv_batchnorm +9 +-1 ", result.stdout)
    assert "Check passed: output 'probs' has an error of" in result.stdout
    again = CliRunner().invoke(app, ["optimize", str(cnn_onnx), str(cnn_onnx)])
    assert re.fullmatch(r"No pass changed the size: \d nodes, [\d,]+ bytes.\n", again.stdout)


@pytest.mark.parametrize("option", ["--input-shape=x", "--input-shape=x=1,,2", "--input-shape=x=-1", "--passes=,"])
def test_wrong_usage(option):
    assert CliRunner().invoke(app, ["optimize", "in.onnx", "out.onnx", option]).exit_code == 2


def test_unknown_pass_suggests_the_nearest(optimize):
    with pytest.raises(pzkm.PzkmError, match="no pass 'to_fp16'; did you mean 'to_float16'"):
        optimize(DYNAMIC, "to_fp16")


def test_every_pass_is_listed_and_documented():
    listing, manual = CliRunner().invoke(app, ["passes"]).stdout, (ROOT / "docs" / "passes.md").read_text("utf-8")
    for name, description in available().items():
        assert re.search(rf"^  {name} +{re.escape(description)}$", listing, re.MULTILINE)
        assert description
        assert f"`{name}`" in manual


def test_weights_folded_from_external_data_stay_external(tmp_path):
    model = parse("(float[n,512] x) => (float[n,4] y) {t = Transpose(w) y = MatMul(x, t)}", w=(4, 512))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True)
    pzkm.optimize(tmp_path / "in.onnx", tmp_path / "out.onnx", check=True)
    assert operators(onnx.load(tmp_path / "out.onnx")) == "MatMul"
    assert (tmp_path / "out.onnx").stat().st_size < 1024


def test_a_size_of_zero_is_warned_of(tmp_path):
    source = parse("(float[1,3,h,w] x) => (y) { y = Relu(x) }")
    with pytest.warns(pzkm.PzkmWarning, match="makes input 'x' empty"):
        pzkm.optimize(source, tmp_path / "out.onnx", input_shapes={"x": [1, 3, 0, 0]})


def test_a_usual_name_for_a_pass_leads_to_ours(cnn_onnx):
    with pytest.raises(pzkm.PzkmError, match="did you mean 'to_float16'"):
        pzkm.optimize(cnn_onnx, cnn_onnx, "fp16")
