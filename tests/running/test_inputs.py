"""Reading inputs, making them up, and `run`."""

import numpy as np
import pytest
from measured import layers
from models import saved
from rewriting import parse
from typer.testing import CliRunner

import pzkm
from pzkm._cli.app import app
from pzkm._graph.document import load
from pzkm._running.inputs import input_sets


def made_up(model, shapes=None):
    with load(model) as doc:
        (values,) = input_sets(doc, None, shapes)
    return values


def test_files_folders_and_arrays_are_read_in_order(tmp_path):
    for name, value in (("b.NPZ", 2), ("a.npz", 1), ("._a.npz", 9)):
        with open(tmp_path / name, "wb") as file:
            np.savez(file, x=np.float32([value]))
    (tmp_path / "notes.txt").touch()
    with load(parse("(float[1] x) => (float[1] y) {y = Neg(x)}")) as doc:
        sets = input_sets(doc, [tmp_path, {"x": [3]}, str(tmp_path / "a.npz")])
        assert [values["x"].item() for values in sets] == [1, 2, 3, 1] and not sets.made_up
        np.savez(tmp_path / "c.npz", x=np.ones(2, np.float32))
        with pytest.raises(pzkm.PzkmError, match=r"c\.npz: input 'x' has shape \[2\]"):
            list(input_sets(doc, tmp_path))
        (tmp_path / "empty").mkdir()
        with pytest.raises(pzkm.PzkmError, match=r"empty: the folder holds no \.npz"):
            input_sets(doc, tmp_path / "empty")
        with pytest.raises(pzkm.PzkmError, match="either the shapes or the inputs"):
            input_sets(doc, {"x": [1]}, {"x": [1]})


@pytest.mark.parametrize("total", ["total", '"past + 1"'])
def test_a_decoder_gets_a_mask_for_its_cache_and_its_tokens(total):
    ports = f"int64[b,s] input_ids, float[b,{total}] attention_mask, int64[b,s] position_ids, float[b,past,8] past_key"
    body = (
        "e = Gather(table, input_ids) k = Concat<axis=1>(past_key, e) m = Unsqueeze(attention_mask, two) y = Mul(k, m)"
    )
    model = parse(f"({ports}) => (float[] y) {{{body}}}", table=(500, 8), two=[2])
    values = made_up(model)
    assert values["attention_mask"].tolist() == [[1] * 20]
    assert values["position_ids"].tolist() == [list(range(4, 20))]
    assert 100 < values["input_ids"].max() < 500
    assert made_up(model, {"input_ids": [2, 5], "past_key": [2, 0, 8]})["attention_mask"].shape == (2, 5)


def test_images_lengths_and_categories():
    model = parse("(float[n,3,h,w] x, int64[n,t] ids, int64[n] lengths) => (float[] y) {y = Neg(x)}")
    values = made_up(model)
    assert values["x"].shape == (1, 3, 224, 224) and values["lengths"].tolist() == [values["ids"].shape[1]]
    encoder = 'y = ai.onnx.ml.OneHotEncoder<cats_strings=["Oslo", "Lima"], zeros=0>(t)'
    model = parse(f"(string[n,1] city) => (float[] y) {{t = Identity(city) {encoder}}}")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    assert made_up(model)["city"].item() in ("Oslo", "Lima")


def test_inputs_that_the_model_refuses_or_turns_into_nan_are_passed_over():
    assert made_up(parse("(float[n] x) => (float[] y) {y = Reshape(x, k)}", k=[3]))["x"].shape == (3,)
    assert (made_up(parse("(float[9] x) => (float y) {r = Sqrt(x) y = ReduceSum(r)}"))["x"] > 0).all()


def test_run_makes_up_inputs_and_says_so():
    with pytest.warns(pzkm.PzkmWarning, match="made up"):
        assert pzkm.run(layers())["x4"].shape == (1, 48)


def test_the_command_sums_up_each_output(tmp_path):
    outputs = "float[] y, seq(float[]) s"
    path = saved(parse(f"(float[n] x) => ({outputs}) {{y = Log(x) s = SequenceConstruct(x, x)}}"), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=np.float32([1, -1, 0, 100, 1]))
    lines = CliRunner().invoke(app, ["run", str(path), "--inputs", str(tmp_path)]).stdout.splitlines()
    assert " ".join(lines[0].split()) == "y float32[5] 0 to 4.605, 1 NaN, 1 infinite [0, nan, -inf, 4.605, ...]"
    assert "sequence of 2" in lines[1] and lines[2].startswith("Ran once in ") and len(lines) == 3
    assert "made up (x=7)" in CliRunner().invoke(app, ["run", str(path), "--input-shape", "x=7"]).stdout
