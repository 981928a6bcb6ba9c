"""Reading inputs, making them up, and `run`."""

import json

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
from pzkm._running.samples import samples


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


def test_a_line_of_text_or_a_sound_gets_a_plausible_size():
    model = parse('(float[n,3,"?","?"] x) => (float[] y) {y = Mul(x, rows)}', rows=(48, 1))
    assert made_up(model)["x"].shape == (1, 3, 48, 320)
    assert next(samples(parse("(float[n,t] audio) => (y) {y = Neg(audio)}").graph.input))["audio"].shape == (1, 16000)


def given(model, inputs, **options):
    with load(model) as doc:
        return [{name: value.tolist() for name, value in each.items()} for each in input_sets(doc, inputs, **options)]


@pytest.mark.parametrize("save", [np.save, np.savez, lambda file, array: np.savez(file, x=array)])
@pytest.mark.parametrize("array", [np.float64([[1, 2]]), np.int32([1, 2]), np.float16([1, 2])])
def test_a_single_input_needs_no_name_batch_axis_or_exact_type(tmp_path, save, array):
    save(tmp_path / "in", array)
    for kind in ("float", "int64"):
        model = parse(f"({kind}[n,2] x) => (y) {{y = Neg(x)}}")
        result = pzkm.run(model, tmp_path)["y"]
        assert result.tolist() == [[-1, -2]] and result.dtype.name.startswith(kind)


def test_a_nameless_array_for_several_inputs_is_refused(tmp_path):
    np.save(tmp_path / "in.npy", np.ones(2))
    with pytest.raises(pzkm.PzkmError, match=r"in\.npy: its array has no name, and the model takes 'a', 'b'"):
        pzkm.run(parse("(float[2] a, float[2] b) => (y) {y = Add(a, b)}"), tmp_path / "in.npy")


DECODER = parse(
    "(int64[b,s] input_ids, int64[b,t] attention_mask, int64[b,s] position_ids, float16[b,2,past,4] past_key) "
    "=> (y) {y = Neg(input_ids)}"
)


def test_what_follows_from_the_ids_is_filled_in():
    with pytest.warns(pzkm.PzkmWarning, match="filled in with 'attention_mask', 'position_ids' and 1 empty cache"):
        (values,) = given(DECODER, {"input_ids": np.int32([5, 6, 7])})
    assert values == {
        "input_ids": [[5, 6, 7]],
        "attention_mask": [[1, 1, 1]],
        "position_ids": [[0, 1, 2]],
        "past_key": [[[], []]],
    }
    with pytest.warns(pzkm.PzkmWarning, match="filled in"):
        later, padded = given(
            DECODER,
            [
                {"input_ids": [[9]], "past_key": np.ones((1, 2, 3, 4))},
                {"input_ids": [[0, 5, 6]], "attention_mask": [[0, 1, 1]]},
            ],
        )
    assert (later["attention_mask"], later["position_ids"], padded["position_ids"]) == ([[1] * 4], [[3]], [[0, 0, 1]])


def test_a_tokenizers_extras_are_left_out_but_not_a_misnamed_input():
    model = parse("(int64[b,s] input_ids) => (y) {y = Neg(input_ids)}")
    with pytest.warns(pzkm.PzkmWarning, match="does not take 'token_type_ids'"):
        assert given(model, {"input_ids": [[1]], "token_type_ids": [[0]]}) == [{"input_ids": [[1]]}]
    with pytest.raises(pzkm.PzkmError, match="no input 'attn_mask'"):
        given(DECODER, {"input_ids": [[1]], "attn_mask": [[0]]})
    with pytest.raises(pzkm.PzkmError, match="no input 'attention_mask'"):
        given(parse("(int64[b,s] ids, int64[b,s] mask) => (y) {y = Neg(ids)}"), {"ids": [[1]], "attention_mask": [[0]]})


@pytest.fixture
def text_model(tmp_path):
    pytest.importorskip("tokenizers")
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": 4, "pad_type_id": 0, "pad_token": "?"}
    settings = {
        "version": "1.0",
        "truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0},
        "padding": padding,
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "b": 2, "é": 3}, "unk_token": "?"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(settings))
    (tmp_path / "onnx").mkdir()
    ports = "int64[b,s] input_ids, int64[b,s] attention_mask, int64[b,s] token_type_ids"
    return saved(parse(f"({ports}) => (y) {{y = Neg(input_ids)}}"), tmp_path / "onnx" / "m.onnx")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_line_of_text_is_a_set(text_model, tmp_path, encoding):
    (tmp_path / "in.TXT").write_text("a é\r\n\r\nb b b a\r\na\tb", encoding, newline="")
    sets = given(text_model, tmp_path / "in.TXT")
    assert [values["input_ids"] for values in sets] == [[[1, 3]], [[2, 2]], [[2, 1]], [[1, 2]]]
    assert (sets[0]["attention_mask"], sets[-1]["token_type_ids"]) == ([[1, 1]], [[0, 1]])


def test_text_is_padded_to_a_fixed_length(text_model, tmp_path):
    (tmp_path / "in.txt").write_text("b a")
    model = parse("(int32[1,4] ids, bool[1,4] mask) => (y) {y = Neg(ids)}")
    (values,) = given(model, tmp_path / "in.txt", tokenizer=tmp_path / "tokenizer.json")
    assert values == {"ids": [[2, 1, 4, 4]], "mask": [[True, True, False, False]]}


def test_the_tokenizer_is_found_or_named(text_model, tmp_path):
    (tmp_path / "in.txt").write_text("b a")
    pzkm.pack(tmp_path, tmp_path / "all.pzkm")
    moved = (tmp_path / "tokenizer.json").rename(tmp_path / "other.json")
    with pytest.raises(pzkm.PzkmError, match=r"there is no tokenizer\.json beside the model or above it"):
        pzkm.run(text_model, tmp_path / "in.txt")
    with pytest.raises(pzkm.PzkmError, match=r"in\.txt: this is not a tokenizer\.json"):
        pzkm.run(text_model, tmp_path / "in.txt", tokenizer=tmp_path / "in.txt")
    assert pzkm.run(text_model, tmp_path / "in.txt", tokenizer=moved)["y"].tolist() == [[-2, -1]]
    assert pzkm.run(tmp_path / "all.pzkm/onnx/m.onnx", tmp_path / "in.txt")["y"].tolist() == [[-2, -1]]


def test_inputs_at_a_url():
    fsspec = pytest.importorskip("fsspec")
    with fsspec.open("memory://inputs/in.npy", "wb") as file:
        np.save(file, np.ones(48))
    assert given(layers(), "memory://inputs/in.npy") == [{"x0": [[1] * 48]}]


def test_outputs_never_replace_the_inputs(tmp_path):
    np.savez(tmp_path / "io.npz", x0=np.ones((1, 48)))
    for inputs in (tmp_path / "io.npz", tmp_path):
        with pytest.raises(pzkm.PzkmError, match=r"io\.npz: refusing to replace it: it is also read as inputs"):
            pzkm.run(layers(), inputs, tmp_path / "io.npz")
    assert list(np.load(tmp_path / "io.npz")) == ["x0"]
    pzkm.run(layers(), tmp_path / "io.npz", tmp_path / "io.npz", force=True)
    assert list(np.load(tmp_path / "io.npz")) == ["x4"]
